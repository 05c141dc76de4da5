//! `weir rules` prints what each rule selects, and where it fires.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::api_client::ApiClient;
use super::output::{or_dash, print, print_json, table};
use crate::api::fleet::{FleetView, RuleState};
use crate::api::rules::{RulePage, RuleRow};
use crate::api::wording::{dry_run_suffix, fleet_warning, rule_details, target};
use crate::domain::rates::per_second;
use crate::events::{GroupName, RuleName, ServiceName};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir rules
  weir rules db-down --state firing
  weir rules --service orders --json")]
pub struct Args {
    /// List each service that this rule selects, or each group that is not quiet
    rule: Option<RuleName>,
    /// Only the rules that select this service
    #[arg(long)]
    service: Option<ServiceName>,
    /// Only the rules that watch this consumer group
    #[arg(long, conflicts_with = "service")]
    group: Option<GroupName>,
    /// Only rules that are firing, trying, pending, quiet, no-data, frozen or disabled
    #[arg(long)]
    state: Option<RuleState>,
    /// The most rows to list, up to 1000
    #[arg(long, default_value = "50")]
    limit: NonZeroUsize,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(Args { rule, service, group, state, limit, json, api }: Args) -> Result<()> {
    let mut query = vec![("limit", limit.to_string())];
    query.extend(rule.map(|rule| ("rule", rule.to_string())));
    query.extend(service.map(|service| ("service", service.to_string())));
    query.extend(group.map(|group| ("group", group.to_string())));
    query.extend(state.map(|state| ("state", state.to_string())));
    let page: RulePage = api.get(&["rules"], &query).await?;
    if json {
        return print_json(&page);
    }
    let fleet: FleetView = api.get(&["status"], &[]).await?;
    let more = page.total - page.rules.len();
    let rows = table(["RULE", "FOR", "DOES", "STATE", "DETAILS"], page.rules.iter().map(cells));
    print([
        fleet_warning(&fleet, jiff::Timestamp::now().as_millisecond()),
        rows.or(Some("No rule matches.".into())),
        (more > 0).then(|| format!("For {more} more, raise --limit, or filter with --state.")),
    ])
}

fn cells(row: &RuleRow) -> [String; 5] {
    let action = match row.consumers {
        Some(total) => format!("scale to {total}"),
        None if let Some(rate) = row.rate => format!("throttle to {}", per_second(rate)),
        None => or_dash(row.action),
    };
    let details = match &row.matches {
        Some(matches) => matches.summary.clone(),
        None if row.idle => "not known to Weir".into(),
        None => rule_details(&row.rule),
    };
    [
        row.rule.name.to_string(),
        target(Some(&row.service), row.queue.as_deref(), None),
        action + dry_run_suffix(row.rule.dry_run),
        row.rule.state.to_string(),
        details,
    ]
}
