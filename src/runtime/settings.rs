//! Keeps the nodes in agreement on the configuration.
//!
//! The last record of the config topic is in force. A node writes one when it starts or reloads
//! with a file that differs from it.
//!
//! The exception is a file that may be *stale*, such as one that was in force once and has been
//! superseded. A node that restarts with its old file, or gets a change later than the others, must
//! not undo a rollout. So it writes that file, as a rollback, only on SIGHUP or once no running
//! node has the configuration in force in its own file.
//!
//! A node that cannot read the configuration in force, and may not replace it, stops. Running with
//! the defaults or with an earlier configuration could lift a pause or expose a credential.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use rdkafka::Message;

use super::context::Context;
use crate::config::Config;
use crate::domain::config_log::{ConfigLog, RollbackTimer};
use crate::domain::settings::Settings;
use crate::events::Topic;
use crate::kafka::Reader;

/// The key of every record on the config topic, so that compaction keeps only the last.
const KEY: &str = "settings";
/// How many records a starting node reads. Each lists the configurations before it, so the older
/// ones add nothing, whether or not the broker has compacted them.
const RECENT_RECORDS: i64 = 100;

/// Why a node has read its config file again.
#[derive(Clone, Copy, PartialEq)]
pub enum ReloadCause {
    /// An operator sent SIGHUP, which puts even a superseded file in force.
    Signal,
    /// The node noticed that the file, or one that it names, has changed.
    FileChange,
}

/// Takes on a config file that was read again, and returns true. An error changes nothing.
pub fn reload(context: &Context, loaded: Result<Config>, cause: ReloadCause) -> bool {
    metrics::gauge!("weir_config_reload_failed").set(u8::from(loaded.is_err()));
    context.reload_error.send_replace(loaded.as_ref().err().map(|error| format!("{error:#}")));
    let config = match loaded {
        Ok(config) => config,
        Err(error) => {
            tracing::error!("the old configuration stays in force: {error:#}");
            return false;
        }
    };
    // `process` has the keys that apply to this node alone.
    if context.file.borrow().as_ref().is_some_and(|old| old.process != config.process) {
        tracing::warn!(
            "addresses, the prefix, [kafka], [topics] and [schema_registry] change only with a restart"
        );
    }
    context.file.send_modify(|file| {
        *file = Some(config);
        context.is_file_forced.fetch_or(cause == ReloadCause::Signal, Ordering::Relaxed);
    });
    true
}

/// Follows the config topic until the node stops, and writes this node's file to it when that is due.
pub fn follow(context: &Arc<Context>) -> Result<()> {
    let topic = context.topic(Topic::Config);
    let Some((log, reader)) = read_history(context, &topic)? else { return Ok(()) };

    let mut file = context.file.subscribe();
    let mut follower = Follower { context, log, own: None, intent: Intent::Write, differs: false };
    file.mark_changed();
    while !context.stop.is_cancelled() {
        if file.has_changed()? {
            let (own, is_forced) = {
                let file = file.borrow_and_update();
                let is_forced = context.is_file_forced.swap(false, Ordering::Relaxed);
                (file.as_ref().map(|file| file.settings.clone()), is_forced)
            };
            if !follower.take_file(own, is_forced)? {
                break;
            }
        }
        follower.write_if_due()?;
        follower.publish()?;
        if let Some(record) = reader.poll(Duration::from_millis(250))? {
            read(&mut follower.log, record.payload())?;
        }
    }
    Ok(())
}

/// Reads the last records of the config topic, or all of them if those have no configuration. It
/// also returns a reader of the records that follow, or `None` if the node stops first.
fn read_history(context: &Context, topic: &str) -> Result<Option<(ConfigLog, Reader)>> {
    let Some(range) = wait_for_offsets(context, topic) else { return Ok(None) };
    let mut start = range.start.max(range.end - RECENT_RECORDS);
    loop {
        let reader = Reader::new(&context.kafka.cluster, topic, &[])?;
        let (mut log, mut missing) = (ConfigLog::default(), range.end);
        let is_running = || !context.stop.is_cancelled();
        let outcome = reader.read_range(topic, 0, start..range.end, is_running, |_, value| {
            missing -= 1;
            read(&mut log, value)
        });
        if !is_running() {
            return Ok(None);
        }
        outcome?;
        // If no configuration is left either, the one in force then counts as unreadable.
        if missing > 0 {
            log.note_deleted_records();
        }
        if log.in_force().is_ok() || start == range.start {
            return Ok(Some((log, reader)));
        }
        start = range.start;
    }
}

/// Returns the error with which a node stops if it cannot read the configuration in force.
pub fn unreadable_config(topic: &str, cause: impl Display) -> String {
    format!(
        "cannot read the configuration in force on {topic}: {cause}; run the version of Weir that \
         wrote it, or replace it by starting a node with a config file"
    )
}

fn read(log: &mut ConfigLog, record: Option<&[u8]>) -> Result<()> {
    log.read(record.unwrap_or_default()).context("cannot read the journaled configuration")
}

/// Asks for the offsets of a topic's only partition until Kafka answers or the node stops.
fn wait_for_offsets(context: &Context, topic: &str) -> Option<Range<i64>> {
    loop {
        match context.kafka.admin.offset_range(topic, 0) {
            Ok(range) => return Some(range),
            Err(_) if context.sleep_unless_stopped(Duration::from_millis(200)) => {}
            Err(_) => return None,
        }
    }
}

