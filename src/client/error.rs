//! The error of a client that cannot start.

/// The reason why a client cannot start. An unreachable Kafka or Weir is not an error, because the
/// client keeps trying in the background.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a URL or a count is one that Weir would reject.
    #[error(transparent)]
    Invalid(#[from] crate::events::Invalid),
    /// librdkafka refuses a property.
    #[error("cannot create the Kafka client for {client}: {cause}")]
    #[non_exhaustive]
    Kafka {
        /// What the client was for.
        client: String,
        /// The error message of librdkafka.
        cause: String,
    },
    /// The operating system refused to start a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

impl Error {
    pub(super) fn kafka(client: impl Into<String>, error: rdkafka::error::KafkaError) -> Self {
        let cause = match error {
            // The full text repeats the value, which may be a password.
            rdkafka::error::KafkaError::ClientConfig(_, cause, ..) => cause,
            other => other.to_string(),
        };
        Self::Kafka { client: client.into(), cause }
    }
}
