//! One journal partition: restore its machine, then apply, commit and show, until it is revoked.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use super::lease::{Fatal, Lease};
use super::observers::Observers;
use super::outbox::Outbox;
use crate::domain::fleet::Fleet;
use crate::domain::journal::{self, Entry, FLEET, Position, Unreadable};
use crate::domain::machine::{Effects, Machine, Output};
use crate::domain::metrics::Windows;
use crate::domain::view::Table;
use crate::events::{Invalid, Millis, Rejected, Topic};
use crate::kafka::{Reader, Record};
use crate::views::Board;

const IDLE_POLL: Millis = 250;
/// The longest that entries are applied before their effects are committed.
const BATCH: Duration = Duration::from_millis(20);
/// Entries that changed only soft state need no transaction. Their offset follows this much later.
const LAZY_COMMIT: Duration = Duration::from_secs(5);

/// The runtime's own record among the machine's on the state topic.
#[derive(Serialize, Deserialize)]
struct Ownership {
    /// Grows with each owner. Redis refuses writes from an earlier one.
    epoch: i64,
    shards: i32,
}

const OWNERSHIP: &str = "\"ownership\"";

struct Shard<'a> {
    lease: &'a Lease,
    machine: Box<dyn Machine>,
    outbox: Outbox<'a>,
    /// The next offset of the journal.
    next: i64,
    now: Millis,
}

pub fn run(lease: &Lease, shards: i32) -> Result<()> {
    let context = &lease.context;
    let started = Instant::now();
    let (machine, tables): (Box<dyn Machine>, &[Table]) = if lease.slot == FLEET {
        (
            Box::new(Fleet::new(context.options.policies.clone())),
            &[Table::Services, Table::Groups, Table::Fleet],
        )
    } else {
        super::yield_to_the_prompt_lane();
        // Its readers expect one format, and windows can wait.
        lease.wait_until(|| context.registry.can_encode(Topic::MetricWindows));
        (
            Box::new(Windows::new(lease.slot, shards)),
            &[Table::Series, Table::Windows, Table::Shard, Table::Figures],
        )
    };
    let mut shard = Shard { lease, machine, outbox: Outbox::new(context), next: 0, now: 0 };
    let reader = lease.reader(if lease.slot == FLEET { Reader::PROMPT } else { Reader::BULK })?;
    let epoch = shard.restore(&reader, shards)?;
    tracing::info!("took over shard {} in {} ms", lease.slot, started.elapsed().as_millis());
    metrics::gauge!("weir_restore_duration_seconds", "shard" => lease.slot.to_string())
        .set(started.elapsed());

    let mut board: Option<Board> = None;
    let mut observers = None;
    let (mut committed, mut committed_at) = (shard.next, Instant::now());
    while lease.is_held() {
        let Effects { outputs, stored, views, told, watch } = shard.step(&reader)?;
        outputs.iter().for_each(log);
        outputs.into_iter().for_each(|output| shard.outbox.publish(output));
        stored.into_iter().for_each(|(key, value)| shard.store(key, value));
        if !shard.outbox.is_empty()
            || (shard.next != committed && committed_at.elapsed() >= LAZY_COMMIT)
        {
            shard.commit()?;
            (committed, committed_at) = (shard.next, Instant::now());
        }
        told.into_iter().for_each(|(shard, entry)| context.tell(shard, entry));
        match &board {
            Some(board) => board.update(views),
            None => {
                board =
                    Some(context.views.open_board(lease.slot, tables, views, epoch, &context.tokio))
            }
        }
        if let Some(targets) = watch {
            let observers = match &observers {
                Some(observers) => observers,
                None => observers.insert(Observers::start(context)?),
            };
            observers.watch(targets);
        }
    }
    tracing::info!("handed back shard {}", lease.slot);
    Ok(())
}

fn log(output: &Output) {
    if let Output::Decision(decision) = output {
        let (service, queue) = (decision.service.as_deref(), decision.queue.as_deref());
        tracing::info!(
            service,
            queue,
            source = decision.source,
            reason = decision.reason,
            "{}",
            decision.command
        );
    }
}

