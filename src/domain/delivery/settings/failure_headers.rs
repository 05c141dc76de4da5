//! The names of the headers in which the writer of a dead-letter topic describes a failure. Weir's
//! table of frameworks has this form, and so has a source's `headers` in the configuration.

use serde::{Deserialize, Serialize};

use crate::domain::selector::Patterns;
use crate::events::Invalid;

/// `[dead_letters.source.headers]`: the headers in which your own code describes a failure. Each
/// key takes a header's name, or a list of which the first that a record has counts. A replay
/// removes them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct FailureHeaders {
    /// The header with the topic on which the record failed.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub topic: Patterns,
    /// The header with its partition, as decimal text or big-endian bytes.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub partition: Patterns,
    /// The header with its offset, as decimal text or big-endian bytes.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub offset: Patterns,
    /// The header with its key, if the record on the dead-letter topic has another.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub key: Patterns,
    /// The header with the consumer group in which it failed.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub group: Patterns,
    /// The text to put before that header's value, to make the group's id.
    pub group_prefix: String,
    /// The header with the class of the exception.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub exception: Patterns,
    /// The header with the message of the exception.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub error: Patterns,
    /// The header with a Java stack trace. It gives the class and the message if `exception` is
    /// absent, or is only a wrapper of Spring's.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub stack_trace: Patterns,
    /// Further headers to remove, such as a time or a count of attempts. These may be patterns.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub strip: Patterns,
    /// Whether a new failure's headers come before those of earlier failures, and not after them.
    pub newest_first: bool,
}

impl FailureHeaders {
    /// Returns the keys whose headers Weir reads, each with its name in the config file.
    fn read_keys(&self) -> [(&'static str, &Patterns); 8] {
        [
            ("topic", &self.topic),
            ("partition", &self.partition),
            ("offset", &self.offset),
            ("key", &self.key),
            ("group", &self.group),
            ("exception", &self.exception),
            ("error", &self.error),
            ("stack_trace", &self.stack_trace),
        ]
    }

    /// Returns whether a header belongs to the failure, and not to the record that failed.
    pub fn contains(&self, header: &str) -> bool {
        self.read_keys().iter().any(|(_, names)| names.matches_any_case(header))
            || self.strip.matches_any_case(header)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        for (key, names) in self.read_keys() {
            if names.names().count() < names.texts().count() {
                return Err(Invalid::new("give a header's whole name: only strip takes * and ?")
                    .at(&format!("headers.{key}")));
            }
        }
        let all = self.read_keys().into_iter().chain([("strip", &self.strip)]);
        all.filter(|(_, names)| !names.is_empty())
            .try_for_each(|(key, names)| names.validate(&format!("headers.{key}")))
    }
}
