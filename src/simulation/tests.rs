//! Runs each scenario of the simulation over many seeds, and says how to repeat a seed that fails.
//!
//! `WEIR_SEEDS` sets the count of seeds, and `WEIR_SEED` runs a single seed with a trace. A *twin*
//! is a copy of a state machine, restored from Kafka, that must decide as the original does. A
//! *noisy tenant* is a user that floods Weir. A *flaw* is a guarantee that the simulation breaks on
//! purpose. An *event*, such as "rule fired", is a name that the simulation passes to `Env::count`
//! when it meets that case.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::env::{Counts, Env};
use super::faults::{Fault, Flaw};
use super::scenario::Scenario;
use super::{Mode, simulate};
use crate::config::Config;
use crate::domain::settings::Settings;

const FAULT_SEEDS: u64 = 150;
/// A planted flaw must show within this many seeds.
const FLAW_SEEDS: u64 = 300;
const TWIN_SEEDS: u64 = 80;
const SELECTION_SEEDS: u64 = 50;
const MAINTENANCE_SEEDS: u64 = 25;
const CLAIM_SEEDS: u64 = 75;
const MOVE_SEEDS: u64 = 20;
const NOISY_SEEDS: u64 = 60;
const CLOCK_SEEDS: u64 = 60;
/// A test ends once so many of its seeds have failed.
const MAX_FAILURES: usize = 20;

/// A mode, and the scenarios that its seeds take in turn.
struct Suite(Mode, Vec<(Scenario, Arc<Settings>)>);

impl Suite {
    fn new(mode: Mode, scenarios: &[Scenario]) -> Self {
        let settings =
            |scenario: Scenario| Config::parse(&scenario.config(mode), &[]).unwrap().settings;
        Self(
            mode,
            scenarios.iter().map(|scenario| (*scenario, Arc::new(settings(*scenario)))).collect(),
        )
    }

    /// Runs one seed. Returns the message of the check that failed, if one did.
    fn run(&self, seed: u64, env: &mut Env) -> Option<String> {
        let (scenario, settings) = &self.1[seed as usize % self.1.len()];
        let panic =
            catch_unwind(AssertUnwindSafe(|| simulate(self.0, *scenario, settings, env))).err()?;
        let message = panic.downcast_ref::<String>().map(String::as_str);
        Some(format!(
            "{scenario:?}: {}",
            message.or(panic.downcast_ref().copied()).unwrap_or_default()
        ))
    }

    /// Runs the seeds that the environment asks for, or else the first `default_count`. Each event
    /// in `expected` must occur in at least one of them, or a check may have had nothing to look
    /// at. `test` is the test's name for the command that repeats a failure.
    fn run_all(&self, default_count: u64, test: &str, expected: impl IntoIterator<Item = String>) {
        let (seeds, mut counts, mut failures) = (seeds(default_count), Counts::new(), Vec::new());
        for seed in seeds.clone() {
            let mut env = Env::new(seed);
            env.trace = number_from_env("WEIR_SEED").map(|_| Vec::new());
            failures.extend(self.run(seed, &mut env).map(|failure| {
                format!("WEIR_SEED={seed} cargo test --lib simulation::tests::{test}\n  {failure}")
            }));
            env.trace.iter().flatten().for_each(|line| println!("{line}"));
            for (what, count) in env.counts {
                *counts.entry(what).or_default() += count;
            }
            if failures.len() == MAX_FAILURES {
                break;
            }
        }
        println!("{:?}, seeds {seeds:?}: {counts:#?}", self.0);
        let failures = failures.join("\n");
        assert!(failures.is_empty(), "each command repeats a failure, with a trace:\n{failures}");
        for what in expected.into_iter().filter(|_| seeds.start == 0 && seeds.end >= default_count)
        {
            assert!(counts.contains_key(&what), "no seed has met {what:?}");
        }
    }
}

fn number_from_env(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} is a whole number, not {text:?}")))
}

fn seeds(default_count: u64) -> Range<u64> {
    number_from_env("WEIR_SEED")
        .map_or(0..number_from_env("WEIR_SEEDS").unwrap_or(default_count), |seed| seed..seed + 1)
}

