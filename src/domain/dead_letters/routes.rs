//! Decides the *route* of a dead letter that holds a Kafka record: to the consumer that failed, or
//! back to the record's topic, where every consumer group sees it again.
//!
//! An *adopted* record comes from another framework's dead-letter topic, and a *skipped* one from
//! an operator's `skip`. Any other was *handed over* by its service, which expects its retries.

use super::letter::{Kind, ReplayRoute};
use super::policy::EffectivePolicy;
use crate::domain::delivery::{Consumers, QueueConsumers, RetryMode};
use crate::events::QueueName;

/// Where a replay takes a record, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Queue(QueueName),
    /// The service's client gets a retry command, and chooses the handler itself.
    Service,
    /// The text says why the record does not go to its consumer.
    Topic(&'static str),
}

impl Destination {
    /// Returns the destination of a letter, or `None` if it holds no record, or none that a replay
    /// can route. `policy` is that of the kind without a route. `to_topic` is the operator's wish.
    pub fn choose(
        kind: &Kind,
        policy: &EffectivePolicy,
        consumers: &Consumers,
        to_topic: bool,
    ) -> Option<Self> {
        if kind.has_caller() {
            return None;
        }
        let has_topic = kind.writable_topic().is_some() || policy.topic.is_some();
        let queue = find_queue(kind, consumers);
        let why = match queue {
            _ if to_topic && has_topic => "the replay asks for that",
            _ if !policy.is_route_open => match policy.mode {
                RetryMode::Topic => "a policy says so",
                RetryMode::Control => return Some(Self::Service),
                RetryMode::Http => return None,
            },
            Some((name, queue)) if queue.takes_replays => return Some(Self::Queue(name.clone())),
            _ if kind.is_handed_over() && (consumers.has_client || !has_topic) => {
                return Some(Self::Service);
            }
            _ if !consumers.has_client => "Weir knows no client of the service",
            Some(_) => "the queue's client does not offer replays",
            None => "no single queue of the service is known to be the consumer that failed",
        };
        has_topic.then_some(Self::Topic(why))
    }

    /// Returns the kind that a letter of `kind` has on its way here.
    pub fn apply(&self, kind: &Kind) -> Kind {
        let (route, queue) = match self {
            Self::Queue(name) => (Some(ReplayRoute::Consumer), Some(name.clone())),
            Self::Service => (None, kind.queue.clone()),
            Self::Topic(_) => (Some(ReplayRoute::Topic), kind.queue.clone()),
        };
        Kind { route, queue, ..kind.clone() }
    }

    /// Returns the words that follow a count of letters, as in "3 to the topic, since …".
    pub fn describe(&self) -> String {
        match self {
            Self::Queue(name) => format!("to the consumer that failed, in the queue {name}"),
            Self::Service => "to the service's own retry handling".into(),
            Self::Topic(why) => format!("to the topic, since {why}"),
        }
    }
}

/// Finds the queue that the letter names, else the only one with the record's group and topic.
/// The topic alone decides only if the group is unknown, since a queue of another group has not
/// failed on the record, and would process it twice.
fn find_queue<'a>(
    kind: &Kind,
    consumers: &'a Consumers,
) -> Option<(&'a QueueName, &'a QueueConsumers)> {
    if let Some(named) = kind.queue.as_ref().and_then(|name| consumers.queues.get_key_value(name)) {
        return Some(named);
    }
    let in_group = || {
        let queues = consumers.queues.iter();
        queues
            .filter(|(_, it)| kind.group.is_none() || it.group.as_deref() == kind.group.as_deref())
    };
    let lists = |it: &QueueConsumers| kind.topic.as_ref().is_some_and(|t| it.topics.contains(t));
    let mut found: Vec<_> = in_group().filter(|(_, it)| lists(it)).collect();
    if found.is_empty() && kind.group.is_some() {
        // A queue that subscribes by a pattern lists no topics.
        found.extend(in_group().filter(|(_, it)| it.topics.is_empty() || kind.topic.is_none()));
    }
    found.pop().filter(|_| found.is_empty())
}
