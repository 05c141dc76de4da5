//! Tests that a group which commits each second is found stalled early, and that no healthy group
//! is. The fixture's group is sampled once a second, and `a` is the only partition of its topic `a`.

use super::*;

/// Runs for `seconds` like [`Fixture::run`], and returns the first second in which the group is
/// stalled. As the poller does, it reads the oldest waiting record of each partition.
fn stalls_in(fixture: &mut Fixture, seconds: u32, input: i64, output: i64) -> Option<u32> {
    (1..=seconds).find(|_| {
        for topic in &mut fixture.group.topics {
            topic.partitions.iter_mut().for_each(|it| it.next = it.committed);
        }
        fixture.run(1, input, output).status == Stalled
    })
}

/// Returns a group that has committed each second for `seconds`.
fn brisk(seconds: u32) -> Fixture {
    let mut fixture = Fixture::new();
    assert_eq!(stalls_in(&mut fixture, seconds, 10, 10), None);
    fixture
}

/// Returns a brisk group with two members, of which the second consumes the topic `b`.
fn with_two_members() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(2);
    assert_eq!(with_busy_b(&mut fixture, 20, 10), None);
    fixture
}

/// Like `stalls_in`, while the topic `b` gets a record and a commit each second.
fn with_busy_b(fixture: &mut Fixture, seconds: u32, output: i64) -> Option<u32> {
    (1..=seconds).find(|_| {
        let b = &mut fixture.group.topics[1].partitions[0];
        b.end = b.end.map(|end| end + 1);
        b.committed = b.end;
        stalls_in(fixture, 1, 10, output).is_some()
    })
}

#[test]
fn a_group_that_commits_each_second_is_stalled_once_records_have_waited_eight_and_until_it_commits()
{
    let mut fixture = brisk(15);
    assert_eq!(stalls_in(&mut fixture, 60, 10, 0), Some(9));
    fixture.group.rebalancing = true;
    assert_eq!(fixture.run(1, 10, 0).status, Stalled);
    fixture.restart();
    assert!((0..60).all(|_| fixture.run(1, 10, 0).status == Stalled));
    assert_eq!(fixture.run(1, 0, 10_000).status, Ok);
}

#[test]
fn a_first_batch_of_eight_seconds_is_no_stall() {
    let mut fixture = brisk(15);
    assert_eq!(stalls_in(&mut fixture, 8, 10, 0), None);
    assert_eq!(stalls_in(&mut fixture, 5, 10, 10_000), None);
}

#[test]
fn the_window_holds_if_it_is_set_or_the_evidence_is_too_little() {
    assert_eq!(stalls_in(&mut brisk(9), 60, 10, 0), Some(46));
    let mut fixture = brisk(60);
    fixture.settings.window = Some("45s".parse().unwrap());
    assert_eq!(stalls_in(&mut fixture, 60, 10, 0), Some(46));
    // What waits may be a transaction marker or a retry, as long as no record has been read.
    let mut fixture = brisk(60);
    fixture.a().next = None;
    assert_eq!(fixture.run(45, 10, 0).status, Ok);
}

#[test]
fn several_members_are_stalled_early_only_if_one_crash_cannot_explain_their_silence() {
    assert_eq!(stalls_in(&mut with_two_members(), 60, 10, 0), Some(51));
    assert_eq!(with_busy_b(&mut with_two_members(), 60, 0), Some(51));

    let mut fixture = Fixture::new();
    fixture.group.members = Some(2);
    let statuses = (1..=29).map(|second: i64| {
        let (end, committed) = (Some(second), Some(second.min(20)));
        let first = PartitionSample { end, committed, next: committed, ..*fixture.a() };
        fixture.group.topics[0].partitions = vec![first, PartitionSample { partition: 1, ..first }];
        fixture.run(1, 0, 0).status
    });
    assert_eq!(Vec::from_iter(statuses)[27..], [Ok, Stalled]);
}

#[test]
fn a_member_with_nothing_to_do_does_not_turn_the_crash_of_another_into_a_stall() {
    let mut fixture = Fixture::new();
    fixture.group.members = Some(2);
    let blank = *fixture.a();
    let sample = |partition, end: i64, committed: i64| {
        let (end, committed) = (Some(end), Some(committed));
        PartitionSample { partition, end, committed, next: committed, ..blank }
    };
    for second in 1..=60 {
        fixture.group.topics[0].partitions =
            vec![sample(0, second, second.min(20)), sample(1, second.min(25), second.min(25))];
        assert_ne!(fixture.run(1, 0, 0).status, Stalled, "{second}");
    }
}

#[test]
fn a_short_outage_of_a_broker_is_no_stall_and_hides_no_later_one() {
    let outages: [fn(&mut Fixture); 3] = [
        // The sweep waits for a broker that hangs.
        |fixture| fixture.now += 10_000,
        // The group's coordinator is down.
        |fixture| {
            fixture.group.error = Some("no coordinator".to_owned());
            fixture.run(10, 10, 0);
            fixture.group.error = None;
        },
        // The partition has no leader.
        |fixture| {
            let end = fixture.a().end.take();
            for _ in 0..10 {
                fixture.sample();
            }
            fixture.a().end = end;
        },
    ];
    for (index, outage) in outages.into_iter().enumerate() {
        let mut fixture = brisk(20);
        fixture.run(1, 10, 0);
        outage(&mut fixture);
        assert_eq!(stalls_in(&mut fixture, 20, 10, 0), None, "{index}");
        assert_eq!(stalls_in(&mut fixture, 20, 10, 10_000), None, "{index}");
        assert_eq!(stalls_in(&mut fixture, 60, 10, 0), Some(9), "{index}");
    }
}

