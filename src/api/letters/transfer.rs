//! The export of dead letters as JSON Lines, and the answer to their import. Each line is a letter
//! as `weir.dead-letters` takes it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::masking::masked;
use crate::domain::delivery::LetterSettings;
use crate::events::{DeadLetter, Imported, mask};

/// A part of an export.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ExportPage {
    /// The letters as JSON Lines.
    pub lines: String,
    /// A sentence for each letter that is missing or has a masked credential.
    pub problems: Vec<String>,
    /// The cursor of the next page. Only null means the end, since a page may be short or empty.
    pub next: Option<String>,
}

/// What became of one imported letter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "result", content = "detail", rename_all = "camelCase")]
pub enum ImportResult {
    Imported,
    /// Weir has this letter already, or has given it a final outcome other than a discard.
    Known,
    Refused(String),
    /// Kafka has the letter, but Weir was not seen to take it.
    Unconfirmed,
}

impl ExportPage {
    /// Adds a letter with its credentials masked. `adopted` says whether it came from another
    /// framework's dead-letter topic.
    pub fn push(&mut self, real: &DeadLetter, adopted: bool, settings: &LetterSettings) {
        let mut shown = masked(real.clone(), settings);
        let mut fields: Vec<String> = Vec::new();
        let mut compare =
            |field: &str, differs: bool| fields.extend(differs.then(|| field.to_owned()));
        compare("payload", real.payload != shown.payload);
        if let (Some(real), Some(shown)) = (&real.request, &shown.request) {
            compare("request.url", real.url != shown.url);
            // A header that `masked` has left out is one that no retry sends.
            for (name, value) in &shown.headers {
                compare(&format!("request.headers.{name}"), real.headers.get(name) != Some(value));
            }
            compare("request.body", real.body != shown.body);
            compare("request.bodyBase64", real.body_base64 != shown.body_base64);
        }
        if let (Some(real), Some(shown)) = (&real.record, &mut shown.record) {
            compare("record.key", real.key != shown.key);
            compare("record.value", real.value != shown.value);
            for (index, header) in real.headers.iter().enumerate() {
                // A republished record has all its headers, so one that is left out gets a mask.
                if shown.headers.get(index).is_none_or(|it| it.key != header.key) {
                    shown.headers.insert(index, header.clone());
                    shown.headers[index].value = Some(mask::MASK.into());
                }
                compare(&format!("record.headers.{}", header.key), shown.headers[index] != *header);
            }
        }
        let masked = Some(fields).filter(|fields| !fields.is_empty());
        if let Some(fields) = &masked {
            self.note(&real.service, &real.id, &format!("is masked in {}", fields.join(", ")));
        }
        shown.imported = Some(Imported { replay: None, adopted: adopted.then_some(true), masked });
        let line = serde_json::to_string(&shown).expect("a letter cannot fail to serialize");
        // A payload is kept as it was written, and JSON has line breaks only between its tokens.
        self.lines += &line.replace(['\r', '\n'], " ");
        self.lines.push('\n');
    }

    pub fn note(&mut self, service: &str, id: &str, problem: &str) {
        self.problems.push(format!("letter {id:?} of {service} {problem}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::parse_event;

    fn export(content: &str) -> (DeadLetter, ExportPage) {
        let letter = parse_event(&format!(r#"{{"id":"a","service":"s",{content}}}"#)).unwrap();
        let mut page = ExportPage::default();
        page.push(&letter, false, &LetterSettings::default());
        (letter, page)
    }

    #[test]
    fn a_letter_is_one_line_that_has_every_byte_and_digit() {
        let (letter, page) = export(
            r#""record":{"key":"","value":"AP8K","headers":[{"key":"a"},{"key":"a","value":"gA=="}]}"#,
        );
        assert_eq!(parse_event::<DeadLetter>(&page.lines).unwrap().record, letter.record);
        assert!(page.problems.is_empty());
        let (_, page) = export("\"payload\":[\n12345678901234567890.10]");
        assert!(page.lines.contains("[ 12345678901234567890.10]"), "{}", page.lines);
    }

    #[test]
    fn a_masked_letter_says_where_and_cannot_be_imported() {
        let (_, page) = export(
            r#""record":{"headers":[{"key":"Cookie","value":"c2VzYW1l"},{"key":"a","value":"YQ=="}]}"#,
        );
        assert_eq!(page.problems, [r#"letter "a" of s is masked in record.headers.Cookie"#]);
        assert!(!page.lines.contains("c2VzYW1l"));
        let error = parse_event::<DeadLetter>(&page.lines).unwrap_err().to_string();
        assert!(error.contains("masked a credential in record.headers.Cookie"), "{error}");
    }
}
