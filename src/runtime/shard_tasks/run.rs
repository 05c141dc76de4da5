//! Runs a *shard* until a rebalance takes its [`Task`] away from this node.
//!
//! A shard reads one partition of a *journal*, an internal topic of inputs. Its *driver* is its
//! state machine, and its *sidecar* does the work outside transactions. The shard's *epoch* grows
//! with each owner, so that Redis can refuse the writes of an earlier one.

use std::time::Instant;

use anyhow::Result;

use super::control::ControlSidecar;
use super::delivery::DeliverySidecar;
use super::kafka_log::KafkaLog;
use super::letters::LetterSidecar;
use super::standby::stand_by;
use crate::domain::settings::Settings;
use crate::events::Topic;
use crate::kafka::Reader;
use crate::runtime::drivers::alarms::AlarmDriver;
use crate::runtime::drivers::dead_letters::LetterDriver;
use crate::runtime::drivers::fleet::FleetDriver;
use crate::runtime::drivers::windows::WindowsDriver;
use crate::runtime::features::Feature;
use crate::runtime::priority::lower_thread_priority;
use crate::runtime::shard::{Shard, ShardDriver, ShardId, ShardKind, Sidecar};
use crate::runtime::task::Task;

/// Runs the fleet shard, which decides for all services, or a window shard, which aggregates
/// business metrics. The task's number, which is its partition of the journal, says which.
pub fn run_control_shard(task: &Task, partition_count: i32) -> Result<()> {
    let (context, id) = (&task.context, ShardId::control(task.number, partition_count));
    if id.kind == ShardKind::Fleet {
        let driver = FleetDriver::new(context.policies.clone());
        return run(task, id, driver, |shard| Ok(ControlSidecar::new(context, id, shard.epoch())));
    }
    lower_thread_priority();
    let driver = || WindowsDriver::new(id.partition, partition_count);
    stand_by(task, id, Feature::Metrics, driver());
    // The readers of the windows topic expect one format, so windows wait for the schema registry.
    task.wait_until(|| context.registry.can_encode(Topic::MetricWindows));
    run(task, id, driver(), |shard| Ok(ControlSidecar::new(context, id, shard.epoch())))
}

/// Runs a shard of dead letters or of alarms. It first waits until the config topic has been read.
pub fn run_delivery_shard(task: &Task, partition_count: i32) -> Result<()> {
    let (context, id) = (&task.context, ShardId::delivery(task.number, partition_count));
    let letters = |settings: &Settings| LetterDriver::new(id.partition, partition_count, settings);
    let alarms = |settings: &Settings| AlarmDriver::new(id.partition, partition_count, settings);
    match id.kind {
        ShardKind::Letters => stand_by(task, id, Feature::Letters, letters(&*task.settings()?)),
        _ => stand_by(task, id, Feature::Alarms, alarms(&*task.settings()?)),
    }
    let settings = task.settings()?;
    let sidecar = |epoch, now| DeliverySidecar::new(context, id, epoch, settings.clone(), now);
    if id.kind == ShardKind::Letters {
        run(task, id, letters(&settings), |shard| {
            LetterSidecar::start(context, id.partition, sidecar(shard.epoch(), shard.now()))
        })
    } else {
        run(task, id, alarms(&settings), |shard| Ok(sidecar(shard.epoch(), shard.now())))
    }
}

/// Takes over the shard and runs its loop. `start_sidecar` is called once this node is known to own
/// the shard.
fn run<D: ShardDriver, S: Sidecar<D>>(
    task: &Task,
    id: ShardId,
    driver: D,
    start_sidecar: impl FnOnce(&Shard<D>) -> Result<S>,
) -> Result<()> {
    // A shard that was revoked while it waited must not fence the next owner.
    if !task.is_assigned() {
        return Ok(());
    }
    task.claim()?;
    let started = Instant::now();
    let is_window_shard = id.kind == ShardKind::Windows;
    let properties = if is_window_shard { Reader::HIGH_THROUGHPUT } else { Reader::SHARD };
    let reader = task.reader(properties)?.interrupted_by(&task.signal);
    // A shard's time never steps back, so it must not start before the node's clock has been set.
    // The node sets it by the broker's clock before it first lists the input offsets.
    task.wait_until(|| task.context.input_offsets.borrow().is_some());
    let mut log = KafkaLog::new(task, id, &reader);
    let mut shard = Shard::take_over(id, Box::new(driver), &mut log)?;
    let mut sidecar = start_sidecar(&shard)?;

    let took = started.elapsed();
    tracing::info!("took over shard {id} in {} ms", took.as_millis());
    metrics::gauge!("weir_restore_duration_seconds", "shard" => id.to_string()).set(took);
    // The fleet's short fetches only speed up overrides and heartbeats, and the first of either
    // puts letters in use.
    let mut is_quiet = id.kind == ShardKind::Fleet;
    while task.is_assigned() {
        is_quiet = is_quiet && !Feature::Letters.is_used(&task.context);
        reader.set_quiet(is_quiet);
        shard.step(&mut log, &mut sidecar)?;
    }
    tracing::info!("handed back shard {id}");
    Ok(())
}
