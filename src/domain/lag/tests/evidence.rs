//! What is said of a group before there is evidence, and what stands through a restart or a gap.

use super::*;

/// The ways in which Weir loses sight of a group for a while.
const INTERRUPTIONS: [fn(&mut World); 3] = [
    World::restart,
    |world| {
        world.now += HOUR;
        world.lag.expire(&world.settings, world.now);
    },
    |world| {
        world.group.error = Some("timed out".into());
        world.run(30, 0, 0);
        world.group.error = None;
    },
];

/// Each kind of trouble: how to get there, and the input and output a second that keep it so.
#[allow(clippy::type_complexity, reason = "it is a table")]
const TROUBLES: [(GroupStatus, fn(&mut World), i64, i64); 6] = [
    (Stalled, |_| {}, 1, 0),
    (Stopped, |world| world.group.members = Some(0), 1, 0),
    (Stopped, |world| (world.group.members, world.group.standalone) = (Some(0), true), 1, 0),
    (Stopped, |world| world.a().unassigned = true, 1, 0),
    (Growing, |_| {}, 100, 50),
    (Stalled, |it| (it.paused, it.group.topics[0].retention_ms) = (vec!["a"], Some(80_000)), 1, 0),
];

#[test]
fn a_verdict_of_trouble_stands_through_every_interruption_and_every_sample_after_it() {
    for (case, (status, cause, input, output)) in TROUBLES.into_iter().enumerate() {
        for interrupt in INTERRUPTIONS {
            let mut world = World::new();
            world.sample();
            cause(&mut world);
            assert_eq!(world.run(60, input, output).status, status, "case {case}");
            interrupt(&mut world);
            let figures = world.lag.group("g").unwrap();
            assert_eq!((figures.status, figures.lag, figures.partial), (status, None, true));
            assert!(figures.reason.starts_with(&format!("it was {status} when last measured")));
            for second in 0..100 {
                assert_eq!(world.run(1, input, output).status, status, "case {case} at {second}");
            }
        }
    }
}

#[test]
fn waiting_records_are_unknown_after_an_interruption_until_a_commit_or_a_whole_window() {
    for interrupt in INTERRUPTIONS {
        for (output, status) in [(0, Stalled), (1, Ok)] {
            let mut world = World::new();
            world.sample();
            assert_eq!(world.run(10, 2, 0).status, Ok);
            interrupt(&mut world);
            assert!((0..45).all(|_| world.run(1, 0, 0).status == Unknown));
            assert_eq!(world.run(1, 0, output).status, status);
        }
    }
}

#[test]
fn a_stall_that_ended_unseen_is_not_carried_on() {
    for interrupt in INTERRUPTIONS {
        for (output, status) in [(1, Unknown), (60, Ok)] {
            let mut world = World::new();
            assert_eq!(world.run(60, 1, 0).status, Stalled);
            interrupt(&mut world);
            assert_eq!(world.run(1, 0, output).status, status);
            assert!(world.stored.is_empty());
        }
    }
}

#[test]
fn members_that_came_during_a_restart_get_a_new_window() {
    let mut world = World::new();
    world.group.members = Some(0);
    assert_eq!(world.run(60, 1, 0).status, Stopped);
    world.restart();
    world.group.members = Some(1);
    assert_eq!(world.run(45, 0, 0).status, Unknown);
}

#[test]
fn a_rewind_outlasts_a_restart_for_the_rest_of_its_window() {
    let mut world = World::new();
    world.run(20, 100, 100);
    world.a().committed = Some(0);
    world.run(10, 0, 1);
    world.restart();
    assert_eq!(world.run(30, 0, 1).status, Rewound);
    assert_eq!(world.run(1, 0, 1).status, Ok);
}

#[test]
fn a_stall_is_stored_once_and_deleted_with_its_topic_or_its_group() {
    let mut world = World::new();
    let writes = (0..100).filter(|_| {
        world.a().end = Some(5);
        !world.sample().stored.is_empty()
    });
    assert_eq!(writes.count(), 1);

    world.restart();
    let gone = LagSample { at: world.now, groups: Vec::new(), gone: vec!["g".parse().unwrap()] };
    let changes = world.lag.apply(&world.settings, gone, &|_, _| PauseRequest::None, world.now);
    assert_eq!(
        (changes.gone.len(), changes.stored.len(), world.lag.stored_status("g")),
        (1, 1, None)
    );

    world.restart();
    let topic = &mut world.group.topics[0];
    (topic.error, topic.partitions) = (Some("no answer".into()), Vec::new());
    world.sample();
    assert_eq!((world.queue("a").status, world.queue("b").status), (Stalled, Ok));
    world.group.topics[0].missing = true;
    world.sample();
    assert_eq!((world.queue("a").status, world.stored.len()), (Unknown, 0));
}

#[test]
fn a_member_with_no_commit_owes_only_the_records_that_came_after_it() {
    let mut world = World::new();
    world.group.topics[0].retention_ms = Some(2 * HOUR);
    let timestamp = Some(EPOCH - 2 * HOUR);
    *world.a() =
        PartitionSample { committed: None, end: Some(9), next: Some(0), timestamp, ..*world.a() };
    let idle = |world: &mut World, seconds| (0..seconds).for_each(|_| drop(world.sample()));
    idle(&mut world, 600);
    let queue = world.queue("a");
    assert_eq!((queue.status, queue.lag, queue.upper_bound), (Unknown, Some(9), true));
    assert_eq!((queue.age_ms, queue.retention_ms), (None, None));

    world.a().end = Some(10);
    idle(&mut world, 45);
    assert_eq!(world.queue("a").status, Unknown);
    idle(&mut world, 1);
    assert_eq!((world.queue("a").status, world.queue("a").age_ms), (Stalled, Some(45_000)));
    world.restart();
    idle(&mut world, 1);
    assert_eq!(world.queue("a").status, Stalled);
}

#[test]
fn lag_on_a_compacted_topic_is_an_upper_bound_unless_it_is_zero() {
    let mut world = World::new();
    world.group.topics[0].compacted = true;
    assert!(!world.run(1, 0, 0).upper_bound);
    let figures = world.run(1, 5, 0);
    assert!(figures.upper_bound && figures.partitions[0].upper_bound);
    assert!(figures.reason.ends_with("a is compacted, so lag is an upper bound"));
    assert!(!world.queue("b").upper_bound);
}

#[test]
fn a_group_that_turns_out_to_be_a_share_group_loses_its_verdict() {
    let mut world = World::new();
    world.group.members = Some(0);
    assert_eq!(world.run(2, 1, 0).status, Stopped);
    world.group.unsupported = true;
    let figures = world.run(1, 0, 0);
    assert_eq!((figures.status, figures.lag, world.stored.len()), (Unknown, None, 0));
    assert!(figures.reason.contains("does not measure"));
}
