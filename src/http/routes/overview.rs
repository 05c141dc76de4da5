//! The routes that cover the *fleet*, which is all services together. They read a short summary of
//! each service, and never its instances.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::alarms;
use crate::api::concerns::DescribedOverview;
use crate::api::fleet::{RuleState, Severity};
use crate::api::letters::LetterShardView;
use crate::api::overview::{FleetFigures, Overview};
use crate::api::queries::{NonBlank, WordSearch, passes, passes_optional};
use crate::api::responses::OverridePage;
use crate::api::rules::{RulePage, RuleRow, rows_of_group, rule_rows};
use crate::api::scope::Scope;
use crate::api::summary::ServiceSummary;
use crate::api::view::Table;
use crate::domain::delivery::{abbreviate, letter_shards};
use crate::events::limits::TEXT_BYTES;
use crate::events::{Command, GroupName, Millis, RuleName, ServiceName, ServiceStatus};
use crate::http::app::{App, AppState};
use crate::http::paging::{DEFAULT_PAGE_ROWS, OffsetPage};
use crate::http::params::Params;
use crate::http::problem::Problem;

const DEFAULT_SERVICES: usize = 50;

/// Searches a service's name, description and `terms`: the names of its queues, groups and topics.
pub fn matches_search(
    ServiceSummary { row, terms, .. }: &ServiceSummary,
    search: &WordSearch,
) -> bool {
    search.matches(&[&row.name, row.description.as_deref().unwrap_or_default(), terms])
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OverviewQuery {
    /// Words that must occur in a service's name, its description, or the names of its queues and
    /// groups.
    q: Option<NonBlank>,
    /// Only services with this status.
    status: Option<ServiceStatus>,
    /// Whether the service's severity is `critical` or `warning`.
    attention: Option<bool>,
    /// Whether the service, or one of its queues, is paused.
    paused: Option<bool>,
    /// The number of services to skip.
    offset: Option<usize>,
    /// The most services to return, from 1 to 1000. The default is 50.
    limit: Option<usize>,
}

/// Returns what is wrong and which overrides are active, with the worst services first.
#[utoipa::path(
    get, path = "/api/v1/overview", operation_id = "getOverview", tag = "fleet",
    params(OverviewQuery),
    responses((status = OK, body = DescribedOverview))
)]
pub async fn show(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<OverviewQuery>,
) -> Result<Json<DescribedOverview>, Problem> {
    let page = OffsetPage::new(query.offset, query.limit, DEFAULT_SERVICES)?;
    let mut figures = read(&app).await?;
    if scope.is_limited() {
        figures = figures.part_for(&scope, &*app.settings()?);
    }
    Ok(Json(describe(figures, &query, page, app.clock.now())))
}

pub async fn read(app: &App) -> Result<FleetFigures, Problem> {
    let shards: Vec<_> = letter_shards(app.delivery_shards()?).collect();
    let letters = app.shard_views(Table::LetterShard, &shards, LetterShardView::NAME);
    let (summary, letters, alarms) =
        tokio::join!(app.fleet_summary(), letters, alarms::totals(app));
    Ok(FleetFigures {
        summary: summary?,
        letters: letters.ok(),
        alarms: alarms.ok(),
        reload_error: app.reload_error.borrow().clone(),
        is_limited: false,
    })
}

/// Builds the overview as it is without any parameter.
pub fn describe_all(figures: FleetFigures, now: Millis) -> DescribedOverview {
    describe(figures, &OverviewQuery::default(), OffsetPage::first(DEFAULT_SERVICES), now)
}

