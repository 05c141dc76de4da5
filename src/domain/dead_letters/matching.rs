//! Which letters a filter selects. Lists and orders share this, so an order takes what was listed.

use super::letter::{Kind, Letter};
use super::view::LetterView;
use crate::domain::delivery::digest;
use crate::domain::journal::to_json;
use crate::events::{LetterFilter, LetterState, Millis};

/// A filter that is ready to test many letters.
pub struct Matcher<'a> {
    filter: &'a LetterFilter,
    /// The filter's `error` in lower case.
    text: Option<String>,
}

/// What a filter reads of a letter.
struct Candidate<'a> {
    id: &'a str,
    correlation_id: Option<&'a str>,
    kind: &'a Kind,
    error: Option<&'a str>,
    state: LetterState,
    received_at: Millis,
}

impl<'a> Matcher<'a> {
    pub fn new(filter: &'a LetterFilter) -> Self {
        Self { filter, text: filter.error.as_deref().map(str::to_lowercase) }
    }

    pub(super) fn matches(&self, letter: &Letter) -> bool {
        let candidate = Candidate {
            id: &letter.id,
            correlation_id: letter.correlation_id.as_deref(),
            kind: &letter.kind,
            error: letter.error(),
            state: letter.state.word(),
            received_at: letter.received_at,
        };
        self.test(&candidate)
            && self.filter.row.as_ref().is_none_or(|row| *row == letter.kind.row())
    }

    pub fn matches_view(&self, letter: &LetterView) -> bool {
        let candidate = Candidate {
            id: &letter.id,
            correlation_id: letter.correlation_id.as_deref(),
            kind: &letter.kind,
            error: letter.kind.error.as_deref(),
            state: letter.state,
            received_at: letter.received_at,
        };
        self.test(&candidate) && self.filter.row.as_ref().is_none_or(|row| *row == letter.row)
    }

    fn test(&self, letter: &Candidate) -> bool {
        let (filter, kind) = (self.filter, letter.kind);
        let has_text = |part: &str| {
            let mut texts = [kind.exception.as_deref(), letter.error].into_iter().flatten();
            texts.any(|text| contains_whole_numbers(&text.to_lowercase(), part))
        };
        filter.state.is_none_or(|state| state == letter.state)
            && filter.since.is_none_or(|since| letter.received_at >= since)
            && filter.until.is_none_or(|until| letter.received_at < until)
            && filter
                .id
                .as_deref()
                .is_none_or(|id| id == letter.id || Some(id) == letter.correlation_id)
            && (filter.target.is_none() || filter.target == kind.target)
            && filter.status.is_none_or(|status| status.matches(kind.status))
            && self.text.as_deref().is_none_or(has_text)
    }
}

/// Whether `part` occurs in `text` without splitting a number: `order 47` is not in `order 4711`.
fn contains_whole_numbers(text: &str, part: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let splits_number =
        |at: usize| text[..at].ends_with(is_digit) && text[at..].starts_with(is_digit);
    // Occurrences may overlap, which `match_indices` would miss.
    text.contains(part)
        && text.char_indices().any(|(at, _)| {
            text[at..].starts_with(part) && !splits_number(at) && !splits_number(at + part.len())
        })
}

impl Kind {
    /// Names the row that this kind has among its service's errors. A missing status, target,
    /// exception or error is part of the name, so no row takes in another.
    pub(super) fn row(&self) -> String {
        let fields = to_json(&(&self.target, self.status, &self.exception, &self.error));
        format!("{:016x}", digest(&[&fields])[0])
    }
}
