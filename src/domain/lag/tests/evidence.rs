//! Tests of a group's lag status, or *verdict*, before there is evidence for one, and across a
//! restart or a time in which its offsets are not sampled.
//!
//! The group `g` reads the topics `a` and `b`, and `fixture.a()` is the only partition of `a`. On
//! it, `fixture.run(seconds, input, output)` produces `input` and commits `output` records a
//! second. A restart takes 5 s and keeps only the verdicts in `fixture.stored`. The *window*, for
//! which trouble must last to count, is 45 s.

use super::*;

/// The ways in which Weir loses sight of a group for a while: a restart, an hour without samples,
/// and commits that cannot be read.
const INTERRUPTIONS: [fn(&mut Fixture); 3] = [
    Fixture::restart,
    |fixture| {
        fixture.now += HOUR;
        fixture.lag.expire(&fixture.settings, fixture.now);
    },
    |fixture| {
        fixture.group.error = Some("timed out".into());
        fixture.run(30, 0, 0);
        fixture.group.error = None;
    },
];

/// Each kind of trouble, with its cause and the input and output per second that sustain it. The
/// consumers of a `standalone` group assign their own partitions. In the last case, retention is
/// about to delete the records of a paused topic.
#[allow(clippy::type_complexity, reason = "it is a table")]
const TROUBLES: [(GroupStatus, fn(&mut Fixture), i64, i64); 6] = [
    (Stalled, |_| {}, 1, 0),
    (Stopped, |fixture| fixture.group.members = Some(0), 1, 0),
    (Stopped, |fixture| (fixture.group.members, fixture.group.standalone) = (Some(0), true), 1, 0),
    (Stopped, |fixture| fixture.a().unassigned = true, 1, 0),
    (Growing, |_| {}, 100, 50),
    (
        Stalled,
        |fixture| {
            (fixture.paused, fixture.group.topics[0].retention_ms) = (vec!["a"], Some(80_000))
        },
        1,
        0,
    ),
];

#[test]
fn a_verdict_of_trouble_survives_every_interruption_and_every_sample_after_it() {
    for (case, (status, cause, input, output)) in TROUBLES.into_iter().enumerate() {
        for interrupt in INTERRUPTIONS {
            let mut fixture = Fixture::new();
            fixture.sample();
            cause(&mut fixture);
            assert_eq!(fixture.run(60, input, output).status, status, "case {case}");
            interrupt(&mut fixture);
            let measured = fixture.lag.group("g").unwrap();
            assert_eq!((measured.status, measured.lag, measured.partial), (status, None, true));
            assert!(measured.reason.starts_with(&format!("it was {status} when last measured")));
            for second in 0..100 {
                assert_eq!(fixture.run(1, input, output).status, status, "case {case} at {second}");
            }
        }
    }
}

#[test]
fn waiting_records_are_unknown_after_an_interruption_until_a_commit_or_a_whole_window() {
    for interrupt in INTERRUPTIONS {
        for (output, status) in [(0, Stalled), (1, Ok)] {
            let mut fixture = Fixture::new();
            fixture.sample();
            assert_eq!(fixture.run(10, 2, 0).status, Ok);
            interrupt(&mut fixture);
            assert!((0..45).all(|_| fixture.run(1, 0, 0).status == Unknown));
            assert_eq!(fixture.run(1, 0, output).status, status);
        }
    }
}

#[test]
fn a_stall_that_ended_unseen_is_not_carried_on() {
    for interrupt in INTERRUPTIONS {
        for (output, status) in [(1, Unknown), (60, Ok)] {
            let mut fixture = Fixture::new();
            assert_eq!(fixture.run(60, 1, 0).status, Stalled);
            interrupt(&mut fixture);
            assert_eq!(fixture.run(1, 0, output).status, status);
            assert!(fixture.stored.is_empty());
        }
    }
}

#[test]
fn members_that_came_during_a_restart_get_a_new_window() {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(0);
    assert_eq!(fixture.run(60, 1, 0).status, Stopped);
    fixture.restart();
    fixture.group.members = Some(1);
    assert_eq!(fixture.run(45, 0, 0).status, Unknown);
}

#[test]
fn a_rewind_outlasts_a_restart_for_the_rest_of_its_window() {
    let mut fixture = Fixture::new();
    fixture.run(20, 100, 100);
    fixture.a().committed = Some(0);
    fixture.run(10, 0, 1);
    fixture.restart();
    assert_eq!(fixture.run(30, 0, 1).status, Rewound);
    assert_eq!(fixture.run(1, 0, 1).status, Ok);
}