#[test]
fn a_rebalance_that_never_ends_is_a_stall_after_two_windows() {
    let mut fixture = brisk(20);
    fixture.group.rebalancing = true;
    assert_eq!(stalls_in(&mut fixture, 120, 10, 0), Some(91));
}

#[test]
fn a_throttle_explains_the_silence_of_a_brisk_group() {
    let mut fixture = brisk(20);
    fixture.rate = Some(0.05);
    assert_eq!(stalls_in(&mut fixture, 20, 10, 10), None);
    assert_eq!(stalls_in(&mut fixture, 60, 10, 0), None);
}

/// Events after which a brisk group may be silent for most of a window.
const EXCUSES: [fn(&mut Fixture); 7] = [
    |fixture| fixture.group.rebalancing = true,
    |fixture| fixture.group.members = Some(2),
    |fixture| {
        fixture.group.members = Some(0);
        fixture.run(3, 10, 0);
        fixture.group.members = Some(1);
    },
    |fixture| {
        fixture.paused = vec!["a"];
        fixture.run(3, 10, 0);
        fixture.paused.clear();
    },
    |fixture| fixture.a().due = Some(fixture.now + 40_000),
    |fixture| fixture.now += 20_000,
    Fixture::restart,
];

proptest! {
    #![proptest_config(fixed(64))]

    #[test]
    fn an_explained_silence_is_no_stall_and_hides_no_later_one(
        excuse in 0..EXCUSES.len(),
        before in 12..60u32,
        unexplained in 0..4u32,
        silence in 1..40u32,
    ) {
        let mut fixture = brisk(before);
        // A record's backoff is known from the moment at which it is the oldest.
        let unexplained = if excuse == 4 { 0 } else { unexplained };
        prop_assert_eq!(stalls_in(&mut fixture, unexplained, 10, 0), None);
        EXCUSES[excuse](&mut fixture);
        prop_assert_eq!(stalls_in(&mut fixture, silence, 10, 0), None);
        (fixture.group.rebalancing, fixture.group.members) = (false, Some(1));
        fixture.a().due = None;
        prop_assert_eq!(stalls_in(&mut fixture, 20, 10, 10_000), None);
        // A node that has just taken over cannot tell a long wait from a batch.
        let expected = if excuse == 6 && silence >= 4 { 46 } else { 9 };
        prop_assert_eq!(stalls_in(&mut fixture, 60, 10, 0), Some(expected));
    }

    #[test]
    fn a_group_that_has_shown_one_batch_is_never_stalled_by_another(
        first in 1..10u32,
        cycles in prop::collection::vec((4..44u32, 12..90u32, any::<bool>()), 1..6),
    ) {
        let mut fixture = brisk(first);
        for (batch, burst, is_taken_over) in cycles {
            prop_assert_eq!(stalls_in(&mut fixture, batch, 10, 0), None);
            prop_assert_eq!(stalls_in(&mut fixture, burst, 10, 10_000), None);
            if is_taken_over {
                fixture.restart();
                prop_assert_eq!(stalls_in(&mut fixture, burst, 10, 10_000), None);
            }
        }
    }

    #[test]
    fn the_first_record_after_an_idle_spell_or_on_an_idle_partition_gets_the_window(
        burst in 12..60u32,
        idle in 2..100u32,
    ) {
        let mut fixture = brisk(burst);
        prop_assert_eq!(stalls_in(&mut fixture, idle, 0, 0), None);
        prop_assert_eq!(stalls_in(&mut fixture, 60, 1, 0), Some(46));

        let mut fixture = brisk(burst);
        fixture.group.topics[1].partitions[0].end = Some(1);
        prop_assert_eq!(stalls_in(&mut fixture, 60, 0, 0), Some(46));
    }

    #[test]
    fn a_crashed_member_is_replaced_without_a_stall(timeout in 42..48u32, rebalance in 0..12u32) {
        let mut fixture = with_two_members();
        prop_assert_eq!(with_busy_b(&mut fixture, timeout, 0), None);
        (fixture.group.members, fixture.group.rebalancing) = (Some(1), true);
        prop_assert_eq!(stalls_in(&mut fixture, rebalance, 10, 0), None);
        fixture.group.rebalancing = false;
        prop_assert_eq!(with_busy_b(&mut fixture, 5, 0), None);
        prop_assert_eq!(with_busy_b(&mut fixture, 20, 10_000), None);
    }
}

#[test]
fn a_stall_stays_open_through_a_pause_and_a_restart_until_a_commit() {
    let is_hidden = |fixture: &Fixture| fixture.lag.figures("g", &[]).unwrap().hides_stall;
    let mut fixture = Fixture::new();
    assert_eq!((fixture.run(50, 1, 0).status, is_hidden(&fixture)), (Stalled, false));
    fixture.paused = vec!["a"];
    assert_eq!((fixture.run(5, 1, 0).status, is_hidden(&fixture)), (Paused, true));
    fixture.restart();
    assert_eq!((fixture.run(5, 1, 0).status, is_hidden(&fixture)), (Paused, true));
    fixture.paused.clear();
    assert_eq!((fixture.run(5, 1, 0).status, is_hidden(&fixture)), (Unknown, true));
    assert_eq!((fixture.run(1, 0, 1).status, is_hidden(&fixture)), (Ok, false));
}
