//! Takes each *move*, which is a `skip` or a `seek`, through its steps.
//!
//! A step is handed out as a *job* only after the move has been stored at that step, and again at
//! each tick until its *answer* comes. So a node that takes over simply goes on. The transaction
//! that deletes a move also lets its consumers return, and publishes how it ended.

use std::collections::BTreeMap;

use super::state::{Move, has_client, owner, queues_of};
use crate::domain::delivery::digest;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::reasons::{with_note, with_shortfall};
use crate::domain::fleet::services::Services;
use crate::domain::fleet::state_key::StateKey;
use crate::domain::machine::{Position, to_json};
use crate::domain::moves::{MoveAnswer, MoveJob, MoveStep, Obstacle};
use crate::domain::settings::Settings;
use crate::domain::watermark::Watermark;
use crate::events::{
    Command, Decision, DecisionKind, GroupName, Invalid, Millis, OffsetChange, Override, Rejected,
    limits,
};

/// The most moves at a time. Dry runs have as much room again, so that they keep out no real one.
const MAX_MOVES: usize = 100;
/// One group cannot take all the room for dry runs.
const MAX_DRY_RUNS_PER_GROUP: usize = 10;
/// How long Kafka may take to answer the first check.
const CHECK_TIMEOUT: Millis = 30_000;
/// How long each later step may keep a service stopped. It outlasts the default session timeout of
/// 45 s, for which a static member stays in its group after it has closed.
const STEP_TIMEOUT: Millis = 120_000;
/// How long an operator has to stop consumers that Weir does not control.
const MANUAL_STOP_TIMEOUT: Millis = 600_000;
/// After a takeover or an outage of Weir, a step gets this long even if its deadline has passed.
const GRACE: Millis = 15_000;
/// How long a job may commit offsets after it was handed out.
const JOB_LEASE: Millis = 5_000;

/// The rest of the fleet, as far as moves need it.
pub struct Surroundings<'a> {
    pub services: &'a mut Services,
    pub settings: &'a Settings,
    /// Says whether Weir is in touch with Kafka, and since when.
    pub ticks: &'a Watermark,
    pub now: Millis,
    pub effects: &'a mut Vec<Effect>,
}

#[derive(Default)]
pub struct Moves {
    by_id: BTreeMap<u64, Move>,
}

impl Moves {
    pub fn restore(by_id: BTreeMap<u64, Move>) -> Self {
        Self { by_id }
    }

    /// Returns the moves that are no dry runs. A group has at most one.
    pub fn real(&self) -> impl Iterator<Item = &Move> {
        self.by_id.values().filter(|one| !one.is_dry_run())
    }

    /// Returns the groups whose commits Weir may be changing right now.
    pub fn altered_groups(&self) -> impl Iterator<Item = &GroupName> {
        self.real().filter(|one| one.step == MoveStep::Moving).map(|one| &one.group)
    }

    /// Starts a move. `at` and `from` say when and where the broker appended its override.
    pub fn start(
        &mut self,
        request: &Override,
        at: Millis,
        from: Option<Position>,
        around: &mut Surroundings,
    ) {
        let Some(group) = request.group.clone() else { return };
        let id = digest(&[&to_json(&(request, at, from))])[0] >> 16;
        let is_retry = request.id.is_some() && self.real().any(|one| one.request == *request);
        if is_retry || self.by_id.contains_key(&id) {
            return;
        }
        let (service, queue) = owner(&group, request, around.services);
        let new = Move {
            id,
            group,
            request: request.clone(),
            at,
            from,
            service,
            queue,
            step: MoveStep::Checking,
            since: around.now,
            deadline: around.now + CHECK_TIMEOUT,
            changes: Vec::new(),
            is_overdue: false,
            obstacle: None,
        };
        match self.check_room(&new) {
            Ok(()) => self.begin_step(new, around),
            Err(error) => refuse(&new, error.to_string(), around),
        }
    }