/// What a node does about a difference between its file and the configuration in force.
enum Intent {
    /// The node puts its file in force, because it has just started or reloaded.
    Write,
    /// The node puts its file in force once no running node's file has the configuration in force.
    RollBack(PendingRollback),
    /// The node leaves the configuration in force alone.
    Follow,
}

struct Follower<'a> {
    context: &'a Context,
    log: ConfigLog,
    /// The settings in this node's file, if it has one.
    own: Option<Settings>,
    intent: Intent,
    /// Whether this node follows settings other than its own. The change to true is logged.
    differs: bool,
}

impl Follower<'_> {
    /// Decides what to do about the settings of a file that the node has started with or reloaded.
    /// Returns false if the node stops meanwhile.
    fn take_file(&mut self, own: Option<Settings>, is_forced: bool) -> Result<bool> {
        let previous = std::mem::replace(&mut self.own, own);
        if !is_forced && previous == self.own {
            // Only a secret or a comment has changed, which is no reason to write an old file.
            return Ok(true);
        }
        // If the previous file was not in force either, this node is behind the others, and its new
        // file may be stale too. That does not follow if the node was about to write that file.
        let previous = previous.filter(|_| !matches!(self.intent, Intent::Write));
        let may_be_stale = |own| self.log.may_be_stale(own, previous.as_ref());
        if is_forced || !self.own.as_ref().is_some_and(may_be_stale) {
            self.intent = Intent::Write;
            return Ok(true);
        }
        self.context.has_config_in_force.store(false, Ordering::Relaxed);
        let Some(rollback) = PendingRollback::start(self.context)? else { return Ok(false) };
        self.intent = Intent::RollBack(rollback);
        Ok(true)
    }

    fn write_if_due(&mut self) -> Result<()> {
        if let Intent::RollBack(rollback) = &mut self.intent
            && rollback.poll()?
        {
            tracing::warn!(
                "no running node has the configuration in force, so this node's file takes effect"
            );
            self.intent = Intent::Write;
        }
        let Some(own) = self.own.as_ref().filter(|own| !self.log.is_in_force(own)) else {
            self.intent = Intent::Follow;
            return Ok(());
        };
        if matches!(self.intent, Intent::Write) {
            let record = self.log.record_for(own);
            let written = self.context.kafka.produce(Topic::Config, Some(KEY), &record);
            if self.context.tokio.block_on(written).is_ok() {
                read(&mut self.log, Some(&record))?;
                self.intent = Intent::Follow;
            }
        }
        Ok(())
    }

    /// Hands the settings in force to the rest of the node, or fails if they cannot be known.
    fn publish(&mut self) -> Result<()> {
        let context = self.context;
        let is_in_force = self.log.is_in_force(self.own.as_ref().unwrap_or(&Settings::default()));
        context.has_config_in_force.store(is_in_force && self.own.is_some(), Ordering::Relaxed);
        let settings = match (self.log.in_force(), &self.intent) {
            // What is about to be replaced by this node's file must not be used meanwhile.
            (_, Intent::Write) => None,
            (Ok(settings), _) => Some(settings),
            // No other node has shown that its file is in force, so the rollback may yet replace
            // the unreadable record.
            (Err(_), Intent::RollBack(rollback)) if !rollback.timer.has_seen_holder() => None,
            (Err(cause), _) => bail!(unreadable_config(&context.topic(Topic::Config), cause)),
        };
        let differs = !is_in_force && settings.is_some();
        if differs && !self.differs {
            tracing::warn!(
                "this node's configuration differs from the journaled one, which stays in force; \
                 to replace it, send SIGHUP to a node with the file that should count"
            );
        }
        self.differs = differs;
        metrics::gauge!("weir_config_differs").set(u8::from(differs));
        if let Some(settings) = settings {
            context.settings_in_force.send_replace(Some(settings.clone()));
        }
        Ok(())
    }
}

/// The wait of a node whose file may be stale. It watches the `ticks` topic, on which each node
/// says whether its own file has the configuration in force.
struct PendingRollback {
    ticks: Reader,
    timer: RollbackTimer,
}

impl PendingRollback {
    /// Returns `None` if the node stops first.
    fn start(context: &Context) -> Result<Option<Self>> {
        tracing::warn!(
            "this node's config file may hold a superseded configuration, so it waits while a \
             running node has the one in force"
        );
        let topic = context.topic(Topic::Ticks);
        let Some(range) = wait_for_offsets(context, &topic) else { return Ok(None) };
        let ticks = Reader::new(&context.kafka.cluster, &topic, &[])?;
        ticks.add(&topic, 0, range.end)?;
        Ok(Some(Self { ticks, timer: RollbackTimer::default() }))
    }

    /// Reads the ticks that have come, and returns whether the rollback is due.
    fn poll(&mut self) -> Result<bool> {
        while let Some(tick) = self.ticks.poll(Duration::ZERO)? {
            let at = tick.timestamp().to_millis().unwrap_or_default();
            self.timer.tick(at, tick.payload().unwrap_or_default());
        }
        Ok(self.timer.is_due())
    }
}
