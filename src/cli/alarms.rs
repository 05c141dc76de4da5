//! `weir alarms` prints the list of alarms, the steps of one alarm, or the health of the
//! *receivers*, which are the webhooks and topics that Weir delivers alarms to.

use anyhow::{Result, bail};

use super::api_client::ApiClient;
use super::output::{fields, millis, or_dash, print, print_json, table};
use super::paging::{Paging, more};
use crate::api::alarms::AlarmView;
use crate::api::described::{DeliveryResult, DescribedAlarm, describe_failure, skip_reason};
use crate::api::queries::AlarmQuery;
use crate::api::responses::{AlarmPage, AlarmSummary};
use crate::api::wording::{pluralize, rounded, staleness, timestamp};
use crate::domain::alarms::{AlarmState, MAX_RECENT};
use crate::domain::delivery::AlarmFigures;
use crate::events::{
    DestinationName, MessageId, Millis, Priority, ReceiverName, SenderId, SignalCode, Span,
};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  weir alarms
  weir alarms --escalated --group fire
  weir alarms show a-1-9f3c2e71b0a4
  weir alarms receivers --json"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the undelivered alarms, then those that have recently ended; this is the default
    List(Box<List>),
    /// Show one alarm, with the time of each step and the result at each receiver
    Show {
        /// The alarmId, or the messageId if only one alarm has it
        id: MessageId,
        #[command(flatten)]
        common: Common,
    },
    /// Show the health of each receiver
    Receivers(Common),
}

#[derive(clap::Args)]
struct Common {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

#[derive(clap::Args)]
struct List {
    /// Only alarms that are in this state now: received, processing, escalated, dispatched or abandoned
    #[arg(long)]
    state: Option<AlarmState>,
    /// Only alarms that were ever escalated, even if they have been delivered since
    #[arg(long)]
    escalated: bool,
    /// Only alarms of this priority: urgent or normal
    #[arg(long)]
    priority: Option<Priority>,
    /// Only alarms with this message id
    #[arg(long)]
    message: Option<MessageId>,
    /// Only alarms from this sender
    #[arg(long)]
    sender: Option<SenderId>,
    /// Only alarms with this signal code
    #[arg(long)]
    signal: Option<SignalCode>,
    /// Only alarms of this destination group
    #[arg(long)]
    group: Option<DestinationName>,
    /// Only alarms for which this receiver has been tried
    #[arg(long)]
    receiver: Option<ReceiverName>,
    /// Only alarms received since this time: 10m, 'yesterday 03:00', '2026-12-25 10:00' or RFC 3339
    #[arg(long, value_parser = super::time::parse)]
    since: Option<String>,
    /// Only alarms received before this time
    #[arg(long, value_parser = super::time::parse)]
    until: Option<String>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        None => list(args.list).await,
        Some(Command::List(args)) => list(*args).await,
        Some(Command::Show { id, common: Common { json, api } }) => {
            let alarm = find(&api, id).await?;
            if json {
                return print_json(&alarm);
            }
            let stale = staleness(summary(&api).await?.at, now());
            print([stale, details(&alarm), steps(&alarm.view), deliveries(&alarm.view)])
        }
        Some(Command::Receivers(Common { json, api })) => {
            let all = summary(&api).await?;
            if json {
                return print_json(&all);
            }
            let none = "No receiver is configured; each is an [[alarms.receiver]].";
            let rows = receivers(&all.figures).or(Some(none.into()));
            print([staleness(all.at, now()), rows, Some(backlog(&all.figures))])
        }
    }
}

fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

pub async fn summary(api: &ApiClient) -> Result<AlarmSummary> {
    api.get(&["alarms", "summary"], &[]).await
}

/// Reads as many pages of the alarms that match `query` as `paging` asks for.
async fn matching(api: &ApiClient, query: AlarmQuery, paging: Paging) -> Result<AlarmPage> {
    let page = async |limit, cursor| {
        let query = AlarmQuery { limit: Some(limit), cursor, ..query.clone() };
        let AlarmPage { alarms, next } = api.get_with(&["alarms"], &query).await?;
        Ok((alarms, next))
    };
    let (alarms, next) = paging.collect(page).await?;
    Ok(AlarmPage { alarms, next })
}

