//! Decides which calls bring a sink connector to the state that Weir wants, and back again.
//!
//! Weir changes two settings: whether the connector runs, and its `tasks.max`. People change them
//! too, and Kafka Connect does not say who did. So before Weir changes one, it stores a *hold*,
//! which has the value to return to. It undoes only what it has a hold for. A value that Weir has
//! not asked for is somebody else's, and becomes the value to return to.

use serde::{Deserialize, Serialize};

use super::exchange::{CALL_TIMEOUT, CallFailure, Change};
use super::sink::{RunState, Sink};
use crate::events::Millis;

/// A listing shows a call's effect only if it began this long after the call. An earlier one may
/// show the same value from before.
const STATUS_DELAY: Millis = 1_000;
/// A call that was accepted is repeated if it has shown no effect for this long.
const EFFECT_TIMEOUT: Millis = 15_000;
/// The answer to a call counts as lost after this long.
const ANSWER_TIMEOUT: Millis = CALL_TIMEOUT.as_millis() as Millis + 5_000;
const RETRY_AFTER_FAILURE: Millis = 1_000;
const RETRY_AFTER_REFUSAL: Millis = 10_000;

/// What Weir's control record, the desired state of the connector's service, asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wish {
    pub is_paused: bool,
    /// The number of tasks, while the service is scaled.
    pub tasks: Option<u32>,
}

impl Wish {
    /// Returns the most active state that the connector may be in. `tasks.max` cannot be 0.
    pub fn state(self) -> RunState {
        match self {
            Self { tasks: Some(0), .. } => RunState::Stopped,
            Self { is_paused: true, .. } => RunState::Paused,
            _ => RunState::Running,
        }
    }
}

/// The settings of one connector that Weir has changed. They are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Holds {
    state: Option<Hold<RunState>>,
    tasks_max: Option<Hold<Option<String>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hold<T> {
    original: T,
    target: T,
    /// The values that the setting may still show on its way to `target`. There are none once it
    /// has been seen there.
    earlier: Vec<T>,
}

/// The latest call for each setting of one connector. A node that takes over repeats them.
#[derive(Debug, Default)]
pub struct Calls {
    state: Call,
    tasks_max: Call,
}

#[derive(Debug, Default)]
struct Call {
    step: Step,
    /// Why the last call that was answered has failed.
    failure: Option<CallFailure>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Step {
    #[default]
    Idle,
    Sent(Millis),
    Answered(Millis),
}

impl Holds {
    /// Returns the calls to make for a connector that a listing begun at `at` shows as `sink`. They
    /// may be made only once the holds have been stored.
    pub fn reconcile(
        &mut self,
        calls: &mut Calls,
        sink: &Sink,
        wish: Wish,
        at: Millis,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        if let Some(seen) = &sink.state {
            let goal = |original: &RunState| wish.state().max(*original);
            let next = reconcile(&mut self.state, &mut calls.state, seen, goal, at);
            changes.extend(next.map(Change::State));
        }
        // A stop leaves `tasks.max` as it is.
        if wish.tasks != Some(0) {
            let goal = |original: &Option<String>| {
                wish.tasks.map(|count| count.to_string()).or_else(|| original.clone())
            };
            let (hold, call) = (&mut self.tasks_max, &mut calls.tasks_max);
            changes.extend(reconcile(hold, call, &sink.tasks_max, goal, at).map(Change::TasksMax));
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.state.is_none() && self.tasks_max.is_none()
    }

    /// Returns whether Weir has paused or stopped the connector, and has not yet undone that.
    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// Returns whether a change of `tasks.max` is under way.
    pub fn is_scaling(&self) -> bool {
        self.tasks_max.as_ref().is_some_and(|hold| !hold.earlier.is_empty())
    }
}

impl Calls {
    pub fn record_answer(&mut self, change: &Change, failure: Option<CallFailure>, at: Millis) {
        let call = match change {
            Change::State(_) => &mut self.state,
            Change::TasksMax(_) => &mut self.tasks_max,
        };
        if matches!(call.step, Step::Sent(_)) {
            *call = Call { step: Step::Answered(at), failure };
        }
    }

    /// Returns why calls are failing.
    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.state.failure.iter().chain(&self.tasks_max.failure).map(|it| it.cause.as_str())
    }
}

/// Takes one step for one setting, and returns the value to ask for, if a call is due. `goal` gives
/// the value that the setting should have, from the one that it would have without Weir.
fn reconcile<T: Clone + PartialEq>(
    slot: &mut Option<Hold<T>>,
    call: &mut Call,
    seen: &T,
    goal: impl Fn(&T) -> T,
    at: Millis,
) -> Option<T> {
    // Only one call is under way at a time, so that none overtakes another.
    if matches!(call.step, Step::Sent(sent) if at - sent < ANSWER_TIMEOUT) {
        return None;
    }
    if slot.take_if(|hold| hold.target != *seen && !hold.earlier.contains(seen)).is_some() {
        *call = Call::default();
    }
    if slot.is_none() && goal(seen) == *seen {
        return None;
    }
    let new = || Hold { original: seen.clone(), target: seen.clone(), earlier: Vec::new() };
    let hold = slot.get_or_insert_with(new);
    let previous = std::mem::replace(&mut hold.target, goal(&hold.original));
    if previous != hold.target {
        hold.earlier.retain(|value| *value != previous);
        hold.earlier.push(previous);
        *call = Call::default();
    }

    let (is_reached, is_undoing) = (hold.target == *seen, hold.target == hold.original);
    let (is_done, is_due) = match (call.step, &call.failure) {
        (Step::Idle | Step::Sent(_), _) => (false, !hold.earlier.is_empty()),
        (Step::Answered(then), None) => {
            // An undo is not repeated, since somebody may have set the value again right after it.
            let is_late = at - then >= EFFECT_TIMEOUT;
            ((is_reached && at - then >= STATUS_DELAY) || (is_undoing && is_late), is_late)
        }
        // The worker refuses to undo a change that it has also refused to make.
        (Step::Answered(then), Some(CallFailure { is_refusal: true, .. })) => {
            (is_undoing && is_reached, at - then >= RETRY_AFTER_REFUSAL)
        }
        (Step::Answered(then), Some(_)) => (false, at - then >= RETRY_AFTER_FAILURE),
    };
    if is_done {
        hold.earlier.clear();
        *call = Call::default();
        slot.take_if(|_| is_undoing);
        return None;
    }
    is_due.then(|| {
        call.step = Step::Sent(at);
        hold.target.clone()
    })
}
