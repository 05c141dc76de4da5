//! How long one business step took. This is the high-volume event, so it borrows from its record.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lenient::{self, Number, Text};
use super::{Invalid, Millis, json, limits, names};

/// One business event, such as `Order.Ackn`, with its duration and the steps within it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metric<'a> {
    /// Names the event among the slowest, and in a trace. A repeated one counts again.
    #[serde(
        default,
        borrow,
        deserialize_with = "borrowed",
        skip_serializing_if = "Option::is_none"
    )]
    pub id: Option<Cow<'a, str>>,
    /// What happened.
    #[serde(borrow, alias = "event_type", deserialize_with = "required")]
    pub event_type: Cow<'a, str>,
    /// When; unless given, when the broker took the record.
    #[serde(default, deserialize_with = "instant", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Millis>,
    /// How long it took, in milliseconds.
    #[serde(
        default,
        deserialize_with = "lenient::amount",
        skip_serializing_if = "Option::is_none"
    )]
    pub duration: Option<f64>,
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
    /// The thing that it happened to.
    #[serde(
        default,
        borrow,
        alias = "owner_id",
        deserialize_with = "borrowed",
        skip_serializing_if = "Option::is_none"
    )]
    pub owner_id: Option<Cow<'a, str>>,
    /// The kind of that thing.
    #[serde(
        default,
        borrow,
        alias = "owner_type",
        deserialize_with = "borrowed",
        skip_serializing_if = "Option::is_none"
    )]
    pub owner_type: Option<Cow<'a, str>>,
    /// Ties together the events of one request.
    #[serde(
        default,
        borrow,
        alias = "correlation_id",
        deserialize_with = "borrowed",
        skip_serializing_if = "Option::is_none"
    )]
    pub correlation_id: Option<Cow<'a, str>>,
    /// For whom.
    #[serde(
        default,
        borrow,
        alias = "user_id",
        deserialize_with = "borrowed",
        skip_serializing_if = "Option::is_none"
    )]
    pub user_id: Option<Cow<'a, str>>,
}

impl<'a> Metric<'a> {
    /// An event with only its type.
    pub fn new(event_type: impl Into<Cow<'a, str>>) -> Self {
        Self { event_type: event_type.into(), ..Self::default() }
    }

    /// Reads and validates one event.
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        let metric: Self = json::parse_object(text)?;
        metric.validate()?;
        Ok(metric)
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
        self.duration.map_or(Ok(()), duration).map_err(|error| error.at("duration"))?;
        for (index, (name, took)) in self.steps.iter().enumerate() {
            names::checked(name)
                .and(duration(*took))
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

    /// When it happened, given when the broker took it. Fails if that is over a minute later.
    pub fn time(&self, appended: Millis) -> Result<Millis, Invalid> {
        match self.timestamp {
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

fn duration(ms: f64) -> Result<(), Invalid> {
    if (0.0..=limits::DURATION_MS).contains(&ms) {
        return Ok(());
    }
    Err(Invalid::new(format!("{ms} is not between 0 and {:e} milliseconds", limits::DURATION_MS)))
}

fn trimmed(Text(text): Text<'_>) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
        Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
    }
}

fn required<'de, D: Deserializer<'de>>(from: D) -> Result<Cow<'de, str>, D::Error> {
    Text::deserialize(from).map(trimmed)
}

fn borrowed<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Cow<'de, str>>, D::Error> {
    Ok(Option::deserialize(from)?.map(trimmed).filter(|text| !text.is_empty()))
}

/// Epoch milliseconds, in quotes or not, or an RFC 3339 time.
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
            Ok(Some(at))
        }
        fn visit_u64<E>(self, at: u64) -> Result<Self::Value, E> {
            Ok(Some(at.try_into().unwrap_or(Millis::MAX)))
        }
        fn visit_f64<E>(self, at: f64) -> Result<Self::Value, E> {
            Ok(Some(at as Millis))
        }
        fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
            match text.trim() {
                "" => Ok(None),
                text => super::time::parse_instant(text).map(Some).map_err(E::custom),
            }
        }
    }
    from.deserialize_any(AsInstant)
}

/// A list in memory, which is cheaper to build than a map, and an object on the wire.
mod steps {
    use super::*;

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
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut steps = Vec::new();
                while let Some((name, took)) = map.next_entry::<Text, Option<Number>>()? {
                    steps.extend(took.map(|Number(took)| (trimmed(name), took)));
                }
                Ok(steps)
            }
        }
        from.deserialize_any(AsSteps)
    }
}