#[test]
fn the_guarantees_hold_through_faults() {
    let faults = Fault::ALL.map(|(fault, _)| format!("{fault:?}"));
    let events = "rejected, applied, alert fired, alert resolved, cleared by id, \
        start notified, repeat notified, end notified, notification taken, \
        group alert fired, group alert resolved, \
        unlisted under a total of 0, override expired, rule fired, rule released, instance down, \
        instance expired, instance left, scaled down, Streams group measured, \
        share group not measured, letter succeeded, letter parked, \
        letter discarded, letter edited, letter returned, record parked, call in doubt, alarm dispatched, alarm escalated, window, late part, backfill";
    let expected = faults.into_iter().chain(events.split(", ").map(String::from));
    Suite::new(Mode::Faults, &Scenario::ALL).run_all(FAULT_SEEDS, "the_guarantees", expected);
}

#[test]
fn an_instance_that_only_claims_to_obey_is_called_overdue() {
    let lies = ["KeepsCommitting", "KeepsItsCount", "RunsAnotherConsumer"];
    let expected = lies.map(|lie| format!("overdue for {lie}"));
    let suite = Suite::new(Mode::Faults, &[Scenario::Claims]);
    suite.run_all(CLAIM_SEEDS, "an_instance_that_only_claims", expected);
}

/// An order is a replay or a discard of dead letters. Its dry run returns a token that stands for
/// the letters that it counted.
#[test]
fn an_order_with_a_token_takes_only_what_its_dry_run_counted() {
    let expected =
        ["counted letter discarded", "counted letter replayed", "order narrower than its filter"];
    let suite = Suite::new(Mode::Faults, &[Scenario::Selections]);
    suite.run_all(SELECTION_SEEDS, "an_order_with_a_token", expected.map(String::from));
}

#[test]
fn a_replayed_record_goes_the_way_that_its_dry_run_said() {
    let expected = ["record to consumer", "record to topic", "replay while down"];
    let suite = Suite::new(Mode::Faults, &[Scenario::Replays]);
    suite.run_all(SELECTION_SEEDS, "a_replayed_record", expected.map(String::from));
}

#[test]
fn a_schedule_keeps_its_times_and_a_wide_rule_waits_for_confirmation() {
    let expected = ["window opened", "window closed", "rule confirmed"];
    let suite = Suite::new(Mode::Faults, &[Scenario::Maintenance]);
    suite.run_all(MAINTENANCE_SEEDS, "a_schedule_keeps", expected.map(String::from));
}

#[test]
fn the_shares_of_a_budget_never_exceed_it() {
    let suite = Suite::new(Mode::Faults, &[Scenario::Budgets]);
    suite.run_all(MAINTENANCE_SEEDS, "the_shares_of_a_budget", ["budget shared".to_owned()]);
}

#[test]
fn a_skip_or_a_seek_moves_its_group_whole_and_once_and_lets_it_return() {
    let expected = ["skip applied", "seek applied", "skip refused", "partial commit", "stale job"];
    let suite = Suite::new(Mode::Faults, &[Scenario::Moves]);
    suite.run_all(MOVE_SEEDS, "a_skip_or_a_seek", expected.map(String::from));
}

#[test]
fn a_noisy_tenant_harms_no_bystander_and_loses_nothing() {
    let scenarios = [Scenario::Control, Scenario::Letters, Scenario::Alarms, Scenario::Metrics];
    let events = "flood of names, alert of too many letters, poison refused, noisy alarm dispatched, \
        noisy window, stuck partition of heartbeats, stuck partition of alarms, \
        stuck partition of metrics, rule fired, letter succeeded, alarm dispatched, window, \
        incomplete window";
    let expected = events.split(", ").map(String::from);
    Suite::new(Mode::NoisyTenant, &scenarios).run_all(NOISY_SEEDS, "a_noisy_tenant", expected);
}

#[test]
fn broker_clocks_that_differ_break_no_guarantee() {
    let scenarios = [Scenario::Control, Scenario::Letters, Scenario::Alarms, Scenario::Metrics];
    let events = "leader 30000 ms off, leader -30000 ms off, override expired, rule fired, \
        instance down, letter succeeded, alarm escalated, window, late part";
    let expected = events.split(", ").map(String::from);
    Suite::new(Mode::BrokerClocks, &scenarios).run_all(CLOCK_SEEDS, "broker_clocks", expected);
}

