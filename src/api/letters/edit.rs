//! Builds an *edit*: a new dead letter that replaces an original, with other *content*. The content
//! is a record's value, a request's body or a plain payload. A person sees it only with its
//! credentials masked, so the real ones are put back here.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::dead_letters::Attempt;
use crate::domain::delivery::{cut, digest};
use crate::events::mask::{self, MASK};
use crate::events::{
    DeadLetter, Input, Invalid, LetterId, Payload, Replaces, ServiceName, limits,
    may_have_taken_effect,
};

/// The new content for a letter, as either `text` or `base64`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EditRequest {
    pub service: ServiceName,
    pub id: LetterId,
    pub text: Option<String>,
    #[serde(default, with = "crate::events::base64_bytes")]
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    pub base64: Option<Vec<u8>>,
    /// Takes the content as it is, even if its format differs from the original's.
    #[serde(default)]
    pub raw: bool,
    /// Whether the edit gets a new idempotency key. By default it does, unless the original may
    /// have taken effect.
    pub new_key: Option<bool>,
    /// Who makes the edit. A token's name replaces it.
    pub by: Option<String>,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct EditReceipt {
    /// The id of the new letter.
    pub id: LetterId,
    /// Whether Weir was seen to take the edit. If not, sending it again is safe.
    pub confirmed: bool,
    /// What has happened, in words.
    pub detail: String,
}

pub fn content(letter: &DeadLetter) -> &[u8] {
    let body = letter
        .request
        .as_ref()
        .and_then(|call| call.body.as_deref().map(str::as_bytes).or(call.body_base64.as_deref()));
    let value = letter.record.as_ref().and_then(|record| record.value.as_deref());
    let payload = letter.payload.as_ref().map(|payload| payload.json().as_bytes());
    body.or(value).or(payload).unwrap_or_default()
}

/// Returns bytes as text, if a text editor can show them.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_binary = |c: char| c.is_control() && !c.is_whitespace();
    str::from_utf8(bytes).ok().filter(|text| !text.contains(is_binary))
}

/// Returns whether the first failure or any of `attempts` leaves open that the work was done.
/// `history` has the attempts that are still known.
pub fn is_in_doubt(letter: &DeadLetter, attempts: u32, history: &[Attempt]) -> bool {
    // A target answers 409 while it is still working on a request with the same key.
    let is_open = |status| status == Some(409) || may_have_taken_effect(status);
    let mut results = history.iter().map(|attempt| attempt.result.as_deref());
    (letter.sent != Some(false) && is_open(letter.status))
        || history.len() < attempts as usize
        || results.any(|it| it.is_none_or(|it| !it.unsent && !it.refused && is_open(it.status)))
}

/// Returns the bytes to store in place of `old`, given those that a person has saved.
pub fn new_content(old: &[u8], new: &[u8], raw: bool) -> Result<Vec<u8>, Invalid> {
    let refuse = |why: &str| Err(Invalid::new(format!("{why}; if that is meant, use --raw")));
    let is_json = |text: &str| {
        text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<Payload>(text).is_ok()
    };
    let (Ok(old_text), Ok(text)) = (str::from_utf8(old), str::from_utf8(new)) else {
        return match str::from_utf8(old) {
            Ok(old) if !raw && is_json(old) => refuse("the new content is not UTF-8 text"),
            _ if !raw && new.is_empty() => refuse("the new content is empty"),
            // A mask may have been saved in another encoding, where none can be replaced.
            Ok(old) if mask::text(old) != old && new.windows(3).any(|it| it == MASK.as_bytes()) => {
                Err(Invalid::new(format!("the new content has a {MASK}, and is not UTF-8 text")))
            }
            _ => Ok(new.to_vec()),
        };
    };
    if raw {
        return Ok(unmask(old_text, text)?.into_bytes());
    }
    let is_text = as_text(old).is_some() && as_text(new).is_some();
    let text = if is_text { with_line_ends_of(old_text, text) } else { text.to_owned() };
    let has_login = |text: &str| mask::without_logins(text) != text;
    match unmask(old_text, &text)? {
        text if text.is_empty() => refuse("the new content is empty"),
        text if is_json(old_text)
            && let Err(error) = serde_json::from_str::<Payload>(&text) =>
        {
            refuse(&format!("the original is JSON, and the new content is not: {error}"))
        }
        text if has_login(old_text) && !has_login(&text) => {
            refuse("a URL in the original has a login, which Weir hides and the new content lacks")
        }
        text => Ok(text.into_bytes()),
    }
}