impl Shard<'_> {
    /// Gives this owner's epoch, once a commit has shown that it is the owner.
    fn restore(&mut self, reader: &Reader, shards: i32) -> Result<i64> {
        let (context, slot) = (&self.lease.context, self.lease.slot);
        let (state, journal) = (context.topic(Topic::State), context.topic(Topic::Journal));
        let unreadable = |key: &str, error: Unreadable| {
            Fatal(format!("cannot restore {key} from {state} partition {slot}: {error}"))
        };
        let mut table =
            reader.table(&state, slot, context.inspector.extent(&state, slot)?, || {
                self.lease.is_held()
            })?;
        reader.remove(&state, slot)?;

        let last = table.remove(OWNERSHIP).map(|value| journal::open::<Ownership>(&value));
        let last = last
            .transpose()
            .map_err(|error| unreadable(OWNERSHIP, error))?
            .unwrap_or(Ownership { epoch: 0, shards });
        if last.shards != shards {
            let cause = format!(
                "{journal} has {shards} partitions and its state was written for {}",
                last.shards
            );
            return Err(Fatal(format!(
                "{cause}: the count cannot change, so start anew under another prefix"
            ))
            .into());
        }
        for (key, value) in table {
            self.machine.restore(&key, &value).map_err(|error| unreadable(&key, error))?;
        }
        self.now = context.clock.now();
        self.machine.start(self.now);

        let extent = context.inspector.extent(&journal, slot)?;
        self.next = super::bookmarks::start(self.lease, reader, Topic::Journal, slot, &extent)?;
        reader.add(&journal, slot, self.next)?;
        // The clock keeps epochs rising even if Kafka was wiped and Redis was not.
        let epoch = self.now.max(last.epoch + 1);
        self.store(OWNERSHIP.into(), Some(journal::seal(&Ownership { epoch, shards })));
        self.commit()?;
        Ok(epoch)
    }

    fn tick(&mut self) -> Millis {
        self.now = self.now.max(self.lease.context.clock.now());
        self.now
    }

    /// Waits for entries or a timer, and applies what has come.
    fn step(&mut self, reader: &Reader) -> Result<Effects> {
        let mut effects = Effects::default();
        let now = self.tick();
        let wait =
            self.machine.next_timer().map_or(IDLE_POLL, |due| (due - now).clamp(0, IDLE_POLL));
        let mut first_at: Option<Instant> = None;
        while let Some(record) =
            reader.poll(Duration::from_millis(if first_at.is_none() { wait as u64 } else { 0 }))?
        {
            self.apply(&record, &mut effects)?;
            if first_at.get_or_insert_with(Instant::now).elapsed() >= BATCH {
                break;
            }
        }
        let now = self.tick();
        self.machine.settle(now, &mut effects);
        Ok(effects)
    }

    fn apply(&mut self, record: &BorrowedMessage, effects: &mut Effects) -> Result<()> {
        let (now, value) = (self.tick(), record.payload().unwrap_or_default());
        match journal::open::<Vec<Entry>>(value) {
            Ok(entries) => {
                entries.into_iter().for_each(|entry| self.machine.apply(entry, now, effects))
            }
            Err(error @ Unreadable::Newer(_)) => {
                return Err(Fatal(format!(
                    "cannot read offset {} of {}: {error}",
                    record.offset(),
                    record.topic()
                ))
                .into());
            }
            Err(error) => effects.outputs.push(Output::Rejected {
                from: Position(Topic::Journal, record.partition(), record.offset()),
                at: now,
                error: Invalid::new(error.to_string()),
                value: Rejected::excerpt(value),
            }),
        }
        self.next = record.offset() + 1;
        self.lease.context.clock.witness(crate::kafka::append_time(record));
        Ok(())
    }

    fn store(&mut self, key: String, value: Option<Vec<u8>>) {
        self.outbox.push(Record {
            topic: Topic::State,
            partition: Some(self.lease.slot),
            key: Some(key),
            value,
        });
    }

    fn commit(&mut self) -> Result<()> {
        self.lease
            .commit(self.outbox.drain(), vec![(Topic::Journal, self.lease.slot, self.next)])?;
        self.outbox.committed();
        Ok(())
    }
}
