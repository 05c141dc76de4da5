//! What can go wrong.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Nobody can reach Kafka. Services take a while to come back afterwards.
    Outage,
    /// No copy of Weir runs, and the inputs fill.
    Blackout,
    /// One input partition is not read, so the others overtake it.
    Stall,
    /// A lane or a shard reads only part of what waits.
    Backlog,
    CrashBeforeCommit,
    /// Nothing of what follows a commit happens: no progress, no briefing, no job.
    CrashAfterCommit,
    /// An owner stands still, and goes on with the state that it had.
    Freeze,
    Skew,
    /// These two are for what is journaled outside a transaction.
    LostObservation,
    LateDuplicate,
    RedisAway,
    RedisFlushed,
    /// It has made its call, and journals no report.
    DispatcherDies,
    /// It has journaled its report, and does not acknowledge the entry.
    DispatcherDiesLater,
    SlowCall,
    SlowPayloads,
    /// A target or a receiver answers 503.
    TargetDown,
    /// These two are for the result of a retry command.
    LostResult,
    RepeatedResult,
    /// The broker refuses records for the service's control topic, and so their transaction.
    ControlTopicDenied,
    PollerStalls,
    /// The poller gets no end offset.
    LagUnreadable,
}

impl Trouble {
    /// Each with its chance wherever it could strike.
    pub const ODDS: [(Self, f64); 22] = [
        (Self::Outage, 0.015),
        (Self::Blackout, 0.015),
        (Self::Stall, 0.008),
        (Self::Backlog, 0.2),
        (Self::CrashBeforeCommit, 0.05),
        (Self::CrashAfterCommit, 0.02),
        (Self::Freeze, 0.015),
        (Self::Skew, 0.8),
        (Self::LostObservation, 0.15),
        (Self::LateDuplicate, 0.05),
        (Self::RedisAway, 0.02),
        (Self::RedisFlushed, 0.05),
        (Self::DispatcherDies, 0.2),
        (Self::DispatcherDiesLater, 0.2),
        (Self::SlowCall, 0.3),
        (Self::SlowPayloads, 0.5),
        (Self::TargetDown, 0.03),
        (Self::LostResult, 0.2),
        (Self::RepeatedResult, 0.3),
        (Self::ControlTopicDenied, 0.03),
        (Self::PollerStalls, 0.04),
        (Self::LagUnreadable, 0.04),
    ];
}

/// A guarantee of the runtime that the model breaks on purpose, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A shard that crashes has committed its outputs and offsets, but not its state.
    OutputsWithoutState,
    /// A lane that crashes has committed its entries, but not its offsets.
    EntriesWithoutOffsets,
    /// A lane reports each tick, however far it has read.
    ProgressWithoutProof,
    /// A shard queues its jobs before it commits.
    WorkBeforeCommit,
    /// A failed call is reported as one that never reached its target.
    FailureAsUnsent,
    /// A letter's payload is deleted when the letter is parked.
    PayloadDeletedOnParking,
    /// The fleet passes off every instance as one that reads its service's control topic.
    CapabilityAssumed,
    /// The state topic drops tombstones, and keeps what they were to delete.
    NoTombstones,
    /// A poller that has stalled passes off the offsets that it last read as new.
    StaleSamples,
    /// Control records lose their `unlisted` share on the way to the instances.
    NoUnlistedShare,
    /// A `clear` loses its `overrideId` on the way to the fleet.
    NoOverrideId,
    /// An order is sent without the token of its dry run.
    OrderWithoutToken,
    /// A restore misses one record.
    ShortRestore,
}
