//! The results of attempts, each kept once: a million letters mostly fail in the same few ways.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::domain::delivery::CallResult;

const MOST: usize = 10_000;

#[derive(Default)]
pub struct Answers(BTreeSet<Arc<CallResult>>);

impl Answers {
    pub fn share(&mut self, answer: &CallResult) -> Arc<CallResult> {
        if let Some(known) = self.0.get(answer) {
            return known.clone();
        }
        if self.0.len() >= MOST {
            self.0.clear();
        }
        // A stored answer may be older than the rules for masking.
        let masked = answer.clone().trimmed();
        let new = self.0.get(&masked).cloned().unwrap_or_else(|| Arc::new(masked));
        self.0.insert(new.clone());
        new
    }
}
