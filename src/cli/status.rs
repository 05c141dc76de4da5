//! `weir status` prints the worst consumer groups and the *fleet*, which is all services, or else
//! one service in detail.

use anyhow::Result;

use super::api_client::ApiClient;
use super::groups::group_id;
use super::output::{lag, or_dash, print, print_json, sanitize, table};
use super::{alarms, letters};
use crate::api::budgets::BudgetView;
use crate::api::cluster::ClusterView;
use crate::api::fleet::{
    ControlState, FleetView, OverrideView, QueueView, RuleView, ScheduleView, ServiceView,
};
use crate::api::limits::LimitView;
use crate::api::wording::{
    autoscaler_state, dry_run_suffix, fleet_warning, for_queues, override_label, pluralize,
    rounded, rule_details,
};
use crate::domain::rates::per_second;
use crate::events::{DecisionSource, DependencyStatus, Millis, ServiceName, ServiceStatus, Topic};

#[derive(clap::Args)]
pub struct Args {
    /// Show this service's instances, rules and overrides
    service: Option<String>,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(args: Args) -> Result<()> {
    let path: Vec<&str> = ["services"].into_iter().chain(args.service.as_deref()).collect();
    if args.json {
        return print_json(&args.api.get::<Box<serde_json::value::RawValue>>(&path, &[]).await?);
    }
    let fleet: FleetView = args.api.get(&["status"], &[]).await?;
    let mut parts = vec![fleet_warning(&fleet, jiff::Timestamp::now().as_millisecond())];
    parts.push(config_warning(&args.api).await);
    parts.extend(fleet.connect_problems.iter().map(|problem| Some(sanitize(problem))));
    let unconfirmed = fleet.unconfirmed_rules.iter();
    parts.extend(unconfirmed.map(|one| Some(format!("The {}", sanitize(&one.reason)))));
    parts.extend(match &args.service {
        Some(name) => detail(&args.api.service(name).await?, &fleet),
        None => {
            let cluster = args.api.get(&["cluster"], &[]).await?;
            overview(args.api.get(&path, &[]).await?, &fleet, &cluster)
        }
    });
    let service = args.service.as_deref().map(str::parse).transpose()?;
    parts.push(attention(&args.api, service).await);
    print(parts)
}

/// Returns the answering node's warning that it has rejected its config file.
async fn config_warning(api: &ApiClient) -> Option<String> {
    let query = [("limit", "1".to_owned())];
    let overview = api.get::<serde_json::Value>(&["overview"], &query).await.ok()?;
    overview["configWarning"].as_str().map(sanitize)
}

/// Describes the dead letters and alarms that need an operator. A failure to read them is reported
/// as a line, so that the fleet is still shown.
async fn attention(api: &ApiClient, service: Option<ServiceName>) -> Option<String> {
    let mut lines = Vec::new();
    match letters::summary(api, service.as_ref()).await {
        Ok(all) => {
            let parked: u64 = all.services.values().map(|figures| figures.parked).sum();
            let parked =
                (parked > 0).then(|| pluralize(parked as usize, "letter is", "letters are"));
            lines
                .extend(parked.map(|some| format!("{some} parked: see weir letters list --group")));
            let full = "New letters wait in Kafka for room.";
            lines.extend(all.full.then(|| full.into()));
        }
        Err(error) => lines.push(format!("The state of the letters is unknown: {error}")),
    }
    // Alarms belong to no service, so a token that is limited to some services cannot read them.
    let caller = api.get::<serde_json::Value>(&["whoami"], &[]).await.unwrap_or_default();
    if service.is_none() && caller["services"].is_null() {
        lines.extend(match alarms::summary(api).await {
            Ok(all) if all.figures.escalated == 0 => None,
            Ok(all) => Some(format!("{} See weir alarms", alarms::backlog(&all.figures))),
            Err(error) => Some(format!("The state of the alarms is unknown: {error}")),
        });
    }
    lines.into_iter().reduce(|all, line| all + "\n" + &line)
}

fn overview(
    mut services: Vec<ServiceView>,
    fleet: &FleetView,
    cluster: &ClusterView,
) -> Vec<Option<String>> {
    use ServiceStatus::*;
    services.sort_by_key(|service| {
        [Down, Degraded, Unknown, Starting, Up, Idle]
            .iter()
            .position(|status| *status == service.status)
    });
    let rows = services.iter().flat_map(|service| {
        let queues = service.queues.iter().map(|queue| queue_cells(queue, fleet.at));
        // A service without queues still gets one row, whose last cell says whether it is paused.
        let mut bare: [String; 6] = Default::default();
        bare[5] = if service.paused { "paused".into() } else { String::new() };
        queues.chain(service.queues.is_empty().then_some(bare)).map(
            |[queue, state, consumers, lag, age, control]| {
                let ready = service.instances.iter().filter(|instance| instance.ready).count();
                let instances = ready_cell(service.status, ready, service.instances.len());
                [
                    service.name.to_string(),
                    service.status.to_string(),
                    instances,
                    queue,
                    state,
                    consumers,
                    lag,
                    age,
                    control,
                ]
            },
        )
    });
    let dependencies = fleet.dependencies.iter().map(|(name, one)| {
        let latency = or_dash(one.latency_ms.map(|ms| format!("{ms:.0} ms")));
        [name.to_string(), one.status.to_string(), latency, one.detail.clone().unwrap_or_default()]
    });
    let none = format!(
        "No service has registered. One heartbeat registers a service:\n  \
         echo '{{\"service\":\"orders\",\"instance\":\"orders-1\"}}' | {}",
        sanitize(&cluster.kcat(Topic::Heartbeats))
    );
    let idle: Vec<_> = fleet.idle_rules.iter().map(|rule| rule.as_str()).collect();
    vec![
        worst_groups(fleet),
        table(
            ["SERVICE", "STATUS", "READY", "QUEUE", "STATE", "CONSUMERS", "LAG", "AGE", "CONTROL"],
            rows,
        )
        .or(Some(none)),
        table(["DEPENDENCY", "STATUS", "LATENCY", "DETAIL"], dependencies),
        budgets(&fleet.budgets),
        schedules(&fleet.schedules, fleet.at),
        overrides(&fleet.overrides, fleet.at),
        limits(&fleet.limits, fleet.at),
        (!idle.is_empty()).then(|| {
            format!("Rules whose service has never been seen: {}", sanitize(&idle.join(", ")))
        }),
    ]
}

/// Describes each dependency's budget, and lists its shares.
fn budgets(budgets: &[BudgetView]) -> Option<String> {
    let parts = budgets.iter().map(|budget| {
        let rows = budget.shares.iter().map(|one| {
            let [share, used, demand] =
                [one.rate, one.used, one.demand].map(|rate| or_dash(rate.map(per_second)));
            [one.caller(), share, used, demand, one.note.clone().unwrap_or_default()]
        });
        let shares = table(["CALLER", "SHARE", "USED", "DEMAND", "NOTE"], rows);
        let shares = shares.map(|table| format!("\n{table}")).unwrap_or_default();
        format!("{}{shares}", sanitize(&budget.sentence()))
    });
    (!budgets.is_empty()).then(|| Vec::from_iter(parts).join("\n\n"))
}

/// Lists the worst consumer groups, whether or not they belong to a service.
fn worst_groups(fleet: &FleetView) -> Option<String> {
    let rows = fleet.worst_groups.iter().map(|one| {
        [
            group_id(&one.group),
            one.status.to_string(),
            lag(one.lag, one.upper_bound),
            or_dash(one.age_ms.map(|ms| rounded(ms as Millis))),
            or_dash(one.service.as_ref()),
            one.why.clone(),
        ]
    });
    let mut text = table(["GROUP", "STATE", "LAG", "AGE", "SERVICE", "REASON"], rows)?;
    if fleet.watched_groups > fleet.worst_groups.len() {
        text += &format!("\nweir groups lists all {} watched groups.", fleet.watched_groups);
    }
    Some(text)
}

/// Returns the cell of the column READY, which gives no count for a service that is unknown.
fn ready_cell(status: ServiceStatus, ready: usize, all: usize) -> String {
    if status == ServiceStatus::Unknown && all > 0 {
        format!("?/{all}")
    } else {
        format!("{ready}/{all}")
    }
}

fn detail(service: &ServiceView, fleet: &FleetView) -> Vec<Option<String>> {
    let now = fleet.at;
    let description =
        service.description.as_deref().map(|text| format!(" ({text})")).unwrap_or_default();
    let instances = service.instances.iter().map(|one| {
        let ready = match one.ready {
            true if one.status == "unknown" => "?",
            true => "yes",
            false => "no",
        };
        let seen = or_dash(one.last_seen.map(|at| format!("{} ago", rounded(now - at))));
        [
            one.instance.to_string(),
            one.status.to_string(),
            ready.into(),
            or_dash(one.version.as_ref()),
            seen,
            or_dash(one.control),
            one.problem.clone().unwrap_or_else(|| one.reason.clone()),
        ]
    });
    let uncontrolled = service.instances.iter().flat_map(|one| {
        one.uncontrolled.iter().map(|it| {
            let [kind, group] = [&it.kind, &it.group].map(|text| or_dash(text.as_ref()));
            [one.instance.to_string(), it.name.to_string(), kind, group]
        })
    });
    let unknown_health = service.instances.iter().filter_map(|one| {
        let probe = one.probe.as_ref().filter(|probe| probe.status == DependencyStatus::Unknown)?;
        Some([one.instance.to_string(), probe.detail.clone()?])
    });
    let unscraped = (service.instances.iter())
        .filter_map(|one| Some([one.instance.to_string(), one.metrics_problem.clone()?]));
    // `unapplied` says why the last command is not in effect on an instance or a queue.
    let of_instances = (service.instances.iter()).filter_map(|one| {
        Some([one.instance.to_string(), format!("it {}", one.unapplied.as_ref()?)])
    });
    let of_queues = (service.queues.iter())
        .filter_map(|one| Some([format!("queue {}", one.name), one.unapplied.clone()?]));
    let rule = |rule: &RuleView| {
        [
            rule.name.to_string(),
            format!("{}{}{}", rule.state, for_queues(rule), dry_run_suffix(rule.dry_run)),
            or_dash(rule.when.as_ref()),
            rule_details(rule),
        ]
    };
    let autoscalers = service.queues.iter().filter_map(|queue| {
        let one = queue.autoscale.as_ref()?;
        let limits = format!("{} to {}", one.min, one.max);
        Some([queue.name.to_string(), autoscaler_state(one), limits, one.reason.clone()])
    });
    let windows = service.windows.iter().map(|(name, window)| {
        let availability =
            or_dash(window.availability.map(|share| format!("{:.1}%", share * 100.0)));
        [name.clone(), availability, window.missed_beats.to_string(), window.flaps.to_string()]
    });
    let mut windows: Vec<_> = windows.collect();
    // Sorting by length puts `1m` and `5m` before `15m`.
    windows.sort_by_key(|[name, ..]| name.len());
    vec![
        Some(sanitize(&format!("{}{description} is {}", service.name, service.status))),
        table(
            ["LABEL", "VALUE"],
            service.labels.iter().map(|(key, text)| [key.clone(), text.clone()]),
        ),
        table(
            ["QUEUE", "STATE", "CONSUMERS", "LAG", "AGE", "CONTROL"],
            service.queues.iter().map(|queue| queue_cells(queue, now)),
        ),
        table(["INSTANCE", "STATUS", "READY", "VERSION", "SEEN", "CONTROL", "REASON"], instances),
        table(["INSTANCE", "UNCONTROLLED", "KIND", "GROUP"], uncontrolled),
        table(["NO HEALTH FROM", "BECAUSE"], unknown_health),
        table(["NO GAUGES FROM", "BECAUSE"], unscraped),
        table(["NOT APPLIED BY", "BECAUSE"], of_instances.chain(of_queues)),
        table(
            ["DEPENDENCY", "STATUS"],
            service
                .dependencies
                .iter()
                .map(|(name, status)| [name.to_string(), status.to_string()]),
        ),
        table(["RULE", "STATE", "WHEN", "SIGNALS"], service.rules.iter().map(rule)),
        schedules(&service.schedules, now),
        table(["AUTOSCALER", "STATE", "LIMITS", "REASON"], autoscalers),
        overrides(&[&service.overrides[..], &fleet.overrides].concat(), now),
        limits(&service.limits, now),
        table(["WINDOW", "AVAILABLE", "MISSED BEATS", "FLAPS"], windows),
    ]
}

/// Returns the cells of the columns QUEUE, STATE, CONSUMERS, LAG, AGE and CONTROL. The last says
/// who pauses, scales or throttles the queue, and whether the instances have yet to obey.
fn queue_cells(queue: &QueueView, now: Millis) -> [String; 6] {
    let mut consumers = or_dash(queue.consumers);
    if let Some(wanted) = queue.wanted_consumers.filter(|wanted| Some(*wanted) != queue.consumers) {
        consumers += &format!(" (to be {wanted})");
    }
    // The words for a throttle name its source.
    let throttle = queue.throttle.as_ref().map(|throttle| throttle.effect.clone());
    let is_only_throttled = throttle.is_some() && !queue.paused && queue.wanted_consumers.is_none();
    let control = [
        (queue.source != DecisionSource::Default && !is_only_throttled)
            .then(|| queue.source.to_string()),
        throttle.clone().filter(|_| is_only_throttled),
        queue.reason.clone(),
        throttle.filter(|_| !is_only_throttled),
        // The source above already names an autoscaler that acts, and a pause explains why one does
        // not.
        (queue.autoscale.as_ref())
            .filter(|one| !queue.paused && (one.dry_run || one.hold.is_some()))
            .map(|one| format!("autoscaler {}", autoscaler_state(one))),
        queue.expires_at.map(|end| format!("ends in {}", rounded(end - now))),
        queue
            .control
            .filter(|state| *state != ControlState::Applied)
            .map(|state| state.to_string()),
    ];
    let control: Vec<_> = control.into_iter().flatten().collect();
    let age = or_dash(queue.age_ms.map(|ms| rounded(ms as Millis)));
    [
        queue.name.to_string(),
        queue.status.to_string(),
        consumers,
        lag(queue.lag, queue.upper_bound),
        age,
        control.join(", "),
    ]
}

/// Describes each of Weir's capacity limits that has been reached. The sentences are too long for a
/// table.
fn limits(all: &[LimitView], now: Millis) -> Option<String> {
    let line = |one: &LimitView| {
        sanitize(&format!("{} (for {})", one.sentence(), rounded(now - one.since)))
    };
    all.iter().map(line).reduce(|all, line| all + "\n" + &line)
}

fn schedules(all: &[ScheduleView], now: Millis) -> Option<String> {
    let time = |at: Option<Millis>| or_dash(at.map(|at| format!("in {}", rounded(at - now))));
    let rows = all.iter().map(|one| {
        [
            one.name.to_string(),
            format!("{}{}", one.state, dry_run_suffix(one.dry_run)),
            one.does.clone(),
            one.timing.clone(),
            time(one.current.map(|window| window.end)),
            time(one.next.map(|window| window.start)),
        ]
    });
    table(["SCHEDULE", "STATE", "DOES", "WHEN", "CLOSES", "OPENS NEXT"], rows)
}

fn overrides(active: &[OverrideView], now: Millis) -> Option<String> {
    let rows = active.iter().map(|OverrideView { id, request, expires_at, .. }| {
        let target = request
            .queue
            .as_deref()
            .or(request.rule.as_deref())
            .or(request.service.as_deref())
            .unwrap_or("the fleet");
        let ends = expires_at.map_or("never".into(), |end| format!("in {}", rounded(end - now)));
        [
            override_label(request),
            target.into(),
            ends,
            id.clone(),
            or_dash(request.by.as_ref()),
            or_dash(request.reason.as_ref()),
        ]
    });
    table(["OVERRIDE", "OF", "ENDS", "ID", "BY", "REASON"], rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_readiness_of_an_unknown_service_is_not_stated() {
        assert_eq!(ready_cell(ServiceStatus::Unknown, 1, 1), "?/1");
        assert_eq!(ready_cell(ServiceStatus::Degraded, 1, 2), "1/2");
    }
}
