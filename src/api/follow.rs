//! What has become of one override, by the decisions that carry its id.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::fleet::{ControlState, InstanceView, ServiceView};
use crate::domain::fleet::counted;
use crate::events::{Command, Decision, DecisionKind, InstanceId, Rejected};

const MOST_NAMED: usize = 100;
const MAX_CAUSES: usize = 10;

words! {
    pub enum FollowState as "state" {
        Unanswered = "unanswered",
        Pending = "pending",
        /// Some instances are late, or what was confirmed is not in effect. That may still change.
        Overdue = "overdue",
        Applied = "applied",
        /// There is nothing to confirm.
        Done = "done",
        /// It stands, and no instance is there to confirm it.
        NoInstances = "no-instances",
        /// A later command undid it before every instance had applied it.
Superseded = "superseded",
Rejected = "rejected",
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Followed {
    pub id: String,
    pub state: FollowState,
    /// Whether there is no more to wait for.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// The state in words.
    pub detail: String,
    pub answer: Option<Decision>,
    pub rejection: Option<Rejected>,
    /// The answer and what followed, the oldest first.
    pub decisions: Vec<Decision>,
    pub instances: Option<Confirmations>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Confirmations {
    /// The live instances that can be told anything.
    pub live: usize,
    pub applied: usize,
    /// The first hundred of the others.
    pub waiting: Vec<InstanceId>,
    /// What speaks against its being in effect, and what still runs; the first ten.
    #[serde(default)]
    pub unapplied: Vec<String>,
}

/// Whether a rejected override has that id, as far as its text can be read.
pub fn has_id(rejected: &Rejected, id: &str) -> bool {
    let text = rejected.value.trim_start_matches('\u{feff}');
    let is_it = |order: &Value| match &order["id"] {
        Value::String(given) => given.trim() == id,
        Value::Number(given) => given.to_string() == id,
        _ => false,
    };
    serde_json::from_str(text).is_ok_and(|value| match &value {
        Value::Array(orders) => orders.iter().any(is_it),
        order => is_it(order),
    })
}

/// Whether instances, or a letter shard, have yet to carry it out.
fn is_awaited(answer: &Decision) -> bool {
    let has_control = answer.generation > Some(0);
    match answer.command.as_command() {
        _ if is_expiry(answer) => false,
        // Even a repeated one is confirmed.
        Some(Command::Pause | Command::Scale) => has_control,
        Some(Command::Resume | Command::Clear) => answer.changed && has_control,
        Some(command) => answer.changed && command.is_for_letters(),
        None => false,
    }
}

/// Whether a rule let go because the override switched it off.
fn is_release(decision: &Decision) -> bool {
    decision.changed
        && decision.source.rule().is_some()
        && decision.command != DecisionKind::Resolve
}

fn is_expiry(decision: &Decision) -> bool {
    decision.expires_at.is_some_and(|end| end <= decision.at)
}

impl Followed {
    /// `decisions` come oldest first. Of an id that was used again, the last use counts.
    pub fn new(id: String, mut decisions: Vec<Decision>, rejection: Option<Rejected>) -> Self {
        let is_command = |one: &Decision| one.command.as_command().is_some() && !is_release(one);
        let in_time = decisions.iter().rposition(|one| is_command(one) && !is_expiry(one));
        // One that came too late is answered with its own expiry.
        let first = in_time.or_else(|| decisions.iter().rposition(is_command));
        decisions.drain(..first.unwrap_or(decisions.len()));
        let rejection = rejection.filter(|one| decisions.first().is_none_or(|of| of.at < one.at));
        if rejection.is_some() {
            decisions.clear();
        }
        let answer = decisions.first().cloned();
        let releases =
            Vec::from_iter(decisions.iter().filter(|one| is_release(one) && !one.dry_run));
        let awaited: Vec<_> = answer.iter().filter(|one| is_awaited(one)).chain(releases).collect();
        let said = |command: &DecisionKind, of: &Decision| {
            let is_about =
                |one: &&Decision| one.service == of.service && one.generation >= of.generation;
            // A confirmation is withdrawn by a later `overdue`, and may then be given again.
            let is_verdict = |one: &&Decision| one.command.is_follow_up();
            let last = decisions.iter().filter(is_about).rfind(is_verdict);
            last.filter(|one| one.command == *command)
        };
        let of_any = |command| awaited.iter().find_map(|of| said(&command, of));
        let of_all = awaited
            .iter()
            .try_fold(None, |_, of| said(&DecisionKind::Applied, of).map(Some))
            .flatten();
        let (state, detail) = match (&rejection, &answer, of_all, of_any(DecisionKind::Overdue)) {
            (Some(rejection), ..) => (FollowState::Rejected, &*rejection.error),
            (_, None, ..) => (FollowState::Unanswered, "Weir has not answered it"),
            (_, Some(answer), ..) if awaited.is_empty() => (FollowState::Done, &*answer.reason),
            (_, _, Some(applied), _) => (FollowState::Applied, &*applied.reason),
            _ if let Some(undone) = of_any(DecisionKind::Superseded) => {
                (FollowState::Superseded, &*undone.reason)
            }
            (_, _, _, Some(overdue)) => (FollowState::Overdue, &*overdue.reason),
            (_, Some(answer), ..) => (FollowState::Pending, &*answer.reason),
        };
        let (detail, is_final) = (detail.into(), state > FollowState::Overdue);
        Self { id, state, is_final, detail, answer, rejection, decisions, instances: None }
    }

    /// The service whose instances are to confirm it.
    pub fn service(&self) -> Option<&str> {
        let answer = self.answer.as_ref().filter(|answer| is_awaited(answer))?;
        answer.generation.and(answer.service.as_deref())
    }

    /// Adds how far the instances of that service are.
    pub fn count(&mut self, service: &ServiceView) {
        let Some(Decision { generation: Some(generation), queue, .. }) = &self.answer else {
            return;
        };
        if service.generation < *generation {
            return;
        }
        let lacks_it = |one: &&InstanceView| {
            let is_past = (Some(*generation)..Some(service.generation)).contains(&one.generation);
            self.state != FollowState::Applied
                && !is_past
                && one.control != Some(ControlState::Applied)
        };
        let listening = service.instances.iter().filter(|one| one.listens);
        let (live, waiting) = (listening.clone().count(), listening.filter(lacks_it));
        let applied = live - waiting.clone().count();
        let of_instances = (waiting.clone())
            .filter_map(|one| Some(format!("{} {}", one.instance, one.unapplied.as_ref()?)));
        let is_open = matches!(self.state, FollowState::Pending | FollowState::Overdue);
        let of_queues = (service.queues.iter())
            .filter(|one| is_open && queue.as_ref().is_none_or(|name| *name == one.name))
            .filter_map(|one| one.unapplied.clone());
        let unapplied: Vec<_> = of_instances.chain(of_queues).take(MAX_CAUSES).collect();
        // The word of every instance is not yet a confirmation.
        let verb = if applied == live { "reported" } else { "applied" };
        let so_far = format!("{verb} by {applied} of {}", counted(live, "live instance"));
        let so_far = unapplied.iter().take(3).fold(so_far, |all, cause| all + "; " + cause);
        let waiting = waiting.take(MOST_NAMED).map(|one| one.instance.clone()).collect();
        self.instances = Some(Confirmations { live, applied, waiting, unapplied });
        (self.state, self.detail) = match self.state {
            FollowState::Pending | FollowState::Overdue if live == 0 => {
                let detail = "it stands, and no instance is live to confirm it";
                (FollowState::NoInstances, detail.into())
            }
            FollowState::Pending => (FollowState::Pending, so_far),
            _ => return,
        };
        self.is_final = self.state > FollowState::Overdue;
    }
}
