//! Decides which settings a new topic gets.
//!
//! Some settings are *required*: Weir needs them, or the config file gives them. The rest is
//! *tuning*, which is left out where the broker refuses it. Here an *override* is a setting from
//! the config file, and a *policy* is a broker's `CreateTopicPolicy` or the like.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use super::definitions::{DEFINITIONS, Definition};
use super::options::{BROKER_DEFAULT, TopicOptions};
use crate::events::Topic;
use crate::kafka::admin::TopicSettings;

/// The tuning that all managed platforms allow. It is also the last to be given up.
const PORTABLE: [&str; 2] = ["cleanup.policy", "retention.ms"];

/// Keys of tuning, each with a value that the broker has refused.
pub(super) type Refused = BTreeSet<(String, String)>;

/// One of Weir's topics, as it should be created.
#[derive(Clone)]
pub struct TopicPlan {
    pub name: String,
    pub partitions: i32,
    pub replicas: usize,
    pub required: TopicSettings,
    /// The keys of the tuning, the most important first. Each has its values, the best first.
    tuning: Vec<(String, Vec<String>)>,
}

impl TopicPlan {
    /// Returns the plans of all the topics of a new installation, and of the control topics on
    /// which `services` get their retry commands.
    pub fn all(
        prefix: &str,
        services: &[String],
        options: &TopicOptions,
        replicas: usize,
    ) -> Result<Vec<Self>> {
        options.check_replicas(replicas)?;
        let own = DEFINITIONS.keys().map(|topic| Self::own(*topic, prefix, options, replicas));
        let names =
            BTreeSet::from_iter(services.iter().map(|it| Topic::service_control(prefix, it)));
        let of_services = names.into_iter().map(|it| Self::service_control(it, options, replicas));
        Ok(own.chain(of_services).collect())
    }

    pub(super) fn own(topic: Topic, prefix: &str, options: &TopicOptions, replicas: usize) -> Self {
        let overrides = options.overrides(topic);
        let plan = Self::new(topic.name(prefix), DEFINITIONS[&topic].clone(), overrides, replicas);
        Self { partitions: options.partitions_of(topic), ..plan }
    }

    pub(super) fn service_control(name: String, options: &TopicOptions, replicas: usize) -> Self {
        Self::new(name, Definition::service_control(), options.overrides(Topic::Control), replicas)
    }

    fn new(
        name: String,
        definition: Definition,
        overrides: TopicSettings,
        replicas: usize,
    ) -> Self {
        let Definition { partitions, config: mut required, tuning, .. } = definition;
        let (mut tuning, rest): (Vec<_>, Vec<_>) =
            tuning.into_iter().partition(|(key, _)| PORTABLE.contains(&key.as_str()));
        let in_sync = if replicas >= 3 { "2" } else { "1" };
        tuning.push(("min.insync.replicas".into(), vec![in_sync.into()]));
        tuning.extend(rest);
        tuning.retain(|(key, _)| !overrides.contains_key(key));
        required.extend(overrides.into_iter().filter(|(_, value)| value != BROKER_DEFAULT));
        Self { name, partitions, replicas, required, tuning }
    }

    /// Returns the required settings, with the best value of all tuning.
    pub fn preferred(&self) -> TopicSettings {
        self.with_tuning(0..self.tuning.len())
    }

    /// Returns the plan with only the tuning that all managed platforms allow.
    pub fn portable(mut self) -> Self {
        self.tuning.retain(|(key, _)| PORTABLE.contains(&key.as_str()));
        self
    }

    /// Returns the plan without the values that are known to be refused.
    pub(super) fn without(mut self, refused: &Refused) -> Self {
        self.tuning.retain_mut(|(key, values)| {
            values.retain(|value| !refused.contains(&(key.clone(), value.clone())));
            !values.is_empty()
        });
        self
    }

    /// Returns the values of the tuning that are better than those in `accepted`.
    pub(super) fn given_up(&self, accepted: &TopicSettings) -> Refused {
        let mut refused = Refused::new();
        for (key, values) in &self.tuning {
            let better = values.iter().take_while(|value| accepted.get(key) != Some(*value));
            refused.extend(better.map(|value| (key.clone(), value.clone())));
        }
        refused
    }

    /// Finds the best settings that a broker `accepts`, once it has refused the preferred ones.
    /// Returns `None` if it refuses even the required ones.
    ///
    /// A policy may also demand a setting, so tuning is dropped one key at a time, and each dropped
    /// key is then offered again. If that fails, each key is tried alone, since the demanded one may
    /// be less important than a refused one. No policy's wording is relied on.
    pub(super) fn negotiate(
        &self,
        mut accepts: impl FnMut(&TopicSettings) -> Result<bool>,
    ) -> Result<Option<TopicSettings>> {
        let ever_fewer = (0..self.tuning.len()).rev().map(|count| 0..count);
        let alone = (1..self.tuning.len()).map(|index| index..index + 1);
        for kept in ever_fewer.chain(alone) {
            let mut settings = self.with_tuning(kept.clone());
            if !accepts(&settings)? {
                continue;
            }
            for (key, values) in self.tuning[..kept.start].iter().chain(&self.tuning[kept.end..]) {
                for value in values {
                    settings.insert(key.clone(), value.clone());
                    if accepts(&settings)? {
                        break;
                    }
                    settings.remove(key);
                }
            }
            return Ok(Some(settings));
        }
        Ok(None)
    }

