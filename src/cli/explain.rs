//! `weir explain` prints why a service is in its state, and the commands that would undo that. For
//! a consumer group, it prints the state of each rule that watches the group.

use anyhow::{Context, Result};
use serde::Serialize;

use super::api_client::ApiClient;
use super::output::{is_terminal_control, print, print_json, sanitize};
use crate::api::cluster::ClusterView;
use crate::api::explain::{Explainer, group_rule, moves};
use crate::api::fleet::{FleetView, QueueView, RuleView, ServiceView};
use crate::api::peek::{is_stuck, stuck_partitions};
use crate::api::queries::MAX_PAGE_ROWS;
use crate::api::rules::RulePage;
use crate::api::undo::suggestions;
use crate::api::wording::fleet_warning;
use crate::domain::machine::to_json;
use crate::events::{GroupLag, GroupName, Millis, ServiceName};
use crate::events::{Override, Topic};

#[derive(clap::Args)]
pub struct Args {
    /// The service to explain
    #[arg(required_unless_present = "group")]
    service: Option<ServiceName>,
    /// Explain this consumer group, and the rules that watch it
    #[arg(long, conflicts_with = "service")]
    group: Option<GroupName>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The brokers to name in the kcat lines [default: those of the running Weir]
    #[arg(long, env = "WEIR_BROKERS")]
    brokers: Option<String>,
    /// The topics' prefix, for the kcat lines [default: that of the running Weir]
    #[arg(long, env = "WEIR_PREFIX")]
    prefix: Option<String>,
    #[command(flatten)]
    api: ApiClient,
}

/// An override that would undo something. `to` says what it does, and `kcat` sends it.
#[derive(Serialize)]
struct Undo {
    to: String,
    #[serde(rename = "override")]
    request: Override,
    kcat: String,
}

/// Returns the shell command that sends an override with kcat.
fn kcat_line(cluster: &ClusterView, request: &Override) -> String {
    // A JSON escape preserves a character that a shell or a terminal would act on.
    let escape = |c: char| match c {
        c if c == '\'' || is_terminal_control(c) => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    let json = String::from_utf8_lossy(&to_json(request)).into_owned();
    let json: String = json.chars().map(escape).collect();
    format!("printf '%s\\n' '{json}' | {}", cluster.kcat(Topic::Overrides))
}

#[derive(Serialize)]
struct Explanation<'a> {
    at: Millis,
    /// Says that the figures are stale, or that Weir is behind on its inputs.
    warning: Option<String>,
    service: Part<'a, ServiceView>,
    queues: Vec<Part<'a, QueueView>>,
    rules: Vec<Part<'a, RuleView>>,
    undo: Vec<Undo>,
}

/// The sentences about one thing, headline first, and the view that they come from.
#[derive(Serialize)]
struct Part<'a, T> {
    #[serde(rename = "says")]
    sentences: Vec<String>,
    view: &'a T,
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(group) = &args.group {
        return explain_group(group, &args).await;
    }
    let service = args.api.service(args.service.as_deref().context("no service is named")?).await?;
    let fleet: FleetView = args.api.get(&["status"], &[]).await?;
    let mut cluster: ClusterView = args.api.get(&["cluster"], &[]).await?;
    cluster.brokers = args.brokers.unwrap_or(cluster.brokers);
    cluster.prefix = args.prefix.unwrap_or(cluster.prefix);
    let explainer = Explainer { service: &service, fleet: &fleet };
    let mut queues = Vec::new();
    for view in &service.queues {
        let mut sentences = explainer.queue(view);
        if let Some(name) = &view.group {
            sentences.extend(moves(name, &fleet));
            // A token may lack a group that its service shares with another team's.
            if is_stuck(view.status)
                && let Ok(group) = args.api.get(&["groups", name], &[]).await
            {
                sentences.extend(stuck_partitions(&group));
            }
        }
        queues.push(Part { sentences, view });
    }
    let explanation = Explanation {
        at: fleet.at,
        warning: fleet_warning(&fleet, jiff::Timestamp::now().as_millisecond()),
        service: Part { sentences: explainer.service(), view: &service },
        queues,
        rules: service
            .rules
            .iter()
            .map(|view| Part { sentences: explainer.rule(view), view })
            .collect(),
        undo: suggestions(explainer)
            .into_iter()
            .map(|(to, request)| Undo { to, kcat: kcat_line(&cluster, &request), request })
            .collect(),
    };
    if args.json { print_json(&explanation) } else { print([Some(explanation.text())]) }
}

async fn explain_group(name: &GroupName, Args { api, json, .. }: &Args) -> Result<()> {
    let group: GroupLag = api.get(&["groups", name], &[]).await?;
    let fleet: FleetView = api.get(&["status"], &[]).await?;
    let query = [("group", name.to_string()), ("limit", MAX_PAGE_ROWS.to_string())];
    let RulePage { rules, .. } = api.get(&["rules"], &query).await?;
    let warning = fleet_warning(&fleet, jiff::Timestamp::now().as_millisecond());
    let mut sentences = vec![format!("Group {name} is {}: {}.", group.status, group.reason)];
    sentences.extend(moves(name, &fleet));
    sentences.extend(stuck_partitions(&group));
    sentences.extend(rules.is_empty().then(|| "No rule with `group` selects it.".into()));
    let group = Part { sentences, view: &group };
    let rules = rules.iter().map(|view| Part { sentences: group_rule(view, &fleet), view });
    if *json {
        let rules = Vec::from_iter(rules);
        return print_json(
            &serde_json::json!({"at": fleet.at, "warning": warning, "group": group, "rules": rules}),
        );
    }
    let rules = rules.map(|rule| Some(paragraph(rule.sentences)));
    print([warning, Some(paragraph(group.sentences))].into_iter().chain(rules))
}

fn paragraph(lines: Vec<String>) -> String {
    lines.iter().map(|line| sanitize(line)).collect::<Vec<_>>().join("\n  ")
}

impl Explanation<'_> {
    fn text(self) -> String {
        let undo = self.undo.into_iter().map(|undo| vec![format!("To {}:", undo.to), undo.kcat]);
        let paragraphs = (self.warning.into_iter().map(|warning| vec![warning]))
            .chain([self.service.sentences])
            .chain(self.queues.into_iter().map(|queue| queue.sentences))
            .chain(self.rules.into_iter().map(|rule| rule.sentences))
            .chain(undo);
        paragraphs.map(paragraph).collect::<Vec<_>>().join("\n\n")
    }
}
