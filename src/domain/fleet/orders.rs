//! The overrides that stand: pauses, scales, forced resumes, freezes and disabled rules.

use serde::{Deserialize, Serialize};

use crate::domain::delivery::digest;
use crate::events::{Command, Invalid, Millis, Override, QueueName, RuleName, limits};

const MAX_ORDERS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    #[serde(rename = "override")]
    pub given: Override,
    /// When the broker took it.
    pub at: Millis,
    /// Whether the alert for a long pause has been raised.
    #[serde(default)]
    pub alerted: bool,
}

impl Order {
    pub fn expires_at(&self) -> Option<Millis> {
        self.given.ttl.map(|ttl| self.at + ttl.millis())
    }

    /// An id that no other standing override has. It follows from what is stored, so it is the same
    /// on every node and after every restore.
    fn generated_id(&self) -> String {
        let Override { command, queue, rule, id, by, reason, .. } = &self.given;
        let parts =
            [queue.as_deref(), rule.as_deref(), id.as_deref(), by.as_deref(), reason.as_deref()];
        let [queue, rule, id, by, reason] = parts.map(|part| part.unwrap_or_default().as_bytes());
        let (at, command) = (self.at.to_be_bytes(), command.as_str().as_bytes());
        format!("weir-{:012x}", digest(&[&at, command, queue, rule, id, by, reason])[0] >> 16)
    }

    /// Whether `id` is the one that it was sent with, or the one that Weir gave it.
    pub fn has_id(&self, id: &str) -> bool {
        self.given.id.as_deref() == Some(id) || self.generated_id() == id
    }

    /// Whether its target is `queue`, or lies within the whole service that `None` stands for.
    pub fn is_at_or_under(&self, queue: Option<&QueueName>) -> bool {
        queue.is_none() || self.given.queue.as_ref() == queue
    }

    /// Pauses add up, so that one operator's short pause cannot end another's long one. The same
    /// pause sent again, and any other order for the same target, takes the place of the earlier.
    pub fn is_replaced_by(&self, new: &Override) -> bool {
        let old = &self.given;
        let is_same_pause = old.id == new.id
            && (old.id.is_some() || (&old.by, &old.reason) == (&new.by, &new.reason));
        old.command == new.command
            && match new.command {
                Command::Pause => old.queue == new.queue && is_same_pause,
                Command::Scale | Command::Resume => self.is_at_or_under(new.queue.as_ref()),
                _ => old.rule == new.rule,
            }
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders(Vec<Order>);

impl Orders {
    pub fn place(&mut self, given: &Override, at: Millis) -> Result<(), Invalid> {
        let staying = self.0.iter().filter(|order| !order.is_replaced_by(given)).count();
        limits::at_most("standing overrides (resume or clear some)", staying + 1, MAX_ORDERS)?;
        self.remove(|order| order.is_replaced_by(given));
        self.0.push(Order { given: given.clone(), at, alerted: false });
        Ok(())
    }

    pub fn remove(&mut self, matches: impl Fn(&Order) -> bool) -> Vec<Order> {
        self.0.extract_if(.., |order| matches(order)).collect()
    }

    pub fn all(&self) -> &[Order] {
        &self.0
    }

    pub fn all_mut(&mut self) -> &mut [Order] {
        &mut self.0
    }

    /// The orders with this command whose target is exactly `queue`, or the whole service.
    pub fn on<'a>(
        &'a self,
        command: Command,
        queue: Option<&'a QueueName>,
    ) -> impl Iterator<Item = &'a Order> {
        self.0.iter().filter(move |order| {
            order.given.command == command && order.given.queue.as_ref() == queue
        })
    }

    pub fn freezes(&self) -> bool {
        self.on(Command::Freeze, None).next().is_some()
    }

    pub fn disables(&self, rule: &RuleName) -> bool {
        self.on(Command::DisableRule, None).any(|order| order.given.rule.as_ref() == Some(rule))
    }

    pub fn next_expiry(&self) -> Option<Millis> {
        self.0.iter().filter_map(Order::expires_at).min()
    }

    /// When the orders end that already do what `new` asks for. Gives `None` if there are none, and
    /// `Some(Millis::MAX)` if they have no end.
    pub fn end_of_same(&self, new: &Override) -> Option<Millis> {
        let same = self.on(new.command, new.queue.as_ref());
        let same = same.filter(|order| order.given.consumers == new.consumers);
        same.map(|order| order.expires_at().unwrap_or(Millis::MAX)).max()
    }

    /// Returns the id that was sent, unless there was none or another override has the same.
    pub fn id_of(&self, order: &Order) -> String {
        let sharing = self.0.iter().filter(|other| other.given.id == order.given.id).count();
        order.given.id.clone().filter(|_| sharing == 1).unwrap_or_else(|| order.generated_id())
    }
}
