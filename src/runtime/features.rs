//! Tells which optional features an installation uses, so that a node keeps no Kafka clients and no
//! threads for the others.
//!
//! A feature is in use once the configuration mentions it, or one of its topics has had a record.
//! Its *shards*, the state machines that hold its data, then write to their state topic. That keeps
//! the feature in use for good, and on every node.

use super::context::{Context, InputOffsets};
use crate::domain::delivery::holds_letters;
use crate::domain::journal::FLEET;
use crate::domain::rules::Field;
use crate::domain::settings::Settings;
use crate::events::Topic;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Metrics,
    Letters,
    Alarms,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    Used,
    /// Nothing suggests a use, and the feature's shards are known to have stored nothing.
    Unused,
    /// Nothing suggests a use, but Kafka has not said whether the shards have stored anything.
    Unknown,
}

impl Feature {
    pub fn is_used(self, context: &Context) -> bool {
        self.usage(context) == Usage::Used
    }

    /// Judges by the settings in force and the node's latest listing of offsets.
    pub fn usage(self, context: &Context) -> Usage {
        let listed = context.input_offsets.borrow().clone();
        self.judge(context.settings().as_deref(), listed.as_deref())
    }

    fn judge(self, settings: Option<&Settings>, listed: Option<&InputOffsets>) -> Usage {
        let ends = |is_chosen: fn(Self, (Topic, i32)) -> bool| {
            let all = listed.into_iter().flat_map(|listed| &listed.partitions);
            let chosen = all.filter(|(partition, _)| is_chosen(self, *partition));
            Vec::from_iter(chosen.map(|(_, offsets)| offsets.map(|offsets| offsets.end)))
        };
        let (state, inputs) = (ends(Self::stores_in), ends(Self::is_announced_by));
        if state.iter().chain(&inputs).any(|end| *end > Some(0))
            || settings.is_some_and(|settings| self.is_configured(settings))
        {
            Usage::Used
        } else if settings.is_none() || state.is_empty() || state.contains(&None) {
            Usage::Unknown
        } else {
            Usage::Unused
        }
    }

    fn is_configured(self, settings: &Settings) -> bool {
        let default = Settings::default();
        match self {
            // This covers every setting that a shard of metrics reads. Such a shard gets its
            // settings from a topic whose retention may delete them before the first event comes.
            Self::Metrics => {
                let mut signals = settings.rules.iter().flat_map(|rule| rule.when.signals());
                settings.metrics != default.metrics
                    || settings.memory != default.memory
                    || signals.any(|signal| matches!(signal.field, Field::Metric(_)))
            }
            Self::Letters => settings.letters != default.letters || !settings.connect.is_empty(),
            // Notifications are alarms too, and need a receiver.
            Self::Alarms => settings.alarms != default.alarms,
        }
    }

    /// Returns whether the feature's shards keep their state in this partition.
    fn stores_in(self, (topic, partition): (Topic, i32)) -> bool {
        match self {
            Self::Metrics => topic == Topic::State && partition != FLEET,
            Self::Letters => topic == Topic::DeliveryState && holds_letters(partition),
            Self::Alarms => topic == Topic::DeliveryState && !holds_letters(partition),
        }
    }

    /// Returns whether a record in this partition is work for the feature, or shows that some may
    /// follow.
    fn is_announced_by(self, (topic, partition): (Topic, i32)) -> bool {
        match topic {
            Topic::Metrics => self == Self::Metrics,
            Topic::Alarms | Topic::UrgentAlarms => self == Self::Alarms,
            // Any service may send a dead letter, and an override may be a replay or a discard.
            Topic::DeadLetters
            | Topic::Results
            | Topic::Registrations
            | Topic::Heartbeats
            | Topic::Overrides => self == Self::Letters,
            Topic::Payloads if holds_letters(partition) => self == Self::Letters,
            Topic::Payloads => self == Self::Alarms,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Usage::{Unknown, Unused, Used};
    use super::*;
    use crate::kafka::admin::PartitionOffsets;

    const ALL: [Feature; 3] = [Feature::Metrics, Feature::Letters, Feature::Alarms];

    /// Judges each feature while `partition` ends at `end`, and no other has had a record.
    fn usages(settings: &Settings, partition: (Topic, i32), end: Option<i64>) -> [Usage; 3] {
        let offsets = |end| PartitionOffsets { start: end, stable: end, end };
        let states = [(Topic::State, 1), (Topic::DeliveryState, 0), (Topic::DeliveryState, 1)];
        let ends = states.map(|state| (state, Some(0))).into_iter().chain([(partition, end)]);
        let partitions = ends.map(|(partition, end)| (partition, end.map(offsets))).collect();
        let listed = InputOffsets { at: 7, partitions, missing: Vec::new() };
        ALL.map(|feature| feature.judge(Some(settings), Some(&listed)))
    }

    #[test]
    fn a_record_or_stored_state_puts_only_its_own_feature_in_use() {
        for (partition, expected) in [
            ((Topic::Config, 0), [Unused; 3]),
            ((Topic::State, FLEET), [Unused; 3]),
            ((Topic::Metrics, 5), [Used, Unused, Unused]),
            ((Topic::State, 2), [Used, Unused, Unused]),
            ((Topic::Heartbeats, 1), [Unused, Used, Unused]),
            ((Topic::Overrides, 0), [Unused, Used, Unused]),
            ((Topic::DeliveryState, 2), [Unused, Used, Unused]),
            ((Topic::UrgentAlarms, 0), [Unused, Unused, Used]),
            ((Topic::Payloads, 1), [Unused, Unused, Used]),
            ((Topic::DeliveryState, 3), [Unused, Unused, Used]),
        ] {
            assert_eq!(usages(&Settings::default(), partition, Some(1)), expected, "{partition:?}");
        }
    }

    #[test]
    fn no_feature_counts_as_unused_while_its_state_or_the_settings_are_unknown() {
        let settings = Settings::default();
        assert_eq!(usages(&settings, (Topic::State, 2), None), [Unknown, Unused, Unused]);
        assert_eq!(usages(&settings, (Topic::Metrics, 2), None), [Unused; 3]);
        assert_eq!(ALL.map(|feature| feature.judge(Some(&settings), None)), [Unknown; 3]);
        assert_eq!(ALL.map(|feature| feature.judge(None, None)), [Unknown; 3]);
    }

    #[test]
    fn a_setting_puts_its_feature_in_use_before_any_record() {
        let mut settings = Settings::default();
        settings.metrics.slowest += 1;
        assert_eq!(usages(&settings, (Topic::Metrics, 0), Some(0)), [Used, Unused, Unused]);
    }
}
