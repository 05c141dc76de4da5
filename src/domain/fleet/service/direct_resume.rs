//! Takes over a *direct* resume, which an operator has written straight to Kafka while Weir was
//! down. It came with a control record, the service's desired state, without pauses or totals of 0.

use super::coordinator::Service;
use crate::domain::fleet::effect::Effect;
use crate::events::{Override, Span};

/// How long a direct resume overrules rules and schedules after Weir's return, unless it says.
pub const DIRECT_RESUME_TTL: Span = Span::from_secs(1_800);

impl Service {
    /// Returns a direct resume as it is to be applied. It is forced if a rule or a schedule would
    /// otherwise stop the service again at once.
    pub fn adopt_direct_resume(&self, request: &Override) -> Override {
        if request.is_forced() || !self.precedence().is_stopped_by_automation(request.queue.as_ref()) {
            return request.clone();
        }
        Override { force: Some(true), ttl: Some(DIRECT_RESUME_TTL), ..request.clone() }
    }

    /// Publishes the control record in force again, so that it replaces one from another writer.
    pub fn republish_control(&self, effects: &mut Vec<Effect>) {
        let (service, control) = (self.name.clone(), self.desired.control().cloned());
        effects.push(Effect::PublishControl { service, control });
    }
}
