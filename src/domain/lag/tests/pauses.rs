//! When a group that Weir wants paused counts as paused.

use super::*;

/// A group with a backlog, whose instances have just answered a pause in this way.
fn told_to_pause(request: PauseRequest) -> World {
    let mut world = World::new();
    world.run(5, 100, 10);
    (world.paused, world.request) = (vec!["a"], request);
    world
}

#[test]
fn without_a_confirmation_the_group_is_judged_as_any_other() {
    for request in [PauseRequest::Unconfirmed, PauseRequest::Contradicted] {
        let mut world = told_to_pause(request);
        let figures = world.run(3, 1, 1);
        assert_eq!(figures.status, Ok);
        assert!(figures.reason.contains("Weir wants a paused, but nothing shows"), "{figures:?}");
        assert_eq!(world.run(45, 1, 0).status, Stalled);
        world.group.members = Some(0);
        assert_eq!(world.run(1, 1, 0).status, Paused);
        world.group.members = Some(1);
        assert_eq!(world.run(46, 1, 0).status, Stalled);
    }
}

#[test]
fn commits_that_go_on_beat_a_confirmation_until_a_member_leaves() {
    let mut world = told_to_pause(PauseRequest::Confirmed);
    world.group.members = Some(2);
    assert_eq!(world.run(4, 0, 1).status, Ok);
    assert!(world.queue("a").ignores_pause);
    assert_eq!(world.run(45, 0, 0).status, Stalled);
    world.restart();
    assert_eq!(world.run(5, 0, 0).status, Stalled);
    world.group.members = Some(1);
    assert_eq!(world.run(1, 0, 0).status, Paused);
}

#[test]
fn one_late_commit_is_no_consumption_unless_it_passes_a_record_from_during_the_pause() {
    for (output, status) in [(450, Paused), (470, Ok)] {
        let mut world = told_to_pause(PauseRequest::Confirmed);
        world.run(2, 0, 1);
        world.run(20, 1, 0);
        assert_eq!(world.run(1, 0, output - 2).status, status);
    }
}

#[test]
fn a_reset_of_an_empty_group_is_no_consumption() {
    let mut world = told_to_pause(PauseRequest::Confirmed);
    world.group.members = Some(0);
    world.run(20, 1, 0);
    assert_eq!(world.run(1, 0, 1_000).status, Paused);
}

#[test]
fn a_consumer_that_never_joins_is_paused_once_it_has_not_committed_for_a_window() {
    let mut world = World::new();
    (world.group.members, world.group.standalone) = (Some(0), true);
    world.run(5, 1, 1);
    (world.paused, world.request) = (vec!["a"], PauseRequest::Unconfirmed);
    assert!((0..60).all(|_| world.run(1, 1, 1).status == Ok));
    assert_eq!(world.run(45, 1, 0).status, Paused);
}

#[test]
fn a_pause_that_held_still_does_while_the_instances_are_not_heard() {
    let mut world = told_to_pause(PauseRequest::Confirmed);
    world.run(2, 1, 0);
    world.restart();
    world.request = PauseRequest::Unconfirmed;
    assert!((0..100).all(|_| world.run(1, 1, 0).status == Paused));
}