/// Undoes what editors and shells do to a text: a byte order mark, other line ends and a last one.
fn with_line_ends_of(old: &str, new: &str) -> String {
    let new = if old.starts_with('\u{feff}') { new } else { new.trim_start_matches('\u{feff}') };
    let new = if old.ends_with('\n') { new } else { new.trim_end_matches(['\r', '\n']) };
    match old.matches("\r\n").count() {
        0 => new.replace("\r\n", "\n"),
        all if all == old.matches('\n').count() => new.replace("\r\n", "\n").replace('\n', "\r\n"),
        _ => new.to_owned(),
    }
}

/// Replaces each mask in `new` with the credential that follows the same word in `old`.
fn unmask(old: &str, new: &str) -> Result<String, Invalid> {
    fn last_word(text: &str) -> &str {
        let is_gap = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
        text.trim_end_matches(is_gap).rsplit(is_gap).next().unwrap_or_default()
    }
    let old = mask::without_logins(old);
    let secrets = mask::secrets(&old);
    if secrets.is_empty() {
        return Ok(new.to_owned());
    }
    // The original may have asterisks of its own, which stand for themselves.
    let own = old.match_indices(MASK).map(|(at, _)| at..at + MASK.len());
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for range in secrets.into_iter().chain(own) {
        values.entry(last_word(&old[..range.start])).or_default().insert(&old[range]);
    }
    let (mut real, mut copied) = (String::new(), 0);
    for (at, _) in new.match_indices(MASK) {
        let word = last_word(&new[..at]);
        let only = values.get(word).filter(|all| all.len() == 1).and_then(BTreeSet::first);
        let value = only.ok_or_else(|| {
            Invalid::new(format!(
                "Weir cannot tell which credential the {MASK} after {word:?} stands for; write the real value there"
            ))
        })?;
        real.extend([&new[copied..at], *value]);
        copied = at + MASK.len();
    }
    real += &new[copied..];
    if mask::text(&real) != mask::text(new) {
        return Err(Invalid::new(format!(
            "a {MASK} has moved to where its credential would show; write the real value there"
        )));
    }
    Ok(real)
}

