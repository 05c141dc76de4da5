//! Checks the settings of a topic that existed before Weir started, and improves those
//! that it may only have inherited from the broker.

use std::slice;

use rdkafka::admin::{ConfigResource, ConfigSource};

use super::definitions::{COMPRESSION, Definition, UNCOMPRESSED};
use super::options::BROKER_DEFAULT;
use super::plan::Refused;
use super::problems::TopicProblem;
use crate::domain::shell::quoted;
use crate::kafka::admin::{TopicAdmin, TopicSettings};

const MESSAGE_BYTES: &str = "max.message.bytes";
const COMPACTION_LAG: &str = "max.compaction.lag.ms";

pub(super) struct ExistingTopic<'a> {
    name: &'a str,
    /// Its `config` has the settings that Weir needs. Its `tuning` has those that Weir can do
    /// without, each with a list of values, the best first.
    definition: &'a Definition,
    /// The settings that the config file gives the topic. The value `BROKER_DEFAULT` leaves one to
    /// the broker.
    overrides: TopicSettings,
    /// Every setting that the broker shows.
    actual: TopicSettings,
    /// The settings that the topic does not inherit from the broker.
    pub own: TopicSettings,
    /// Whether the broker's policy allows no compaction lag that is short enough.
    is_lag_refused: bool,
}

impl<'a> ExistingTopic<'a> {
    pub fn new(
        name: &'a str,
        definition: &'a Definition,
        overrides: TopicSettings,
        described: &ConfigResource,
    ) -> Self {
        let (mut actual, mut own) = (TopicSettings::new(), TopicSettings::new());
        for entry in &described.entries {
            let Some(value) = &entry.value else { continue };
            actual.insert(entry.name.clone(), value.clone());
            if entry.source == ConfigSource::DynamicTopic {
                own.insert(entry.name.clone(), value.clone());
            }
        }
        Self { name, definition, overrides, actual, own, is_lag_refused: false }
    }

    /// Raises `max.message.bytes` and lowers `max.compaction.lag.ms`, where the topic inherits a
    /// worse value than its definition has. A value that an operator has set stays. Returns the
    /// compaction lags that the broker refuses.
    pub fn apply_limits(&mut self, admin: &TopicAdmin, is_dry_run: bool) -> Refused {
        let (definition, mut refused) = (self.definition, Refused::new());
        let limits = [
            (MESSAGE_BYTES, definition.config.get(MESSAGE_BYTES).map(slice::from_ref)),
            (COMPACTION_LAG, definition.tuning.get(COMPACTION_LAG).map(Vec::as_slice)),
        ];
        for (key, values) in limits {
            let Some(mut values) = values else { continue };
            let given = self.overrides.get(key);
            if self.own.contains_key(key) || given.is_some_and(|it| it == BROKER_DEFAULT) {
                continue;
            }
            values = given.map_or(values, slice::from_ref);
            let Some(inherited) = number(self.actual.get(key)) else { continue };
            let is_better = |value: &&String| match key {
                MESSAGE_BYTES => number(Some(value)) > Some(inherited),
                _ => number(Some(value)) < Some(inherited),
            };
            for value in values.iter().filter(is_better) {
                match admin.set_setting(self.name, (key, value.as_str()), is_dry_run) {
                    Ok(Ok(())) => {
                        if !is_dry_run {
                            tracing::info!("set {key}={value} on topic {}", self.name);
                        }
                        self.actual.insert(key.to_owned(), value.clone());
                    }
                    Ok(Err(refusal)) if key == COMPACTION_LAG && refusal.is_about_settings() => {
                        refused.insert((key.to_owned(), value.clone()));
                        self.is_lag_refused = values.last() == Some(value);
                        continue;
                    }
                    // `problems` reports the setting, with the command that changes it.
                    _ => {}
                }
                break;
            }
        }
        refused
    }

    /// Turns off a compression that the topic inherits from the broker, if clients read the topic.
    pub fn stop_compression(&mut self, admin: &TopicAdmin, is_dry_run: bool) {
        let is_chosen =
            self.own.contains_key(COMPRESSION) || self.overrides.contains_key(COMPRESSION);
        let Some(codec) = self.actual.get_mut(COMPRESSION) else { return };
        if is_chosen || !self.definition.forbids_codec(codec) {
            return;
        }
        // After a refusal, `problems` reports the setting with the command that changes it.
        let answer = admin.set_setting(self.name, (COMPRESSION, UNCOMPRESSED), is_dry_run);
        if matches!(answer, Ok(Ok(()))) {
            if !is_dry_run {
                tracing::info!("set {COMPRESSION}={UNCOMPRESSED} on topic {}", self.name);
            }
            *codec = UNCOMPRESSED.to_owned();
        }
    }

    pub fn problems(&self) -> Vec<TopicProblem> {
        let (name, mut problems) = (self.name, Vec::new());
        let mut add = |key: &str, wanted: &str, fault: String, is_fatal: bool| {
            // kafka-configs.sh takes a comma for the start of another setting, unless in brackets.
            let wanted = if wanted.contains(',') { format!("[{wanted}]") } else { wanted.into() };
            problems.push(TopicProblem {
                text: format!("topic {name} has {fault}"),
                fix: format!(
                    "kafka-configs.sh --alter --topic {name} --add-config {key}={}",
                    quoted(&wanted)
                ),
                is_fatal,
            });
        };
        for (key, actual) in &self.actual {
            let given = self.overrides.get(key);
            let lags = self.definition.tuning.get(key).filter(|_| key == COMPACTION_LAG);
            if let Some(harm) = self.definition.harm(key, actual) {
                let wanted = given.unwrap_or(&self.definition.config[key]);
                add(key, wanted, format!("{key}={actual}, so {}", harm.effect), harm.is_fatal);
            } else if key == COMPRESSION && self.definition.forbids_codec(actual) {
                let fault = format!("{key}={actual}, so clients without that codec cannot read it");
                add(key, UNCOMPRESSED, fault, false);
            } else if let Some(given) = given {
                if given != BROKER_DEFAULT && !is_same(given, actual) {
                    add(
                        key,
                        given,
                        format!("{key}={actual}, and [topics] gives it {given}"),
                        false,
                    );
                }
            } else if let Some(lags) = lags.filter(|_| !self.is_lag_refused)
                && number(Some(actual)) > number(lags.last())
            {
                let effect = "payloads and URLs that were replaced can stay readable";
                add(key, &lags[0], format!("{key}={actual}, so {effect}"), false);
            }
        }
        for (key, given) in &self.overrides {
            if given != BROKER_DEFAULT && !self.actual.contains_key(key) {
                problems.push(TopicProblem {
                    text: format!("the broker shows no setting {key} for topic {name}"),
                    fix: "check its spelling in [topics]".into(),
                    is_fatal: false,
                });
            }
        }
        problems
    }
}

fn number(value: Option<&String>) -> Option<i64> {
    value?.parse().ok()
}

/// Compares two values of a setting. Kafka shows `0.50` as `0.5`, and a list without spaces.
fn is_same(given: &str, actual: &str) -> bool {
    given.replace(' ', "").eq_ignore_ascii_case(&actual.replace(' ', ""))
        || given.parse::<f64>().is_ok_and(|given| actual.parse() == Ok(given))
}
