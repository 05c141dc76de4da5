//! A property test of the calls that pause, stop and scale a Kafka Connect connector. Whichever
//! calls fail and whenever Weir restarts, the connector must reach the *wish*, which is what Weir
//! wants of it, and afterwards return to what its owner has set. *Holds* are Weir's stored notes of
//! the settings that it has changed.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::exchange::{CallFailure, Change};
use super::reconcile::{Calls, Holds, Wish};
use super::sink::{RunState, Sink};
use crate::events::Millis;

/// What becomes of the calls that follow a listing.
#[derive(Clone, Copy, Debug)]
enum Outcome {
    Success,
    CallLost,
    AnswerLost,
    /// The worker answers 409, and changes nothing.
    Rebalance,
    /// The call takes effect, although Weir has given up on it.
    Timeout,
}

#[derive(Clone, Debug)]
enum Step {
    Command(Wish),
    /// Lists the connector this many times, 2 s apart, and makes the calls that are due.
    List(usize, Outcome),
    Restart,
    /// The owner pauses or stops the connector in Connect, unless Weir holds its state.
    OwnerHalts(RunState),
}

#[derive(Default)]
struct Model {
    sink: Sink,
    /// The connector as it would be without Weir.
    owners: Sink,
    wish: Wish,
    holds: Holds,
    calls: Calls,
    now: Millis,
}

impl Model {
    fn take(&mut self, step: Step) {
        match step {
            Step::Command(wish) => self.wish = wish,
            Step::List(times, outcome) => (0..times).for_each(|_| self.list(outcome)),
            Step::Restart => {
                self.holds = serde_json::from_value(serde_json::json!(self.holds)).unwrap();
                self.calls = Calls::default();
            }
            Step::OwnerHalts(_) if self.holds.has_state() => {}
            Step::OwnerHalts(state) => {
                (self.sink.state, self.owners.state) = (Some(state), Some(state));
            }
        }
    }

    fn list(&mut self, outcome: Outcome) {
        self.now += 2_000;
        for change in self.holds.reconcile(&mut self.calls, &self.sink, self.wish, self.now) {
            match (&change, outcome) {
                (_, Outcome::CallLost | Outcome::Rebalance) => {}
                (Change::State(state), _) => self.sink.state = Some(*state),
                (Change::TasksMax(value), _) => self.sink.tasks_max.clone_from(value),
            }
            let failure = match outcome {
                Outcome::CallLost | Outcome::AnswerLost => continue,
                Outcome::Success => None,
                Outcome::Rebalance | Outcome::Timeout => {
                    Some(CallFailure { cause: "failed".into(), is_refusal: false })
                }
            };
            self.calls.record_answer(&change, failure, self.now);
        }
        assert!(self.sink.state >= self.owners.state, "Weir has undone the owner's halt");
        assert!(!self.holds.is_empty() || self.sink == self.owners, "Weir has forgotten a change");
    }
}

fn step() -> impl Strategy<Value = Step> {
    use Outcome::*;
    let wish = (any::<bool>(), prop::option::of(0..4_u32));
    let outcome = prop::sample::select(vec![Success, CallLost, AnswerLost, Rebalance, Timeout]);
    let times = prop::sample::select(vec![1_usize, 2, 15]);
    let halt = prop::sample::select(vec![RunState::Paused, RunState::Stopped]);
    prop_oneof![
        10 => wish.prop_map(|(is_paused, tasks)| Step::Command(Wish { is_paused, tasks })),
        20 => (times, outcome).prop_map(|(times, outcome)| Step::List(times, outcome)),
        4 => Just(Step::Restart),
        1 => halt.prop_map(Step::OwnerHalts),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_connector_reaches_the_wish_and_returns_to_its_owners_settings_whichever_calls_fail(
        tasks_max in prop::option::of(Just("2".to_owned())),
        steps in prop::collection::vec(step(), 0..60),
    ) {
        let sink = Sink { state: Some(RunState::Running), tasks_max, ..Sink::default() };
        let mut model = Model { owners: sink.clone(), sink, ..Model::default() };
        for step in steps {
            model.take(step);
        }
        model.take(Step::List(20, Outcome::Success));
        prop_assert_eq!(model.sink.state, model.owners.state.max(Some(model.wish.state())));
        if let Some(tasks @ 1..) = model.wish.tasks {
            prop_assert_eq!(model.sink.tasks_max.clone(), Some(tasks.to_string()));
        }

        model.take(Step::Command(Wish::default()));
        model.take(Step::List(20, Outcome::Success));
        prop_assert!(model.holds.is_empty());
        prop_assert_eq!(model.sink, model.owners);
    }
}
