//! The shards of the delivery journal: letters and alarms, with their ledger and their work queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::lease::Lease;
use super::letters::Mailroom;
use super::shard::{Family, Input, Shard};
use crate::api::view::Table;
use crate::dispatch::WorkQueue;
use crate::domain::alarms::Alarms;
use crate::domain::dead_letters::Letters;
use crate::domain::delivery::{Deliveries, holds_letters};
use crate::domain::journal::{Entry, Event};
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::kafka::Reader;
use crate::runtime::batch::{Batch, ShardLogic};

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
    type ShardLogic = Alarms;
    const TABLE: Table = Table::AlarmShard;

    fn take(
        &mut self,
        alarms: &mut Alarms,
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

pub fn run(lease: &Lease, shards: i32) -> Result<()> {
    let settings = lease.settings()?;
    let reader = lease.reader(Reader::PROMPT)?;
    if holds_letters(lease.slot) {
        let letters = Letters::new(lease.slot, shards, &settings.letters);
        serve(lease, shards, &reader, settings, letters, || Mailroom::open(lease, &reader))
    } else {
        let alarms = Alarms::new(lease.slot, shards, &settings.alarms);
        serve(lease, shards, &reader, settings, alarms, || Ok(AlarmDesk))
    }
}

fn serve<T: Tenant>(
    lease: &Lease,
    shards: i32,
    reader: &Reader,
    mut settings: Arc<Settings>,
    mut machine: T::ShardLogic,
    open: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let (context, started) = (&lease.context, Instant::now());
    let mut shard = Shard::take_over(lease, FAMILY, shards, reader, |key, value| match value {
        Some(value) => machine.restore(key, value),
        None => machine.forget(key),
    })?;
    let ledger = context.views.open_ledger(lease.slot, shard.epoch, &context.tokio);
    let mut queue = WorkQueue::open(context, lease.slot, shard.epoch);
    let mut tenant = open()?;
    machine.start(shard.tick());
    shard.announce(started);

    let (caught_up_by, mut is_busy) = (Instant::now() + CATCH_UP, true);
    let mut effects = Batch::default();
    while lease.is_held() {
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
        queue.inform(&mut machine, now);
        machine.settle(now, &mut effects);
        shard.commit(&mut effects, tenant.position())?;
        queue.add(std::mem::take(&mut effects.work));
        is_busy |= ledger.update(std::mem::take(&mut effects.rows), &machine);
        shard.show(&[T::TABLE], &mut effects);
        is_busy |= tenant.attend(&mut machine, now)?;
    }
    shard.hand_back();
    Ok(())
}
