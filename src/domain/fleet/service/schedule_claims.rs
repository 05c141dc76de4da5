//! What the schedules want of one service. A schedule's *claim* holds its actions, its
//! *wishes*, while one of its windows is open. Claims are stored, so that after a restart Weir
//! publishes only what has changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::rules::{Action, Wish};
use crate::events::{Decision, DecisionKind, DecisionSource, Millis, QueueName, RuleName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleClaim {
    pub wishes: Vec<Wish>,
    pub reason: String,
    /// When the window closes.
    pub until: Millis,
}

/// The claims on one service, by the schedule's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduleClaims(BTreeMap<RuleName, ScheduleClaim>);

impl ScheduleClaims {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &RuleName) -> Option<&ScheduleClaim> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&RuleName, &ScheduleClaim)> {
        self.0.iter()
    }

    /// Returns what schedules want for exactly this queue, or with `None` for the whole service.
    /// Dry runs are left out.
    pub(super) fn actions<'a>(
        &'a self,
        queue: Option<&'a QueueName>,
    ) -> impl Iterator<Item = (Action, &'a RuleName, &'a ScheduleClaim)> {
        self.iter().flat_map(move |(name, claim)| {
            (claim.wishes.iter())
                .filter(move |wish| wish.queue.as_ref() == queue && !wish.dry_run)
                .map(move |wish| (wish.action, name, claim))
        })
    }

    /// Replaces a schedule's claim, or with `None` ends it. Returns a decision for each wish that
    /// starts, and one with the reason `why_ended` for each that ends.
    pub(super) fn set(
        &mut self,
        name: &RuleName,
        new: Option<ScheduleClaim>,
        why_ended: &str,
    ) -> Vec<Decision> {
        let old = self.0.remove(name).map(|claim| claim.wishes).unwrap_or_default();
        let decision = |wish: &Wish, for_pause, reason: &str| Decision {
            queue: wish.queue.clone(),
            command: match wish.action {
                Action::Pause => for_pause,
                Action::Throttle(_) => DecisionKind::Throttle,
                _ => DecisionKind::Scale,
            },
            source: DecisionSource::Schedule(name.clone()),
            reason: reason.into(),
            dry_run: wish.dry_run,
            ..Decision::default()
        };
        // Another total or rate takes the place of the old one, which then needs no end.
        let kind = |wish: &Wish| (std::mem::discriminant(&wish.action), wish.dry_run);
        let is_replaced = |old: &Wish| {
            let mut wishes = new.iter().flat_map(|claim| &claim.wishes);
            wishes.any(|wish| wish.queue == old.queue && kind(wish) == kind(old))
        };
        let ended = old.iter().filter(|wish| !is_replaced(wish));
        let mut decisions =
            Vec::from_iter(ended.map(|wish| decision(wish, DecisionKind::Resume, why_ended)));
        if let Some(claim) = new {
            let started = claim.wishes.iter().filter(|wish| !old.contains(wish));
            decisions.extend(started.map(|wish| Decision {
                expires_at: Some(claim.until),
                rate: wish.action.rate(),
                ..decision(wish, DecisionKind::Pause, &claim.reason)
            }));
            self.0.insert(name.clone(), claim);
        }
        decisions
    }
}
