//! What the new configuration needs, and the journal never had within the range.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::api::fleet::ServiceView;
use crate::domain::scaling::ScalingHold;
use crate::events::{QueueName, RuleName, ServiceName};

#[derive(Debug, Serialize)]
pub struct Unmeasured {
    pub service: ServiceName,
    pub queue: QueueName,
    pub reason: String,
}

#[derive(Default)]
pub struct Gaps {
    /// Whether each signal of each rule has had data.
    signals: BTreeMap<RuleName, BTreeMap<String, bool>>,
    /// What each autoscaler lacks, or `None` once it has had all it needs.
    autoscalers: BTreeMap<(ServiceName, QueueName), Option<String>>,
}

impl Gaps {
    pub fn see(&mut self, service: &ServiceView) {
        for rule in &service.rules {
            let signals = self.signals.entry(rule.name.clone()).or_default();
            for (path, value) in &rule.signals {
                *signals.entry(path.clone()).or_default() |= !value.is_null();
            }
        }
        for queue in &service.queues {
            let Some(autoscale) = &queue.autoscale else { continue };
            let key = (service.name.clone(), queue.name.clone());
            if self.autoscalers.get(&key) != Some(&None) {
                let is_blind = autoscale.hold == Some(ScalingHold::Unknown);
                self.autoscalers.insert(key, is_blind.then(|| autoscale.reason.clone()));
            }
        }
    }

    pub fn signals(&self) -> BTreeMap<RuleName, BTreeSet<String>> {
        let missing = self.signals.iter().filter_map(|(rule, signals)| {
            let paths = signals.iter().filter(|(_, had_data)| !**had_data);
            let paths: BTreeSet<_> = paths.map(|(path, _)| path.clone()).collect();
            (!paths.is_empty()).then(|| (rule.clone(), paths))
        });
        missing.collect()
    }

    pub fn autoscalers(self) -> Vec<Unmeasured> {
        let blind = self.autoscalers.into_iter().filter_map(|((service, queue), reason)| {
            Some(Unmeasured { service, queue, reason: reason? })
        });
        blind.collect()
    }
}
