//! Tests of how a shard delivers Weir's own *notifications*: the start of alerts, its repeats, and
//! its end. In the rig, the receiver `a` has the standard format, and `m` is an Alertmanager.

use serde_json::json;

use super::rig::{Rig, receivers, settings};
use crate::domain::delivery::{Audience, Call, NotificationAlarm, NotificationKind};
use crate::domain::journal::Event;

const M: &str = "\n[[alarms.receiver]]\nname = 'm'\ntopic = 'm'\nformat = 'alertmanager'";
const END: NotificationKind = NotificationKind::End { remaining: 0 };

fn rig(group: &str) -> Rig {
    Rig::new(&format!("receivers = {group}{M}"))
}

fn to_m(rig: &mut Rig, kind: NotificationKind) {
    let audience = Audience::Receiver("m".parse().unwrap());
    rig.notify(NotificationAlarm::example(kind, audience, "i", rig.now));
}

/// Returns the kinds of the notifications whose calls are open.
fn open(rig: &Rig) -> Vec<NotificationKind> {
    let kinds = rig.jobs.iter().filter_map(|job| match &job.call {
        Call::Alarm { notification, .. } => notification.as_ref().map(|it| it.kind),
        _ => None,
    });
    kinds.collect()
}

fn knows_incident(rig: &Rig) -> bool {
    rig.state.keys().any(|key| key.contains("incident"))
}

#[test]
fn an_end_waits_for_its_start_through_failures_and_a_crash() {
    let mut rig = rig("['a']");
    to_m(&mut rig, NotificationKind::Start);
    to_m(&mut rig, END);
    for _ in 0..100 {
        rig.serve(50, receivers("", ""));
        assert!(!open(&rig).contains(&END));
    }
    rig.crash();
    assert_eq!(rig.serve(20_000, receivers("m", "")), "mm");
    let dispatched = json!({"outcome": "dispatched", "destinationGroup": "notify:m"});
    rig.expect_outcomes(json!([dispatched, dispatched]));
    assert!(!knows_incident(&rig));
}

#[test]
fn repeats_leave_no_history_and_do_not_pile_up_behind_a_failing_receiver() {
    let mut rig = rig("['a']");
    to_m(&mut rig, NotificationKind::Start);
    rig.serve(100, receivers("m", ""));
    rig.crash();
    for up in ["m", "", "", "", "m"] {
        to_m(&mut rig, NotificationKind::Repeat);
        assert_eq!(
            (rig.driver.machine().store().undelivered_count(), rig.rows.len() > 1),
            (1, false)
        );
        let called = rig.serve(60_000, receivers(up, ""));
        assert!(up.is_empty() || called == "m", "{called}");
    }
    rig.expect_outcomes(json!([{"outcome": "dispatched"}]));
    assert_eq!(rig.driver.machine().store().recent().newest_first().len(), 1);
}

#[test]
fn only_the_receiver_of_a_group_that_took_the_start_gets_the_repeats_and_the_end() {
    for (up, expected) in [("am", "a"), ("m", "ammm")] {
        let mut rig = rig("['a', 'm']");
        let only_m = Audience::Receiver("m".parse().unwrap());
        for (kind, audience) in [
            (NotificationKind::Start, Audience::Group(vec!["m".parse().unwrap()])),
            (NotificationKind::Repeat, only_m.clone()),
            (END, only_m),
        ] {
            let mut own = NotificationAlarm::example(kind, audience, "i", rig.now);
            own.alarm.destination_group = "fire".parse().ok();
            rig.notify(own);
        }
        assert_eq!(rig.serve(1_000, receivers(up, "")), expected);
        assert_eq!(rig.driver.machine().store().undelivered_count(), 0);
        assert!(!knows_incident(&rig));
    }
}

#[test]
fn the_end_of_an_abandoned_start_is_sent_only_if_a_repeat_got_through() {
    for (kinds, expected) in [(&[END][..], ""), (&[NotificationKind::Repeat, END], "mm")] {
        let mut rig = Rig::new(&format!("receivers = ['a']{M}\n[alarms]\ngive_up_after = '1s'"));
        to_m(&mut rig, NotificationKind::Start);
        rig.serve(60_000, receivers("", ""));
        rig.expect_outcomes(json!([{"outcome": "escalated"}, {"outcome": "abandoned"}]));
        kinds.iter().for_each(|kind| to_m(&mut rig, *kind));
        assert_eq!(rig.serve(1_000, receivers("m", "")), expected);
    }
}

#[test]
fn a_late_notification_reaches_no_escalation_receiver_and_ends_once_its_own_is_removed() {
    let escalation = "\n[alarms]\nescalate_to = ['b']";
    let mut rig = Rig::new(&format!("receivers = ['a']{M}{escalation}"));
    to_m(&mut rig, NotificationKind::Start);
    to_m(&mut rig, END);
    assert!(!rig.serve(60_000, receivers("b", "")).contains('b'));
    rig.apply(vec![Event::Configure(Box::new(settings("receivers = ['a']")))]);
    rig.serve(1_000, receivers("", ""));
    let abandoned = json!({"outcome": "abandoned", "reason": "there is no receiver m"});
    rig.expect_outcomes(json!([{"outcome": "escalated"}, abandoned]));
    assert_eq!(rig.driver.machine().store().undelivered_count(), 0);
}
