//! The names of Weir's topics.

// An `AttemptResult` reports how one retry of a dead letter went. An `Outcome` reports what became
// of a dead letter or an alarm.

string_enum! {
    /// One of Weir's topics. `topics/` in the repository defines each.
    pub enum Topic as "topic" {
        /// The input topic for each [`Registration`](super::Registration).
        Registrations = "registrations",
        /// The input topic for each [`Heartbeat`](super::Heartbeat).
        Heartbeats = "heartbeats",
        /// The input topic for each [`Override`](super::Override).
        Overrides = "overrides",
        /// The input topic for each [`Metric`](super::Metric).
        Metrics = "metrics",
        /// The input topic for each [`DeadLetter`](super::DeadLetter).
        DeadLetters = "dead-letters",
        /// The input topic for each [`AttemptResult`](super::AttemptResult).
        Results = "results",
        /// The input topic for each [`Alarm`](super::Alarm).
        Alarms = "alarms",
        /// The input topic for an [`Alarm`](super::Alarm) that must not wait behind those on
        /// `alarms`.
        UrgentAlarms = "urgent-alarms",
        /// The output topic with [`Control`](super::Control) on partition 0. Earlier versions of
        /// Weir wrote each [`Retry`](super::Retry) to its partition 1.
        Control = "control",
        /// The output topic for status changes and periodic availability figures.
        Health = "health",
        /// The output topic for the lag of each consumer group that Weir watches.
        Lag = "lag",
        /// The output topic for each [`Decision`](super::Decision).
        Decisions = "decisions",
        /// The output topic for each [`MetricWindow`](super::MetricWindow).
        MetricWindows = "metric-windows",
        /// The output topic for each [`Outcome`](super::Outcome).
        Outcomes = "outcomes",
        /// The output topic for rejected inputs.
        Rejected = "rejected",
        /// The internal topic for the settings that decisions depend on.
        Config = "config",
        /// The internal topic that puts validated inputs and Weir's own measurements into one
        /// order. Each partition, with the state that its records build, is a *shard*.
        Journal = "journal",
        /// The internal topic that the shards restore their state from.
        State = "state",
        /// The internal journal of the shards that deliver dead letters and alarms.
        DeliveryJournal = "delivery-journal",
        /// The internal topic that the delivery shards restore their state from.
        DeliveryState = "delivery-state",
        /// The internal topic for the full content of dead letters that have no final outcome yet,
        /// and for alarms that their shard has not taken in yet.
        Payloads = "payloads",
        /// The internal topic for checkpoints: a copy of the offsets of Weir's own groups.
        Bookmarks = "bookmarks",
        /// The internal topic for seven days of the lag of each queue and consumer group.
        History = "history",
        /// The internal topic whose append times let Weir read the broker's clock.
        Ticks = "ticks",
    }
}

impl Topic {
    /// Returns the topic's full name, such as `weir.overrides`.
    pub fn name(self, prefix: &str) -> String {
        format!("{prefix}.{self}")
    }

    /// Returns the topic that carries one service's retry commands, such as `weir.control.orders`.
    ///
    /// A service's name may be too long for a topic, or hold characters that Kafka forbids. The
    /// topic then has the start of the name, with `-` for each forbidden byte, and a digest.
    pub fn service_control(prefix: &str, service: &str) -> String {
        const MAX_TOPIC_BYTES: usize = 249;
        // A shortened topic name keeps this much of the service's name.
        const KEPT_BYTES: usize = 30;
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let shared = Self::Control.name(prefix);
        let plain = format!("{shared}.{service}");
        if plain.len() <= MAX_TOPIC_BYTES && service.bytes().all(is_legal) {
            return plain;
        }
        let legal = |byte| if is_legal(byte) { char::from(byte) } else { '-' };
        let start: String = service.bytes().take(KEPT_BYTES).map(legal).collect();
        format!("{shared}.{start}-{:08x}", fnv1a(service.as_bytes()))
    }

    /// Returns whether services read the topic. Its records are then never compressed.
    pub fn is_read_by_clients(self) -> bool {
        matches!(self, Self::Control | Self::Outcomes)
    }

    /// Returns whether a full name is that of one of Weir's topics, or of a service's control
    /// topic.
    pub(crate) fn is_own(name: &str, prefix: &str) -> bool {
        let rest = name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.'));
        rest.is_some_and(|word| Self::WORDS.contains(&word) || word.starts_with("control."))
    }
}

/// Computes the 32-bit FNV-1a hash, which every client can implement without a library.
pub(crate) fn fnv1a<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u32 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    bytes.into_iter().fold(0x811c_9dc5, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_service_name_gives_a_legal_control_topic() {
        let cases = include_str!("../../tests/cases/control-topics.csv");
        for case in cases.lines().skip(1) {
            let [prefix, service, topic] = case.split(',').collect::<Vec<_>>()[..] else {
                panic!("{case}");
            };
            assert_eq!(Topic::service_control(prefix, service), topic);
        }
    }
}
