//! Tests that a flood of alarms for the group `fire` leaves the group `calm` unharmed.
//!
//! `Rig::serve` lets the given milliseconds pass. `receivers` takes the one-letter names of those
//! that are up, and of those that hang; the others answer 503. `Rig::crash` restores the shard from
//! its stored state. An alarm goes to `fire` unless it names a group, is due within 10 s, and is
//! `dispatched` once a receiver has taken it.
//!
//! One group gets at most three quarters of a limit. So with `max_alarms = 100`, 225 of its 300
//! alarms are overflow.

use serde_json::{Value, json};

use super::rig::{ROUTE, Rig, alarm, receivers, settings, with};
use crate::domain::alarms::MAX_RECENT;
use crate::domain::delivery::{AlarmFigures, Call, CallResult, Job, Report};
use crate::domain::journal::Event;
use crate::domain::limits::{Limit, Tenant};
use crate::events::{Topic, parse_event};
use crate::runtime::shard::{DeliveryDriver, ShardDriver};

/// Returns the TOML for the groups `fire` and `calm`, each with the one receiver that is named, and
/// for an urgent route of the signal code `PA`. `ROUTE` is the catch-all route to `fire`.
fn groups(fire: char, calm: char, rest: &str) -> String {
    format!(
        "receivers = ['{fire}']\n[[alarms.group]]\nname = 'calm'\nreceivers = ['{calm}']\n\
         [[alarms.route]]\nsignal_code = 'PA'\ngroup = 'fire'\npriority = 'urgent'{ROUTE}\n{rest}"
    )
}

fn calm(id: &str) -> Value {
    with(alarm(id), "destinationGroup", "calm")
}

fn urgent(alarm: Value) -> Value {
    with(alarm, "signalCode", "PA")
}

/// Returns an alarm with the longest text, of which few fill the memory.
fn large(id: usize) -> Value {
    with(alarm(id), "text", "x".repeat(2_000))
}

impl Rig {
    fn figures(&self) -> AlarmFigures {
        self.driver.machine().figures(self.now)
    }

    fn count(&self, outcome: &str) -> usize {
        self.outcomes.iter().filter(|one| one["outcome"] == outcome).count()
    }

    fn has_dispatched(&self, id: &str) -> bool {
        self.outcomes.iter().any(|one| one["id"] == id && one["outcome"] == "dispatched")
    }

    /// Lets the receivers take the queued call for this alarm, if there is one.
    fn accept_only(&mut self, id: &str) {
        let is_wanted = |job: &mut Job| matches!(&job.call, Call::Alarm { notice, .. } if notice.message_id.as_str() == id);
        let report = |Job { subject, attempt, .. }| {
            Event::Report(Report { subject, attempt, result: CallResult::success() })
        };
        let reports = self.jobs.extract_if(.., is_wanted).map(report).collect();
        self.apply(reports);
    }
}

#[test]
fn past_its_share_a_group_waits_and_is_reported_while_urgent_alarms_and_other_groups_flow() {
    let mut rig = Rig::new(&groups('a', 'b', "[alarms]\nmax_alarms = 100"));
    rig.send((0..300).map(alarm));
    rig.send([calm("other"), urgent(alarm("panic"))]);
    rig.accept_only("panic");
    rig.serve(3_000, receivers("b", ""));
    assert!(rig.has_dispatched("other") && rig.has_dispatched("panic"));
    assert_eq!((rig.figures().waiting, rig.figures().overflow), (300, 225));
    let report = rig.limit_reports.pop().unwrap();
    assert_eq!(
        (report.limit, report.tenant),
        (Limit::Alarms, Tenant::DestinationGroup("fire".into()))
    );
    assert!(report.problem.contains("225 more") && report.cure.ends_with("alarms.max_alarms"));

    rig.crash();
    rig.serve(6_000, receivers("a", ""));
    assert_eq!((rig.count("dispatched"), rig.count("abandoned")), (302, 0));
    rig.limit_reports.clear();
    rig.serve(3_000, receivers("a", ""));
    assert_eq!((rig.figures().waiting, rig.limit_reports.len()), (0, 0));
}