    fn check_room(&self, new: &Move) -> Result<(), Invalid> {
        if let Some(other) = self.real().find(|one| one.group == new.group && !new.is_dry_run()) {
            return Err(Invalid::new(format!(
                "a {} of this group is under way: wait for it, or clear it",
                other.request.command
            )));
        }
        let alike = self.by_id.values().filter(|one| one.is_dry_run() == new.is_dry_run());
        let own = alike.clone().filter(|one| one.group == new.group).count();
        limits::at_most("dry runs of one group at a time", own + 1, MAX_DRY_RUNS_PER_GROUP)?;
        limits::at_most("skips and seeks at a time", alike.count() + 1, MAX_MOVES)
    }

    /// Calls off the moves that a `clear` covers, and notes that in its `answer`.
    pub fn clear(
        &mut self,
        request: &Override,
        mut answer: Decision,
        around: &mut Surroundings,
    ) -> Decision {
        let service = request.service.as_ref().and_then(|name| around.services.get(name));
        let queues = service.into_iter().flat_map(|service| service.metadata().queues());
        let groups = queues
            .filter(|(name, _)| request.queue.as_ref().is_none_or(|only| only == *name))
            .flat_map(|(_, queue)| queue.groups())
            .filter(|group| !(request.is_limited() && is_shared(group, around.services)));
        let groups = Vec::from_iter(groups.chain(&request.group));
        let covered = self.real().filter(|one| {
            groups.contains(&&one.group)
                && (request.override_id.is_none() || request.override_id == one.request.id)
        });
        let covered = Vec::from_iter(covered.cloned());
        if covered.is_empty() && request.group.is_some() {
            return with_note(answer, "no effect: no such skip or seek is under way");
        }
        for one in covered {
            let what = format!("the {} of group {}", one.request.command, one.group);
            if !one.is_cancellable() {
                answer =
                    with_shortfall(answer, format_args!("{what} is past calling off, and goes on"));
                continue;
            }
            let reason = format!("{what} was cleared; nothing was moved");
            let decision = one.decision(DecisionKind::Superseded, reason, around.now);
            around.effects.push(Effect::PublishDecision(decision));
            self.remove(one.id, around);
            answer.changed = true;
            answer = with_note(answer, format_args!("{what} is called off"));
        }
        answer
    }

    /// Takes the answer to a job. An answer for any step but the move's current one is a repeat.
    pub fn record(&mut self, answer: MoveAnswer, around: &mut Surroundings) {
        let MoveAnswer { id, step, result } = answer;
        let Some(one) = self.by_id.get_mut(&id).filter(|one| one.step == step) else { return };
        let now = around.now;
        let has_expired = one.is_cancellable() && one.expires_at().is_some_and(|end| end <= now);
        let is_late = now >= one.deadline.max(around.ticks.continuous_since() + GRACE);
        let cause = match result {
            Err(Obstacle::Permanent(cause)) => cause,
            Err(Obstacle::Temporary(cause)) if has_expired || is_late => {
                format!("its time ran out: {cause}")
            }
            Err(Obstacle::Temporary(cause)) => return keep_waiting(one, cause, around),
            Ok(_) if has_expired => "its time ran out".into(),
            Ok(changes) => {
                let one = one.clone();
                return self.end_step(one, changes, around);
            }
        };
        refuse(one, cause, around);
        self.remove(id, around);
    }

    fn end_step(&mut self, one: Move, changes: Vec<OffsetChange>, around: &mut Surroundings) {
        let (now, left) = (around.now, one.changes.len().saturating_sub(changes.len()));
        let deadline = now + STEP_TIMEOUT;
        let mut one = Move { changes, since: now, deadline, obstacle: None, ..one };
        one.step = match one.step {
            MoveStep::Checking if one.is_dry_run() => {
                around.effects.push(Effect::PublishDecision(one.dry_run(now)));
                return self.remove(one.id, around);
            }
            MoveStep::Checking => {
                let can_stop = queues_of(&one.group, around.services).any(|it| has_client(it.0));
                let timeout = if can_stop { STEP_TIMEOUT } else { MANUAL_STOP_TIMEOUT };
                one.deadline = one.expires_at().unwrap_or(now + timeout);
                around.effects.push(Effect::PublishDecision(one.accepted(can_stop, now)));
                MoveStep::Stopping
            }
            MoveStep::Stopping if one.request.command == Command::Skip => MoveStep::Keeping,
            MoveStep::Stopping | MoveStep::Keeping => MoveStep::Moving,
            MoveStep::Moving => {
                around.effects.push(Effect::PublishDecision(one.applied(left, now)));
                return self.remove(one.id, around);
            }
        };
        self.begin_step(one, around);
    }