async fn list(args: List) -> Result<()> {
    let query = AlarmQuery {
        state: args.state,
        escalated: args.escalated.then_some(true),
        priority: args.priority,
        message_id: args.message,
        sender_id: args.sender,
        signal_code: args.signal,
        destination_group: args.group,
        receiver: args.receiver,
        since: args.since,
        until: args.until,
        ..AlarmQuery::default()
    };
    let Common { json, api } = args.common;
    let page = matching(&api, query, args.paging).await?;
    if json {
        return print_json(&page);
    }
    // An alarm's `notice` is the body that its receivers get.
    let rows = page.alarms.iter().map(|DescribedAlarm { view: alarm, .. }| {
        let (notice, delivered) = (&alarm.notice, alarm.receivers.iter());
        let delivered =
            delivered.filter(|one| one.delivered_at.is_some()).map(|one| one.receiver.to_string());
        let is_late = notice.escalated && alarm.state == AlarmState::Dispatched;
        [
            notice.alarm_id.clone(),
            format!("{}{}", alarm.state, if is_late { " (escalated)" } else { "" }),
            notice.signal_code.to_string(),
            notice.sender_id.to_string(),
            or_dash(notice.destination_group.as_ref()),
            timestamp(notice.received_at),
            alarm.attempts.to_string(),
            or_dash(delivered.reduce(|all, name| all + ", " + &name)),
        ]
    });
    let header =
        ["ALARM", "STATE", "SIGNAL", "SENDER", "GROUP", "RECEIVED", "ATTEMPTS", "DELIVERED TO"];
    let rows = table(header, rows).or(Some("No alarm matches.".into()));
    let all = summary(&api).await?;
    let scope = match args.state {
        Some(AlarmState::Escalated) => Some(
            "--escalated also lists the escalated alarms that have since been delivered.".into(),
        ),
        Some(AlarmState::Received | AlarmState::Processing) => None,
        _ => Some(format!(
            "Past their TTL, only the last {MAX_RECENT} alarms and the last {MAX_RECENT} escalated \
             ones are kept; the outcomes topic has all."
        )),
    };
    let rest = page.next.map(more).or(scope);
    print([staleness(all.at, now()), rows, rest, Some(backlog(&all.figures))])
}

/// Finds an alarm by the id that Weir gave it, or else by the sender's message id if only one alarm
/// has that.
async fn find(api: &ApiClient, id: MessageId) -> Result<DescribedAlarm> {
    // An alarm id is a message id followed by 12 hex digits, as in `a-1-9c54da1a3194`.
    let is_digest = |tail: &str| tail.len() == 12 && tail.bytes().all(|c| c.is_ascii_hexdigit());
    if id.rsplit_once('-').is_some_and(|(_, tail)| is_digest(tail))
        && let Some(alarm) = api.find(&["alarms", &id]).await?
    {
        return Ok(alarm);
    }
    let query = AlarmQuery { message_id: Some(id.clone()), ..AlarmQuery::default() };
    let mut found =
        matching(api, query, Paging { limit: 2.try_into()?, cursor: None }).await?.alarms;
    match found.pop() {
        None => bail!(
            "no alarm {id:?} is undelivered or has recently ended; the outcomes topic has older ones"
        ),
        Some(alarm) if found.is_empty() => Ok(alarm),
        Some(_) => {
            bail!("several alarms have the message id {id:?}; --message lists them by alarmId")
        }
    }
}

