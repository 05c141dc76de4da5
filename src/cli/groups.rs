//! `weir groups` prints the lag of consumer groups.

use anyhow::{Result, bail};

use super::api_client::ApiClient;
use super::output::{fields, is_terminal_control, lag, or_dash, print, print_json, table};
use crate::api::fleet::FleetView;
use crate::api::wording::{fleet_warning, rounded, suggestion};
use crate::events::{GroupLag, GroupName, GroupStatus, Millis};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir groups
  weir groups --status stalled --json
  weir groups orders")]
pub struct Args {
    /// Show this group's partitions
    group: Option<GroupName>,
    /// Only groups that are ok, growing, stalled, stopped, rewound, paused or unknown
    #[arg(long, conflicts_with = "group")]
    status: Option<GroupStatus>,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(Args { group, status, json, api }: Args) -> Result<()> {
    let mut query = vec![("sort", "worst".to_owned())];
    query.extend(status.map(|status| ("status", status.to_string())));
    let all = async || api.get::<Vec<GroupLag>>(&["groups"], &query).await;
    let mut parts = if let Some(name) = &group {
        let Some(group) = api.find::<GroupLag>(&["groups", name]).await? else {
            let suggestion = suggestion(name, all().await?.iter().map(|one| one.group.as_str()));
            bail!("no group {name:?} has been measured{suggestion}");
        };
        if json {
            return print_json(&group);
        }
        detail(&group)
    } else if json {
        return print_json(&all().await?);
    } else {
        let none =
            "None. Weir watches every group that it may describe, unless lag.groups narrows that.";
        vec![overview(&all().await?).or(Some(none.into()))]
    };
    let fleet: FleetView = api.get(&["status"], &[]).await?;
    // A warning comes first if Weir's figures are stale, or it is behind on the overrides.
    parts.insert(0, fleet_warning(&fleet, jiff::Timestamp::now().as_millisecond()));
    print(parts)
}

fn duration(ms: Option<u64>) -> String {
    or_dash(ms.map(|ms| rounded(ms as Millis)))
}

/// Quotes an id with invisible characters, so that it cannot pass for another.
pub fn group_id(id: &str) -> String {
    if id.trim() != id || id.contains(is_terminal_control) {
        format!("{id:?}")
    } else {
        id.to_owned()
    }
}

fn rate(per_second: Option<f64>) -> String {
    or_dash(per_second.map(|rate| format!("{rate:.1}/s")))
}

const HEADER: [&str; 10] = [
    "GROUP",
    "STATUS",
    "LAG",
    "AGE",
    "DRAINS IN",
    "TYPE",
    "MEMBERS",
    "PRODUCED",
    "CONSUMED",
    "REASON",
];

fn cells(one: &GroupLag) -> [String; 10] {
    [
        group_id(&one.group),
        one.status.to_string(),
        lag(one.lag, one.upper_bound),
        duration(one.age_ms),
        duration(one.drain_ms),
        or_dash(one.group_type),
        or_dash(one.members),
        rate(one.produce_rate),
        rate(one.consume_rate),
        one.reason.clone(),
    ]
}

fn overview(all: &[GroupLag]) -> Option<String> {
    table(HEADER, all.iter().map(cells))
}

fn detail(group: &GroupLag) -> Vec<Option<String>> {
    let rows = group.partitions.iter().map(|one| {
        [
            one.topic.clone(),
            one.partition.to_string(),
            one.status.to_string(),
            or_dash(one.committed),
            or_dash(one.end),
            lag(one.lag, one.upper_bound),
            duration(one.age_ms),
        ]
    });
    let lost = group.lost.filter(|lost| *lost > 0);
    vec![
        overview(std::slice::from_ref(group)),
        fields([
            ("Retention deletes in", group.retention_ms.map(|ms| duration(Some(ms)))),
            ("Deleted unread", lost.map(|lost| lost.to_string())),
            ("Partial", group.partial.then(|| "some partitions could not be read".into())),
        ]),
        table(["TOPIC", "PARTITION", "STATUS", "COMMITTED", "END", "LAG", "AGE"], rows),
    ]
}