    fn begin_step(&mut self, one: Move, around: &mut Surroundings) {
        around.effects.push(StateKey::Move(one.id).store(Some(&one)));
        hand_out(&one, around);
        let stops = one.step == MoveStep::Stopping;
        self.by_id.insert(one.id, one);
        if stops {
            self.update_stops(around);
        }
    }

    fn remove(&mut self, id: u64, around: &mut Surroundings) {
        around.effects.push(StateKey::Move(id).delete());
        if self.by_id.remove(&id).is_some_and(|one| one.step > MoveStep::Checking) {
            self.update_stops(around);
        }
    }

    /// Hands out each move's step again, and stops the queues that have appeared since the last
    /// tick.
    pub fn advance(&self, around: &mut Surroundings) {
        self.by_id.values().for_each(|one| hand_out(one, around));
        if self.real().next().is_some() {
            self.update_stops(around);
        }
    }

    /// Stops exactly the queues whose groups are being moved.
    fn update_stops(&self, around: &mut Surroundings) {
        let stopping = self.real().filter(|one| one.step > MoveStep::Checking);
        let stops = stopping.map(|one| {
            (
                one.group.clone(),
                format!("stopped for a {} of group {:.100}", one.request.command, one.group),
            )
        });
        let (stops, now) = (BTreeMap::from_iter(stops), around.now);
        around.services.update_all(|service| service.stop_for_moves(&stops, now, around.effects));
    }
}

/// Returns whether more than one service has a queue with the group.
fn is_shared(group: &GroupName, services: &Services) -> bool {
    let mut names = queues_of(group, services).map(|(service, ..)| service.name());
    let first = names.next();
    names.any(|name| Some(name) != first)
}

/// Hands out the job for a move's step. A node that is behind hands out none: its journal may hold
/// the end of this move, from a node that has replaced it.
fn hand_out(one: &Move, around: &mut Surroundings) {
    if !around.ticks.is_current(around.now) {
        return;
    }
    let topics = queues_of(&one.group, around.services).flat_map(|(.., topics)| topics);
    let job = MoveJob {
        id: one.id,
        step: one.step,
        group: one.group.clone(),
        request: one.request.clone(),
        registered_topics: topics.collect(),
        changes: one.changes.clone(),
        letter: one.letter(),
        max_letter_bytes: around.settings.letters.max_bytes.get() as usize,
        valid_until: around.now + JOB_LEASE,
    };
    around.effects.push(Effect::RunMoveJob(Box::new(job)));
}

/// Notes why a step is not done. If the group is slow to empty, a decision says so once.
fn keep_waiting(one: &mut Move, cause: String, around: &mut Surroundings) {
    let limit = around.settings.fleet.apply_within;
    if one.step == MoveStep::Stopping && !one.is_overdue && around.now - one.since > limit.millis()
    {
        one.is_overdue = true;
        let reason = format!("{} not applied within {limit}; {cause}", one.request.command);
        let decision = one.decision(DecisionKind::Overdue, reason, around.now);
        around.effects.push(Effect::PublishDecision(decision));
        around.effects.push(StateKey::Move(one.id).store(Some(&*one)));
    }
    one.obstacle = Some(cause);
}

/// Publishes a refusal as a decision, and also where every other rejected input is reported.
fn refuse(one: &Move, cause: String, around: &mut Surroundings) {
    let decision = one.refused(cause, around.now);
    let (at, error) = (one.at, Invalid::new(decision.reason.clone()));
    let value = Rejected::excerpt(&to_json(&one.request));
    around.effects.push(Effect::PublishDecision(decision));
    around.effects.extend(one.from.map(|from| Effect::Reject { from, at, error, value }));
}
