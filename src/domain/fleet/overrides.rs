//! The overrides in force: pauses, scales, throttles, forced resumes, freezes and disabled rules.
//!
//! An override is an operator's manual command. A forced resume is one that outranks pausing rules.
//! A freeze keeps rules and autoscalers from changing anything.

use serde::{Deserialize, Serialize};

use crate::domain::delivery::digest;
use crate::domain::watermark::Watermark;
use crate::events::{Command, Invalid, Millis, Override, QueueName, RuleName, limits};

/// Each service can have this many overrides in force.
pub const MAX_OVERRIDES: usize = 200;

/// Returns whether an override stays in force, as opposed to only ending others.
pub fn stays_in_force(request: &Override) -> bool {
    use Command::{DisableRule, Freeze, Pause, Scale, Throttle};
    matches!(request.command, Pause | Scale | Throttle | Freeze | DisableRule)
        || request.is_forced()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveOverride {
    #[serde(rename = "override")]
    pub request: Override,
    /// When the broker appended the override.
    pub at: Millis,
    /// Whether the alert for a long pause has been raised.
    #[serde(default)]
    alerted: bool,
}

impl ActiveOverride {
    pub fn expires_at(&self) -> Option<Millis> {
        self.request.ttl.map(|ttl| self.at + ttl.millis())
    }

    /// Returns an id that no other active override has. It is a hash of stored fields, so it is the
    /// same on every node and after every restart.
    fn generated_id(&self) -> String {
        let Override { command, queue, rule, id, by, reason, .. } = &self.request;
        let parts =
            [queue.as_deref(), rule.as_deref(), id.as_deref(), by.as_deref(), reason.as_deref()];
        let [queue, rule, id, by, reason] = parts.map(|part| part.unwrap_or_default().as_bytes());
        let (at, command) = (self.at.to_be_bytes(), command.as_str().as_bytes());
        format!("weir-{:012x}", digest(&[&at, command, queue, rule, id, by, reason])[0] >> 16)
    }

    /// Returns whether `id` is the id that the override's sender gave, or the one that Weir
    /// generates.
    fn has_id(&self, id: &str) -> bool {
        self.request.id.as_deref() == Some(id) || self.generated_id() == id
    }

    /// Returns whether the override is for this queue. `None`, the whole service, includes all.
    fn is_within(&self, queue: Option<&QueueName>) -> bool {
        queue.is_none() || self.request.queue.as_ref() == queue
    }

    /// Returns whether a resume, a clear or the like ends this override.
    fn is_ended_by(&self, new: &Override) -> bool {
        let (command, is_within) = (self.request.command, self.is_within(new.queue.as_ref()));
        let is_named = |id: &Option<String>| id.as_deref().is_none_or(|id| self.has_id(id));
        match new.command {
            // A direct resume was written while Weir was down, and has also lifted totals of 0.
            Command::Resume if new.is_direct() && self.request.consumers == Some(0) => is_within,
            Command::Resume => command == Command::Pause && is_within && is_named(&new.pause_id),
            Command::Clear | Command::Forget => is_within && is_named(&new.override_id),
            Command::Unfreeze => command == Command::Freeze,
            Command::EnableRule => command == Command::DisableRule && new.rule == self.request.rule,
            _ => false,
        }
    }

    /// Returns whether a new override of the same command and target takes this one's place.
    /// A pause is replaced only by a repeat of itself, so that one operator's short pause cannot
    /// end another's long one.
    fn is_replaced_by(&self, new: &Override) -> bool {
        let old = &self.request;
        let is_same_pause = old.id == new.id
            && (old.id.is_some() || (&old.by, &old.reason) == (&new.by, &new.reason));
        old.command == new.command
            && match new.command {
                Command::Pause => old.queue == new.queue && is_same_pause,
                Command::Scale | Command::Throttle | Command::Resume => {
                    self.is_within(new.queue.as_ref())
                }
                _ => old.rule == new.rule,
            }
    }
}

/// The overrides of one service, or those for all services, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides(Vec<ActiveOverride>);

impl Overrides {
    pub fn iter(&self) -> impl Iterator<Item = &ActiveOverride> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the overrides with this command for exactly this queue, or for the whole service.
    pub fn matching<'a>(
        &'a self,
        command: Command,
        queue: Option<&'a QueueName>,
    ) -> impl Iterator<Item = &'a ActiveOverride> {
        self.iter().filter(move |active| {
            active.request.command == command && active.request.queue.as_ref() == queue
        })
    }

    /// Returns the queue's own override with this command, or else that of the whole service.
    pub fn covering<'a>(
        &'a self,
        command: Command,
        queue: Option<&'a QueueName>,
    ) -> Option<&'a ActiveOverride> {
        self.matching(command, queue).chain(self.matching(command, None)).next()
    }

    pub fn is_frozen(&self) -> bool {
        self.matching(Command::Freeze, None).next().is_some()
    }

    pub fn disables(&self, rule: &RuleName) -> bool {
        self.matching(Command::DisableRule, None)
            .any(|active| active.request.rule.as_ref() == Some(rule))
    }

    pub fn next_expiry(&self) -> Option<Millis> {
        self.iter().filter_map(ActiveOverride::expires_at).min()
    }

    /// Returns the latest end of the overrides that already do what `new` asks for. That is `None`
    /// if there are none, and `Millis::MAX` if one has no end.
    pub fn end_of_equivalents(&self, new: &Override) -> Option<Millis> {
        (self.matching(new.command, new.queue.as_ref()))
            .filter(|active| active.request.consumers == new.consumers)
            .filter(|active| active.request.rate == new.rate)
            .map(|active| active.expires_at().unwrap_or(Millis::MAX))
            .max()
    }

    /// Returns an id that names only this override: the one that was sent if it is unique, and
    /// otherwise a generated one.
    pub fn unique_id(&self, active: &ActiveOverride) -> String {
        let is_unique =
            self.iter().filter(|other| other.request.id == active.request.id).count() == 1;
        active.request.id.clone().filter(|_| is_unique).unwrap_or_else(|| active.generated_id())
    }

    /// Applies an override, and returns those that it has ended. At most `limit` stay in force.
    ///
    /// An override that `has_expired` before Weir read it still replaces an earlier one, as it
    /// would have done in time. It is never in force itself, so no service is sent it.
    pub fn apply(
        &mut self,
        request: &Override,
        at: Millis,
        has_expired: bool,
        limit: usize,
    ) -> Result<Vec<ActiveOverride>, Invalid> {
        let ended = self
            .remove(|old| old.is_ended_by(request) || (has_expired && old.is_replaced_by(request)));
        if stays_in_force(request) && !has_expired {
            // An override that has ended another has made room for itself. So if the limit refuses
            // this one, nothing was removed above.
            let staying = self.iter().filter(|old| !old.is_replaced_by(request)).count();
            limits::at_most("standing overrides (resume or clear some)", staying + 1, limit)?;
            self.0.retain(|old| !old.is_replaced_by(request));
            self.0.push(ActiveOverride { request: request.clone(), at, alerted: false });
        }
        Ok(ended)
    }

    /// Removes the overrides whose `ttl` has run out. One that ran out while Weir was down may stay
    /// a few seconds more, because a record that is still unread may have extended it.
    pub fn remove_expired(&mut self, watermark: &Watermark, now: Millis) -> Vec<ActiveOverride> {
        self.remove(|active| {
            active.expires_at().is_some_and(|end| watermark.expiry_time(end) <= now)
        })
    }

    /// Finds each pause or scale to 0 that has no `ttl` and dates from `cutoff` or earlier, and
    /// marks it so that it is found only once.
    pub fn take_long_stops(&mut self, cutoff: Millis) -> impl Iterator<Item = &ActiveOverride> {
        self.0.iter_mut().filter_map(move |active| {
            let Override { command, consumers, ttl, .. } = active.request;
            let is_long = (command == Command::Pause || consumers == Some(0))
                && ttl.is_none()
                && active.at <= cutoff;
            (is_long && !std::mem::replace(&mut active.alerted, true)).then_some(&*active)
        })
    }

    /// Returns the overrides that `take_long_stops` has found.
    pub fn long_stops(&self) -> impl Iterator<Item = &Override> {
        self.iter().filter(|active| active.alerted).map(|active| &active.request)
    }

    fn remove(&mut self, matches: impl Fn(&ActiveOverride) -> bool) -> Vec<ActiveOverride> {
        self.0.extract_if(.., |active| matches(active)).collect()
    }
}
