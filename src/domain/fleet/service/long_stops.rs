//! The alert for a queue that has been paused or scaled to 0 for a long time, and may have been
//! forgotten.

use super::coordinator::Service;
use super::rule_states::RuleStates;
use crate::domain::fleet::overrides::{ActiveOverride, Overrides};
use crate::domain::rules::Action;
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, Millis, QueueName, RuleName, Span,
};

impl Service {
    /// Returns each stop that has raised the alert and still lasts: its queue, or `None` for the
    /// whole service, and its rule, or `None` for an override.
    pub fn long_stops(&self) -> impl Iterator<Item = (Option<&QueueName>, Option<&RuleName>)> {
        let by_overrides = self.overrides.long_stops().map(|it| (it.queue.as_ref(), None));
        let by_rules = self.rules.claims().filter(|(_, claim)| claim.alerted);
        by_overrides.chain(by_rules.map(|(name, claim)| (claim.queue(), Some(name))))
    }
}

/// Returns an alert for each pause, or scale to 0, that has lasted for `limit` and has no planned
/// end. Each is returned only once.
pub fn take_alerts(
    overrides: &mut Overrides,
    rules: &mut RuleStates,
    limit: Span,
    now: Millis,
) -> Vec<Decision> {
    let alert = |is_pause: bool, source, queue: &Option<QueueName>| {
        let state = if is_pause { "paused" } else { "scaled to 0" };
        Decision {
            queue: queue.clone(),
            command: DecisionKind::Alert,
            source,
            reason: format!("{state} for more than {limit}"),
            changed: true,
            ..Decision::default()
        }
    };
    let cutoff = now - limit.millis();
    let by_overrides =
        overrides.take_long_stops(cutoff).map(|ActiveOverride { request, .. }| Decision {
            override_id: request.id.clone(),
            by: request.by.clone(),
            ..alert(request.command == Command::Pause, DecisionSource::Override, &request.queue)
        });
    let by_rules = rules.take_long_stops(cutoff).map(|(name, wish)| {
        alert(wish.action == Action::Pause, DecisionSource::Rule(name.clone()), &wish.queue)
    });
    by_overrides.chain(by_rules).collect()
}
