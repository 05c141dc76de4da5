mod model;

use super::{Controller, ProbeLatency};
use model::{Model, Shape};

const SHAPES: [Shape; 3] = [Shape::Timeouts, Shape::Thrashing, Shape::Refusals];

/// Returns a model whose services have had a backlog for a minute.
fn overloaded(shape: Shape) -> Model {
    let mut model = Model::new(shape, 300.0, 1);
    model.demand = f64::MAX;
    model.run(60);
    assert!(model.controller.limit().is_some());
    model
}

#[test]
fn most_of_the_capacity_is_used_while_it_halves_and_returns() {
    let mut results = Vec::new();
    for (shape, wanted) in SHAPES.into_iter().zip([0.8, 0.7, 0.9]) {
        let shares = [20.0, 100.0, 300.0, 300.0, 1_000.0, 5_000.0].into_iter().zip(1..).map(
            |(capacity, seed)| {
                let mut model = Model::new(shape, capacity, seed);
                model.demand = f64::MAX;
                let served = [1.0, 0.5, 1.0].map(|share| {
                    model.capacity = capacity * share;
                    model.run(70)
                });
                served.iter().sum::<f64>() / (capacity * 2.5 * 70.0)
            },
        );
        let shares = Vec::from_iter(shares);
        println!("{shape:?}: {shares:.2?}");
        results.push((shape, shares.iter().sum::<f64>() / shares.len() as f64, wanted));
    }
    assert!(results.iter().all(|(_, mean, wanted)| mean >= wanted), "{results:.3?}");
}

#[test]
fn the_limit_follows_a_fall_of_any_depth() {
    for (shape, share) in SHAPES.into_iter().flat_map(|shape| [(shape, 0.25), (shape, 0.7)]) {
        let mut model = overloaded(shape);
        model.capacity *= share;
        model.run(60);
        let used = model.run(60) / (model.capacity * 60.0);
        println!("{shape:?} at {share}: {used:.2}");
        // Left alone, the thrashing dependency would serve an eighth of a quartered capacity.
        let wanted = if shape == Shape::Thrashing { 0.3 } else { 0.8 };
        assert!(used > wanted, "{shape:?} at {share}: {used}");
    }
}

#[test]
fn a_collapse_is_left_without_any_earlier_measurement() {
    let mut model = Model::new(Shape::Timeouts, 300.0, 7);
    (model.demand, model.is_silent) = (f64::MAX, true);
    model.run(10);
    model.forget();
    model.run(40);
    assert!(model.run(30) > 300.0 * 30.0 * 0.6);
}

#[test]
fn a_healthy_fleet_gets_no_limit() {
    for (shape, capacity) in SHAPES.into_iter().flat_map(|shape| [(shape, 20.0), (shape, 500.0)]) {
        let mut model = Model::new(shape, capacity, 2);
        model.demand = capacity * 0.7;
        model.run(300);
        assert_eq!(model.highest_limit_seen, None, "{shape:?} at {capacity}");
    }
}

#[test]
fn a_limit_is_lifted_once_it_is_not_needed() {
    let mut model = overloaded(Shape::Timeouts);
    model.demand = 100.0;
    model.run(80);
    assert_eq!(model.controller.limit(), None);
}

#[test]
fn the_failures_of_one_service_set_no_limit() {
    let mut model = Model::new(Shape::Timeouts, 300.0, 3);
    model.fails_every[1] = Some(1);
    model.run(60);
    assert_eq!(model.highest_limit_seen, None);
}

#[test]
fn failures_that_less_load_does_not_cure_end_the_limit() {
    for nth in [1, 3] {
        let mut model = Model::new(Shape::Timeouts, 300.0, 4);
        model.fails_every = [Some(nth); 3];
        model.run(120);
        assert!(model.highest_limit_seen.is_some());
        assert_eq!(model.controller.limit(), None, "if one in {nth} fails");
    }
}

#[test]
fn a_dependency_that_is_down_keeps_its_budget() {
    let mut model = overloaded(Shape::Refusals);
    (model.capacity, model.evidence.is_down) = (0.0, true);
    model.run(120);
    assert!(model.controller.limit() > Some(250.0), "{:?}", model.controller.limit());
}

#[test]
fn a_dependency_that_gets_slower_at_any_load_is_soon_used_in_full_again() {
    let mut model = Model::new(Shape::Refusals, 300.0, 5);
    model.latency *= 4;
    model.run(40);
    assert!(model.run(20) > model.demand * 20.0 * 0.95);
}

#[test]
fn slow_spells_that_load_does_not_cause_do_not_wear_the_limit_down() {
    let mut model = Model::new(Shape::Refusals, 100.0, 8);
    (model.capacity, model.demand) = (10.0, 20.0);
    model.run(30);
    assert!(model.controller.limit() < Some(12.0), "{:?}", model.controller.limit());
    model.capacity = 1_000.0;
    let mut spell = |latency, seconds| {
        model.latency = latency;
        model.run(seconds)
    };
    let served = Vec::from_iter((0..30).map(|_| spell(60, 2) + spell(120, 2)));
    let lately = served[15..].iter().sum::<f64>() / 60.0;
    assert!(lately > 12.0, "{served:?}");
}

#[test]
fn reports_of_overload_cut_the_rate_to_a_tenth_at_most() {
    let mut model = Model::new(Shape::Timeouts, 300.0, 6);
    model.evidence.overloaded_at = Some(0);
    model.run(60);
    let limit = model.controller.limit().unwrap();
    assert!((10.0..15.0).contains(&limit), "{limit}");
    model.evidence.overloaded_at = None;
    model.run(30);
    assert!(model.controller.limit() > Some(model.demand));
}

#[test]
fn the_limit_stays_while_data_is_missing_and_across_a_restart() {
    let mut model = overloaded(Shape::Timeouts);
    model.is_silent = true;
    model.run(2);
    let limit = model.controller.limit();
    model.controller = Controller::restore(model.controller.stored().unwrap());
    model.run(120);
    assert_eq!(model.controller.limit(), limit);
    model.is_silent = false;
    assert!(model.run(30) > 300.0 * 30.0 * 0.8);
}

#[test]
fn probes_are_slow_from_the_second_in_a_row_until_that_is_usual() {
    let mut probes = ProbeLatency::default();
    let seen =
        [(1, 10.0), (2, 900.0), (2, 900.0), (3, 900.0)].map(|(at, ms)| probes.observe(at, ms));
    assert_eq!(seen, [false, false, false, true]);
    assert!((4..20).any(|at| !probes.observe(at, 900.0)));
}
