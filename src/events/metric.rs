//! The business metric, which reports how long a business event took. Its volume is high, so it
//! borrows its strings from the record.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::invalid::Invalid;
use super::lenient::{self, Text};
use super::time::{Millis, from_epoch, parse_event_time};
use super::{limits, names};

/// One business event, such as `Order.Ackn`, with its duration and the steps within it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metric<'a> {
    /// An id that identifies the event in the list of the slowest and in a trace. Weir does not
    /// deduplicate by it.
    #[serde(
        default,
        borrow,
        deserialize_with = "optional_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub id: Option<Cow<'a, str>>,
    /// The kind of event, such as `Order.Ackn`.
    #[serde(borrow, alias = "event_type", deserialize_with = "required_text")]
    pub event_type: Cow<'a, str>,
    /// When the event happened. The default is the broker's append time.
    #[serde(default, deserialize_with = "instant", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Millis>,
    /// How long the event took, in milliseconds.
    #[serde(
        default,
        deserialize_with = "lenient::millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub duration: Option<f64>,
    /// Another name for `duration`, which `finish` moves there. A Serde alias would reject an event
    /// that has both.
    #[serde(
        default,
        alias = "duration_ms",
        deserialize_with = "lenient::millis",
        skip_serializing
    )]
    pub(crate) duration_ms: Option<f64>,
    /// How long each step took, in milliseconds. On the wire this is the object `metrics`.
    #[serde(
        default,
        borrow,
        rename = "metrics",
        with = "steps",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[cfg_attr(feature = "server", schema(value_type = std::collections::BTreeMap<String, f64>))]
    pub steps: Vec<(Cow<'a, str>, f64)>,
    /// The id of the entity that the event happened to.
    #[serde(
        default,
        borrow,
        alias = "owner_id",
        deserialize_with = "optional_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub owner_id: Option<Cow<'a, str>>,
    /// The type of that entity, such as `Order`.
    #[serde(
        default,
        borrow,
        alias = "owner_type",
        deserialize_with = "optional_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub owner_type: Option<Cow<'a, str>>,
    /// An id that all events of one request share.
    #[serde(
        default,
        borrow,
        alias = "correlation_id",
        deserialize_with = "optional_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub correlation_id: Option<Cow<'a, str>>,
    /// The user on whose behalf the event happened.
    #[serde(
        default,
        borrow,
        alias = "user_id",
        deserialize_with = "optional_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub user_id: Option<Cow<'a, str>>,
}

impl<'a> Metric<'a> {
    /// Creates an event with only its type.
    pub fn new(event_type: impl Into<Cow<'a, str>>) -> Self {
        Self { event_type: event_type.into(), ..Self::default() }
    }

    /// Reads only the timestamp of an invalid event, if that field is valid.
    pub(crate) fn parse_timestamp(text: &str) -> Option<Millis> {
        #[derive(Deserialize)]
        struct Timed {
            #[serde(default, deserialize_with = "instant")]
            timestamp: Option<Millis>,
        }
        let Timed { timestamp } = serde_json::from_str(text).ok()?;
        timestamp.filter(|at| super::time::check_millis(*at).is_ok())
    }

