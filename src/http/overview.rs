//! The routes that look over the whole fleet. They read its digests, and never its instances.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::answers::{OverridePage, RulePage, RuleRow};
use super::paging::{Slice, USUAL_ROWS};
use super::queries::{Asked, Search, Term, allows, allows_some};
use super::{App, Problem, Shared, alarms};
use crate::api::fleet::{FleetView, RuleState, RuleView, Severity};
use crate::api::overview::{FleetSummary, Overview};
use crate::api::summary::ServiceSummary;
use crate::api::view::Table;
use crate::domain::dead_letters::LetterShardView;
use crate::domain::delivery::letter_shards;
use crate::domain::rules::Rule;
use crate::events::{Command, ServiceName, ServiceStatus};
use crate::store::Unavailable;

const USUAL_SERVICES: usize = 50;

pub async fn survey(app: &App) -> Result<FleetSummary, Problem> {
    let mut all = app.store.named(Table::Fleet).await?;
    let fleet = all.remove(FleetView::NAME).ok_or(Unavailable::Filling)?;
    // Ten thousand services take long enough to hold up the alarms that share these threads.
    let parsed = tokio::task::spawn_blocking(move || {
        let services = all.values().map(|json| serde_json::from_str(json));
        let (fleet, services) =
            (serde_json::from_str(&fleet)?, services.collect::<Result<_, _>>()?);
        Ok::<_, Unavailable>(FleetSummary { fleet, services })
    });
    Ok(parsed.await??)
}

pub fn is_found(ServiceSummary { row, terms, .. }: &ServiceSummary, search: &Search) -> bool {
    search.finds(&[&row.name, row.description.as_deref().unwrap_or_default(), terms])
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OverviewQuery {
    /// Words in a service's name, its description, or the names of its queues and groups.
    q: Option<Term>,
    status: Option<ServiceStatus>,
    /// Whether its severity is `critical` or `warning`.
    attention: Option<bool>,
    /// Whether it, or one of its queues, is paused.
    paused: Option<bool>,
    offset: Option<usize>,
    /// 50 unless given.
    limit: Option<usize>,
}

/// What is wrong and what stands, with the worst services first.
#[utoipa::path(
    get, path = "/api/v1/overview", operation_id = "getOverview", tag = "fleet",
    params(OverviewQuery),
    responses((status = OK, body = Overview))
)]
pub async fn show(
    State(app): Shared,
    Asked(asked): Asked<OverviewQuery>,
) -> Result<Json<Overview>, Problem> {
    read(&app, &asked).await.map(Json)
}

