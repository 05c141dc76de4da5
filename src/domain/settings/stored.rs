//! The settings as Weir stores them in Kafka: on `weir.config`, and on its other internal topics.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::sections::{FleetSettings, KnownService};
use super::unknown_keys::UnknownKeys;
use crate::domain::connect::ConnectWorker;
use crate::domain::delivery::{AlarmSettings, LetterSettings, NotificationSettings};
use crate::domain::lag::LagSettings;
use crate::domain::limits::MemorySettings;
use crate::domain::metrics::MetricSettings;
use crate::domain::probe::{Dependency, ProbeSettings};
use crate::domain::rules::Rule;
use crate::domain::scaling::Autoscale;
use crate::domain::schedule::Schedule;

/// The settings that all nodes follow. They hold no password or other secret.
///
/// `remote = "Self"` turns the derived code into inherent functions, which the trait
/// implementations below wrap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct Settings {
    pub fleet: FleetSettings,
    pub lag: LagSettings,
    pub metrics: MetricSettings,
    pub probes: ProbeSettings,
    pub dependencies: Vec<Dependency>,
    pub services: Vec<KnownService>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connect: Vec<ConnectWorker>,
    pub rules: Vec<Rule>,
    pub autoscalers: Vec<Autoscale>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    pub letters: LetterSettings,
    pub alarms: AlarmSettings,
    pub notifications: NotificationSettings,
    pub memory: MemorySettings,
    /// What a later version stored and this one does not understand. It is written back, because an
    /// older node may be the one that copies the settings from one topic to another for a newer
    /// one.
    #[serde(skip)]
    pub unknown_keys: UnknownKeys,
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Map::<String, Value>::deserialize(deserializer)?;
        // A record of the config topic lists earlier configurations in this field, which is no
        // setting.
        fields.remove("superseded");
        let read = UnknownKeys::collect(fields.into(), |tolerant| Settings::deserialize(tolerant));
        let (settings, unknown_keys) = read.map_err(D::Error::custom)?;
        Ok(Self { unknown_keys, ..settings })
    }
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.unknown_keys.is_empty() {
            return Settings::serialize(self, serializer);
        }
        let known = Settings::serialize(self, serde_json::value::Serializer);
        self.unknown_keys.add_to(known.map_err(serde::ser::Error::custom)?).serialize(serializer)
    }
}
