//! Runs the steps of skips and seeks, or *moves*, each on a thread of its own, so that a slow group
//! delays neither the state machine nor another move. The answers go to the *journal*, the internal
//! topic from which that machine reads. `FLEET` is its partition there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use strum::VariantArray;

use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::moves::{MoveJob, MoveStep};
use crate::events::{GroupName, Topic};
use crate::kafka::Admin;
use crate::observe::moves::{KafkaBroker, run};
use crate::runtime::context::Context;
use crate::runtime::task::Role;

/// How long the client for groups outlives a job, so that the next job finds it connected.
const CLIENT_LINGER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct MoveRunner {
    /// The client that all jobs share. There is none while no move is under way.
    groups: Weak<Admin<'static>>,
    /// The jobs that have been started, by group, step and move. A job holds the `Arc` for as long
    /// as it runs.
    running: BTreeMap<(GroupName, MoveStep, Option<u64>), Weak<()>>,
}

impl MoveRunner {
    /// Starts a job, unless the same step of the same move is still running.
    pub fn start(&mut self, job: MoveJob, context: &Arc<Context>) {
        self.running.retain(|_, ticket| ticket.strong_count() > 0);
        // Only one job at a time commits for a group, so that the repeat of a move that has ended
        // cannot overwrite the next move.
        let id = (job.step != MoveStep::Moving).then_some(job.id);
        let key = (job.group.clone(), job.step, id);
        if self.running.contains_key(&key) {
            return;
        }
        let ticket = Arc::new(());
        self.running.insert(key, Arc::downgrade(&ticket));
        let groups = self.groups.upgrade().unwrap_or_else(|| {
            let id = format!("{}.moves", context.kafka.prefix);
            Arc::new(Admin::for_groups(&context.kafka.cluster, &id, &|| false).with_long_timeout())
        });
        self.groups = Arc::downgrade(&groups);
        let (tokio, context) = (&context.tokio, context.clone());
        tokio.spawn_blocking(move || {
            let Context { kafka, clock, tokio, .. } = &*context;
            let own_groups =
                &Vec::from_iter(Role::VARIANTS.iter().map(|it| it.group_id(&kafka.prefix)));
            let answer =
                run(&job, &KafkaBroker { kafka, groups: &groups, own_groups, clock, tokio });
            let entry = Entry::observed(clock.now(), Event::MoveAnswer(Box::new(answer)));
            kafka.send_to_shard(Topic::Journal, FLEET, entry);
            drop(ticket);
            tokio.spawn(async move {
                tokio::time::sleep(CLIENT_LINGER).await;
                // Closing a Kafka client blocks.
                tokio::task::spawn_blocking(move || drop(groups));
            });
        });
    }
}
