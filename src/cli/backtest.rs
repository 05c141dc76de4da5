//! `weir backtest` replays the journal under another config file, and prints the differences.
//!
//! The journal is the topic that holds all of Weir's inputs in one order. In the output, "was"
//! stands for the decisions under the recorded configuration, and "would be" for those under the
//! new file.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::Serialize;

use super::connection::{Connection, Resolved};
use super::output::{or_dash, print, print_json, sanitize, table};
use super::range::Range;
use super::scan::scan;
use crate::api::wording::{
    actor, decision_label, dry_run_suffix, pluralize, rounded, signal_values, suggestion, timestamp,
};
use crate::domain::fleet::policy::Policy;
use crate::domain::journal::FLEET;
use crate::domain::machine::decode;
use crate::domain::settings::Settings;
use crate::events::{
    Decision, DecisionKind, GroupName, Millis, ServiceName, Span, TimeRange, Topic,
};
use crate::kafka::{Admin, append_time};
use crate::runtime::backtest::{
    Backtest, BacktestOptions, BacktestReport, DecisionDifference, Prehistory,
};

const DEFAULT_SINCE: Span = Span::from_secs(3_600);
/// A longer gap in the journal is reported. A running Weir writes to it twice a second.
const MAX_GAP: Millis = 15_000;
/// The notes name at most this many autoscalers that lacked data.
const MAX_UNMEASURED: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("config", |config| config.required(true).help("The config file to try")))]
pub struct Args {
    #[command(flatten)]
    range: Range,
    /// List only this service's decisions
    #[arg(long)]
    service: Option<ServiceName>,
    /// How long to run the rules before the range starts [default: 16m plus the longest `for` and
    /// `hold`]
    #[arg(long)]
    warm_up: Option<Span>,
    /// How much of the journal before the range to read [default: all of it]
    #[arg(long)]
    history: Option<Span>,
    /// The most differences to show, earliest first
    #[arg(long, default_value_t = 1_000)]
    limit: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Where the state of services and overrides at the first replayed record comes from.
#[derive(Clone, Copy, PartialEq)]
enum StartState {
    /// The replay starts at the journal's first record, so the state is empty.
    Beginning,
    /// The state comes from the compacted topic in which Weir saves its state.
    State,
    /// Like `State`, but the configuration of that time has been compacted away.
    StateWithoutSettings,
}

#[derive(Serialize)]
struct Output {
    from: Millis,
    to: Millis,
    #[serde(flatten)]
    report: BacktestReport,
    notes: Vec<String>,
}

pub fn run(args: Args, policies: Vec<Arc<dyn Policy>>) -> Result<()> {
    let names: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    let mut resolved = args.connection.resolve(&names)?;
    let range = args.range.resolve(DEFAULT_SINCE)?;
    let Args { warm_up, limit, .. } = args;
    let new = resolved.file.take().unwrap_or_default().settings;
    let plan =
        BacktestOptions { new, policies, range, warm_up, service: args.service.clone(), limit };
    let journal = Topic::Journal.name(&resolved.prefix);
    let (report, start_state) = replay(&resolved, plan, args.history)
        .with_context(|| format!("cannot replay {journal} at {}", resolved.cluster.brokers))?;
    ensure!(
        report.compared.is_some(),
        "{journal} has no record from {} to {}: Weir did not run, or that time is no longer kept",
        timestamp(range.from),
        timestamp(range.to)
    );
    if let Some(name) = args.service.filter(|name| !report.services.contains(name)) {
        let known = report.services.iter().map(ServiceName::as_str);
        bail!("no service was named {name:?} in that range{}", suggestion(&name, known));
    }
    let notes = notes(&report, range, start_state);
    let output = Output { from: range.from, to: range.to, report, notes };
    if args.json { print_json(&output) } else { print([Some(text(&output))]) }
}

fn appended(record: &BorrowedMessage) -> Result<Millis> {
    append_time(record)
        .with_context(|| format!("{} needs message.timestamp.type=LogAppendTime", record.topic()))
}

/// Runs the backtest over the journal. `history` limits how far before the range it starts to read.
fn replay(
    resolved: &Resolved,
    plan: BacktestOptions,
    history: Option<Span>,
) -> Result<(BacktestReport, StartState)> {
    let (admin, journal) = (Admin::new(&resolved.cluster)?, Topic::Journal.name(&resolved.prefix));
    // `FLEET` is the journal's partition for the inputs about services, on which rules run.
    let offset_at =
        |time| anyhow::Ok(admin.offsets_at(&[(journal.clone(), FLEET)], Some(time))?[0]);
    let kept = admin.offset_range(&journal, FLEET)?;
    let start =
        history.map_or(Ok(kept.start), |span| offset_at(plan.range.from - span.millis()))?;
    let offsets = start..offset_at(plan.range.to)?;

    let (mut plan, mut backtest, mut start_state) = (Some(plan), None, StartState::Beginning);
    scan(resolved, &journal, [(FLEET, offsets)], |record| {
        let at = appended(record)?;
        if let Some(plan) = plan.take() {
            let mut prehistory = Prehistory::empty()?;
            if start > 0 {
                (prehistory, start_state) = state_before(resolved, &admin, at)?;
            }
            backtest = Some(Backtest::new(plan, prehistory));
        }
        let value = record.payload().unwrap_or_default();
        (backtest.iter_mut().try_for_each(|backtest| backtest.read(at, value)))
            .with_context(|| format!("offset {}", record.offset()))
    })?;
    Ok((backtest.map(Backtest::finish).unwrap_or_default(), start_state))
}

/// Rebuilds the state of services and overrides at `start`, as far as the compacted topics allow.
fn state_before(
    resolved: &Resolved,
    admin: &Admin,
    start: Millis,
) -> Result<(Prehistory, StartState)> {
    let read_whole = |topic: Topic, read: &mut dyn FnMut(&BorrowedMessage) -> Result<()>| {
        let name = topic.name(&resolved.prefix);
        scan(resolved, &name, [(0, admin.offset_range(&name, 0)?)], read).context(name)
    };
    let (mut settings, mut start_state) = (Settings::default(), StartState::State);
    // Compaction leaves a gap in the offsets where it has dropped a configuration.
    let mut next = Some(0);
    read_whole(Topic::Config, &mut |record| {
        if appended(record)? < start {
            settings = decode(record.payload().unwrap_or_default()).unwrap_or(settings.clone());
            next = Some(record.offset() + 1);
        } else if next.take().is_some_and(|next| next != record.offset()) {
            start_state = StartState::StateWithoutSettings;
        }
        Ok(())
    })?;
    let mut state = BTreeMap::new();
    read_whole(Topic::State, &mut |record| {
        let key = String::from_utf8_lossy(record.key().unwrap_or_default()).into_owned();
        match record.payload() {
            Some(value) => state.insert(key, value.to_vec()),
            None => state.remove(&key),
        };
        Ok(())
    })?;
    Ok((
        Prehistory::from_state(start, settings, state).context("cannot read the fleet's state")?,
        start_state,
    ))
}

/// Lists the backtest's assumptions and limits.
fn notes(report: &BacktestReport, range: TimeRange, start_state: StartState) -> Vec<String> {
    let mut notes = vec![
        "Recorded lag does not react to the new decisions, nor does any other input: after a \
         service's first difference, the later ones are only a guide."
            .to_owned(),
    ];
    // These are the times at which reading began and the rules began to run, and those of the first
    // and the last record within the range.
    let (Some(read), Some(warmed), Some((first, last))) =
        (report.read_from, report.warmed_from, report.compared)
    else {
        return notes;
    };
    let start = timestamp(read);
    notes.push(match start_state {
        StartState::Beginning => format!(
            "Services, overrides and the configuration were followed from the journal's very beginning, {start}."
        ),
        _ => format!(
            "The journal was read from {start}. Older overrides and registrations were taken from \
             today's state, so those that have ended since are missing."
        ),
    });
    if start_state == StartState::StateWithoutSettings {
        notes.push(format!(
            "The configuration of {start} is no longer kept: until its next recorded change, \"was\" is not reliable."
        ));
    }
    let (had, wanted) = (rounded(range.from - warmed), rounded(report.warm_up_ms));
    notes.push(if read > range.from {
        format!("The journal does not reach back far enough: the range starts {} before it, and rules had no warm-up.", rounded(read - range.from))
    } else if read > range.from - report.warm_up_ms {
        format!("The journal does not reach back far enough for a warm-up of {wanted}: rules had {had}.")
    } else {
        format!(
            "Rules and autoscalers started afresh {had} before the range. One that fired earlier counts only if it \
             would fire again; see --warm-up."
        )
    });
    if read <= range.from && first - range.from > MAX_GAP {
        notes.push(format!("Nothing was recorded in the range before {}.", timestamp(first)));
    }
    if range.to - last > MAX_GAP {
        notes.push(format!("Nothing was recorded in the range after {}.", timestamp(last)));
    }
    notes.extend(report.reconfigured_at.map(|at| {
        format!(
            "The recorded configuration last changed at {}; \"was\" follows each change.",
            timestamp(at)
        )
    }));
    notes.extend(report.unrecorded_signals.iter().map(|(rule, paths)| {
        let paths = Vec::from_iter(paths.iter().cloned()).join(", ");
        format!("Rule {rule} was not fully tried. Never recorded in the range: {paths}.")
    }));
    let unmatched = report.unmatched_rules.iter();
    notes.extend(unmatched.map(|rule| format!("Rule {rule} selected no service in the range.")));
    notes.extend(report.unmatched_group_rules.iter().map(|rule| {
        format!("Rule {rule} selected none of the groups that Weir watched in the range.")
    }));
    notes.extend(report.unmeasured_autoscalers.iter().take(MAX_UNMEASURED).map(|one| {
        format!(
            "The autoscaler of {}, queue {}, was not tried: {}.",
            one.service, one.queue, one.reason
        )
    }));
    if let more @ 1.. = report.unmeasured_autoscalers.len().saturating_sub(MAX_UNMEASURED) {
        notes.push(format!(
            "Nor were those of {}; --json lists them.",
            pluralize(more, "more queue", "more queues")
        ));
    }
    notes.extend(report.untried_sections.iter().map(|name| {
        format!(
            "The change to [{name}] was not tried: letters and alarms go as they were recorded."
        )
    }));
    let unprobed = report.unprobed_dependencies.iter();
    notes.extend(unprobed.map(|name| format!("Dependency {name} was never probed in the range.")));
    let unseen = report.unseen_services.iter();
    notes.extend(
        unseen.map(|name| format!("Service {name} never appeared, so nothing acted on it.")),
    );
    if report.garbled_records > 0 {
        let records = pluralize(report.garbled_records, "record", "records");
        notes.push(format!("{records} of the journal could not be read; Weir skipped them too."));
    }
    notes
}

fn describe(decision: &Decision) -> String {
    // `changed` says whether the decision changed what the service or the automation does.
    let has_no_effect = !decision.changed
        && matches!(
            decision.command,
            DecisionKind::Pause
                | DecisionKind::Resume
                | DecisionKind::Scale
                | DecisionKind::Throttle
        );
    let note = if has_no_effect && !decision.dry_run {
        " (no effect)"
    } else {
        dry_run_suffix(decision.dry_run)
    };
    format!("{} by {}{note}", decision_label(decision), actor(&decision.source, None))
}

fn subject(service: &Option<ServiceName>, group: &Option<GroupName>) -> String {
    group.as_ref().map_or_else(|| or_dash(service.as_ref()), |group| format!("group {group}"))
}

fn row(
    DecisionDifference { at, service, queue, group, was, would_be }: &DecisionDifference,
) -> [String; 6] {
    let reason = would_be.as_ref().or(was.as_ref()).map(|decision| {
        match signal_values(&decision.signals).join(", ") {
            signals if signals.is_empty() => decision.reason.clone(),
            signals => format!("{} ({signals})", decision.reason),
        }
    });
    let [was, would_be] = [was, would_be].map(|side| or_dash(side.as_ref().map(describe)));
    [
        timestamp(*at),
        subject(service, group),
        or_dash(queue.as_ref()),
        was,
        would_be,
        or_dash(reason),
    ]
}

fn text(Output { from, to, report, notes }: &Output) -> String {
    let at_start = report.at_start.iter().map(|one| {
        let [was, would_be] = [&one.was, &one.would_be].map(|side| or_dash(side.as_ref()));
        let (service, queue) = (subject(&one.service, &one.group), or_dash(one.queue.as_ref()));
        ["at the start".into(), service, queue, was, would_be, "decided in the warm-up".into()]
    });
    let rows = at_start.chain(report.differences.iter().map(row));
    let mut summary = format!(
        "{} from {} to {}. There {}; there would be {}.",
        match report.difference_count + report.at_start.len() {
            0 => "No difference".into(),
            count => pluralize(count, "difference", "differences"),
        },
        timestamp(*from),
        timestamp(*to),
        match report.decisions_were {
            1 => "was 1 decision".into(),
            count => format!("were {count} decisions"),
        },
        report.decisions_would_be
    );
    if report.difference_count > report.differences.len() {
        summary += " Only the earliest are listed; see --limit.";
    }
    let notes: Vec<_> = notes.iter().map(|note| format!("- {}", sanitize(note))).collect();
    let table = table(["TIME", "SERVICE", "QUEUE", "WAS", "WOULD BE", "REASON"], rows);
    table.into_iter().chain([summary, notes.join("\n")]).collect::<Vec<_>>().join("\n\n")
}