    /// Completes and validates an event that has just been read.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<(), Invalid> {
        self.duration = self.duration.or(self.duration_ms.take());
        self.validate()
    }

    /// Checks names and limits.
    pub fn validate(&self) -> Result<(), Invalid> {
        names::checked(&self.event_type).map_err(|error| error.at("eventType"))?;
        limits::at_most("steps in one event", self.steps.len(), limits::STEPS)?;
        for (field, text) in [
            ("id", &self.id),
            ("ownerId", &self.owner_id),
            ("ownerType", &self.owner_type),
            ("correlationId", &self.correlation_id),
            ("userId", &self.user_id),
        ] {
            let bytes = text.as_ref().map_or(0, |text| text.len());
            limits::at_most("bytes", bytes, limits::NAME_BYTES).map_err(|error| error.at(field))?;
        }
        self.duration.map_or(Ok(()), check_duration).map_err(|error| error.at("duration"))?;
        for (index, (name, took)) in self.steps.iter().enumerate() {
            names::checked(name)
                .and(check_duration(*took))
                .map_err(|error| error.at(&format!("metrics.{name}")))?;
            if self.steps[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Invalid::new(format!("metrics: the step {name:?} is given twice")));
            }
        }
        self.timestamp
            .map(super::time::check_millis)
            .transpose()
            .map(drop)
            .map_err(|error| error.at("timestamp"))
    }

    /// Returns the event's timestamp, or else the broker's append time. It fails if the timestamp
    /// is more than a minute after the append time.
    pub(crate) fn time(&self, appended: Millis) -> Result<Millis, Invalid> {
        match self.timestamp {
            // No clock is wrong by a factor of 100, so the unit must be wrong.
            Some(at) if at / 100 > appended => Err(Invalid::new(format!(
                "timestamp: {at} is far in the future; it looks like micro- or nanoseconds, and milliseconds are expected"
            ))),
            Some(at) if at - appended > limits::FUTURE_MS => Err(Invalid::new(format!(
                "timestamp: {at} is {} s in the future, and the limit is a minute; check the sender's clock",
                (at - appended) / 1_000
            ))),
            at => Ok(at.unwrap_or(appended)),
        }
    }
}

fn check_duration(ms: f64) -> Result<(), Invalid> {
    if (0.0..=limits::DURATION_MS).contains(&ms) {
        return Ok(());
    }
    Err(Invalid::new(format!("{ms} is not between 0 and {:e} milliseconds", limits::DURATION_MS)))
}

fn required_text<'de, D: Deserializer<'de>>(from: D) -> Result<Cow<'de, str>, D::Error> {
    Text::deserialize(from).map(Text::trimmed)
}

fn optional_text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Cow<'de, str>>, D::Error> {
    Ok(Option::deserialize(from)?.map(Text::trimmed).filter(|text| !text.is_empty()))
}

/// Reads epoch milliseconds or seconds, in quotes or not, or an RFC 3339 time.
fn instant<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Millis>, D::Error> {
    struct AsInstant;
    impl Visitor<'_> for AsInstant {
        type Value = Option<Millis>;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("epoch milliseconds, or a time such as \"2026-12-25T10:00:00Z\"")
        }
        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }
        fn visit_i64<E>(self, at: i64) -> Result<Self::Value, E> {
            // An Avro time in nanoseconds has more digits than a float.
            Ok(Some(if at > 1 << 53 { at } else { from_epoch(at as f64) }))
        }
        fn visit_u64<E: Error>(self, at: u64) -> Result<Self::Value, E> {
            self.visit_i64(at.try_into().unwrap_or(Millis::MAX))
        }
        fn visit_f64<E>(self, at: f64) -> Result<Self::Value, E> {
            Ok(Some(from_epoch(at)))
        }
        fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
            match text.trim() {
                "" => Ok(None),
                text => parse_event_time(text).map(Some).map_err(E::custom),
            }
        }
    }
    from.deserialize_any(AsInstant)
}

/// Steps are an object on the wire and a list in memory, which is cheaper to build than a map.
mod steps {
    use std::borrow::Cow;
    use std::fmt;

    use serde::de::{MapAccess, SeqAccess, Visitor};
    use serde::{Deserializer, Serializer};

    use crate::events::lenient::{Number, Text, expect_empty};

    type Steps<'a> = Vec<(Cow<'a, str>, f64)>;

    pub fn serialize<S: Serializer>(steps: &Steps, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(steps.iter().map(|(name, took)| (name, took)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Steps<'de>, D::Error> {
        struct AsSteps;
        impl<'de> Visitor<'de> for AsSteps {
            type Value = Steps<'de>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object from step names to milliseconds")
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Vec::new())
            }
            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                expect_empty(items, &self).map(|()| Vec::new())
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut steps = Vec::new();
                while let Some((name, took)) = map.next_entry::<Text, Option<Number<true>>>()? {
                    steps.extend(took.map(|Number(took)| (name.trimmed(), took)));
                }
                Ok(steps)
            }
        }
        from.deserialize_any(AsSteps)
    }
}
