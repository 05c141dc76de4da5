//! `weir metrics` prints business metrics, the timings of events such as orders, over a range of
//! time.

use anyhow::Result;

use super::api_client::ApiClient;
use super::output::{millis, or_dash, print, print_json, table};
use super::range::Range;
use super::trace;
use crate::api::metrics::MetricRange;
use crate::api::wording::timestamp;
use crate::events::{Distribution, MetricWindow};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show this event type's steps and slowest events
    event_type: Option<String>,
    /// Only the windows of this owner type
    #[arg(long)]
    owner_type: Option<String>,
    /// Only the events without an owner type, for an event type that is grouped by owner type
    #[arg(long, conflicts_with = "owner_type")]
    no_owner_type: bool,
    #[command(flatten)]
    range: Range,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the events of one correlation id, owner or user, from Kafka
    Trace(trace::Args),
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(Command::Trace(args)) = args.command {
        return trace::run(args).await;
    }
    let (since, from) = args.range.start();
    let query = [
        ("since", since.map(|span| span.to_string())),
        ("from", from.map(Into::into)),
        ("to", args.range.to.clone()),
        ("ownerType", args.owner_type),
        ("noOwnerType", args.no_owner_type.then(|| "true".into())),
    ];
    let query: Vec<_> = query.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let path: Vec<&str> = ["metrics"].into_iter().chain(args.event_type.as_deref()).collect();
    let json: Box<serde_json::value::RawValue> = args.api.get(&path, &query).await?;
    if args.json {
        return print_json(&json);
    }
    let range: MetricRange = serde_json::from_str(json.get())?;
    let is_merged = args.event_type.is_some() && !args.no_owner_type;
    let mut parts = vec![
        overview(&range, if is_merged { "all owner types" } else { "no owner type" })
            .or(Some("No window in that range has closed with events in it.".into())),
    ];
    if let (Some(_), [whole]) = (args.event_type, &range.metrics[..]) {
        parts.extend(detail(whole));
    }
    parts.push((!range.complete).then(|| {
        "The start of that range is no longer kept; the metric-windows topic has it.".into()
    }));
    parts.push(range.metrics.iter().any(|window| window.incomplete).then(|| {
        "Events may be missing, because a partition of the metrics topic is behind or a window was published early for room.".into()
    }));
    print(parts)
}

/// Formats the mean, p50, p90, p95, p99 and maximum of a distribution.
fn times(of: Option<&Distribution>) -> [String; 6] {
    let figures = of.map(|of| [of.mean, of.p50, of.p90, of.p95, of.p99, of.max]);
    std::array::from_fn(|index| or_dash(figures.map(|figures| millis(figures[index]))))
}

/// Formats the table of event types. An event type may have a row for each owner type, which is the
/// kind of entity that its events happened to. `unnamed` labels the row of such an event type that
/// names no owner type.
fn overview(range: &MetricRange, unnamed: &str) -> Option<String> {
    let rows = range.metrics.iter().map(|window| {
        let unnamed = range.grouped.contains(&window.event_type).then_some(unnamed);
        let owner = window.owner_type.as_deref().or(unnamed);
        let name = owner.map_or(window.event_type.to_string(), |owner| {
            format!("{} ({owner})", window.event_type)
        });
        // The burn rate is the share of slow events, divided by the share that is allowed.
        let objective = window.objective.map(|of| {
            format!(
                "{:.2}% within {}, burn {:.1}",
                of.ratio * 100.0,
                millis(of.threshold_ms),
                of.burn_rate
            )
        });
        let [mean, p50, p90, p95, p99, max] = times(window.duration.as_ref());
        [name, window.count.to_string(), mean, p50, p90, p95, p99, max, or_dash(objective)]
    });
    table(["EVENT TYPE", "COUNT", "MEAN", "P50", "P90", "P95", "P99", "MAX", "OBJECTIVE"], rows)
}

fn detail(window: &MetricWindow) -> [Option<String>; 2] {
    let mut steps = Vec::from_iter(&window.steps);
    steps.sort_by(|(_, one), (_, other)| other.max.total_cmp(&one.max));
    let steps = steps.into_iter().map(|(name, step)| {
        let [mean, p50, p90, p95, p99, max] = times(Some(step));
        [name.clone(), step.count.to_string(), mean, p50, p90, p95, p99, max]
    });
    let slowest = window.slowest.iter().map(|event| {
        let [id, owner, correlation, user] =
            [&event.id, &event.owner_id, &event.correlation_id, &event.user_id]
                .map(|id| or_dash(id.as_ref()));
        [millis(event.duration), timestamp(event.timestamp), id, owner, correlation, user]
    });
    [
        table(["STEP", "COUNT", "MEAN", "P50", "P90", "P95", "P99", "MAX"], steps),
        table(["SLOWEST", "TIME", "ID", "OWNER", "CORRELATION", "USER"], slowest),
    ]
}
