//! Derives the status of one override from the decisions that carry its id.
//!
//! An override is a manual command. Weir's *answer* is the decision that it publishes on reading
//! the override. *Follow-ups* are the later decisions `applied`, `overdue`, `superseded` and
//! `refused`. A *generation* is the sequence number of a *control record*, which tells a service's instances
//! what to pause and scale. They report that number once they have applied the record.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::{ControlState, InstanceView, ServiceView};
use super::moves::MoveView;
use crate::domain::fleet::counted;
use crate::events::lenient::Text;
use crate::events::{
    Command, Decision, DecisionKind, InstanceId, Rejected, parse_object, split_record,
};

/// The most instances to list in [`Confirmations::waiting`].
const MAX_NAMED: usize = 100;
/// The most reasons to list in [`Confirmations::unapplied`].
const MAX_CAUSES: usize = 10;

string_enum! {
    pub enum OverrideState as "state" {
        /// Weir has not read the override yet.
        Unanswered = "unanswered",
        /// Instances have yet to confirm it.
        Pending = "pending",
        /// Some instances are late, or commits contradict what they confirmed. It may still be
        /// applied.
        Overdue = "overdue",
        /// Every live instance has applied it.
        Applied = "applied",
        /// There is nothing to confirm.
        Done = "done",
        /// The override is active, but no instance is live to confirm it.
        NoInstances = "no-instances",
        /// A later command undid it before every instance had applied it.
        Superseded = "superseded",
        /// The override is not valid, or a skip or a seek cannot be carried out.
        Rejected = "rejected",
    }
}

/// What has happened to one override.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct OverrideStatus {
    pub id: String,
    pub state: OverrideState,
    /// Whether the state can no longer change.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// The state as a phrase for people.
    pub detail: String,
    /// The decision with which Weir answered it.
    pub answer: Option<Decision>,
    pub rejection: Option<Rejected>,
    /// The answer and the decisions that followed it, oldest first.
    pub decisions: Vec<Decision>,
    pub instances: Option<Confirmations>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Confirmations {
    /// The number of live instances that read control records.
    pub live: usize,
    pub applied: usize,
    /// The first 100 instances that have not applied it.
    pub waiting: Vec<InstanceId>,
    /// The first 10 reasons why it does not count as applied.
    #[serde(default)]
    pub unapplied: Vec<String>,
}

/// Returns whether an input record that Weir rejected is JSON with an override of this id.
pub fn has_id(rejected: &Rejected, id: &str) -> bool {
    #[derive(Deserialize)]
    struct Identified<'a> {
        #[serde(borrow)]
        id: Text<'a>,
    }
    let has_it = |one: &str| parse_object::<Identified>(one).is_ok_and(|it| it.id.0.trim() == id);
    split_record(rejected.value.as_bytes()).is_ok_and(|all| all.into_iter().any(has_it))
}

/// Returns whether a follow-up will confirm an answer: when the instances have applied it, or when
/// a replay, a discard, a skip or a seek has ended.
fn is_awaited(answer: &Decision) -> bool {
    // The generation is 0 until the service gets its first control record.
    let has_control = answer.generation > Some(0);
    match answer.command.as_command() {
        _ if is_expiry(answer) => false,
        // Instances confirm a pause, a scale or a throttle even if it changed nothing.
        Some(Command::Pause | Command::Scale | Command::Throttle) => has_control,
        // `changed` is false if the command had no effect, as when nothing was paused.
        Some(Command::Resume | Command::Clear) => answer.changed && has_control,
        Some(command) => answer.changed && (command.is_for_letters() || command.moves_offsets()),
        None => false,
    }
}

/// Returns whether a rule stopped pausing or scaling a queue, because the override disabled the
/// rule.
fn is_release(decision: &Decision) -> bool {
    decision.changed
        && decision.source.rule().or(decision.source.schedule()).is_some()
        && decision.command != DecisionKind::Resolve
}

/// Returns whether a decision reports that the override's time has run out.
fn is_expiry(decision: &Decision) -> bool {
    decision.expires_at.is_some_and(|end| end <= decision.at)
}

