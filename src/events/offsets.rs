//! The parts of overrides and decisions that are about a consumer group's committed offsets. The
//! overrides `skip` and `seek` move those offsets.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::invalid::Invalid;
use super::lenient::{self, Text, TimeText};
use super::record::check_topic;
use super::time::{Millis, check_millis, parse_event_time};

/// Where a `seek` moves each partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SeekTarget {
    /// The first record that the partition still has.
    Earliest,
    /// The end of the partition.
    Latest,
    /// The first record of this time or later, or the end if there is none.
    Time(Millis),
}

impl FromStr for SeekTarget {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        match text.to_ascii_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => {
                let time = parse_event_time(text)
                    .map_err(|error| Invalid::new(format!("{error}, nor earliest or latest")))?;
                check_millis(time).map(Self::Time)
            }
        }
    }
}

impl fmt::Display for SeekTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Time(at) => match jiff::Timestamp::from_millisecond(at) {
                Ok(time) => write!(f, "{time}"),
                Err(_) => write!(f, "{at}"),
            },
        }
    }
}

impl Serialize for SeekTarget {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SeekTarget {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        TimeText::deserialize(from)?.0.parse().map_err(D::Error::custom)
    }
}

/// An offset in one partition. As text it is `TOPIC:PARTITION:OFFSET`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PartitionOffset {
    /// The topic.
    #[serde(deserialize_with = "topic")]
    pub topic: String,
    /// The partition's number.
    #[serde(deserialize_with = "number")]
    pub partition: i32,
    /// The offset of the next record to consume.
    #[serde(deserialize_with = "number")]
    pub offset: i64,
}

fn topic<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = Text::deserialize(from)?.trimmed();
    check_topic(&name).map_err(D::Error::custom)?;
    Ok(name.into_owned())
}

fn number<'de, D: Deserializer<'de>, T: TryFrom<u64>>(from: D) -> Result<T, D::Error> {
    lenient::count(from)?.ok_or_else(|| D::Error::custom("null is no number"))
}

/// Reads a topic that may be absent, but not null: that would widen a seek to all topics.
pub(super) fn selected_topic<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<String>, D::Error> {
    topic(from).map(Some)
}

/// Reads a partition or an offset that may be absent, but not null.
pub(super) fn selected_number<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    number(from).map(Some)
}

impl FromStr for PartitionOffset {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid::new(format!("{text:?} is not TOPIC:PARTITION:OFFSET"));
        let [topic, partition, offset] = Vec::from_iter(text.split(':').map(str::trim))[..] else {
            return Err(malformed());
        };
        check_topic(topic)?;
        let partition =
            partition.parse::<i32>().ok().filter(|it| *it >= 0).ok_or_else(malformed)?;
        let offset = offset.parse::<i64>().ok().filter(|it| *it >= 0).ok_or_else(malformed)?;
        Ok(Self { topic: topic.into(), partition, offset })
    }
}

impl fmt::Display for PartitionOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

/// What a skip or a seek does to one partition. The counts are of offsets, so they include
/// transaction markers, and records that were aborted or compacted away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct OffsetChange {
    /// The topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The group's commit before, or null if it had none.
    pub from: Option<i64>,
    /// The group's commit afterwards.
    pub to: i64,
    /// How many records the group consumes a second time.
    pub repeated: u64,
    /// How many records the group passes over. Without a commit, they count from the log's start.
    pub passed: u64,
}
