//! What the autoscaler does in each situation. There are 24 partitions, and a consumer does 50 a second.

use serde_json::json;

use super::pilot::{DB_RULE, Pilot, cruising};
use super::world::{TARGET_AGE, Weather, World, steady};
use crate::config::Config;
use crate::domain::scaling::demand::useful_counts;

#[test]
fn only_counts_that_relieve_the_busiest_consumer_are_used() {
    assert_eq!(useful_counts(12).collect::<Vec<_>>(), [1, 2, 3, 4, 6, 12]);
    assert_eq!(useful_counts(10).collect::<Vec<_>>(), [1, 2, 3, 4, 5, 10]);
}

#[test]
fn it_commands_nothing_while_the_instances_own_count_is_right() {
    let pilot = cruising("");
    let view = pilot.view();
    assert_eq!((pilot.controls.len(), view.wanted, view.hold), (0, Some(6), None));
    assert!((view.figures.capacity.unwrap() - 50.0).abs() < 2.0, "{view:?}");
}

#[test]
fn it_goes_up_before_the_target_is_missed_and_down_only_after_a_while() {
    let mut pilot = cruising("");
    pilot.run(30, steady(500.0));
    let step = pilot.decisions.iter().find(|decision| decision.command == "scale").unwrap();
    assert_eq!((step.previous_consumers, step.signals["partitions"].as_u64()), (Some(6), Some(24)));
    pilot.run(300, steady(500.0));
    assert_eq!((pilot.world.consumers, pilot.world.seconds_over), (12, 0.0));

    pilot.news();
    pilot.run(55, steady(80.0));
    assert_eq!(pilot.news().0, [0; 0]);
    pilot.run(120, steady(80.0));
    assert_eq!((pilot.world.consumers, pilot.world.seconds_over), (2, 0.0));
}

#[test]
fn it_estimates_capacity_where_instances_do_not_report_it() {
    for withholds in
        [&["busyMs"][..], &["busyMs", "processed"], &["busyMs", "processed", "consumers"]]
    {
        let mut pilot = Pilot::new("", World::new(2, 1));
        pilot.withholds = withholds;
        pilot.run(600, steady(250.0));
        assert!(
            pilot.world.age() < TARGET_AGE && (6..=8).contains(&pilot.world.consumers),
            "{withholds:?}: {:?}",
            pilot.news()
        );
        pilot.run(300, steady(80.0));
        assert!(
            pilot.world.age() < TARGET_AGE && pilot.world.consumers <= 3,
            "{withholds:?}: {:?}",
            pilot.news()
        );
    }
}

#[test]
fn it_measures_capacity_however_slow_the_beats_and_short_the_settle() {
    for (config, beat_every, withholds) in [
        ("", 60_000, &[][..]),
        ("", 3_600_000, &[]),
        ("settle = '1s'", 5_000, &[]),
        ("settle = '1s'", 5_000, &["busyMs", "processed"]),
    ] {
        let mut pilot = Pilot::new(config, World::new(1, 1));
        (pilot.beat_every, pilot.withholds) = (beat_every, withholds);
        pilot.run(400, steady(250.0));
        let (view, age) = (pilot.view(), pilot.world.age());
        assert!(
            age < TARGET_AGE && view.figures.capacity.is_some_and(|rate| rate > 30.0),
            "{config} {beat_every} {withholds:?}: {view:?} {:?}",
            pilot.news()
        );
    }
}

#[test]
fn a_hold_starts_the_wait_to_go_down_again() {
    let mut pilot = cruising("");
    pilot.distort = |group| group["rebalancing"] = json!(true);
    pilot.run(70, steady(250.0));
    pilot.distort = |_| {};
    pilot.run(55, steady(80.0));
    assert_eq!(pilot.news().0, [0; 0]);
    pilot.run(30, steady(80.0));
    assert_eq!(pilot.news().0, [2]);
}

#[test]
fn a_passing_change_in_the_instances_own_count_commands_nothing() {
    for (config, passing) in [("", 0), ("min = 0", 0), ("min = 4", 3), ("max = 8", 12)] {
        let mut pilot = cruising(config);
        pilot.own_count = passing;
        pilot.run(8, steady(250.0));
        assert!(pilot.view().wanted >= Some(6), "{config}: {:?}", pilot.view());
        pilot.own_count = 6;
        pilot.run(8, steady(250.0));
        assert_eq!(pilot.news().0, [0; 0], "{config}");
    }
}

#[test]
fn consumers_that_stay_away_are_called_back_in_their_last_count() {
    let mut pilot = cruising("");
    pilot.own_count = 0;
    pilot.run(70, steady(250.0));
    assert_eq!(pilot.news().0, [6]);
}

#[test]
fn it_stays_within_min_max_and_the_partitions() {
    for (config, own, rate, total) in [
        ("min = 3", 1, 10.0, 3),
        ("max = 8", 6, 900.0, 8),
        ("max = 11", 6, 900.0, 8),
        ("", 30, 1_500.0, 24),
        ("min = 40", 1, 10.0, 24),
    ] {
        let mut pilot = Pilot::new(config, World::new(own, 1));
        pilot.run(200, steady(rate));
        let (totals, holds) = pilot.news();
        assert_eq!(
            (totals, holds.contains("allow no more")),
            (vec![total], rate > 10.0),
            "{config}: {holds}"
        );
    }
}

