//! Reads where and why a record failed from the headers that it has on a dead-letter topic. The
//! headers' names come from `frameworks.toml`, or from the configuration, and match in any case.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::domain::delivery::{FailureHeaders, cut};
use crate::domain::selector::Patterns;
use crate::events::{Header, KafkaRecord, check_topic, limits};

#[derive(Deserialize)]
struct Frameworks {
    distinctive: Vec<FailureHeaders>,
    /// The frameworks whose names an application might use for headers of its own.
    generic: Vec<FailureHeaders>,
}

static FRAMEWORKS: LazyLock<Frameworks> = LazyLock::new(|| {
    toml::from_str(include_str!("frameworks.toml")).expect("the table of frameworks is valid")
});

/// The most failures on the dead-letter topic itself that are passed over to find a record's origin.
const MAX_HOPS: usize = 100;

/// The exceptions that Spring puts around the one that an application has thrown.
const SPRING_WRAPPERS: [&str; 6] = [
    "org.springframework.kafka.listener.ListenerExecutionFailedException",
    "org.springframework.kafka.listener.TimestampedException",
    "org.springframework.integration.transformer.MessageTransformationException",
    "org.springframework.messaging.MessageDeliveryException",
    "org.springframework.messaging.MessageHandlingException",
    "org.springframework.messaging.MessagingException",
];

/// A record's headers, with the names that the writer of its last failure uses.
pub struct Failure<'a> {
    /// `None` if the record describes no failure.
    names: Option<&'a FailureHeaders>,
    /// The names that the configuration gives for the record's topic.
    configured: Option<&'a FailureHeaders>,
    headers: &'a [Header],
}

impl<'a> Failure<'a> {
    pub fn new(headers: &'a [Header], configured: Option<&'a FailureHeaders>) -> Self {
        let names = last_to_write(configured, headers)
            .or_else(|| last_to_write(&FRAMEWORKS.distinctive, headers))
            .or_else(|| last_to_write(&FRAMEWORKS.generic, headers));
        Self { names, configured, headers }
    }

    /// Returns the position and the group in which the record last failed. A failure on the
    /// dead-letter topic `source` itself is skipped, because a replay would only write to it again.
    ///
    /// `default_topic` applies only if no header names a topic. A name that cannot be read leaves
    /// the topic unknown, because the record may have come from any other.
    pub fn site(&self, source: &str, default_topic: Option<&str>) -> KafkaRecord {
        let mut record =
            KafkaRecord { topic: default_topic.map(str::to_owned), ..KafkaRecord::default() };
        let Some(names) = self.names else { return record };
        // `hop` counts back through the record's failures, of which 0 is the latest.
        let is_on_source = |hop: &usize| self.text(&names.topic, *hop).as_deref() == Some(source);
        let hop = (0..MAX_HOPS).take_while(is_on_source).count();
        let named = self.text(&names.topic, hop).filter(|topic| topic != source);
        if named.as_deref().is_some_and(|topic| check_topic(topic).is_err()) {
            record.topic = None;
        } else if named.is_some() {
            record.topic = named;
            let partition = self.values(&names.partition, hop).find_map(number);
            record.partition = partition.and_then(|number| number.try_into().ok());
            record.offset = self.values(&names.offset, hop).find_map(number);
        }
        let group = self.text(&names.group, hop);
        record.group = group.map(|name| cut_to_limit(&format!("{}{name}", names.group_prefix)));
        record
    }

    /// Returns the key that the record had when it failed. `present` is its key on the dead-letter
    /// topic. A header that holds the key is empty for a record that had none.
    pub fn key(&self, present: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match self.names.and_then(|names| self.values(&names.key, 0).next()) {
            Some(key) => (!key.is_empty()).then(|| key.to_vec()),
            None => present,
        }
    }

    /// Returns the class and the message of the exception.
    pub fn cause(&self) -> (Option<String>, Option<String>) {
        let Some(names) = self.names else { return (None, None) };
        let (class, message) = (self.text(&names.exception, 0), self.text(&names.error, 0));
        let needs_trace = class.as_deref().is_none_or(|class| SPRING_WRAPPERS.contains(&class));
        let trace = needs_trace.then(|| self.text(&names.stack_trace, 0)).flatten();
        let message = message.as_deref().map(without_spring_wrapper);
        let (class, message) = match trace.as_deref().and_then(first_unwrapped) {
            Some((thrown, own_message)) if class.is_some() => {
                (Some(thrown), own_message.or(message))
            }
            Some((thrown, own_message)) => (Some(thrown), message.or(own_message)),
            None => (class.as_deref(), message),
        };
        (class.map(cut_to_limit), message.map(cut_to_limit))
    }

