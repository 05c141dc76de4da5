//! Taking an operator's override, answering it, and ending it when its time is up.

use super::Fleet;
use super::desired::OVERRIDE;
use super::orders::Order;
use super::service::Service;
use crate::domain::machine::{Effects, Output};
use crate::domain::spelling::nearest;
use crate::events::{
    Command, Decision, InstanceId, Invalid, Millis, Override, QueueName, RuleName, ServiceName,
};

fn answer(order: &Override, at: Millis, now: Millis) -> Decision {
    Decision {
        service: order.service.clone(),
        queue: order.queue.clone(),
        rule: order.rule.clone(),
        command: order.command.to_string(),
        source: OVERRIDE.into(),
        reason: order.reason.clone().unwrap_or_else(|| format!("{} ordered", order.command)),
        override_id: order.id.clone(),
        by: order.by.clone(),
        expires_at: order.ttl.map(|ttl| at + ttl.millis()),
        at: now,
        ..Decision::default()
    }
}

fn noting(mut decision: Decision, note: impl std::fmt::Display) -> Decision {
    decision.reason = format!("{}; {note}", decision.reason);
    decision
}

fn unknown<'a>(
    what: &str,
    name: &str,
    is_kept: bool,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let hint = nearest(name, known).map(|(near, _)| format!(" (the nearest known is {near:?})"));
    let kept = if is_kept { ", so the override is kept for when it appears" } else { "" };
    format!("{what} {name:?} is unknown{}{kept}", hint.unwrap_or_default())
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
    match order.command {
        Command::Resume => {
            command == Command::Pause
                && within
                && (order.pause_id.is_none() || order.pause_id == standing.given.id)
        }
        Command::Clear | Command::Forget => within,
        Command::Unfreeze => command == Command::Freeze,
        Command::EnableRule => command == Command::DisableRule && order.rule == standing.given.rule,
        _ => false,
    }
}

