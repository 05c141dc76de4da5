//! Which orders each stage has seen, by id, to show that none was lost.

use std::collections::HashMap;
use std::sync::Mutex;

/// The stage at which an order enters.
pub const PLACED: &str = "placed";

/// How often each stage has seen each id; nothing once it is closed.
pub struct Ledger(Mutex<Option<HashMap<&'static str, HashMap<String, u32>>>>);

/// One stage, measured against the orders that were placed in this run.
pub struct Tally {
    pub placed: usize,
    pub processed: usize,
    pub repeated: usize,
}

impl Ledger {
    pub fn new() -> Self {
        Self(Mutex::new(Some(HashMap::new())))
    }

    pub fn note(&self, stage: &'static str, id: &str) {
        if let Some(stages) = self.0.lock().unwrap().as_mut() {
            *stages.entry(stage).or_default().entry(id.to_owned()).or_default() += 1;
        }
    }

    pub fn tally(&self, stage: &str) -> Tally {
        let stages = self.0.lock().unwrap();
        let ids = |stage| stages.as_ref().and_then(|stages| stages.get(stage));
        let placed = || ids(PLACED).into_iter().flat_map(HashMap::keys);
        let times = || placed().filter_map(|id| ids(stage)?.get(id));
        Tally {
            placed: placed().count(),
            processed: times().count(),
            repeated: times().filter(|times| **times > 1).count(),
        }
    }

    /// Stops taking notes, so that a demo that is left running does not grow.
    pub fn close(&self) {
        *self.0.lock().unwrap() = None;
    }
}