#[test]
fn ids_sent_as_destination_groups_share_one_groups_room() {
    let mut rig = Rig::new(&groups('a', 'b', "[alarms]\nmax_alarms = 100"));
    rig.send((0..300).map(|id| with(alarm(id), "destinationGroup", format!("group-{id}"))));
    rig.send([calm("other")]);
    rig.serve(3_000, receivers("b", ""));
    assert!(rig.has_dispatched("other"));
    assert_eq!((rig.figures().waiting, rig.figures().overflow), (300, 225));
}

#[test]
fn an_urgent_flood_is_held_to_its_memory_and_delays_no_urgent_alarm_of_another_group() {
    let mut rig = Rig::new(&groups('a', 'b', "[memory]\nlimit = '256MiB'"));
    rig.send((0..1_000).map(large).map(urgent));
    rig.send([urgent(calm("other"))]);
    rig.serve(100, receivers("b", ""));
    assert!(rig.has_dispatched("other"));
    // Urgent alarms get 3 MiB of this limit. Three quarters of that hold about 700 of these.
    assert!((200..400).contains(&rig.figures().overflow), "{:?}", rig.figures());
    assert!(rig.limit_reports[0].cure.ends_with("memory.limit"));
}

#[test]
fn a_paced_flood_is_taken_in_on_a_timer_even_if_no_result_comes() {
    let mut rig = Rig::new(&groups('a', 'b', ""));
    // With Redis down, no call is made. Once a group has 4,096 undelivered alarms, its intake is
    // paced to 256 every 32 ms.
    rig.driver.set_work_queue_up(false, rig.now);
    rig.send((0..4_608).map(alarm));
    (0..5).for_each(|_| rig.apply(Vec::new()));
    assert_eq!((rig.figures().overflow, rig.driver.next_timer()), (512, Some(rig.now + 32)));
    rig.serve(100, receivers("", ""));
    assert_eq!(rig.figures().overflow, 256);
}

#[test]
fn a_flood_that_waits_under_an_old_route_cannot_fill_the_store() {
    let config = "receivers = ['a']\n[alarms]\nmax_alarms = 100";
    let mut rig = Rig::new(config);
    rig.send((0..300).map(alarm));
    rig.apply(vec![Event::Configure(Box::new(settings(&format!("{config}{ROUTE}"))))]);
    rig.serve(100, receivers("", ""));
    rig.crash();
    rig.serve(100, receivers("", ""));
    assert_eq!(rig.figures().overflow, 225);
    rig.serve(5_000, receivers("a", ""));
    assert_eq!(rig.count("dispatched"), 300);
}

#[test]
fn a_flood_escalates_in_small_steps_behind_another_group_and_then_costs_no_writes() {
    let mut rig = Rig::new(&groups('a', 'b', "[alarms]\nescalate_to = ['c']"));
    rig.send((0..1_000).map(alarm));
    rig.send([calm("other")]);
    rig.serve(10_000, receivers("", ""));
    // One group escalates at most 256 alarms in a step, and `calm` has one.
    assert_eq!(rig.count("escalated"), 256 + 1);
    rig.serve(50, receivers("c", ""));
    assert!(rig.has_dispatched("other"));

    rig.serve(10_000, receivers("", ""));
    (rig.writes, rig.now) = (0, rig.now + 600_000);
    rig.serve(1_000, receivers("", ""));
    assert!(rig.writes < 10, "only the probes of the receivers are stored, not {}", rig.writes);
}

#[test]
fn a_flood_leaves_some_of_a_shared_receivers_concurrency_to_the_others() {
    let mut rig = Rig::new(&groups('a', 'a', ""));
    rig.send((0..100).map(alarm));
    // `jobs` are the open calls. The receiver's concurrency is 20.
    assert_eq!(rig.jobs.len(), 15);
    rig.send([calm("other")]);
    rig.accept_only("other");
    assert!(rig.has_dispatched("other"));
}