/// The scenario with an autoscaler is left out, because what an autoscaler has learned of a
/// consumer's capacity is an average over its whole life.
#[test]
fn a_restored_shard_once_warm_decides_as_an_unbroken_one() {
    let scenarios = [Scenario::Control, Scenario::Letters, Scenario::Alarms, Scenario::Metrics];
    let expected = ["Fleet", "Letters", "Alarms", "Windows"].map(|role| format!("twin of {role}"));
    Suite::new(Mode::Twins, &scenarios).run_all(TWIN_SEEDS, "a_restored_shard", expected);
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let suite = Suite::new(Mode::Faults, &Scenario::ALL);
    let trace = |seed| {
        let mut env = Env::new(seed);
        env.trace = Some(Vec::new());
        suite.run(seed, &mut env);
        env.trace.unwrap()
    };
    for seed in 0..Scenario::ALL.len() as u64 {
        let first = trace(seed);
        assert!(first.len() > 20 && first == trace(seed), "seed {seed}");
    }
}

/// Each row has a flaw, the run to plant it in, and words of the check that must then fail.
#[test]
fn the_checks_fail_where_a_guarantee_of_the_runtime_is_broken() {
    use Mode::{BrokerClocks, Faults, NoisyTenant, Twins};
    for (flaw, mode, scenario, complaint) in [
        (
            Flaw::OutputsWithoutState,
            Faults,
            Scenario::Control,
            "a generation is skipped or repeated",
        ),
        (Flaw::OutputsWithoutState, Faults, Scenario::Letters, "a second outcome"),
        (Flaw::OutputsWithoutState, Faults, Scenario::Alarms, "has no final outcome"),
        (Flaw::EntriesWithoutOffsets, Faults, Scenario::Control, "answered twice"),
        (Flaw::EntriesWithoutOffsets, Faults, Scenario::Metrics, "counts events twice"),
        (Flaw::WatermarkWithoutProof, Faults, Scenario::Control, "a false down"),
        (Flaw::WatermarkWithoutProof, Faults, Scenario::Metrics, "lacks events that came in time"),
        (Flaw::AppendTimesTrusted, BrokerClocks, Scenario::Control, "a false down"),
        (Flaw::AppendTimesTrusted, BrokerClocks, Scenario::Control, "ended early"),
        (Flaw::AppendTimesTrusted, BrokerClocks, Scenario::Metrics, "counts events twice"),
        (Flaw::WorkBeforeCommit, Faults, Scenario::Letters, "was taken twice"),
        (Flaw::FailureAsUnsent, Faults, Scenario::Letters, "was taken twice"),
        (Flaw::WatermarkWithoutProof, Faults, Scenario::Letters, "a second outcome"),
        (Flaw::PayloadDeletedOnParking, Faults, Scenario::Letters, "has lost its payload"),
        (Flaw::CapabilityAssumed, Faults, Scenario::Letters, "does not read its service's topic"),
        (Flaw::NoTombstones, Faults, Scenario::Letters, "is still stored"),
        (Flaw::StaleSamples, Faults, Scenario::Scaling, "a false scale-down"),
        (Flaw::StaleSamples, Faults, Scenario::Claims, "a false applied"),
        (Flaw::OutputsWithoutState, Faults, Scenario::Claims, "an alert has fired twice"),
        (Flaw::NoUnlistedShare, Faults, Scenario::Control, "consumes under a total of 0"),
        (Flaw::NoOverrideId, Faults, Scenario::Control, "not the desired state"),
        (Flaw::OrderWithoutToken, Faults, Scenario::Selections, "its dry run had not counted"),
        (Flaw::OneWatermark, NoisyTenant, Scenario::Control, "a bystander is harmed"),
        (Flaw::OneBacklog, NoisyTenant, Scenario::Letters, "a bystander is harmed"),
        (Flaw::OneBacklog, NoisyTenant, Scenario::Alarms, "a bystander is harmed"),
        (Flaw::ShortRestore, Twins, Scenario::Control, "decides otherwise"),
    ] {
        let suite = Suite::new(mode, &[scenario]);
        let found = (0..FLAW_SEEDS).find(|seed| {
            let mut env = Env::new(*seed);
            env.flaw = Some(flaw);
            suite.run(*seed, &mut env).is_some_and(|failure| failure.contains(complaint))
        });
        let seed =
            found.unwrap_or_else(|| panic!("{flaw:?} never gives {complaint:?} in {scenario:?}"));
        println!("{flaw:?} in {scenario:?} shows at seed {seed}");
        assert_eq!(suite.run(seed, &mut Env::new(seed)), None, "seed {seed} without {flaw:?}");
    }
}