pub async fn read(app: &App, asked: &OverviewQuery) -> Result<Overview, Problem> {
    let slice = Slice::new(asked.offset, asked.limit, USUAL_SERVICES)?;
    let shards: Vec<_> = letter_shards(app.delivery_shards()?).collect();
    let letters = app.shard_views(Table::LetterShard, &shards, LetterShardView::NAME);
    let (survey, letters, alarms) = tokio::join!(survey(app), letters, alarms::totals(app));
    let search = Search::new(&asked.q);
    let is_wanted = |one: &ServiceSummary| {
        allows(&asked.status, &one.row.status)
            && allows(&asked.attention, &(one.row.severity <= Severity::Warning))
            && allows(&asked.paused, &!one.pauses.is_empty())
            && is_found(one, &search)
    };
    let all = survey?.overview(letters.ok(), alarms.ok(), is_wanted, app.clock.now());
    Ok(Overview { services: slice.of(all.services), ..all })
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OverrideQuery {
    service: Option<ServiceName>,
    /// A part of the service's name, in any case.
    #[serde(alias = "service_contains")]
    service_contains: Option<Term>,
    command: Option<Command>,
    offset: Option<usize>,
    limit: Option<usize>,
}

/// The overrides that stand, the newest first.
#[utoipa::path(
    get, path = "/api/v1/overrides", operation_id = "listOverrides", tag = "decisions",
    params(OverrideQuery),
    responses((status = OK, body = OverridePage))
)]
pub async fn overrides(
    State(app): Shared,
    Asked(asked): Asked<OverrideQuery>,
) -> Result<Json<OverridePage>, Problem> {
    let slice = Slice::new(asked.offset, asked.limit, USUAL_ROWS)?;
    let survey = survey(&app).await?;
    let (mut all, service_part) = (survey.overrides(), Search::new(&asked.service_contains));
    all.retain(|one| {
        allows_some(&asked.service, &one.order.service)
            && service_part.finds(&[one.order.service.as_deref().unwrap_or_default()])
            && allows(&asked.command, &one.order.command)
    });
    let total = all.len();
    Ok(Json(OverridePage { total, overrides: slice.of(all).into_iter().cloned().collect() }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RuleQuery {
    service: Option<ServiceName>,
    state: Option<RuleState>,
    /// Words in its name, its service or its condition.
    q: Option<Term>,
    offset: Option<usize>,
    limit: Option<usize>,
}

/// Every rule, and each policy that wants something. Those that fire come first.
#[utoipa::path(
    get, path = "/api/v1/rules", operation_id = "listRules", tag = "decisions",
    params(RuleQuery),
    responses((status = OK, body = RulePage))
)]
pub async fn rules(
    State(app): Shared,
    Asked(asked): Asked<RuleQuery>,
) -> Result<Json<RulePage>, Problem> {
    use RuleState::*;
    let slice = Slice::new(asked.offset, asked.limit, USUAL_ROWS)?;
    let (search, settings) = (Search::new(&asked.q), app.settings()?);
    let mut all = rule_rows(survey(&app).await?, &settings.rules);
    all.retain(|RuleRow { rule, service, .. }| {
        allows(&asked.service, service)
            && allows(&asked.state, &rule.state)
            && search.finds(&[&rule.name, service, rule.when.as_deref().unwrap_or_default()])
    });
    all.sort_by_cached_key(|RuleRow { rule, .. }| {
        let order = [Firing, Trying, Pending, Disabled, Frozen, NoData, Quiet];
        (order.iter().position(|state| *state == rule.state), rule.name.clone())
    });
    Ok(Json(RulePage { total: all.len(), rules: slice.of(all) }))
}

fn rule_rows(FleetSummary { fleet, services }: FleetSummary, rules: &[Rule]) -> Vec<RuleRow> {
    let idle: BTreeSet<_> = fleet.idle_rules.iter().collect();
    let row = |service: &ServiceName, view: RuleView, rule: Option<&Rule>| RuleRow {
        service: service.clone(),
        queue: rule.and_then(|rule| rule.queue.clone()),
        action: rule.map(|rule| rule.action),
        consumers: rule.and_then(|rule| rule.consumers),
        idle: idle.contains(&view.name),
        rule: view,
    };
    let mut unseen: BTreeMap<_, _> = rules.iter().map(|rule| (&rule.name, rule)).collect();
    let mut rows = Vec::new();
    for digest in services {
        for view in digest.rules {
            let rule = unseen.remove(&view.name);
            rows.push(row(&digest.row.name, view, rule));
        }
    }
    let freeze = fleet.overrides.iter().find(|one| one.order.command == Command::Freeze);
    rows.extend(unseen.into_values().map(|rule| {
        let mut standing = fleet.overrides.iter();
        let disabling = standing.find(|one| one.order.rule.as_ref() == Some(&rule.name));
        let view = RuleView {
            name: rule.name.clone(),
            state: match (disabling, freeze) {
                (Some(_), _) => RuleState::Disabled,
                (None, Some(_)) => RuleState::Frozen,
                (None, None) => RuleState::NoData,
            },
            held_by: disabling.or(freeze).cloned(),
            since: None,
            when: Some(rule.when.source().into()),
            dry_run: rule.dry_run,
            holds: None,
            signals: BTreeMap::new(),
        };
        row(&rule.service, view, Some(rule))
    }));
    rows
}