impl Fleet {
    pub(super) fn overrule(
        &mut self,
        order: &Override,
        at: Millis,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<(), Invalid> {
        let mut decision = answer(order, at, now);
        if let Some(note) = self.unknown_target(order) {
            decision = noting(decision, note);
        }
        // An order whose time ran out on the way is placed all the same: it may replace another,
        // and it ends in this very transaction.
        self.next_expiry = self.next_expiry.into_iter().chain(decision.expires_at).min();
        match &order.service {
            None => self.overrule_fleet(order, decision, at, now, effects),
            Some(name) if !stands(order) && !self.services.contains_key(name) => {
                effects.decide(noting(decision, "no effect"));
                Ok(())
            }
            Some(name) if order.command == Command::Forget => {
                self.forget(name, order, decision, now, effects)
            }
            Some(name) => self.admit(name)?.overrule(order, decision, at, now, effects),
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
        decision: Decision,
        at: Millis,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<(), Invalid> {
        if stands(order) {
            self.orders.place(order, at)?;
        } else if self.orders.remove(|standing| ends(order, standing)).is_empty() {
            let what = if order.rule.is_some() {
                "the rule is not disabled"
            } else {
                "the fleet is not frozen"
            };
            effects.decide(noting(decision, format_args!("no effect: {what}")));
            return Ok(());
        }
        self.changed.orders = true;
        effects.decide(Decision { changed: true, ..decision });
        if let (Command::DisableRule, Some(rule)) = (order.command, &order.rule) {
            for service in self
                .services
                .values_mut()
                .filter(|service| service.record.claims.contains_key(rule))
            {
                service.release(rule, "the rule was disabled", Default::default(), now, effects);
                self.changed.services.insert(service.name.clone());
            }
        }
        Ok(())
    }

    fn forget(
        &mut self,
        name: &ServiceName,
        order: &Override,
        decision: Decision,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<(), Invalid> {
        let service = self.admit(name)?;
        let live = service
            .live()
            .filter(|instance| {
                order
                    .queue
                    .as_ref()
                    .is_none_or(|queue| instance.record.details.queues.contains(queue))
            })
            .count();
        match &order.queue {
            _ if live > 0 => effects
                .decide(noting(decision, format_args!("no effect: {live} instances are live"))),
            None if service.record.listed => {
                effects.decide(noting(decision, "no effect: the config file lists it"))
            }
            None => {
                self.remove_service(name, effects);
                effects.decide(Decision { changed: true, ..decision });
            }
            Some(queue) => {
                let changed = service.record.queues.remove(queue).is_some();
                service.verdicts.remove(queue);
                service.changed.targets = true;
                return service.overrule(
                    order,
                    Decision { changed, ..decision },
                    now,
                    now,
                    effects,
                );
            }
        }
        Ok(())
    }

    fn remove_service(&mut self, name: &ServiceName, effects: &mut Effects) {
        let Some(service) = self.services.remove(name) else { return };
        self.instance_count -= service.instances.len();
        self.changed.targets = true;
        if service.record.control.is_some() {
            effects.outputs.push(Output::Control(name.clone(), None));
        }
        let ids: Vec<&InstanceId> =
            service.instances.keys().chain(&service.changed.instances).collect();
        Self::erase(name, &ids, effects);
    }

    /// Removes the services that only an override ever named, some time after it ended.
    pub(super) fn drop_strays(&mut self, now: Millis, effects: &mut Effects) {
        let before = now - self.settings.fleet.expire_after.millis();
        let is_stray = |service: &&Service| {
            let record = &service.record;
            !service.is_known()
                && service.instances.is_empty()
                && record.orders.all().is_empty()
                && record.control.as_ref().is_none_or(|control| control.issued_at <= before)
        };
        let strays: Vec<_> =
            self.services.values().filter(is_stray).map(|service| service.name.clone()).collect();
        strays.iter().for_each(|name| self.remove_service(name, effects));
    }

    pub(super) fn earliest_expiry(&self) -> Option<Millis> {
        let of_services = self.services.values().map(|service| &service.record.orders);
        of_services.chain([&self.orders]).filter_map(|orders| orders.next_expiry()).min()
    }

    pub(super) fn expire_orders(&mut self, now: Millis, effects: &mut Effects) {
        let is_over = |order: &Order| order.expires_at().is_some_and(|end| end <= now);
        let ending = |order: Order| {
            let (command, changed) = match order.given.command {
                Command::Pause => (Command::Resume, false),
                Command::Freeze => (Command::Unfreeze, true),
                Command::DisableRule => (Command::EnableRule, true),
                Command::Scale => (Command::Scale, false),
                _ => (Command::Clear, true),
            };
            let reason = format!(
                "the {} expired after {}",
                order.given.command,
                order.given.ttl.unwrap_or_default()
            );
            Decision {
                command: command.to_string(),
                reason,
                changed,
                ..answer(&order.given, order.at, now)
            }
        };
        for order in self.orders.remove(is_over) {
            self.changed.orders = true;
            effects.decide(ending(order));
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
    fn overrule(
        &mut self,
        order: &Override,
        mut decision: Decision,
        at: Millis,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<(), Invalid> {
        if stands(order) {
            self.record.orders.place(order, at)?;
        }
        let ended = self.record.orders.remove(|standing| ends(order, standing)).len();
        match (order.command, ended, &order.pause_id) {
            (Command::Resume, 0, Some(id)) => {
                decision = noting(decision, format_args!("no pause there has the id {id:?}"))
            }
            (Command::Clear, 0, _) => decision = noting(decision, "no override stands there"),
            (Command::Unfreeze, 0, _) => {
                decision = noting(decision, "no effect: the service has no freeze of its own")
            }
            (Command::Freeze | Command::Unfreeze, ..) => decision.changed = true,
            _ => {}
        }
        self.reconcile(vec![decision], now, effects);
        Ok(())
    }
}
