//! The names of Weir's topics.

words! {
    /// One of Weir's topics. `topics/` in the repository defines each.
    pub enum Topic as "topic" {
        /// In: [`Registration`](super::Registration).
        Registrations = "registrations",
        /// In: [`Heartbeat`](super::Heartbeat).
        Heartbeats = "heartbeats",
        /// In: [`Override`](super::Override).
        Overrides = "overrides",
        /// In: [`Metric`](super::Metric).
        Metrics = "metrics",
        /// In: [`DeadLetter`](super::DeadLetter).
        DeadLetters = "dead-letters",
        /// In: [`AttemptResult`](super::AttemptResult).
        Results = "results",
        /// In: [`Alarm`](super::Alarm).
        Alarms = "alarms",
        /// Out: [`Control`](super::Control), on partition 0, and [`Retry`](super::Retry) on 1.
        Control = "control",
        /// Out: transitions and health windows.
        Health = "health",
        /// Out: the lag of each watched group.
        Lag = "lag",
        /// Out: what Weir decided, and why.
        Decisions = "decisions",
        /// Out: [`MetricWindow`](super::MetricWindow).
        MetricWindows = "metric-windows",
        /// Out: [`Outcome`](super::Outcome).
        Outcomes = "outcomes",
        /// Out: inputs that could not be applied.
        Rejected = "rejected",
        /// Internal: the configuration that decides anything.
        Config = "config",
        /// Internal: every fact, routed to its shard.
        Journal = "journal",
        /// Internal: what the shards restore from.
        State = "state",
        /// Internal: the journal of the shards that deliver.
        DeliveryJournal = "delivery-journal",
        /// Internal: what those shards restore from.
        DeliveryState = "delivery-state",
        /// Internal: the letters that are not settled, whole.
        Payloads = "payloads",
        /// Internal: a copy of the offsets of Weir's own groups.
        Bookmarks = "bookmarks",
        /// Internal: records whose append time is the broker's clock.
        Ticks = "ticks",
    }
}

impl Topic {
    /// The topic's full name, such as `weir.overrides`.
    pub fn name(self, prefix: &str) -> String {
        format!("{prefix}.{self}")
    }

    /// Whether a full name is that of one of them.
    #[cfg(feature = "server")]
    pub(crate) fn is_own(name: &str, prefix: &str) -> bool {
        let rest = name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.'));
        rest.is_some_and(|word| Self::WORDS.contains(&word))
    }
}
