//! The error for input that fails validation.

/// An input that Weir rejects. The message names the field and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// A message may quote its input, which may be a megabyte long.
    const MAX_BYTES: usize = 2_000;

    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(super::text::ellipsize(cause.into(), Self::MAX_BYTES))
    }

    pub(crate) fn unknown(what: &str, word: &str, expected: &[&str]) -> Self {
        Self::new(format!("unknown {what} {word:?}: expected {}", expected.join(", ")))
    }

    /// Puts the name of the faulty field before the message.
    pub(crate) fn at(self, field: &str) -> Self {
        Self::new(format!("{field}: {self}"))
    }
}