    fn with_tuning(&self, kept: Range<usize>) -> TopicSettings {
        let best = self.tuning[kept].iter().map(|(key, values)| (key.clone(), values[0].clone()));
        best.chain(self.required.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plans a topic with three replicas. The values that the tests expect are in `topics/*.toml`.
    fn plan(topic: Topic, options: &str) -> TopicPlan {
        TopicPlan::own(topic, "weir", &toml::from_str(options).unwrap(), 3)
    }

    fn words(settings: &TopicSettings) -> String {
        Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
    }

    fn negotiated(plan: &TopicPlan, policy: impl Fn(&str) -> bool) -> Option<String> {
        assert!(!policy(&words(&plan.preferred())));
        plan.negotiate(|it| Ok(policy(&words(it)))).unwrap().as_ref().map(words)
    }

    #[test]
    fn only_what_is_refused_is_given_up_and_the_next_value_takes_its_place() {
        let policy = |it: &str| !it.contains("=16777216") && !it.contains("dirty.ratio");
        assert_eq!(
            negotiated(&plan(Topic::State, ""), policy).unwrap(),
            "cleanup.policy=compact max.message.bytes=8388608 min.insync.replicas=2 \
             segment.bytes=52428800 segment.ms=3600000"
        );
    }

    #[test]
    fn tuning_that_a_policy_demands_stays() {
        let policy = |it: &str| it.contains("min.insync.replicas=2") && !it.contains("segment");
        let settings = negotiated(&plan(Topic::Heartbeats, ""), policy).unwrap();
        assert!(settings.ends_with("min.insync.replicas=2 retention.ms=21600000"), "{settings}");
    }

    #[test]
    fn a_policy_may_limit_the_retention_and_also_demand_replicas_in_sync() {
        let policy = |it: &str| it.contains("min.insync.replicas=2") && !it.contains("retention");
        let settings = negotiated(&plan(Topic::Overrides, ""), policy).unwrap();
        assert!(settings.contains("compression.type=lz4"), "{settings}");
        assert!(settings.ends_with("min.insync.replicas=2"), "{settings}");
    }

    #[test]
    fn neither_a_needed_setting_nor_an_override_is_given_up() {
        assert_eq!(negotiated(&plan(Topic::State, ""), |it| !it.contains("=compact")), None);
        let overridden = plan(Topic::State, "config.segment.ms = 5");
        assert_eq!(negotiated(&overridden, |it| !it.contains("segment.ms")), None);
    }

    #[test]
    fn a_services_topic_expires_its_commands_where_it_cannot_be_compacted() {
        let plan = TopicPlan::service_control("weir.control.a".into(), &TopicOptions::default(), 3);
        let settings = negotiated(&plan, |it| !it.contains("=compact")).unwrap();
        assert!(settings.contains("policy=delete") && settings.contains("retention.ms=21600000"));
    }

    #[test]
    fn a_value_that_one_topic_was_refused_is_not_offered_for_the_next() {
        let first = plan(Topic::Bookmarks, "");
        let accepted = first.negotiate(|it| Ok(!words(it).contains("=3600000"))).unwrap().unwrap();
        let next = plan(Topic::Ticks, "").without(&first.given_up(&accepted));
        assert!(words(&next.preferred()).ends_with("retention.ms=3600000 segment.ms=14400000"));
    }

    #[test]
    fn a_codec_for_all_topics_spares_those_that_clients_read() {
        let codec = |topic| {
            plan(topic, "config.compression.type = 'zstd'").preferred()["compression.type"].clone()
        };
        let codecs = [Topic::Control, Topic::Outcomes, Topic::Lag].map(codec);
        assert_eq!(codecs, ["uncompressed", "uncompressed", "zstd"]);
    }

    #[test]
    fn an_override_for_one_topic_beats_that_for_all_which_beats_the_definition() {
        let options = "config = { 'retention.ms' = 1, 'segment.ms' = 'default' }\n\
                       per_topic.ticks.retention.ms = 2";
        let ends = [(Topic::Ticks, "retention.ms=2"), (Topic::Heartbeats, "retention.ms=1")];
        for (topic, end) in ends {
            assert!(words(&plan(topic, options).preferred()).ends_with(end));
        }
    }
}
