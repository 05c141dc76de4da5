//! Partitions that stand out from the rest: stalled ones and hot ones.

use super::pilot::{DB_RULE, Pilot, cruising};
use super::world::{Weather, World, steady};
use crate::domain::scaling::ScalingHold;

#[test]
fn a_stalled_partition_gets_no_more_consumers_but_the_others_still_do() {
    let mut pilot = cruising("");
    pilot.run(300, Weather { poison: true, ..steady(250.0) });
    assert_eq!(
        pilot.news(),
        (
            vec![],
            "partition 0 of t is stalled (1 in all), which no further consumer would mend".into()
        )
    );
    pilot.run(400, Weather { poison: true, ..steady(500.0) });
    assert_eq!(
        (pilot.world.consumers, pilot.view().hold),
        (12, Some(ScalingHold::Stalled)),
        "{:?}",
        pilot.news()
    );
}

#[test]
fn consumers_that_all_hang_get_no_company() {
    let mut pilot = cruising("");
    pilot.run(300, Weather { downstream: 0.0, ..steady(250.0) });
    assert_eq!(
        (pilot.world.consumers, pilot.view().hold),
        (6, Some(ScalingHold::Stalled)),
        "{:?}",
        pilot.news()
    );
}

#[test]
fn a_stalled_partition_does_not_stop_the_ramp_after_an_outage() {
    let (mut pilot, poisoned) = (cruising(DB_RULE), Weather { poison: true, ..steady(250.0) });
    pilot.run(60, poisoned);
    pilot.db = "down";
    pilot.run(60, poisoned);
    pilot.db = "up";
    pilot.run(175, poisoned);
    assert_eq!(pilot.news().0, [2, 4, 8, 12, 24]);
}

#[test]
fn a_stall_from_the_start_does_not_keep_capacity_from_being_measured() {
    let (mut pilot, poisoned) = (cruising(""), |rate| Weather { poison: true, ..steady(rate) });
    pilot.run(60, poisoned(250.0));
    pilot.crash();
    pilot.run(60, poisoned(250.0));
    pilot.run(400, poisoned(500.0));
    assert_eq!((pilot.world.consumers, pilot.view().hold), (12, Some(ScalingHold::Stalled)));
}

#[test]
fn a_hot_partition_among_quiet_ones_is_named_and_adds_no_idle_consumers() {
    let mut pilot = Pilot::new("", World::new(6, 1));
    pilot.run(400, Weather { hot: 100.0, ..steady(24.0) });
    let (totals, holds) = pilot.news();
    assert!(
        totals.iter().all(|total| *total <= 6) && holds.contains("partition 0 of t gets"),
        "{totals:?} {holds}"
    );
}

#[test]
fn a_hot_partition_is_rid_of_busy_neighbours_as_far_as_max_allows() {
    for (config, total) in [("", 24), ("max = 8", 8)] {
        let mut pilot = cruising(config);
        pilot.run(400, Weather { hot: 100.0, ..steady(250.0) });
        assert_eq!((pilot.news().0, pilot.view().hold), (vec![total], Some(ScalingHold::Hot)));
    }
}

#[test]
fn each_hot_partition_keeps_a_consumer_and_so_do_the_others_together() {
    for (own, others, total) in [(12, 0.0, 4), (12, 5.0, 5), (1, 0.0, 4), (1, 5.0, 5)] {
        let mut pilot = Pilot::new("", World::new(own, 1));
        pilot.run(300, Weather { hot: 100.0, hot_partitions: 4, ..steady(others) });
        assert_eq!(
            (pilot.world.consumers, pilot.view().hold),
            (total, Some(ScalingHold::Hot)),
            "from {own}: {:?}",
            pilot.news()
        );
    }
}
