//! Records which orders each stage of the demo has seen, to show that none was lost. A stage is the
//! placing of an order, or one of the services that it passes through.

use std::collections::HashMap;
use std::sync::Mutex;

/// The stage at which an order enters.
pub const PLACED: &str = "placed";

/// Counts how often each stage has seen each order id. It holds `None` once it is closed.
pub struct OrderLog(Mutex<Option<HashMap<&'static str, HashMap<String, u32>>>>);

/// The counts of one stage, for the orders that were placed in this run.
pub struct StageCounts {
    pub placed: usize,
    pub processed: usize,
    pub repeated: usize,
}

impl OrderLog {
    pub fn new() -> Self {
        Self(Mutex::new(Some(HashMap::new())))
    }

    pub fn record(&self, stage: &'static str, id: &str) {
        if let Some(stages) = self.0.lock().unwrap().as_mut() {
            *stages.entry(stage).or_default().entry(id.to_owned()).or_default() += 1;
        }
    }

    pub fn counts(&self, stage: &str) -> StageCounts {
        let stages = self.0.lock().unwrap();
        let ids = |stage| stages.as_ref().and_then(|stages| stages.get(stage));
        let placed = || ids(PLACED).into_iter().flat_map(HashMap::keys);
        let times = || placed().filter_map(|id| ids(stage)?.get(id));
        StageCounts {
            placed: placed().count(),
            processed: times().count(),
            repeated: times().filter(|times| **times > 1).count(),
        }
    }

    /// Stops recording, so that a demo that is left running does not use ever more memory.
    pub fn close(&self) {
        *self.0.lock().unwrap() = None;
    }
}