/// Returns the letter that replaces `original`. Its id follows from the content, so that a repeated
/// edit is a duplicate.
pub fn edited(
    original: &DeadLetter,
    content: Vec<u8>,
    new_key: bool,
    replaces: Replaces,
) -> Result<DeadLetter, Invalid> {
    let stamp = digest(&[original.id.as_bytes(), &content])[0] >> 32;
    // The edit of an edit loses the earlier suffix, so that names do not grow.
    let renamed = |name: &str| {
        let is_stamp = |it: &str| it.len() == 8 && it.bytes().all(|c| c.is_ascii_hexdigit());
        let base = name.rsplit_once('~').filter(|(_, last)| is_stamp(last));
        let base = cut(base.map_or(name, |(base, _)| base), limits::NAME_BYTES - 9);
        format!("{base}~{stamp:08x}")
    };
    let (id, replaces) = (renamed(&original.id).parse()?, Some(replaces));
    let mut letter = DeadLetter { id, replaces, ..original.clone() };
    if let Some(old) = original.idempotency_key.as_deref().filter(|_| new_key) {
        // Many targets insist on a UUID, so a UUID is followed by another.
        let is_uuid = old.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
        let hash = digest(&[old.as_bytes(), &content]).map(|half| format!("{half:016x}")).concat();
        let [a, b, c, d, e] = [0..8, 8..12, 13..16, 17..20, 20..32].map(|part| &hash[part]);
        let key = if is_uuid { format!("{a}-{b}-4{c}-8{d}-{e}") } else { renamed(old) };
        let is_key = |name: &str| {
            let name = name.to_ascii_lowercase();
            name.contains("idempot") || name.contains("request-id")
        };
        for (name, value) in letter.request.iter_mut().flat_map(|call| &mut call.headers) {
            if is_key(name) && value.trim() == old {
                value.clone_from(&key);
            }
        }
        for header in letter.record.iter_mut().flat_map(|record| &mut record.headers) {
            if is_key(&header.key) && header.value.as_deref() == Some(old.as_bytes()) {
                header.value = Some(key.clone().into_bytes());
            }
        }
        letter.idempotency_key = Some(key);
    }
    if let Some(call) = &mut letter.request {
        let of_old_body = ["content-length", "content-md5", "content-digest", "digest"];
        call.headers.retain(|name, _| !of_old_body.contains(&&*name.to_ascii_lowercase()));
        (call.body, call.body_base64) = match String::from_utf8(content) {
            Ok(text) => (Some(text), None),
            Err(error) => (None, Some(error.into_bytes())),
        };
    } else if let Some(record) = &mut letter.record {
        record.value = Some(content);
    } else {
        let not_json = |error| Invalid::new(format!("a payload is JSON, and this is not: {error}"));
        letter.payload = serde_json::from_slice(&content).map_err(not_json)?;
    }
    letter.validate().map(|()| letter)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::events::parse_event;

    fn saved(old: &str, new: &str) -> Result<String, String> {
        let bytes = new_content(old.as_bytes(), new.as_bytes(), false);
        bytes.map(|bytes| String::from_utf8(bytes).unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_mask_becomes_its_credential_again_or_the_edit_is_refused() {
        let old = r#"{"password":"hunter2","n":1,"token":77,"card":"****12"}"#;
        let new = r#"{"token": ***, "card":"****12", "n":2, "password": "***"}"#;
        let real = r#"{"token": 77, "card":"****12", "n":2, "password": "hunter2"}"#;
        assert_eq!(saved(old, new).unwrap(), real);
        assert_eq!(saved(old, r#"{"password":"new"}"#).unwrap(), r#"{"password":"new"}"#);
        assert_eq!(saved("a", "***").unwrap(), "***");
        let two = r#"[{"password":"one"},{"password":"two"}]"#;
        for (old, new, cause) in [
            (old, r#"{"secret":"***"}"#, "cannot tell"),
            (two, r#"[{"password":"***"}]"#, "cannot tell"),
            (old, r#"{"note":"password ***"}"#, "would show"),
            ("see https://kim:pw@host/a", "see https://host/b", "has a login"),
        ] {
            assert!(saved(old, new).unwrap_err().contains(cause), "{new}");
        }
    }

    #[test]
    fn text_keeps_the_form_of_the_original_unless_it_is_raw() {
        assert_eq!(saved("{}", "\u{feff}{\r\n}\r\n").unwrap(), "{\n}");
        assert_eq!(saved("a\r\nb\r\n", "a\nc\n").unwrap(), "a\r\nc\r\n");
        assert!(saved("{}", "{").unwrap_err().contains("is JSON"));
        assert!(saved("a", "\n").unwrap_err().contains("empty"));
        assert_eq!(new_content(b"{}", b"{\r\n", true).unwrap(), b"{\r\n");
        assert_eq!(new_content(b"\xff", b"\xfe\n", false).unwrap(), b"\xfe\n");
    }

    #[test]
    fn an_edit_has_an_id_and_a_key_that_follow_from_its_content() {
        let headers = json!({"Idempotency-Key": "k", "Content-Length": "1"});
        let letter = json!({"id": "a", "service": "s", "status": 422, "idempotencyKey": "k",
            "request": {"method": "POST", "url": "/", "headers": headers, "body": "1"}});
        let original: DeadLetter = parse_event(&letter.to_string()).unwrap();
        let edit = |of: &DeadLetter, body: &str, new_key| {
            let replaces = Replaces { id: of.id.clone(), by: None, reason: None };
            edited(of, body.into(), new_key, replaces).unwrap()
        };
        let first = edit(&original, "22", true);
        assert_eq!(first, edit(&original, "22", true));
        assert_ne!(first.id, edit(&original, "23", true).id);
        assert_eq!(edit(&first, "24", true).id.len(), first.id.len());
        let key = first.idempotency_key.unwrap();
        assert_ne!(key, "k");
        assert_eq!(first.request.unwrap().headers, [("Idempotency-Key".to_owned(), key)].into());
        assert_eq!(edit(&original, "22", false).idempotency_key.unwrap(), "k");
        assert!(!is_in_doubt(&original, 0, &[]) && is_in_doubt(&original, 1, &[]));
        assert!(is_in_doubt(&DeadLetter { status: Some(504), ..original }, 0, &[]));
    }
}
