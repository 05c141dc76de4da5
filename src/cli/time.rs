//! Reads a time as people type it, such as `yesterday 03:00`, in this machine's time zone.

use jiff::ZonedDateTime;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

use crate::events::{Invalid, TimeRange};

/// Returns the time in a form that the API takes. A duration stays one, so that it counts back from
/// Weir's clock. This is the value parser of every flag that takes a time.
pub fn parse(text: &str) -> Result<String, Invalid> {
    parse_at(text, &ZonedDateTime::now())
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Result<String, Invalid> {
    let (text, now_ms) = (text.trim(), now.timestamp().as_millisecond());
    let lower = text.to_ascii_lowercase();
    let plain = &text[..lower.strip_suffix(" ago").unwrap_or(&lower).len()];
    let error = match TimeRange::bound(plain, now_ms) {
        Ok(_) => return Ok(plain.to_owned()),
        Err(_) if lower == "now" => return Ok(now_ms.to_string()),
        Err(error) => error,
    };
    let (local, zone) = match lower.strip_suffix("utc") {
        Some(rest) => (rest.trim_end(), TimeZone::UTC),
        None => (lower.as_str(), now.time_zone().clone()),
    };
    let Some((date, time)) = date_and_time(local, &now.with_time_zone(zone.clone())) else {
        // A mistaken duration or number has a more exact error of its own.
        let is_amount =
            text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains([':', '-', '/']);
        let forms = "'2026-12-28 03:00', 'yesterday 03:00', 03:00, 2h or 2026-12-28T03:00:00Z";
        return Err(if is_amount { error } else { Invalid::new(format!("write it as {forms}")) });
    };
    // A day without a time begins when it does, even if the clocks change at its midnight.
    let at = zone.to_ambiguous_timestamp(date.to_datetime(time.unwrap_or(Time::midnight())));
    let at = if time.is_some() { at.unambiguous() } else { at.compatible() };
    at.map(|at| at.as_millisecond().to_string()).map_err(|_| {
        Invalid::new("the clocks changed then, so add the offset, as in 2026-10-25T02:30+02:00")
    })
}

/// Reads a day, a time of day, or both. A time alone is the last time that the clock showed it.
fn date_and_time(text: &str, now: &ZonedDateTime) -> Option<(Date, Option<Time>)> {
    let time_of_day = |text: &str| {
        let text = text.replace(' ', "");
        let formats = ["%H:%M", "%H:%M:%S%.f", "%I:%M%p", "%I%p"];
        formats.into_iter().find_map(|format| Time::strptime(format, &text).ok())
    };
    let (today, yesterday) = (now.date(), now.date().yesterday().ok()?);
    if let Some(time) = time_of_day(text) {
        return Some((if time <= now.time() { today } else { yesterday }, Some(time)));
    }
    let is_date = text.starts_with(|c: char| c.is_ascii_digit());
    let (day, rest) = text.split_once(|c| c == ' ' || (is_date && c == 't')).unwrap_or((text, ""));
    let date = match day {
        "today" => today,
        "yesterday" => yesterday,
        date => Date::strptime("%Y-%m-%d", date).ok()?,
    };
    match rest.trim().trim_start_matches("at ") {
        "" => Some((date, None)),
        time => Some((date, Some(time_of_day(time)?))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::wording::timestamp;

    /// Returns the time in UTC, or the error. The clocks in Prague went back on the day before.
    fn read(text: &str) -> String {
        let now: ZonedDateTime = "2026-10-26T10:00+01:00[Europe/Prague]".parse().unwrap();
        let now_ms = now.timestamp().as_millisecond();
        let at = parse_at(text, &now).and_then(|text| TimeRange::bound(&text, now_ms));
        at.map_or_else(|error| error.to_string(), |at| timestamp(at)[..19].to_owned())
    }

    #[test]
    fn a_time_without_an_offset_is_local() {
        for (text, utc) in [
            ("2026-10-26 03:00", "2026-10-26T02:00:00"),
            ("2026-07-01T03:00:15", "2026-07-01T01:00:15"),
            ("2026-10-20", "2026-10-19T22:00:00"),
            (" Yesterday at 3:00\n", "2026-10-25T02:00:00"),
            ("yesterday 01:00", "2026-10-24T23:00:00"),
            ("yesterday", "2026-10-24T22:00:00"),
            ("today 3 AM", "2026-10-26T02:00:00"),
            ("09:30", "2026-10-26T08:30:00"),
            ("23:30", "2026-10-25T22:30:00"),
            ("2026-10-26 03:00 UTC", "2026-10-26T03:00:00"),
            ("2026-10-26 03:00+05:00", "2026-10-25T22:00:00"),
            ("2026-10-26T03:00:00Z", "2026-10-26T03:00:00"),
            ("1766620800000", "2025-12-25T00:00:00"),
            ("2h", "2026-10-26T07:00:00"),
            ("2 hours ago", "2026-10-26T07:00:00"),
            ("now", "2026-10-26T09:00:00"),
        ] {
            assert_eq!(read(text), utc, "{text}");
        }
    }

    #[test]
    fn a_time_that_is_unclear_is_refused_with_its_cause() {
        for (text, cause) in [
            ("yesterday 02:30", "the clocks changed"),
            ("2026-03-29 02:30", "the clocks changed"),
            ("1766620800", "looks like seconds"),
            ("5M", "minutes or months"),
            ("2026-02-30 03:00", "write it as"),
            ("yesterday 25:00", "write it as"),
            ("", "write it as"),
        ] {
            assert!(read(text).contains(cause), "{text}: {}", read(text));
        }
    }
}
