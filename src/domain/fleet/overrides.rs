//! Taking an operator's override, answering it, and ending it when its time is up.

use super::Fleet;
use super::effect::Effect;
use super::orders::{Order, Orders};
use super::service::Service;
use super::wording::{noting, unknown};
use crate::events::{
    Command, Decision, DecisionSource, Invalid, Millis, Override, QueueName, RuleName, ServiceName,
    Span,
};

/// The same override again within this time is a double click or a sender's retry.
pub const REPEAT_WINDOW: Millis = 10_000;
/// The `by` of the decision with which an override ends by itself.
const WEIR: &str = "Weir";

fn answer(order: &Override, at: Millis, now: Millis) -> Decision {
    Decision {
        service: order.service.clone(),
        queue: order.queue.clone(),
        rule: order.rule.clone(),
        command: order.command.into(),
        source: DecisionSource::Override,
        reason: order.reason.clone().unwrap_or_else(|| format!("{} ordered", order.command)),
        override_id: order.id.clone(),
        by: order.by.clone(),
        expires_at: order.ttl.map(|ttl| at + ttl.millis()),
        at: now,
        ..Decision::default()
    }
}

/// Whether the override stays in force, as opposed to ending others.
fn stands(order: &Override) -> bool {
    matches!(
        order.command,
        Command::Pause | Command::Scale | Command::Freeze | Command::DisableRule
    ) || order.is_forced()
}

/// Whether `order` ends `standing`.
fn ends(order: &Override, standing: &Order) -> bool {
    let (command, within) = (standing.given.command, standing.is_at_or_under(order.queue.as_ref()));
    let is_named = |id: &Option<String>| id.as_deref().is_none_or(|id| standing.has_id(id));
    match order.command {
        Command::Resume => command == Command::Pause && within && is_named(&order.pause_id),
        Command::Clear | Command::Forget => within && is_named(&order.override_id),
        Command::Unfreeze => command == Command::Freeze,
        Command::EnableRule => command == Command::DisableRule && order.rule == standing.given.rule,
        _ => false,
    }
}

/// Ends what `order` ends, and places it if it stands. Gives those that it ended.
///
/// One that `is_over` still takes the place of an earlier one, as it would have if it had come in
/// time, but it is never in force: not even one control record may carry it.
fn take(
    orders: &mut Orders,
    order: &Override,
    at: Millis,
    is_over: bool,
) -> Result<Vec<Order>, Invalid> {
    // Whatever ends others makes room for itself, so a refusal has changed nothing.
    let ended = orders.remove(|old| ends(order, old) || (is_over && old.is_replaced_by(order)));
    if stands(order) && !is_over {
        orders.place(order, at)?;
    }
    Ok(ended)
}

fn is_over(decision: &Decision) -> bool {
    decision.expires_at.is_some_and(|end| end <= decision.at)
}

/// The decision with which an override ends when its time is up.
fn expiry(order: &Override, at: Millis, now: Millis) -> Decision {
    let command = match order.command {
        Command::Pause => Command::Resume,
        Command::Scale => Command::Scale,
        Command::Freeze => Command::Unfreeze,
        Command::DisableRule => Command::EnableRule,
        _ => Command::Clear,
    };
    let forced = if order.is_forced() { "forced " } else { "" };
    let ttl = order.ttl.unwrap_or_default();
    Decision {
        command: command.into(),
        reason: format!("the {forced}{} expired after {ttl}", order.command),
        changed: matches!(command, Command::Unfreeze | Command::EnableRule),
        ..answer(order, at, now)
    }
}

/// The note for an order that moves the end of a pause or a scale from `before` to `after`.
fn moved_end(before: Millis, after: Millis, at: Millis) -> String {
    let left = |end: Millis| Span::from_millis((end - at + 500) / 1_000 * 1_000);
    match (before, after) {
        (_, Millis::MAX) => format!("it has no end, instead of ending in {}", left(before)),
        (Millis::MAX, _) => format!("it ends in {}, instead of never", left(after)),
        _ => format!("it ends in {}, instead of in {}", left(after), left(before)),
    }
}

impl Fleet {
    /// Takes an override, unless it is a copy of the one before it, whose answer then stands for both.
    pub(crate) fn overrule(
        &mut self,
        order: &Override,
        at: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        // A sender that repeats a short pause to keep it alive must still move its end.
        let window = order.ttl.map_or(REPEAT_WINDOW, |ttl| REPEAT_WINDOW.min(ttl.millis() / 10));
        let last = self.recent_overrides.get(&order.service);
        if order.id.is_some() && last.is_some_and(|last| last.0 == *order && at - last.1 <= window)
        {
            return Ok(());
        }
        self.take_override(order, at, now, effects)?;
        self.recent_overrides.insert(order.service.clone(), (order.clone(), at));
        Ok(())
    }

    /// The service of the rule that an override switches, in whose log the decision belongs.
    fn service_of_rule(&self, order: &Override) -> Option<ServiceName> {
        let mut rules = self.settings.rules.iter();
        rules.find(|rule| Some(&rule.name) == order.rule.as_ref()).map(|rule| rule.service.clone())
    }