fn details(DescribedAlarm { view: alarm, summary, .. }: &DescribedAlarm) -> Option<String> {
    let notice = &alarm.notice;
    // The criteria index says which of the sending device's criteria was met. A round lasts one
    // TTL.
    fields([
        ("Alarm", Some(notice.alarm_id.clone())),
        ("State", Some(alarm.state.to_string())),
        ("Delivery", Some(summary.clone())),
        ("Escalated", alarm.escalation_reason.clone()),
        ("Abandoned", alarm.abandon_reason.clone()),
        ("Message", Some(notice.message_id.to_string())),
        ("Signal", Some(notice.signal_code.to_string())),
        ("Sender", Some(notice.sender_id.to_string())),
        ("Criteria", notice.criteria_index.map(|index| index.to_string())),
        ("Text", notice.text.clone()),
        ("Group", Some(notice.destination_group.as_deref().unwrap_or("none: no route").into())),
        ("Priority", Some(notice.priority.to_string())),
        ("TTL", Some(format!("{}, in round {}", Span::from_millis(alarm.ttl_ms), alarm.round))),
    ])
}

fn steps(alarm: &AlarmView) -> Option<String> {
    let start = alarm.notice.received_at;
    let steps = [
        (Some(start), AlarmState::Received),
        (alarm.processing_at, AlarmState::Processing),
        (alarm.escalated_at, AlarmState::Escalated),
        (alarm.dispatched_at, AlarmState::Dispatched),
        (alarm.abandoned_at, AlarmState::Abandoned),
    ];
    let mut steps: Vec<_> = steps.into_iter().filter_map(|(at, step)| Some((at?, step))).collect();
    steps.sort_by_key(|(at, _)| *at);
    let row = |(at, step): (Millis, AlarmState)| {
        [step.to_string(), timestamp(at), millis((at - start) as f64)]
    };
    table(["STEP", "TIME", "AFTER"], steps.into_iter().map(row))
}

fn deliveries(alarm: &AlarmView) -> Option<String> {
    let rows = alarm.receivers.iter().map(|one| {
        let result = DeliveryResult::of(one);
        // An `unreported` attempt was open when the alarm ended, and has no result yet.
        let started_at = one.open.or(one.unreported).map(|attempt| attempt.since);
        let since = one.delivered_at.or(started_at).or(one.failure.as_ref().map(|last| last.at));
        let error = or_dash(one.failure.as_ref().map(|last| describe_failure(&last.result)));
        let (name, since) = (one.receiver.to_string(), or_dash(since.map(timestamp)));
        [name, result.to_string(), since, one.failures.to_string(), error]
    });
    let skipped = alarm
        .skipped
        .iter()
        .map(|one| [one.receiver.to_string(), timestamp(one.at), skip_reason(one.cause).into()]);
    let tables = [
        table(["RECEIVER", "STATE", "SINCE", "FAILURES", "LAST ERROR"], rows),
        table(["SKIPPED", "TIME", "BECAUSE"], skipped),
    ];
    tables.into_iter().flatten().reduce(|all, next| all + "\n\n" + &next)
}

fn receivers(figures: &AlarmFigures) -> Option<String> {
    let rows = figures.receivers.iter().map(|(name, one)| {
        let [open, succeeded, failed] =
            [one.open, one.succeeded, one.failed].map(|n| n.to_string());
        let (latency, error) = (or_dash(one.latency_ms.map(millis)), or_dash(one.error.as_ref()));
        [name.to_string(), one.status.to_string(), open, latency, succeeded, failed, error]
    });
    table(["RECEIVER", "STATUS", "UNDER WAY", "LATENCY", "SUCCEEDED", "FAILED", "ERROR"], rows)
}

/// Says in a sentence how many alarms are undelivered.
pub fn backlog(figures: &AlarmFigures) -> String {
    if figures.waiting == 0 {
        return "No alarm is undelivered.".into();
    }
    let overflow = match figures.overflow {
        0 => String::new(),
        count => format!(" Not listed, and waiting in Kafka for room: {count}."),
    };
    format!(
        "{} undelivered, {} of them escalated; the oldest is {} old.{overflow}",
        pluralize(figures.waiting as usize, "alarm is", "alarms are"),
        figures.escalated,
        rounded(figures.oldest_age_ms as Millis)
    )
}
