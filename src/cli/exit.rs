//! Errors that have an exit code of their own, so that scripts can tell them apart.

/// An exit code and a message.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Exit(pub u8, pub String);

impl Exit {
    /// Weir accepted the override, but it has less effect than was asked for.
    pub const INCOMPLETE: u8 = 3;
    /// The override may be in Kafka, but its result is not known.
    pub const UNCONFIRMED: u8 = 4;

    /// Builds an error with the code that clap uses for a wrong command line.
    pub fn usage(cause: impl ToString) -> anyhow::Error {
        Self(2, cause.to_string()).into()
    }
}
