//! Keeps a new dead letter waiting in Kafka until its service's labels are known, if a retry policy
//! selects by labels. The policy decides at a letter's arrival whether it is retried at all.
//!
//! The labels come from the *fleet shard*, the part of Weir that tracks all services.

use super::store::LetterStore;
use crate::domain::delivery::Overflow;
use crate::events::Millis;

/// How long the first letter of a service without labels waits. Its registration comes on another
/// topic, and the letter may have overtaken it.
const FIRST_LETTER_WAIT: Millis = 2_000;

#[derive(Default)]
pub struct LabelWait {
    /// Whether the fleet shard has sent labels since the start and since the policies last changed.
    pub has_labels: bool,
    /// The time of the last tick.
    pub now: Millis,
}

impl LabelWait {
    /// Returns whether it is unknown which policies apply to any letter.
    pub fn holds_all(&self, store: &LetterStore) -> bool {
        !self.has_labels && store.settings().selects_by_labels()
    }

    /// Returns whether the service's next letter has to wait. `overflow` has those that wait.
    pub fn holds(&self, service: &str, store: &LetterStore, overflow: &Overflow) -> bool {
        let has_waited =
            || overflow.get(service).is_some_and(|it| self.now - it.since >= FIRST_LETTER_WAIT);
        store.settings().selects_by_labels()
            && !(self.has_labels
                && (store.labels().contains_key(service)
                    || store.has_letters_of(service)
                    || has_waited()))
    }
}
