//! Tests of the *running age*: the age of the oldest waiting record, less the time for which Weir
//! had its topic paused or scaled to 0.
//!
//! `fixture.run(seconds, input, output)` produces `input` and commits `output` records a second on
//! the topic `a`. `fixture.paused` lists the topics that Weir wants paused.

use super::*;

/// Returns the whole age and the running age, in seconds.
fn ages(fixture: &Fixture) -> (u64, u64) {
    let figures = fixture.lag.figures("g", &[]).unwrap();
    (figures.age_ms.unwrap() / 1_000, figures.running_age_ms.unwrap() / 1_000)
}

fn pause(fixture: &mut Fixture, seconds: u32) {
    fixture.paused = vec!["a"];
    fixture.run(seconds, 10, 0);
    fixture.paused.clear();
}

/// Returns a group that kept up, and has just been resumed after 100 s.
fn resumed() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.run(5, 10, 10);
    pause(&mut fixture, 100);
    assert_eq!(ages(&fixture), (99, 0));
    fixture.run(1, 10, 0);
    fixture
}

#[test]
fn the_backlog_of_a_pause_has_no_age_while_it_shrinks_and_is_then_forgotten() {
    let mut fixture = resumed();
    for _ in 0..50 {
        fixture.run(1, 10, 30);
        assert_eq!(ages(&fixture).1, 0);
    }
    fixture.run(2, 10, 30);
    assert!(fixture.stored.is_empty(), "{:?}", fixture.stored);
    fixture.run(21, 10, 0);
    assert_eq!(ages(&fixture), (20, 20));
}

#[test]
fn a_queue_that_does_not_catch_up_ages_from_the_resume() {
    for output in [0, 10] {
        let mut fixture = resumed();
        fixture.run(30, 10, output);
        assert_eq!(ages(&fixture).1, 30, "{output}");
    }
}

#[test]
fn a_slow_catch_up_is_excused_only_for_as_long_as_the_pause_lasted() {
    let mut fixture = resumed();
    fixture.run(101, 10, 11);
    assert_eq!(ages(&fixture).1, 0);
    fixture.run(30, 10, 11);
    assert_eq!(ages(&fixture).1, 30);
}

#[test]
fn the_time_before_and_between_pauses_counts_however_many_there_are() {
    let mut fixture = Fixture::new();
    fixture.run(5, 10, 10);
    fixture.run(41, 10, 0);
    for round in 0..8 {
        pause(&mut fixture, 20);
        fixture.run(6, 10, 0);
        assert_eq!(ages(&fixture).1, 45 + round * 5);
    }
    for _ in 0..100 {
        pause(&mut fixture, 2);
        fixture.run(3, 10, 0);
    }
    assert!(ages(&fixture).1 >= 40);
    assert!(fixture.stored["g"].len() < 600, "{:?}", fixture.stored);
}

#[test]
fn a_pause_of_one_topic_does_not_excuse_another() {
    let mut fixture = Fixture::new();
    fixture.run(5, 10, 10);
    fixture.paused = vec!["b"];
    fixture.run(31, 10, 0);
    assert_eq!(ages(&fixture), (30, 30));
}

#[test]
fn a_takeover_keeps_the_pauses() {
    let mut fixture = resumed();
    fixture.run(10, 10, 0);
    fixture.restart();
    (fixture.a().next, fixture.a().timestamp) = (Some(50), Some(EPOCH + 6_000));
    fixture.run(1, 10, 0);
    assert_eq!(ages(&fixture), (116, 16));
}
