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
        if request.is_forced()
            || !self.precedence().is_stopped_by_automation(request.queue.as_ref())
        {
            return request.clone();
        }
        Override { force: Some(true), ttl: Some(DIRECT_RESUME_TTL), ..request.clone() }
    }

    /// Makes `effects` publish the control record in force, and no other of this service. It has to
    /// replace the operator's, and a record from a step in between would stop the service again.
    pub fn publish_control_once(&self, effects: &mut Vec<Effect>) {
        effects.retain(
            |it| !matches!(it, Effect::PublishControl { service, .. } if *service == self.name),
        );
        let (service, control) = (self.name.clone(), self.desired.control().cloned());
        effects.insert(0, Effect::PublishControl { service, control });
    }
}