#[test]
fn a_stall_is_stored_once_and_deleted_with_its_topic_or_its_group() {
    let mut fixture = Fixture::new();
    let writes = (0..100).filter(|_| {
        fixture.a().end = Some(5);
        !fixture.sample().stored.is_empty()
    });
    assert_eq!(writes.count(), 1);

    fixture.restart();
    let gone = LagSample { at: fixture.now, groups: Vec::new(), gone: vec!["g".parse().unwrap()] };
    // The closures say: no pause, no throttle, and no reason from an instance for a wait.
    let changes = fixture.lag.apply(
        &fixture.settings,
        gone,
        &|_, _| PauseRequest::None,
        &|_, _| None,
        &|_, _| Default::default(),
        fixture.now,
    );
    assert_eq!(
        (changes.gone.len(), changes.stored.len(), fixture.lag.stored_status("g")),
        (1, 1, None)
    );

    fixture.restart();
    let topic = &mut fixture.group.topics[0];
    (topic.error, topic.partitions) = (Some("no answer".into()), Vec::new());
    fixture.sample();
    assert_eq!((fixture.queue("a").status, fixture.queue("b").status), (Stalled, Ok));
    fixture.group.topics[0].missing = true;
    fixture.sample();
    assert_eq!((fixture.queue("a").status, fixture.stored.len()), (Unknown, 0));
}

#[test]
fn a_member_with_no_commit_is_judged_only_by_records_that_arrived_after_it_joined() {
    let mut fixture = Fixture::new();
    fixture.group.topics[0].retention_ms = Some(2 * HOUR);
    let timestamp = Some(EPOCH - 2 * HOUR);
    *fixture.a() =
        PartitionSample { committed: None, end: Some(9), next: Some(0), timestamp, ..*fixture.a() };
    let idle = |fixture: &mut Fixture, seconds| (0..seconds).for_each(|_| drop(fixture.sample()));
    idle(&mut fixture, 600);
    let queue = fixture.queue("a");
    assert_eq!((queue.status, queue.lag, queue.upper_bound), (Unknown, Some(9), true));
    assert_eq!((queue.age_ms, queue.retention_ms), (None, None));

    fixture.a().end = Some(10);
    idle(&mut fixture, 45);
    assert_eq!(fixture.queue("a").status, Unknown);
    idle(&mut fixture, 1);
    assert_eq!((fixture.queue("a").status, fixture.queue("a").age_ms), (Stalled, Some(45_000)));
    fixture.restart();
    idle(&mut fixture, 1);
    assert_eq!(fixture.queue("a").status, Stalled);
}

#[test]
fn lag_on_a_compacted_topic_is_an_upper_bound_unless_it_is_zero() {
    let mut fixture = Fixture::new();
    fixture.group.topics[0].compacted = true;
    assert!(!fixture.run(1, 0, 0).upper_bound);
    let measured = fixture.run(1, 5, 0);
    assert!(measured.upper_bound && measured.partitions[0].upper_bound);
    assert!(measured.reason.ends_with("a is compacted, so lag is an upper bound"));
    assert!(!fixture.queue("b").upper_bound);
}

#[test]
fn a_group_that_turns_out_to_be_a_share_group_loses_its_verdict() {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(0);
    assert_eq!(fixture.run(2, 1, 0).status, Stopped);
    (fixture.group.group_type, fixture.group.members) = (Some(GroupType::ShareOrStreams), None);
    let measured = fixture.run(1, 0, 0);
    assert_eq!((measured.status, measured.lag, fixture.stored.len()), (Unknown, None, 0));
    assert!(measured.reason.starts_with("not measured"));
    assert_eq!(measured.group_type, Some(GroupType::ShareOrStreams));
}

#[test]
fn a_streams_group_is_judged_by_its_commits_and_is_never_stopped() {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(0);
    assert_eq!(fixture.run(2, 1, 0).status, Stopped);
    fixture.restart();
    (fixture.group.group_type, fixture.group.members) = (Some(GroupType::Streams), None);
    let measured = fixture.run(1, 0, 0);
    assert_eq!((measured.status, measured.lag, measured.members), (Unknown, Some(2), None));
    assert_eq!(fixture.run(5, 1, 1).status, Ok);
    let measured = fixture.run(46, 1, 0);
    assert_eq!((measured.status, measured.group_type), (Stalled, Some(GroupType::Streams)));
    assert!(measured.reason.ends_with("Weir cannot see whether the group has members"));
}
