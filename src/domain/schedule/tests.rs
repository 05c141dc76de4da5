//! Tests of when a schedule's windows are open, and of the errors in its table. In Prague, the
//! clocks skip from 02:00 to 03:00 at 01:00 UTC on 29 March 2026, and go back from 03:00 to 02:00
//! at 01:00 UTC on 25 October.

use jiff::Timestamp;

use super::settings::Schedule;
use crate::config::Config;
use crate::domain::machine::{decode, encode};
use crate::events::Millis;

const TABLE: &str = "[[schedule]]
name = 'db'
cron = '0 2 * * SUN'
zone = 'Europe/Prague'
for = '30m'
service = 'billing-*'
action = 'pause'
";

fn parse(table: &str) -> Schedule {
    Config::parse(table, &[]).unwrap().settings.schedules.remove(0)
}

fn in_prague(cron: &str) -> Schedule {
    parse(&TABLE.replace("0 2 * * SUN", cron))
}

/// Reads a time of 2026 in UTC, such as `03-29T01:00`.
fn at(time: &str) -> Millis {
    format!("2026-{time}Z").parse::<Timestamp>().unwrap().as_millisecond()
}

/// Asserts that the next windows after `from` start at exactly these times, and that at each minute
/// up to the last of them a window is open exactly if one has started within 30 minutes.
#[track_caller]
fn assert_starts(cron: &str, from: &str, starts: &[&str]) {
    let (schedule, starts) = (in_prague(cron), Vec::from_iter(starts.iter().map(|it| at(it))));
    for now in (at(from)..starts[starts.len() - 1]).step_by(60_000) {
        let next = starts.iter().find(|start| **start > now);
        let open = starts.iter().rfind(|start| (**start..**start + 1_800_000).contains(&now));
        let found = [schedule.next_window(now + 1), schedule.open_window(now + 1)];
        assert_eq!(
            found.map(|window| window.map(|window| window.start)),
            [next.copied(), open.copied()],
            "{cron} at {}",
            Timestamp::from_millisecond(now).unwrap()
        );
    }
}

#[test]
fn a_start_in_the_skipped_hour_runs_once_when_the_clocks_have_jumped() {
    assert_starts("30 2 * * *", "03-28T00:00", &["03-28T01:30", "03-29T01:00", "03-30T00:30"]);
    assert_starts("0,30 2,3 * * *", "03-29T00:00", &["03-29T01:00", "03-29T01:30", "03-30T00:00"]);
    assert_starts("0 */2 * * *", "03-29T00:00", &["03-29T01:00", "03-29T02:00", "03-29T04:00"]);
}

#[test]
fn a_start_in_the_repeated_hour_runs_once_unless_the_schedule_is_for_every_hour() {
    assert_starts("30 2 * * *", "10-24T00:00", &["10-24T00:30", "10-25T00:30", "10-26T01:30"]);
    assert_starts("45 2,3 * * *", "10-25T00:00", &["10-25T00:45", "10-25T02:45", "10-26T01:45"]);
    assert_starts("15 * * * *", "10-25T00:00", &["10-25T00:15", "10-25T01:15", "10-25T02:15"]);
}

#[test]
fn a_window_lasts_its_elapsed_time_across_a_change_of_the_clocks() {
    let schedule = parse(&TABLE.replace("0 2", "0 1").replace("30m", "3h"));
    for (start, end) in [("03-29T00:00", "03-29T03:00"), ("10-24T23:00", "10-25T02:00")] {
        let times = [at(start) - 1, at(start), at(end) - 1, at(end)];
        assert_eq!(
            times.map(|now| schedule.open_window(now).is_some()),
            [false, true, true, false]
        );
    }
}

#[test]
fn days_are_read_as_in_a_crontab() {
    let next = |cron, after| in_prague(cron).next_window(at(after)).unwrap().start;
    for sunday in ["0 2 * * 0", "0 2 * * 7", " 0  2 * * sun\t", "0 2 ? * SUN", "0 2 * * SAT-SUN"] {
        assert_eq!(next(sunday, "01-03T12:00"), at("01-04T01:00"), "{sunday}");
    }
    assert_eq!(next("0 2 * * 1", "01-03T12:00"), at("01-05T01:00"));
    assert_eq!(next("@daily", "01-03T12:00"), at("01-03T23:00"));
    // With both days given, either one starts a window.
    assert_eq!(next("0 2 13 * FRI", "01-03T12:00"), at("01-09T01:00"));
    assert_eq!(next("0 2 13 * FRI", "01-10T12:00"), at("01-13T01:00"));
}

#[test]
fn the_zone_is_utc_by_default_and_is_stored_by_its_own_name() {
    let in_utc = parse(&TABLE.replace("zone = 'Europe/Prague'", ""));
    assert_eq!(in_utc.timing(), "0 2 * * SUN in UTC, for 30m");
    let untidy = parse(&TABLE.replace("Europe/Prague", " europe/prague "));
    assert_eq!(untidy, parse(TABLE));
    for schedule in [in_utc, untidy] {
        assert_eq!(decode::<Schedule>(&encode(&schedule)).unwrap(), schedule);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let rule =
        "[[rule]]\nname = 'db'\nservice = 'a'\nwhen = 'alive'\naction = 'alert'\n[[schedule]]";
    for (right, wrong, error) in [
        ("0 2 * *", "0 0 2 * *", "line 3: cron: \"0 0 2 * * SUN\" needs five fields"),
        ("0 2 * *", "0 25 * *", "line 3: cron: \"0 25 * * SUN\" is not valid"),
        ("* * SUN", "30 2 *", "line 3: cron: \"0 2 30 2 *\" never starts"),
        ("Europe/Prague", "Europe/Berln", "such as \"Europe/Berlin\""),
        ("Europe/Prague", "+02:00", "line 4: zone: \"+02:00\" is not a time zone"),
        ("30m", "0s", "line 5: for: a window lasts at least 1s"),
        ("service = 'billing-*'", "", "line 1: service is missing"),
        ("service =", "group =", "group goes with action = \"mute\""),
        ("'pause'", "'scale'", "needs consumers"),
        ("'pause'", "'mute'\nconsumers = 1", "consumers goes with"),
        ("[[schedule]]", rule, "line 6: the schedule name \"db\" is taken"),
    ] {
        let found = Config::parse(&TABLE.replace(right, wrong), &[]).unwrap_err().to_string();
        assert!(found.contains(error), "{found}");
    }
}
