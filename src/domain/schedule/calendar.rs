//! Turns a cron expression and a time zone into the instants at which a schedule starts.
//!
//! The zones come from the database that is compiled in, and never from the host, so that all nodes
//! agree.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::spelling::nearest;
use crate::events::{Invalid, Millis};

/// One run of a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ScheduleWindow)]
pub struct Window {
    pub start: Millis,
    /// The first moment that is no longer in the window.
    pub end: Millis,
}

/// A cron expression of five fields that matches at least one date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CronExpression {
    pub text: String,
    parsed: Cron,
}

/// A time zone of the IANA database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone(TimeZone);

impl CronExpression {
    /// Returns the last start that is not after `now`.
    pub fn last_start(&self, zone: &Zone, now: Millis) -> Option<Millis> {
        let start = self.parsed.find_previous_occurrence(&zone.second_of(now)?, true).ok()?;
        Some(start.timestamp().as_millisecond())
    }

    /// Returns the first start after `now`.
    pub fn next_start(&self, zone: &Zone, now: Millis) -> Option<Millis> {
        let start = self.parsed.find_next_occurrence(&zone.second_of(now)?, false).ok()?;
        Some(start.timestamp().as_millisecond())
    }
}

impl TryFrom<String> for CronExpression {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let fields = Vec::from_iter(text.split_whitespace());
        let text = fields.join(" ");
        let invalid = |cause: &str| Invalid::new(format!("cron: {text:?} {cause}"));
        // With `FixedTimeRule::All`, a time that the clocks skip or repeat starts exactly once. A
        // schedule for every hour takes the other rule, or it would miss the repeated hour.
        let on_clock_change = match fields[..] {
            [_, "*", _, _, _] | ["@hourly"] => FixedTimeRule::SingleValue,
            [_, _, _, _, _] => FixedTimeRule::All,
            [nickname] if nickname.starts_with('@') => FixedTimeRule::All,
            _ => {
                return Err(invalid(
                    "needs five fields: minute, hour, day of the month, month and day of the \
                     week. There is no field for seconds or years, and the time zone goes in zone",
                ));
            }
        };
        let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(on_clock_change);
        let parsed = parser.build().parse(&text);
        let parsed = parsed.map_err(|error| invalid(&format!("is not valid. {error}")))?;
        if parsed.find_next_occurrence(&jiff::civil::date(2000, 1, 1).at(0, 0, 0, 0), true).is_err()
        {
            return Err(invalid("never starts, because there is no such date"));
        }
        Ok(Self { text, parsed })
    }
}

impl From<CronExpression> for String {
    fn from(expression: CronExpression) -> Self {
        expression.text
    }
}

impl Zone {
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Returns the local time at which the second of `at` began.
    fn second_of(&self, at: Millis) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second(at.div_euclid(1_000)).ok()?;
        Some(ZonedDateTime::new(second, self.0.clone()))
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        let (database, name) = (TimeZoneDatabase::bundled(), name.trim());
        database.get(name).map(Self).map_err(|_| {
            let known = Vec::from_iter(database.available());
            let near = nearest(name, known.iter().map(|known| known.as_str()));
            let example = near.filter(|(_, edits)| *edits <= 2).map_or("Europe/Prague", |it| it.0);
            Invalid::new(format!(
                "zone: {name:?} is not a time zone: give an IANA name, such as {example:?}"
            ))
        })
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().into()
    }
}
