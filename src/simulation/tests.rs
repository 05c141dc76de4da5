//! Choosing seeds, and saying how to repeat one that fails.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::cast::Cast;
use super::scene::{Scene, Seen};
use super::trouble::{Flaw, Trouble};
use super::{Plot, play};
use crate::config::Config;
use crate::domain::settings::Settings;

const STORMS: u64 = 300;
const TWINS: u64 = 80;
const SELECTIONS: u64 = 50;
/// A test ends once so many of its seeds have failed.
const SHOWN: usize = 20;

/// A plot, and the casts that its seeds take in turn.
struct Stage(Plot, Vec<(Cast, Arc<Settings>)>);

impl Stage {
    fn new(plot: Plot, casts: &[Cast]) -> Self {
        let settings = |cast: Cast| Config::parse(&cast.config(plot), &[]).unwrap().settings;
        Self(plot, casts.iter().map(|cast| (*cast, Arc::new(settings(*cast)))).collect())
    }

    /// Gives the message of the check that failed, if one did.
    fn run(&self, seed: u64, scene: &mut Scene) -> Option<String> {
        let (cast, settings) = &self.1[seed as usize % self.1.len()];
        let panic =
            catch_unwind(AssertUnwindSafe(|| play(self.0, *cast, settings, scene))).err()?;
        let message = panic.downcast_ref::<String>().map(String::as_str);
        Some(format!("{cast:?}: {}", message.or(panic.downcast_ref().copied()).unwrap_or_default()))
    }

    /// Runs the seeds that the environment asks for, or so many. The usual ones must between them
    /// have met each of `expected`, or a check may have had nothing to look at.
    fn run_all(&self, usual: u64, test: &str, expected: impl IntoIterator<Item = String>) {
        let (seeds, mut seen, mut failures) = (seeds(usual), Seen::new(), Vec::new());
        for seed in seeds.clone() {
            let mut scene = Scene::new(seed);
            scene.trace = number("WEIR_SEED").map(|_| Vec::new());
            failures.extend(self.run(seed, &mut scene).map(|failure| {
                format!("WEIR_SEED={seed} cargo test --lib simulation::tests::{test}\n  {failure}")
            }));
            scene.trace.iter().flatten().for_each(|line| println!("{line}"));
            for (what, count) in scene.seen {
                *seen.entry(what).or_default() += count;
            }
            if failures.len() == SHOWN {
                break;
            }
        }
        println!("{:?}, seeds {seeds:?}: {seen:#?}", self.0);
        let failures = failures.join("\n");
        assert!(failures.is_empty(), "each command repeats a failure, with a trace:\n{failures}");
        for what in expected.into_iter().filter(|_| seeds.start == 0 && seeds.end >= usual) {
            assert!(seen.contains_key(&what), "no seed has met {what:?}");
        }
    }
}

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} is a whole number, not {text:?}")))
}

