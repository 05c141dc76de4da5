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

    /// The topic that carries one service's retry commands, such as `weir.control.orders`.
    ///
    /// A service's name may be too long for a topic, or hold characters that Kafka forbids. The
    /// topic then has the start of the name, with `-` for each forbidden byte, and a digest.
    pub fn service_control(prefix: &str, service: &str) -> String {
        const MAX_TOPIC_BYTES: usize = 249;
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

    /// Whether a full name is that of one of Weir's topics, or of a service's control topic.
    #[cfg(feature = "server")]
    pub(crate) fn is_own(name: &str, prefix: &str) -> bool {
        let rest = name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.'));
        rest.is_some_and(|word| Self::WORDS.contains(&word) || word.starts_with("control."))
    }
}

/// The 32-bit FNV-1a hash, which every client can compute without a library.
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
