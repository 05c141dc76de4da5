//! The shards of the delivery journal: letters and alarms, with their ledger and their work queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::drivers::alarms::AlarmDriver;
use super::drivers::dead_letters::LetterDriver;
use super::letters::Mailroom;
use super::shard::{Family, Input, Shard};
use super::task::Task;
use crate::api::view::Table;
use crate::domain::delivery::holds_letters;
use crate::domain::journal::{Entry, Event};
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::kafka::Reader;
use crate::runtime::batch::{Batch, Deliveries, ShardLogic};

const FAMILY: Family =
    Family { journal: Topic::DeliveryJournal, state: Topic::DeliveryState, name: "delivery-" };
/// The longest that timers wait for the reports that came before a takeover.
const CATCH_UP: Duration = Duration::from_secs(1);
/// How soon a shard comes back to work that no record announces.
pub const SOON: Millis = 2;

/// What one kind of shard does beside reading its journal.
pub trait Tenant {
    type ShardLogic: Deliveries;
    const TABLE: Table;

    /// Says whether it takes more in this step.
    fn take(
        &mut self,
        machine: &mut Self::ShardLogic,
        input: Input,
        now: Millis,
        effects: &mut Batch,
    ) -> Result<bool>;

    /// Called between reading and settling. Says whether to come back soon.
    fn attend(&mut self, _: &mut Self::ShardLogic, _now: Millis) -> Result<bool> {
        Ok(false)
    }

    /// A second input, and its next offset.
    fn position(&self) -> Option<(Topic, i64)> {
        None
    }
}

struct AlarmDesk;

impl Tenant for AlarmDesk {
    type ShardLogic = AlarmDriver;
    const TABLE: Table = Table::AlarmShard;

    fn take(
        &mut self,
        alarms: &mut AlarmDriver,
        input: Input,
        now: Millis,
        effects: &mut Batch,
    ) -> Result<bool> {
        if let Input::Entry(entry) = input {
            alarms.apply(entry, now, effects);
        }
        Ok(true)
    }
}

pub fn run(task: &Task, shards: i32) -> Result<()> {
    let settings = task.settings()?;
    let reader = task.reader(Reader::LOW_LATENCY)?;
    if holds_letters(task.number) {
        let letters = LetterDriver::new(task.number, shards, &settings.letters);
        serve(task, shards, &reader, settings, letters, || Mailroom::open(task, &reader))
    } else {
        let alarms = AlarmDriver::new(task.number, shards, &settings.alarms);
        serve(task, shards, &reader, settings, alarms, || Ok(AlarmDesk))
    }
}

fn serve<T: Tenant>(
    task: &Task,
    shards: i32,
    reader: &Reader,
    mut settings: Arc<Settings>,
    mut machine: T::ShardLogic,
    open: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let (context, started) = (&task.context, Instant::now());
    let mut shard = Shard::take_over(task, FAMILY, shards, reader, |key, value| match value {
        Some(value) => machine.restore(key, value),
        None => machine.forget(key),
    })?;
    let ledger = context.store.open_sorted_table(task.number, shard.epoch, &context.tokio);
    let mut queue = context.open_work_queue(task.number, shard.epoch);
    let mut tenant = open()?;
    machine.start(shard.tick());
    shard.announce(started);

    let (caught_up_by, mut is_busy) = (Instant::now() + CATCH_UP, true);
    let mut effects = Batch::default();
    while task.is_assigned() {
        let due =
            machine.next_timer().into_iter().chain(is_busy.then(|| shard.tick() + SOON)).min();
        shard.read(due, &mut effects, |input, now, effects| {
            tenant.take(&mut machine, input, now, effects)
        })?;
        let (now, latest) =
            (shard.tick(), context.settings().context("the configuration is gone")?);
        if !Arc::ptr_eq(&latest, &settings) {
            settings = latest;
            machine.apply(
                Entry::observed(now, Event::Configure(Box::new(Settings::clone(&settings)))),
                now,
                &mut effects,
            );
        }
        is_busy = tenant.attend(&mut machine, now)?;
        if Instant::now() < caught_up_by && shard.has_backlog()? {
            is_busy = true;
            continue;
        }
        if let Some(is_up) = queue.availability_change() {
            machine.follow_queue(is_up, now);
        }
        machine.settle(now, &mut effects);
        shard.commit(&mut effects, tenant.position())?;
        queue.add(std::mem::take(&mut effects.work));
        is_busy |= ledger
            .update(std::mem::take(&mut effects.rows), |cursor, count| machine.rows(cursor, count));
        shard.show(&[T::TABLE], &mut effects);
        is_busy |= tenant.attend(&mut machine, now)?;
    }
    shard.hand_back();
    Ok(())
}
