//! Keeps one copy of equal call results and discards, because a million dead letters mostly fail in
//! the same few ways.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::domain::dead_letters::letter::Discard;
use crate::domain::delivery::CallResult;

/// The set is emptied at this size. Letters keep the copies that they already share.
const MAX_RESULTS: usize = 10_000;

#[derive(Default)]
pub struct Interner {
    results: BTreeSet<Arc<CallResult>>,
    /// The letters of one discard are mostly restored in a row, so the last value is enough.
    last_discard: Option<Arc<Discard>>,
}

impl Interner {
    /// Returns the shared copy of a result, with its credentials masked.
    pub fn result(&mut self, result: &CallResult) -> Arc<CallResult> {
        if let Some(known) = self.results.get(result) {
            return known.clone();
        }
        if self.results.len() >= MAX_RESULTS {
            self.results.clear();
        }
        // A stored result may be older than the rules for masking.
        let masked = result.clone().trimmed();
        let shared = self.results.get(&masked).cloned().unwrap_or_else(|| Arc::new(masked));
        self.results.insert(shared.clone());
        shared
    }

    pub fn discard(&mut self, discard: Arc<Discard>) -> Arc<Discard> {
        self.last_discard.take_if(|last| *last != discard);
        self.last_discard.get_or_insert(discard).clone()
    }
}