#[test]
fn groups_take_turns_at_a_receiver_that_takes_one_call_at_a_time() {
    let single = "[[alarms.receiver]]\nname = 'd'\ntopic = 'd'\nconcurrency = 1";
    let mut rig = Rig::new(&groups('d', 'd', single));
    rig.send((0..100).map(alarm));
    rig.send([calm("x"), calm("y")]);
    rig.serve(250, receivers("d", ""));
    let order: Vec<_> = rig.outcomes.iter().map(|one| one["id"].clone()).collect();
    assert_eq!(json!(order), json!(["0", "x", "1", "y", "2"]));
}

#[test]
fn a_breaker_that_one_groups_alarms_have_opened_lets_another_group_try_at_once() {
    let mut rig = Rig::new(&groups('a', 'a', ""));
    rig.send((0..100).map(alarm));
    rig.serve(500, receivers("", ""));
    assert_eq!(rig.figures().receivers["a"].status.as_str(), "down");
    rig.send([calm("other")]);
    rig.accept_only("other");
    assert!(rig.has_dispatched("other"));
}

#[test]
fn an_alarm_that_a_busy_receiver_has_kept_waiting_is_not_abandoned_untried() {
    let mut rig = Rig::new(&groups('a', 'b', "[alarms]\ngive_up_after = '100ms'"));
    rig.send((0..200).map(|id| with(alarm(id), "ttlMs", 1)));
    rig.serve(1_000, receivers("a", ""));
    assert_eq!((rig.count("dispatched"), rig.count("abandoned")), (200, 0));
}

#[test]
fn a_delivered_flood_pushes_only_its_own_alarms_off_the_list_and_a_new_owner_knows_all_ids() {
    let wide = "[[alarms.receiver]]\nname = 'd'\ntopic = 'd'\n[memory]\nlimit = '256MiB'";
    let mut rig = Rig::new(&groups('d', 'b', wide));
    rig.send([calm("other")]);
    rig.send((0..6_000).map(large));
    rig.serve(1_000, receivers("bd", ""));
    assert_eq!(rig.count("dispatched"), 6_001);
    // `rows` are the alarms that the API lists. Those that do not fit in memory are evicted.
    assert!((4_000..5_500).contains(&rig.rows.len()), "{} are listed", rig.rows.len());
    assert!(rig.rows.values().any(|row| row["messageId"] == "other"));

    rig.crash();
    let store = rig.driver.machine().store();
    assert!(store.iter_from(0).count() < 3_000);
    assert_eq!(store.recent().newest_first().len(), MAX_RECENT);
    rig.send([calm("other"), large(0)]);
    assert_eq!(rig.figures().resends, 2);
}

#[test]
fn a_resend_is_known_however_long_it_has_waited_for_room() {
    let mut rig = Rig::new(&groups('a', 'b', "[alarms]\nmax_alarms = 1"));
    rig.send([alarm(1)]);
    rig.serve(100, receivers("a", ""));
    rig.send([alarm(2), alarm(1)]);
    rig.now += 3_600_000;
    rig.serve(1_000, receivers("", ""));
    rig.serve(3_000, receivers("a", ""));
    assert_eq!((rig.count("dispatched"), rig.figures().resends), (2, 1));
}

#[test]
fn weir_sends_a_record_with_any_urgent_alarm_to_the_urgent_topic() {
    let settings = settings(&groups('a', 'b', "")).alarms;
    let alarms = [alarm(1), urgent(alarm(2))].map(|it| parse_event(&it.to_string()).unwrap());
    assert_eq!(settings.input_topic(&alarms[..1]), Topic::Alarms);
    assert_eq!(settings.input_topic(&alarms), Topic::UrgentAlarms);
}
