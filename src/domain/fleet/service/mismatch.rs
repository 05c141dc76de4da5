//! The ways in which a service's running consumers can differ from its control record, which is the
//! desired state that Weir has sent it. A queue's *total* is its number of consumers over all
//! instances, and a *share* is one instance's part of it.

use std::fmt;

use crate::domain::fleet::reasons::{counted, describe_consumer};
use crate::events::{GroupName, QueueName, Registration, UncontrolledConsumer};

/// Why one instance does not count as having applied a command. It is displayed as a clause that
/// follows the instance's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceMismatch<'a> {
    /// The instance has not reported the generation, or sequence number, of the command's control
    /// record. It may have named a `problem`.
    Behind {
        problem: Option<&'a str>,
    },
    NotPaused(&'a QueueName),
    StillPaused(&'a QueueName),
    /// The instance reads a throttled queue, and its client has not announced that it can throttle.
    CannotThrottle {
        queue: &'a QueueName,
        /// False if the client has said that it cannot throttle this kind of queue.
        needs_upgrade: bool,
    },
    WrongShare {
        queue: &'a QueueName,
        runs: u32,
        share: u32,
        /// Whether the record does not list the instance, and its client is too old to follow the
        /// record's default share, which is for all instances that it does not list.
        needs_upgrade: bool,
    },
    /// The instance runs `consumer`, and `others` more, outside its client's control.
    Uncontrolled {
        consumer: &'a UncontrolledConsumer,
        others: usize,
    },
    /// No instance of the service has named a queue.
    NoConsumer,
}

/// Why a command is not in effect on a queue, whatever each instance reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueMismatch<'a> {
    NoConsumer(&'a QueueName),
    WrongTotal {
        queue: &'a QueueName,
        runs: u32,
        total: u32,
    },
    /// The queue is told to stop, and its group still commits.
    Committing(&'a GroupName),
    /// The group has not been watched for long enough to show that its commits have stopped.
    NotWatchedYet(&'a GroupName),
    /// The group has members, and no live instance has a Weir client that could stop them.
    NoClient(&'a GroupName),
    /// No live instance has a Weir client, and Weir cannot see whether the group has members,
    /// as with a Streams group (KIP-1071).
    HiddenMembers(&'a GroupName),
}

impl InstanceMismatch<'_> {
    /// Returns whether there is more to say than that the generation has not been reported.
    pub fn has_cause(self) -> bool {
        self != Self::Behind { problem: None }
    }
}

impl fmt::Display for InstanceMismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Behind { problem: None } => write!(f, "has not reported the command"),
            Self::Behind { problem: Some(problem) } => write!(f, "has a problem: {problem}"),
            Self::NotPaused(queue) => write!(f, "has not brought queue {queue} to rest"),
            Self::StillPaused(queue) => write!(f, "still has queue {queue} paused"),
            Self::CannotThrottle { queue, needs_upgrade: false } => {
                write!(f, "cannot throttle queue {queue} (pause or scale it instead)")
            }
            Self::CannotThrottle { queue, needs_upgrade: true } => write!(
                f,
                "cannot throttle queue {queue} (its client lacks the capability {}: upgrade it)",
                Registration::THROTTLE
            ),
            Self::WrongShare { queue, runs, share, needs_upgrade } => {
                let runs = counted(runs as usize, "consumer");
                write!(f, "runs {runs} of queue {queue}, and should run {share}")?;
                if needs_upgrade {
                    let capability = Registration::UNLISTED_SHARE;
                    write!(f, " (its client lacks the capability {capability}: upgrade it)")?;
                }
                Ok(())
            }
            Self::Uncontrolled { consumer, others } => {
                let consumer = describe_consumer(consumer);
                write!(f, "still runs {consumer}, which its client cannot control")?;
                if others > 0 {
                    write!(f, ", and has {others} more like it")?;
                }
                Ok(())
            }
            Self::NoConsumer => write!(f, "controls no consumer"),
        }
    }
}

impl fmt::Display for QueueMismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::NoConsumer(queue) => {
                write!(f, "no live instance controls a consumer of queue {queue}")
            }
            Self::NoClient(group) => {
                write!(f, "group {group} has members, and no live instance has a Weir client")
            }
            Self::HiddenMembers(group) => {
                write!(f, "group {group} may have members, and no live instance has a Weir client")
            }
            Self::WrongTotal { queue, runs, total } => {
                let runs = counted(runs as usize, "consumer");
                write!(f, "queue {queue} has {runs}, and should have {total}")
            }
            Self::Committing(group) => write!(f, "group {group} goes on committing"),
            Self::NotWatchedYet(group) => {
                write!(f, "the commits of group {group} are still being checked")
            }
        }
    }
}
