//! Judges a consumer group's lag on one partition, and puts each finding into words.

use crate::events::{GroupStatus, Millis, Span};

/// How long a group that never has members gets to show a first commit.
const FIRST_COMMIT: Millis = 10_000;

/// Who is there to consume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consumers {
    /// The group has members, or is assumed to because Weir has never been able to describe it.
    Members,
    /// The group has members, and none is assigned this partition.
    Elsewhere,
    /// The group may or may not have members, as Weir cannot see those of a Streams group.
    Hidden,
    /// The group's members are gone.
    Gone,
    /// The group never has members, and no commit was seen yet.
    Unseen,
    /// The group commits without members.
    Standalone,
}

/// What is known of one partition when it is judged.
pub struct Facts {
    /// The effective `lag.window`. Records that wait this long with no commit are overdue.
    pub window: Millis,
    /// How long the records of a group with members may wait before they are stalled.
    pub stall_after: Millis,
    pub paused: bool,
    /// The time since the application itself had the queue paused, which is 0 while it has.
    pub since_application_pause: Option<Millis>,
    /// Records were deleted unread, or soon will be.
    pub at_risk: bool,
    /// The committed offset moved backwards within the window.
    pub rewound: bool,
    pub consumers: Consumers,
    /// How long records have been ready with no commit. `None` if none is ready.
    pub waited: Option<Millis>,
    /// Lag has risen throughout the window.
    pub growing: bool,
    /// The group has committed or been caught up since Weir began to watch it. A gap in the
    /// samples, a pause, a resume or the return of members starts that anew.
    pub has_kept_up: bool,
    /// The partition has a member and no commit. The member may have started at the end of the log,
    /// so Weir cannot tell whether it has to read the older records.
    pub is_start_unknown: bool,
    /// A throttle can explain why the records wait.
    pub is_throttled: bool,
}

/// The conclusion about one partition, which [`Finding::explain`] puts into words. Findings are
/// ordered from the mildest to the worst. A group takes the worst of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Fine,
    Paused,
    PausedByApplication,
    StartUnknown,
    AwaitingCommit,
    Undecided,
    Unread,
    Growing,
    Unassigned,
    NoConsumer,
    /// This ranks above `NoConsumer`, since Kafka resets only the offsets of a group without
    /// members.
    Rewound,
    Stalled {
        waited: Millis,
    },
    PauseAtRisk,
}

pub fn judge(facts: &Facts) -> Finding {
    if facts.paused {
        return if facts.at_risk { Finding::PauseAtRisk } else { Finding::Paused };
    }
    if facts.rewound {
        return Finding::Rewound;
    }
    let untroubled = if facts.is_start_unknown { Finding::StartUnknown } else { Finding::Fine };
    let Some(waited) = facts.waited else { return untroubled };
    let overdue = waited >= facts.window;
    match facts.consumers {
        Consumers::Gone => Finding::NoConsumer,
        Consumers::Unseen if waited < facts.window.min(FIRST_COMMIT) => Finding::Undecided,
        Consumers::Unseen => Finding::NoConsumer,
        Consumers::Standalone if overdue => Finding::NoConsumer,
        Consumers::Elsewhere if overdue => Finding::Unassigned,
        Consumers::Members | Consumers::Hidden
            if waited >= facts.stall_after && !facts.is_throttled =>
        {
            match facts.since_application_pause {
                Some(0) if facts.at_risk => Finding::PauseAtRisk,
                Some(0) => Finding::PausedByApplication,
                Some(since) if since < facts.window => Finding::AwaitingCommit,
                _ => Finding::Stalled { waited },
            }
        }
        _ if facts.growing => Finding::Growing,
        _ if !facts.has_kept_up && !facts.is_start_unknown => Finding::AwaitingCommit,
        _ => untroubled,
    }
}

impl Finding {
    pub fn status(self) -> GroupStatus {
        match self {
            Self::Fine => GroupStatus::Ok,
            Self::Paused | Self::PausedByApplication => GroupStatus::Paused,
            Self::StartUnknown | Self::AwaitingCommit | Self::Undecided | Self::Unread => {
                GroupStatus::Unknown
            }
            Self::Growing => GroupStatus::Growing,
            Self::Unassigned | Self::NoConsumer => GroupStatus::Stopped,
            Self::Rewound => GroupStatus::Rewound,
            Self::Stalled { .. } | Self::PauseAtRisk => GroupStatus::Stalled,
        }
    }

    /// Returns the finding as a clause about `place`, which names the partitions.
    pub fn explain(self, place: &str) -> String {
        match self {
            Self::Fine => "records wait, with no sign of trouble".to_owned(),
            Self::Paused => format!("Weir has paused {place}"),
            Self::PausedByApplication => {
                format!("records wait on {place}, and the application has paused its consumer")
            }
            Self::StartUnknown => format!("the consumer of {place} may have started at the end"),
            Self::AwaitingCommit => format!("records wait on {place}, and no commit was seen yet"),
            Self::Undecided => "the group has no members, and no commit was seen yet".to_owned(),
            Self::Unread => format!("{place} could not be read"),
            Self::Growing => format!("lag on {place} has risen throughout the window"),
            Self::Unassigned => format!("records wait on {place}, which no member holds"),
            Self::NoConsumer => format!("records wait on {place}, and the group has no members"),
            Self::Rewound => format!("the commit on {place} moved backwards"),
            Self::Stalled { waited } => {
                format!("records on {place} have waited {} with no commit", roughly(waited))
            }
            Self::PauseAtRisk => {
                format!(
                    "the consumer of {place} is paused, and retention threatens its unread records"
                )
            }
        }
    }
}

/// Rounds a duration down to whole seconds, unless it is shorter than one.
pub fn roughly(ms: Millis) -> Span {
    Span::from_millis(if ms < 1_000 { ms } else { ms - ms % 1_000 })
}
