//! Hands each override, which is an operator's manual command, to the part of the fleet that carries
//! it out, and rejects one that cannot be taken.
//!
//! An override's *answer* is its entry in the decision log. A *move* is a skip or a seek.

use super::automation::Automation;
use super::budgets::Budgets;
use super::effect::Effect;
use super::fleet_overrides::{FleetOverrides, check_service_name, limit_report, unknown_target};
use super::guard::Guards;
use super::limit_alerts::LimitAlerts;
use super::moves::{Moves, Surroundings};
use super::override_decisions::answer;
use super::reasons::with_note;
use super::services::Services;
use super::timers::{Timer, Timers};
use crate::domain::machine::{Entry, Position, to_json};
use crate::domain::settings::Settings;
use crate::domain::watermark::Watermark;
use crate::events::{Command, Decision, Invalid, Millis, Override, Rejected};

/// The parts of the fleet that an override reads or changes.
pub struct Dispatch<'a> {
    pub settings: &'a Settings,
    pub automation: &'a Automation,
    pub budgets: &'a Budgets,
    /// Says whether Weir is in touch with Kafka, and since when.
    pub ticks: &'a Watermark,
    pub services: &'a mut Services,
    pub overrides: &'a mut FleetOverrides,
    pub moves: &'a mut Moves,
    pub guards: &'a mut Guards,
    pub limit_alerts: &'a mut LimitAlerts,
    pub timers: &'a mut Timers,
    pub now: Millis,
}

impl Dispatch<'_> {
    pub fn receive(mut self, entry: Entry<&Override>, effects: &mut Vec<Effect>) {
        let Entry { at, from, event: request } = entry;
        let applied = match request.is_direct() {
            true => self.apply_direct_resume(request, from, effects),
            false => self.apply(request, at, from, effects),
        };
        if let Err(error) = applied {
            let value = Rejected::excerpt(&to_json(request));
            effects.extend(from.map(|from| Effect::Reject { from, at, error, value }));
        }
    }

    /// Applies a resume that was written to Kafka, with a control record, while Weir was down.
    /// Nothing expires without Weir, so the resume counts from now.
    fn apply_direct_resume(
        &mut self,
        request: &Override,
        from: Option<Position>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let name = request.service.as_ref();
        let service = name.and_then(|name| self.services.get(name));
        let adopted = service.map_or_else(|| request.clone(), |it| it.adopt_direct_resume(request));
        let mut own = Vec::new();
        let applied = self.apply(&adopted, self.now, from, &mut own);
        if let Some(service) = name.and_then(|name| self.services.get(name)) {
            service.publish_control_once(&mut own);
        }
        effects.append(&mut own);
        applied
    }

    fn apply(
        &mut self,
        request: &Override,
        at: Millis,
        from: Option<Position>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        if self.overrides.is_duplicate(request, at) {
            return Ok(());
        }
        if request.command.moves_offsets() {
            self.overrides.remember(request, at);
            self.update_moves(effects, |moves, around| moves.start(request, at, from, around));
            return Ok(());
        }
        check_service_name(request, self.services)?;
        let mut answer = self.answer(request, at);
        if request.command == Command::Clear || request.is_direct() {
            answer = self.update_moves(effects, |it, around| it.clear(request, answer, around));
        }
        if request.group.is_some() {
            self.overrides.remember(request, at);
            effects.push(Effect::PublishDecision(answer));
            return Ok(());
        }
        if request.command == Command::ConfirmRule {
            self.guards.confirm(answer, self.services, effects);
            return Ok(());
        }
        if let Some(expires_at) = answer.expires_at {
            self.timers.set_if_earlier(Timer::OverrideExpiry, expires_at);
        }
        // From here on, only a limit rejects an override.
        let applied =
            self.overrides.apply(request, answer, at, self.settings, self.services, effects);
        applied.inspect_err(|error| {
            let report = limit_report(request, error, self.services);
            self.limit_alerts.report(report, self.now, effects);
        })
    }

    fn answer(&self, request: &Override, at: Millis) -> Decision {
        let schedules = self.settings.schedules.iter().map(|schedule| schedule.name.clone());
        let rules = self.automation.names(&self.settings.rules).chain(schedules);
        let answer =
            answer(request, || unknown_target(request, rules, self.services), at, self.now);
        self.budgets.exceeded_by(request, self.services).into_iter().fold(answer, with_note)
    }

    fn update_moves<T>(
        &mut self,
        effects: &mut Vec<Effect>,
        update: impl FnOnce(&mut Moves, &mut Surroundings) -> T,
    ) -> T {
        let Self { moves, services, settings, ticks, now, .. } = self;
        update(moves, &mut Surroundings { services, settings, ticks, now: *now, effects })
    }
}
