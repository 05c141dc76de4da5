//! Finds the rules and autoscalers of the config file that select a service. The result is kept in
//! the service, and is worked out again only when the config or the service changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::service::Service;
use crate::domain::rules::Rule;
use crate::domain::scaling::{Autoscale, AutoscaledQueue};
use crate::domain::selector::ServiceSelector;
use crate::domain::settings::Settings;
use crate::events::QueueName;

#[derive(Default)]
pub struct Matcher {
    rules: Index<Rule>,
    autoscalers: Index<Autoscale>,
}

/// Entries of the config file, each with its position there. Those for one service are found by
/// its name, so that a file with thousands of them is not searched for each service.
struct Index<T> {
    by_service: BTreeMap<String, Vec<(usize, Arc<T>)>>,
    others: Vec<(usize, Arc<T>)>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { by_service: BTreeMap::new(), others: Vec::new() }
    }
}

impl<T: Clone> Index<T> {
    fn new(entries: &[T], selector: fn(&T) -> Option<ServiceSelector<'_>>) -> Self {
        let mut index = Self::default();
        for (position, entry) in entries.iter().enumerate() {
            let Some(selector) = selector(entry) else { continue };
            let list = match selector.exact() {
                Some(name) => index.by_service.entry(name.to_owned()).or_default(),
                None => &mut index.others,
            };
            list.push((position, Arc::new(entry.clone())));
        }
        index
    }

    /// Returns the entries that may select the service, in the order of the file.
    fn candidates(&self, service: &str) -> Vec<&Arc<T>> {
        let own = self.by_service.get(service).into_iter().flatten();
        let mut all = Vec::from_iter(own.chain(&self.others));
        all.sort_by_key(|(position, _)| *position);
        all.into_iter().map(|(_, entry)| entry).collect()
    }
}

impl Matcher {
    pub fn new(settings: &Settings) -> Self {
        Self {
            rules: Index::new(&settings.rules, Rule::selector),
            autoscalers: Index::new(&settings.autoscalers, |entry| Some(entry.selector())),
        }
    }

    /// Tells a service which rules and autoscalers select it and its queues.
    pub fn apply(&self, service: &mut Service) {
        let (rules, autoscalers) = (self.rules_for(service), self.autoscalers_for(service));
        service.set_matches(rules, autoscalers);
    }

    fn rules_for(&self, service: &Service) -> Vec<(Arc<Rule>, Option<QueueName>)> {
        let (name, queues) = (service.name(), service.metadata().queues());
        let mut all = Vec::new();
        for rule in self.rules.candidates(name) {
            let selected = rule.selected(name, service.labels(), queues.keys());
            all.extend(selected.into_iter().map(|queue| (Arc::clone(rule), queue)));
        }
        all
    }

    /// Gives each queue the most specific entry that selects it, and among equals the first.
    fn autoscalers_for(&self, service: &Service) -> Vec<AutoscaledQueue> {
        let (name, metadata) = (service.name(), service.metadata());
        let entries = self.autoscalers.candidates(name);
        let named = entries.iter().filter_map(|entry| entry.only_queue());
        let queues: BTreeSet<_> = metadata.queues().keys().cloned().chain(named).collect();
        let autoscaled = |queue: QueueName| {
            let has_group = metadata.group_of(&queue).is_some();
            let ranked = entries.iter().filter_map(|entry| {
                Some((entry.specificity(name, service.labels(), &queue, has_group)?, *entry))
            });
            let (_, entry) = ranked.min_by_key(|(specificity, _)| Reverse(*specificity))?;
            let entry = match service.connector_queue() {
                Some(_) => Arc::new(entry.for_connector()),
                None => Arc::clone(entry),
            };
            Some(AutoscaledQueue { queue, entry })
        };
        queues
            .into_iter()
            .filter(|it| !metadata.is_per_instance(it))
            .filter_map(autoscaled)
            .collect()
    }
}
