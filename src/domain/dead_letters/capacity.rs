//! The alert that a shard holds `dead_letters.max_letters` letters, and so takes no new ones.

use super::effect::{Effect, StateKey};
use super::store::LetterStore;
use crate::events::{Decision, DecisionKind, DecisionSource, Millis};

/// Whether the alert is raised. This is stored, so that a restart does not raise it again.
#[derive(Default)]
pub struct CapacityAlert {
    is_raised: bool,
}

impl CapacityAlert {
    pub fn restore(&mut self, is_raised: bool) {
        self.is_raised = is_raised;
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised
    }

    /// Raises the alert at the limit, and resolves it at 90% of the limit. Returns whether it did
    /// either.
    pub fn update(&mut self, store: &LetterStore, now: Millis, effects: &mut Vec<Effect>) -> bool {
        let (stored, limit) =
            (store.unsettled_count(), store.settings().max_letters.get() as usize);
        let is_full = stored >= limit || (self.is_raised && stored * 10 > limit * 9);
        if std::mem::replace(&mut self.is_raised, is_full) == is_full {
            return false;
        }
        let (command, consequence) = if is_full {
            (
                DecisionKind::Alert,
                "new ones wait in Kafka until some are settled or discarded, or the limit is raised",
            )
        } else {
            (DecisionKind::Resolve, "there is room again")
        };
        effects.push(Effect::PublishDecision(Box::new(Decision {
            command,
            source: DecisionSource::Default,
            changed: true,
            reason: format!(
                "{stored} letters are stored, and dead_letters.max_letters is {limit}: {consequence}"
            ),
            at: now,
            ..Decision::default()
        })));
        effects.push(Effect::store(StateKey::FullAlert, is_full.then_some(&true)));
        true
    }
}