fn seeds(usual: u64) -> Range<u64> {
    number("WEIR_SEED").map_or(0..number("WEIR_SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

#[test]
fn the_guarantees_hold_through_faults() {
    let troubles = Trouble::ODDS.map(|(trouble, _)| format!("{trouble:?}"));
    let events = "rejected, applied, overdue for KeepsCommitting, overdue for KeepsItsCount, \
        overdue for RunsAnotherConsumer, alert fired, alert resolved, cleared by id, \
        unlisted under a total of 0, override expired, rule fired, rule let go, instance down, \
        instance expired, instance left, scaled down, letter succeeded, letter parked, \
        letter discarded, letter returned, record parked, call in doubt, alarm dispatched, alarm escalated, window, late part";
    let expected = troubles.into_iter().chain(events.split(", ").map(String::from));
    Stage::new(Plot::Storm, &Cast::ALL).run_all(STORMS, "the_guarantees", expected);
}

#[test]
fn an_order_with_a_token_takes_only_what_its_dry_run_counted() {
    let expected =
        ["counted letter discarded", "counted letter replayed", "order narrower than its filter"];
    let stage = Stage::new(Plot::Storm, &[Cast::Selections]);
    stage.run_all(SELECTIONS, "an_order_with_a_token", expected.map(String::from));
}

/// An autoscaler is left out: what it has learnt of a consumer's capacity is an average over its life.
#[test]
fn a_restored_shard_once_warm_decides_as_an_unbroken_one() {
    let casts = [Cast::Control, Cast::Letters, Cast::Alarms, Cast::Metrics];
    let expected = ["Fleet", "Letters", "Alarms", "Windows"].map(|role| format!("twin of {role}"));
    Stage::new(Plot::Twins, &casts).run_all(TWINS, "a_restored_shard", expected);
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let stage = Stage::new(Plot::Storm, &Cast::ALL);
    let trace = |seed| {
        let mut scene = Scene::new(seed);
        scene.trace = Some(Vec::new());
        stage.run(seed, &mut scene);
        scene.trace.unwrap()
    };
    for seed in 0..Cast::ALL.len() as u64 {
        let first = trace(seed);
        assert!(first.len() > 20 && first == trace(seed), "seed {seed}");
    }
}

#[test]
fn the_checks_fail_where_a_guarantee_of_the_runtime_is_broken() {
    use Plot::{Storm, Twins};
    for (flaw, plot, cast, complaint) in [
        (Flaw::OutputsWithoutState, Storm, Cast::Control, "a generation is skipped or repeated"),
        (Flaw::OutputsWithoutState, Storm, Cast::Letters, "a second outcome"),
        (Flaw::OutputsWithoutState, Storm, Cast::Alarms, "has no final outcome"),
        (Flaw::EntriesWithoutOffsets, Storm, Cast::Control, "answered twice"),
        (Flaw::EntriesWithoutOffsets, Storm, Cast::Metrics, "counts events twice"),
        (Flaw::ProgressWithoutProof, Storm, Cast::Control, "a false down"),
        (Flaw::ProgressWithoutProof, Storm, Cast::Metrics, "lacks events that came in time"),
        (Flaw::WorkBeforeCommit, Storm, Cast::Letters, "was taken twice"),
        (Flaw::FailureAsUnsent, Storm, Cast::Letters, "was taken twice"),
        (Flaw::ProgressWithoutProof, Storm, Cast::Letters, "after its outcome"),
        (Flaw::PayloadDeletedOnParking, Storm, Cast::Letters, "has lost its payload"),
        (Flaw::CapabilityAssumed, Storm, Cast::Letters, "does not read its service's topic"),
        (Flaw::NoTombstones, Storm, Cast::Letters, "is still stored"),
        (Flaw::StaleSamples, Storm, Cast::Scaling, "a false scale-down"),
        (Flaw::StaleSamples, Storm, Cast::Claims, "a false applied"),
        (Flaw::OutputsWithoutState, Storm, Cast::Claims, "an alert has fired twice"),
        (Flaw::NoUnlistedShare, Storm, Cast::Control, "consumes under a total of 0"),
        (Flaw::NoOverrideId, Storm, Cast::Control, "not the desired state"),
        (Flaw::OrderWithoutToken, Storm, Cast::Selections, "its dry run had not counted"),
        (Flaw::ShortRestore, Twins, Cast::Control, "decides otherwise"),
    ] {
        let stage = Stage::new(plot, &[cast]);
        let found = (0..STORMS).find(|seed| {
            let mut scene = Scene::new(*seed);
            scene.flaw = Some(flaw);
            stage.run(*seed, &mut scene).is_some_and(|failure| failure.contains(complaint))
        });
        let seed =
            found.unwrap_or_else(|| panic!("{flaw:?} never gives {complaint:?} in {cast:?}"));
        println!("{flaw:?} in {cast:?} shows at seed {seed}");
        assert_eq!(stage.run(seed, &mut Scene::new(seed)), None, "seed {seed} without {flaw:?}");
    }
}