fn describe(
    FleetFigures { summary, letters, alarms, reload_error, is_limited }: FleetFigures,
    query: &OverviewQuery,
    page: OffsetPage,
    now: Millis,
) -> DescribedOverview {
    let search = WordSearch::new(&query.q);
    // A filter that is not given `passes` every value. Severities sort from the worst to the best.
    let is_wanted = |one: &ServiceSummary| {
        passes(&query.status, &one.row.status)
            && passes(&query.attention, &(one.row.severity <= Severity::Warning))
            && passes(&query.paused, &!one.pauses.is_empty())
            && matches_search(one, &search)
    };
    let all = summary.overview(letters, alarms, is_wanted, now);
    let config_warning = reload_error.map(|error| {
        let error = abbreviate(&error, TEXT_BYTES);
        format!("This node's config file was rejected, so its changes are not in force: {error}")
    });
    Overview { services: page.select(all.services), limited: is_limited, config_warning, ..all }
        .into()
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OverrideQuery {
    /// Only this service's overrides.
    service: Option<ServiceName>,
    /// Only overrides of services whose name contains this text, ignoring case.
    #[serde(alias = "service_contains")]
    service_contains: Option<NonBlank>,
    /// Only overrides with this command.
    command: Option<Command>,
    /// The number of rows to skip.
    offset: Option<usize>,
    /// The most rows to return, from 1 to 1000. The default is 100.
    limit: Option<usize>,
}

/// Lists the active overrides, newest first.
#[utoipa::path(
    get, path = "/api/v1/overrides", operation_id = "listOverrides", tag = "decisions",
    params(OverrideQuery),
    responses((status = OK, body = OverridePage))
)]
pub async fn overrides(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<OverrideQuery>,
) -> Result<Json<OverridePage>, Problem> {
    let offset_page = OffsetPage::new(query.offset, query.limit, DEFAULT_PAGE_ROWS)?;
    let summary = app.summary_for(&scope).await?;
    let (mut all, service_part) = (summary.overrides(), WordSearch::new(&query.service_contains));
    all.retain(|one| {
        passes_optional(&query.service, &one.request.service)
            && service_part.matches(&[one.request.service.as_deref().unwrap_or_default()])
            && passes(&query.command, &one.request.command)
    });
    let total = all.len();
    Ok(Json(OverridePage {
        total,
        overrides: offset_page.select(all).into_iter().cloned().collect(),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RuleQuery {
    /// Only the rules that select this service, with their states for it.
    service: Option<ServiceName>,
    /// Only the rules that watch this consumer group, with their states for it.
    group: Option<GroupName>,
    /// Only this rule, with a row for each service that it selects, or each group that is not quiet.
    rule: Option<RuleName>,
    /// Only rules that are in this state for any service.
    state: Option<RuleState>,
    /// Words that must occur in the rule's name, service or condition.
    q: Option<NonBlank>,
    /// The number of rows to skip.
    offset: Option<usize>,
    /// The most rows to return, from 1 to 1000. The default is 100.
    limit: Option<usize>,
}

/// Lists every rule, and each policy that asks for something. Firing ones come first.
///
/// A rule for many services has one row, unless `service` or `rule` is given.
#[utoipa::path(
    get, path = "/api/v1/rules", operation_id = "listRules", tag = "decisions",
    params(RuleQuery),
    responses((status = OK, body = RulePage))
)]
pub async fn rules(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<RuleQuery>,
) -> Result<Json<RulePage>, Problem> {
    use RuleState::*;
    let offset_page = OffsetPage::new(query.offset, query.limit, DEFAULT_PAGE_ROWS)?;
    let (search, settings) = (WordSearch::new(&query.q), app.settings()?);
    let mut summary = app.summary_for(&scope).await?;
    let mut rules = settings.rules.clone();
    if scope.is_limited() {
        let own = scope.rules(&summary.services, &settings);
        rules.retain(|rule| own.contains(&rule.name));
    }
    summary.services.retain(|service| passes(&query.service, &service.row.name));
    let mut all = match &query.group {
        Some(group) if app.store.get(Table::Groups, group).await?.is_none() => Vec::new(),
        Some(group) => rows_of_group(&summary.fleet, &rules, group),
        None => rule_rows(summary, &rules, query.service.is_some() || query.rule.is_some()),
    };
    all.retain(|row| {
        let RuleRow { rule, service, matches, .. } = row;
        query.service.as_ref().is_none_or(|only| matches.is_none() && only.as_str() == service)
            && passes(&query.rule, &rule.name)
            && query.state.is_none_or(|state| row.has_state(state))
            && search.matches(&[&rule.name, service, rule.when.as_deref().unwrap_or_default()])
    });
    all.sort_by_cached_key(|RuleRow { rule, .. }| {
        let order = [Unconfirmed, Firing, Trying, Pending, Disabled, Frozen, NoData, Quiet];
        (order.iter().position(|state| *state == rule.state), rule.name.clone())
    });
    Ok(Json(RulePage { total: all.len(), rules: offset_page.select(all) }))
}
