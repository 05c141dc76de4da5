//! The reasons for which dead letters that are due are not retried yet.

string_enum! {
    /// Why letters that are due make no attempt.
    pub enum Hold as "hold" {
        /// Weir does not know yet whether the service and the target are up.
        Unknown = "unknown",
        /// The service or its queue is paused.
        Paused = "paused",
        /// The dependency with the target's name is down.
        TargetDown = "target-down",
        /// The service has no live instance to make the attempt.
        NoInstance = "no-instance",
        /// No live instance has announced that it reads the service's own control topic.
        OldClient = "old-client",
        /// No live instance offers to run a record through the handler of its queue.
        NoConsumer = "no-consumer",
        /// Weir cannot create or write the service's control topic.
        NoControlTopic = "no-control-topic",
        /// The attempts go through the work queue, and Redis is unreachable.
        NoRedis = "no-redis",
        /// A circuit breaker for the target is open: the service's own, or the one that all
        /// services share. One letter probes the target now and then.
        Breaker = "breaker",
    }
}

impl Hold {
    /// Returns whether this hold explains a failed attempt, which then does not count against the
    /// letter's retries.
    pub(super) fn excuses_failure(self) -> bool {
        matches!(
            self,
            Self::Paused
                | Self::TargetDown
                | Self::Breaker
                | Self::NoInstance
                | Self::OldClient
                | Self::NoConsumer
        )
    }
}