    /// Returns the headers that the record had before any of its failures.
    pub fn own_headers(&self) -> Vec<Header> {
        let writers = || FRAMEWORKS.distinctive.iter().chain(self.configured).chain(self.names);
        let is_own = |header: &&Header| !writers().any(|names| names.contains(&header.key));
        self.headers.iter().filter(is_own).cloned().collect()
    }

    /// Returns the value that each of `keys` had `hop` failures before the latest. A null value
    /// counts as empty.
    fn values(&self, keys: &'a Patterns, hop: usize) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (headers, newest_first) = (self.headers, self.names.is_some_and(|it| it.newest_first));
        keys.names().filter_map(move |key| {
            let mut named = headers.iter().filter(|header| header.key.eq_ignore_ascii_case(key));
            let header = if newest_first { named.nth(hop) } else { named.nth_back(hop) }?;
            Some(header.value.as_deref().unwrap_or_default())
        })
    }

    fn text(&self, keys: &'a Patterns, hop: usize) -> Option<String> {
        self.values(keys, hop).find_map(text)
    }
}

/// Returns the writer whose headers come last. A record may also carry headers from an earlier
/// failure elsewhere.
fn last_to_write<'a>(
    writers: impl IntoIterator<Item = &'a FailureHeaders>,
    headers: &[Header],
) -> Option<&'a FailureHeaders> {
    let last =
        |keys: &Patterns| headers.iter().rposition(|header| keys.matches_any_case(&header.key));
    let ranked = writers.into_iter().map(|names| {
        let cause = [&names.exception, &names.error, &names.stack_trace].into_iter().find_map(last);
        ((last(&names.topic), cause), names)
    });
    let (rank, names) = ranked.max_by_key(|(rank, _)| *rank)?;
    (rank != (None, None)).then_some(names)
}

/// Reads text that is plain, or a JSON string as Spring's header mapper writes it.
fn text(bytes: &[u8]) -> Option<String> {
    let plain = String::from_utf8_lossy(bytes);
    let plain = plain.trim();
    let unquoted = plain.starts_with('"').then(|| serde_json::from_str::<String>(plain));
    let unquoted = unquoted.and_then(Result::ok);
    Some(unquoted.as_deref().unwrap_or(plain).trim().to_owned()).filter(|text| !text.is_empty())
}

fn cut_to_limit(text: &str) -> String {
    cut(text, limits::TEXT_BYTES).to_owned()
}

/// Reads a number that is big-endian, as Spring writes it, or decimal text. The two cannot be
/// confused, because no real partition or offset is so large that its first byte is printable.
pub fn number(bytes: &[u8]) -> Option<i64> {
    match (bytes.len(), bytes.first()) {
        (4 | 8, Some(..b' ')) => Some(bytes.iter().fold(0, |sum, b| sum << 8 | i64::from(*b))),
        _ => text(bytes)?.parse().ok().filter(|number| *number >= 0),
    }
}

/// Returns the class and the message of the outermost exception in a Java stack trace that is not
/// one of Spring's wrappers.
fn first_unwrapped(trace: &str) -> Option<(&str, Option<&str>)> {
    let causes = trace.lines().filter_map(|line| line.strip_prefix("Caused by: "));
    let mut exceptions = trace.lines().take(1).chain(causes).map(|line| {
        line.split_once(": ").map_or((line, None), |(class, message)| (class, Some(message)))
    });
    let is_class = |text: &str| text.contains('.') && !text.contains(char::is_whitespace);
    exceptions.find(|(class, _)| is_class(class) && !SPRING_WRAPPERS.contains(class))
}

/// Removes the message of Spring's wrapper exception, which may be a whole method signature, from
/// the front of the cause's message.
fn without_spring_wrapper(message: &str) -> &str {
    let parts = message.split_once("; ");
    let is_wrapper = |own: &str| own == "Listener failed" || own.starts_with("Listener method '");
    parts.filter(|(own, _)| is_wrapper(own)).map_or(message, |(_, cause)| cause)
}