#[test]
fn a_step_up_that_buys_nothing_is_taken_back_and_tried_again_later() {
    let mut pilot = cruising("");
    pilot.run(120, Weather { downstream: 300.0, ..steady(500.0) });
    let (totals, holds) = pilot.news();
    assert!(
        matches!(totals[..], [8..=24, 6])
            && holds.contains("more than 6 consumers brought no more"),
        "{totals:?} {holds}"
    );
    pilot.run(600, steady(500.0));
    assert!(pilot.world.age() < TARGET_AGE, "{:?}", pilot.news());
}

#[test]
fn after_an_outage_it_resumes_with_one_consumer_and_at_most_doubles() {
    let mut pilot = cruising(DB_RULE);
    pilot.db = "down";
    pilot.run(60, steady(250.0));
    assert_eq!(pilot.news(), (vec![], "the queue is paused".into()));
    pilot.crash();
    pilot.db = "up";
    pilot.run(25, steady(250.0));
    let resume = pilot.controls.iter().find(|control| control.command == "resume").unwrap();
    assert_eq!(
        (resume.queues["q"].consumers, resume.queues["q"].source.to_string().as_str()),
        (Some(1), "autoscale")
    );
    pilot.run(150, steady(250.0));
    assert_eq!(pilot.news().0, [2, 4, 8, 12, 24]);
    pilot.run(300, steady(250.0));
    assert_eq!(pilot.world.consumers, 6);
}

#[test]
fn a_short_manual_pause_is_no_outage_and_a_long_one_is() {
    for (seconds, resumes_with) in [(10, 6), (40, 1)] {
        let mut pilot = cruising("");
        pilot.order(json!({"command": "pause", "service": "s"}));
        pilot.run(seconds, steady(250.0));
        pilot.order(json!({"command": "resume", "service": "s"}));
        assert_eq!(pilot.world.consumers, resumes_with);
    }
}

#[test]
fn it_holds_and_says_why_for_a_dependency_missing_data_a_freeze_and_an_override() {
    type Trouble = fn(&mut Pilot);
    let troubles: [(Trouble, &str); 4] = [
        (|pilot| pilot.db = "slow", "db is overloaded"),
        (|pilot| pilot.is_sampled = false, "its lag is not known"),
        (|pilot| pilot.order(json!({"command": "freeze"})), "frozen"),
        (
            |pilot| pilot.order(json!({"command": "scale", "service": "s", "consumers": 6})),
            "override sets the total",
        ),
    ];
    for ((trouble, why), rate) in
        troubles.into_iter().flat_map(|trouble| [(trouble, 0.0), (trouble, 900.0)])
    {
        let mut pilot = cruising("");
        trouble(&mut pilot);
        pilot.run(150, steady(rate));
        let (totals, holds) = pilot.news();
        assert!(
            totals.is_empty() && holds.contains(why) && pilot.world.consumers == 6,
            "{why}: {totals:?} {holds}"
        );
    }
}

#[test]
fn a_restore_keeps_the_total_and_starts_the_wait_to_go_down_again() {
    let mut pilot = cruising("");
    pilot.run(400, steady(500.0));
    pilot.run(50, steady(80.0));
    let commands = pilot.controls.len();
    pilot.crash();
    pilot.run(60, steady(80.0));
    assert_eq!((pilot.controls.len(), pilot.world.consumers), (commands, 12));
}

#[test]
fn a_dry_run_says_what_it_would_do_and_commands_nothing() {
    let mut pilot = cruising(&format!("dry_run = true{DB_RULE}dry_run = true"));
    pilot.run(120, steady(900.0));
    pilot.db = "down";
    pilot.run(10, steady(900.0));
    pilot.db = "up";
    pilot.run(20, steady(900.0));
    let said: Vec<_> = pilot
        .decisions
        .iter()
        .filter(|one| one.command != "hold")
        .map(|one| (one.command.as_str(), one.dry_run, one.changed))
        .collect();
    assert!(
        said.starts_with(&[("scale", true, false)])
            && said.contains(&("pause", true, false))
            && said.contains(&("resume", true, false)),
        "{said:?}"
    );
    assert!(
        said.len() < 8 && pilot.controls.is_empty() && pilot.view().replicas.is_none(),
        "{said:?}"
    );
}

#[test]
fn a_firing_rule_lets_go_when_it_turns_dry_and_acts_when_it_no_longer_is() {
    let mut pilot = cruising("");
    pilot.db = "down";
    for dry_run in [false, true, false] {
        pilot.configure(&format!("{DB_RULE}dry_run = {dry_run}"));
        pilot.run(10, steady(0.0));
        assert_eq!(pilot.world.is_paused, !dry_run);
    }
}

#[test]
fn removing_it_gives_the_instances_their_own_count_back() {
    let mut pilot = cruising("");
    pilot.run(60, steady(900.0));
    pilot.configure("");
    pilot.run(1, steady(900.0));
    assert_eq!(
        (pilot.world.consumers, pilot.controls.last().unwrap().queues["q"].consumers),
        (6, None)
    );
}

#[test]
fn a_wrong_entry_names_its_line() {
    let entry = "[[autoscale]]\nservice = 's'\nqueue = 'q'\n";
    for (rest, error) in [
        ("min = 5\nmax = 4", "line 1: max is 4"),
        ("target_age = 30", "line 4:"),
        ("settle = '2m'", "down_after at least settle"),
        (entry, "line 4: the autoscaled queue name \"s/q\" is taken"),
    ] {
        let given = Config::parse(&format!("{entry}{rest}"), &[]).unwrap_err().to_string();
        assert!(given.contains(error), "{given}");
    }
}
