//! Looks up which consumer groups read each topic, for the dry run of a replay of dead letters.
//!
//! The dry run says who else would see the republished records. It waits in a *shard*, the state
//! machine for one partition of letters, until the answer comes through that shard's journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::worker::{Worker, WorkerStatus};
use crate::domain::dead_letters::TopicReaders;
use crate::domain::journal::{Entry, Event};
use crate::events::Topic;
use crate::kafka::admin::Admin;
use crate::runtime::context::Context;

/// An answer is written outside a transaction and may be lost. If a dry run still waits this long
/// after a look-up, the look-up is repeated.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct GroupLookup {
    worker: Worker<(), ()>,
    /// When the last look-up ended, for as long as a dry run still waits.
    finished_at: Option<Instant>,
}

impl GroupLookup {
    pub fn new(context: Arc<Context>, shard: i32) -> Self {
        let worker = Worker::new(format!("groups-{shard}"), move |inbox| {
            inbox.serve(|(), _| {
                let event = Event::TopicReaders(Box::new(look_up(&context)));
                let entry = Entry::observed(context.clock.now(), event);
                context.kafka.send_to_shard(Topic::DeliveryJournal, shard, entry);
            });
        });
        Self { worker, finished_at: None }
    }

    /// Starts a look-up if one `is_wanted` and no answer is on its way.
    pub fn poll(&mut self, is_wanted: bool) -> Result<()> {
        let is_due = self.finished_at.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL);
        match self.worker.poll(drop)? {
            _ if !is_wanted => self.finished_at = None,
            WorkerStatus::Finished => self.finished_at = Some(Instant::now()),
            WorkerStatus::Idle if is_due => self.worker.request(()),
            WorkerStatus::Idle | WorkerStatus::Busy(_) => {}
        }
        Ok(())
    }
}

/// A group counts as a reader of every topic for which it has committed an offset.
fn look_up(context: &Context) -> TopicReaders {
    let is_cancelled = || context.stop.is_cancelled();
    let admin = Admin::for_groups(&context.kafka.cluster, "weir-readers", &is_cancelled)
        .with_long_timeout();
    let groups = match admin.list_groups() {
        Ok(groups) => groups,
        Err(fault) => return TopicReaders { fault: Some(fault), ..TopicReaders::default() },
    };
    let streams = admin.list_share_and_streams_groups();
    let names = groups.iter().map(|(name, _)| name).chain(streams.iter().flatten());
    // `None` says that the group's coordinator is not known.
    let groups: Vec<_> = names.map(|name| (name.as_str(), None)).collect();
    let fault = streams.as_ref().err().cloned();
    let mut readers = TopicReaders { fault, ..TopicReaders::default() };
    for ((group, _), commits) in groups.iter().zip(admin.commits(&groups)) {
        match commits {
            Ok(commits) => {
                for topic in commits.into_keys() {
                    readers.groups.entry(topic).or_default().insert((*group).to_owned());
                }
            }
            Err(fault) => readers.fault = Some(fault),
        }
    }
    readers
}