    fn take_override(
        &mut self,
        order: &Override,
        at: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let mut decision = answer(order, at, now);
        if is_over(&decision) {
            let late = Decision { changed: false, ..expiry(order, at, now) };
            decision = noting(late, "its time ran out before Weir read it");
        } else if let Some(note) = self.unknown_target(order) {
            decision = noting(decision, note);
        }
        self.next_expiry = self.next_expiry.into_iter().chain(decision.expires_at).min();
        match &order.service {
            None => self.overrule_fleet(order, decision, at, now, effects),
            Some(name) if !stands(order) && !self.services.contains_key(name) => {
                effects.push(Effect::PublishDecision(noting(decision, "no effect")));
                Ok(())
            }
            Some(name) if order.command == Command::Forget => {
                self.forget(name, order, decision, now, effects)
            }
            Some(name) => {
                if order.command == Command::Unfreeze && self.orders.freezes() {
                    decision = noting(decision, "the whole fleet is still frozen");
                }
                self.admit(name)?.overrule(order, decision, at, now, effects)
            }
        }
    }

    fn unknown_target(&self, order: &Override) -> Option<String> {
        let is_kept = stands(order);
        if let Some(rule) = &order.rule {
            let names: Vec<RuleName> = self.automation_names().collect();
            return (!names.contains(rule))
                .then(|| unknown("rule", rule, is_kept, names.iter().map(RuleName::as_str)));
        }
        let name = order.service.as_ref()?;
        let Some(service) = self.services.get(name).filter(|service| service.is_known()) else {
            let known = self.services.values().filter(|service| service.is_known());
            return Some(unknown(
                "service",
                name,
                is_kept,
                known.map(|service| service.name.as_str()),
            ));
        };
        let queue =
            order.queue.as_ref().filter(|queue| !service.record.queues.contains_key(*queue))?;
        Some(unknown("queue", queue, is_kept, service.record.queues.keys().map(QueueName::as_str)))
    }

    fn overrule_fleet(
        &mut self,
        order: &Override,
        mut decision: Decision,
        at: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        decision.service = self.service_of_rule(order);
        let is_over = is_over(&decision);
        let ended = take(&mut self.orders, order, at, is_over)?;
        decision.changed = !ended.is_empty() || (stands(order) && !is_over);
        self.changed.orders |= decision.changed;
        if !decision.changed && !is_over {
            let what =
                order.rule.as_ref().map_or("fleet is not frozen", |_| "rule is not disabled");
            decision = noting(decision, format_args!("no effect: the {what}"));
        }
        if order.command == Command::Unfreeze
            && let Some(frozen) = self.services.values().find(|one| one.record.orders.freezes())
        {
            let note = format!("services keep their own freezes, such as {:?}", frozen.name);
            decision = noting(decision, note);
        }
        effects.push(Effect::PublishDecision(decision));
        if let Some(rule) = order.rule.as_ref().filter(|rule| self.orders.disables(rule)) {
            let by = order.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
            let why = order.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            let disabled = format!("the rule was disabled{by}{why}");
            for service in self
                .services
                .values_mut()
                .filter(|service| service.record.claims.contains_key(rule))
            {
                let first = effects.len();
                service.release(rule, &disabled, Default::default(), now, effects);
                service.credit(&mut effects[first..], &order.id);
                self.changed.services.insert(service.name.clone());
            }
        }
        Ok(())
    }

    pub(crate) fn earliest_expiry(&self) -> Option<Millis> {
        let of_services = self.services.values().map(|service| &service.record.orders);
        of_services.chain([&self.orders]).filter_map(|orders| orders.next_expiry()).min()
    }

    pub(crate) fn expire_orders(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let progress = self.progress;
        let is_over =
            |order: &Order| order.expires_at().is_some_and(|end| progress.expiry_time(end) <= now);
        let ending = |order: Order| {
            let decision =
                Decision { by: Some(WEIR.into()), ..expiry(&order.given, order.at, now) };
            order.given.by.iter().map(|by| format!("{by} had ordered it")).fold(decision, noting)
        };
        for order in self.orders.remove(is_over) {
            self.changed.orders = true;
            let service = self.service_of_rule(&order.given);
            effects.push(Effect::PublishDecision(Decision { service, ..ending(order) }));
        }
        for service in self.services.values_mut() {
            let decisions: Vec<_> =
                service.record.orders.remove(is_over).into_iter().map(ending).collect();
            if !decisions.is_empty() {
                service.reconcile(decisions, now, effects);
                self.changed.services.insert(service.name.clone());
            }
        }
        self.next_expiry = self.earliest_expiry();
    }
}

impl Service {
    pub fn overrule(
        &mut self,
        order: &Override,
        mut decision: Decision,
        at: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let end_before = self.record.orders.end_of_same(order);
        let ended = take(&mut self.record.orders, order, at, is_over(&decision))?;
        let ends = end_before.zip(self.record.orders.end_of_same(order));
        let moved = ends.filter(|(before, after)| before != after && !is_over(&decision));
        let moved = moved.filter(|_| matches!(order.command, Command::Pause | Command::Scale));
        decision.changed |= moved.is_some() || (order.override_id.is_some() && !ended.is_empty());
        decision.changed |= ended.iter().any(|old| old.given.command == Command::Freeze)
            || (order.command == Command::Freeze && !is_over(&decision));
        let note = match (order.command, &order.pause_id) {
            _ if let Some((before, after)) = moved => Some(moved_end(before, after, at)),
            _ if !ended.is_empty() => None,
            _ if let Some(id) = &order.override_id => {
                Some(format!("no override there has the id {id:?}"))
            }
            (Command::Resume, Some(id)) => Some(format!("no pause there has the id {id:?}")),
            (Command::Clear, _) => Some("no override stands there".into()),
            (Command::Unfreeze, _) => {
                Some("no effect: the service has no freeze of its own".into())
            }
            _ => None,
        };
        self.reconcile(vec![note.into_iter().fold(decision, noting)], now, effects);
        Ok(())
    }
}
