//! Finds the dead-letter topics of Kafka Connect's sink connectors, so that Weir *adopts* them: it
//! turns their records into its own dead letters.
//!
//! The node that adopts may not be the one that controls the connectors, so it lists them itself.

use std::collections::BTreeMap;
use std::sync::mpsc;

use crate::domain::connect::{ConnectReport, DeadLetterTopics, Sink};
use crate::observe::connect::ConnectPollers;
use crate::runtime::context::Context;

pub struct ConnectTopics {
    pollers: ConnectPollers,
    reports: mpsc::Receiver<ConnectReport>,
    /// The last listing by the worker's URL. It stands while the worker cannot be reached.
    sinks: BTreeMap<String, Vec<Sink>>,
    pub topics: DeadLetterTopics,
}

impl ConnectTopics {
    pub fn new(context: &Context) -> Self {
        // A listing that finds no room is dropped, and the next one replaces it.
        let (sender, reports) = mpsc::sync_channel(256);
        let (clock, tokio) = (context.clock.clone(), context.tokio.clone());
        let report = move |report, _| drop(sender.try_send(report));
        let pollers = ConnectPollers::new("for its dead-letter topics", clock, tokio, report);
        Self { pollers, reports, sinks: BTreeMap::new(), topics: DeadLetterTopics::default() }
    }

    /// Follows the configuration, and takes in the listings that have come.
    pub fn refresh(&mut self, context: &Context) {
        for report in self.reports.try_iter() {
            if let ConnectReport::Listing { worker, sinks } = report {
                self.sinks.insert(worker, sinks);
            }
        }
        let mut workers = context.connect_workers();
        workers.retain(|worker| worker.dead_letters);
        self.sinks.retain(|url, _| workers.iter().any(|worker| worker.url == *url));
        self.pollers.set_workers(workers);
        self.topics = DeadLetterTopics::new(self.sinks.values().flatten());
    }
}