impl OverrideStatus {
    /// Builds the status from `decisions`, oldest first. If an id was reused, its last use counts.
    pub fn new(id: String, mut decisions: Vec<Decision>, rejection: Option<Rejected>) -> Self {
        let is_command = |one: &Decision| one.command.as_command().is_some() && !is_release(one);
        let in_time = decisions.iter().rposition(|one| is_command(one) && !is_expiry(one));
        // An override that had expired when it arrived is answered with its expiry.
        let first = in_time.or_else(|| decisions.iter().rposition(is_command));
        // A skip or a seek that fails its first check is answered with its refusal.
        let refusal = decisions.last().filter(|one| one.command == DecisionKind::Refused).cloned();
        decisions.drain(..first.unwrap_or(decisions.len() - refusal.iter().len()));
        let rejection = rejection.filter(|one| decisions.first().is_none_or(|of| of.at < one.at));
        if rejection.is_some() {
            decisions.clear();
        }
        let answer = decisions.first().cloned();
        let releases =
            Vec::from_iter(decisions.iter().filter(|one| is_release(one) && !one.dry_run));
        let awaited: Vec<_> = answer.iter().filter(|one| is_awaited(one)).chain(releases).collect();
        // Returns the last follow-up of the decision `of`, if that follow-up is `command`.
        let latest = |command: &DecisionKind, of: &Decision| {
            let is_about =
                |one: &&Decision| one.service == of.service && one.generation >= of.generation;
            // A confirmation is withdrawn by a later `overdue`, and may then be given again.
            let is_follow_up = |one: &&Decision| one.command.is_follow_up();
            let last = decisions.iter().filter(is_about).rfind(is_follow_up);
            last.filter(|one| one.command == *command)
        };
        let first_follow_up = |command| awaited.iter().find_map(|of| latest(&command, of));
        let applied_by_all = awaited
            .iter()
            .try_fold(None, |_, of| latest(&DecisionKind::Applied, of).map(Some))
            .flatten();
        let (state, detail) =
            match (&rejection, &answer, applied_by_all, first_follow_up(DecisionKind::Overdue)) {
                (Some(rejection), ..) => (OverrideState::Rejected, &*rejection.error),
                _ if let Some(refusal) = &refusal => (OverrideState::Rejected, &*refusal.reason),
                (_, None, ..) => (OverrideState::Unanswered, "Weir has not answered it"),
                (_, Some(answer), ..) if awaited.is_empty() => {
                    (OverrideState::Done, &*answer.reason)
                }
                (_, _, Some(applied), _) => (OverrideState::Applied, &*applied.reason),
                _ if let Some(undone) = first_follow_up(DecisionKind::Superseded) => {
                    (OverrideState::Superseded, &*undone.reason)
                }
                (_, _, _, Some(overdue)) => (OverrideState::Overdue, &*overdue.reason),
                (_, Some(answer), ..) => (OverrideState::Pending, &*answer.reason),
            };
        // The states are declared in order, and those after `Overdue` are final.
        let (detail, is_final) = (detail.into(), state > OverrideState::Overdue);
        Self { id, state, is_final, detail, answer, rejection, decisions, instances: None }
    }

    /// Puts the step of a skip or a seek into `detail`, if it is among those under way.
    pub fn show_step(&mut self, moves: &[MoveView]) {
        let group = self.answer.as_ref().and_then(|answer| answer.group.as_ref());
        let is_own = |one: &&MoveView| {
            Some(&one.group) == group && one.request.id.as_ref() == Some(&self.id)
        };
        if let Some(own) = moves.iter().find(is_own) {
            self.detail.clone_from(&own.detail);
        }
    }

    /// Returns the service whose instances have to confirm the override.
    pub fn service(&self) -> Option<&str> {
        let answer = self.answer.as_ref().filter(|answer| is_awaited(answer))?;
        answer.generation.and(answer.service.as_deref())
    }

    /// Counts the service's instances that have applied the override, and updates the state.
    pub fn count(&mut self, service: &ServiceView) {
        let Some(Decision { generation: Some(generation), queue, .. }) = &self.answer else {
            return;
        };
        if service.generation < *generation {
            return;
        }
        let is_waiting = |one: &&InstanceView| {
            // The instance has reported this override's generation or a later one, and only lags
            // behind a newer command.
            let has_moved_on =
                (Some(*generation)..Some(service.generation)).contains(&one.generation);
            self.state != OverrideState::Applied
                && !has_moved_on
                && one.control != Some(ControlState::Applied)
        };
        // An instance *listens* if it is live and has a client that reads control records.
        let listening = service.instances.iter().filter(|one| one.listens);
        let (live, waiting) = (listening.clone().count(), listening.filter(is_waiting));
        let applied = live - waiting.clone().count();
        let of_instances = (waiting.clone())
            .filter_map(|one| Some(format!("{} {}", one.instance, one.unapplied.as_ref()?)));
        let is_open = matches!(self.state, OverrideState::Pending | OverrideState::Overdue);
        let of_queues = (service.queues.iter())
            .filter(|one| is_open && queue.as_ref().is_none_or(|name| *name == one.name))
            .filter_map(|one| one.unapplied.clone());
        let unapplied: Vec<_> = of_instances.chain(of_queues).take(MAX_CAUSES).collect();
        // Weir confirms only after checking the group's committed offsets, so reports from all
        // instances are not enough.
        let verb = if applied == live { "reported" } else { "applied" };
        let progress = format!("{verb} by {applied} of {}", counted(live, "live instance"));
        let progress = unapplied.iter().take(3).fold(progress, |all, cause| all + "; " + cause);
        let waiting = waiting.take(MAX_NAMED).map(|one| one.instance.clone()).collect();
        self.instances = Some(Confirmations { live, applied, waiting, unapplied });
        (self.state, self.detail) = match self.state {
            OverrideState::Pending | OverrideState::Overdue if live == 0 => {
                let detail = "it is active, but no instance is live to confirm it";
                (OverrideState::NoInstances, detail.into())
            }
            OverrideState::Pending => (OverrideState::Pending, progress),
            _ => return,
        };
        self.is_final = self.state > OverrideState::Overdue;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rejected_override_is_found_by_its_id_in_any_case() {
        for (value, is_found) in [
            (r#"{"id":" 7 ","command":"x"}"#, true),
            (r#"{"Id":7,"Command":"x"}"#, true),
            (r#"[1,{"ID":"7"}]"#, true),
            (r#"{"id":"8","filter":{"id":"7"}}"#, false),
        ] {
            let rejected = json!({"topic": "t", "partition": 0, "offset": 0, "error": "", "value": value, "at": 0});
            assert_eq!(
                has_id(&serde_json::from_value(rejected).unwrap(), "7"),
                is_found,
                "{value}"
            );
        }
    }
}
