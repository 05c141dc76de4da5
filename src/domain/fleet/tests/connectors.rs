//! Tests of pausing, scaling and watching Kafka Connect's sink connectors. A model of a worker takes
//! the calls of the *fleet*, the state machine for all services. tests/platforms has a real one.

use super::harness::{TestFleet, Value, assert_has, json};
use crate::domain::connect::tests::{connector, sinks};
use crate::domain::connect::{CallFailure, Change, ConnectJob, ConnectReport, RunState, Sink};
use crate::domain::journal::Event;
use crate::events::{GroupStatus, Span};

const URL: &str = "http://w:8083";
const CONFIG: &str = "[[connect]]\nurl = 'http://w:8083'\n";

/// The fleet, and a worker with the connector `orders`.
struct Rig {
    fleet: TestFleet,
    state: RunState,
    tasks_max: Option<String>,
    /// The states of the tasks, where they do not follow from the settings.
    tasks: Option<Vec<&'static str>>,
    /// How calls fail. A failed call has no effect.
    failure: Option<CallFailure>,
}

impl Rig {
    fn new() -> Self {
        let (fleet, tasks_max) = (TestFleet::new(CONFIG), Some("2".into()));
        let mut rig =
            Self { fleet, state: RunState::Running, tasks_max, tasks: None, failure: None };
        rig.run(3);
        rig
    }

    fn sinks(&self) -> Vec<Sink> {
        let count = self.tasks_max.as_ref().map_or(1, |text| text.parse().unwrap());
        let (state, count) = match self.state {
            RunState::Running => ("RUNNING", count),
            RunState::Paused => ("PAUSED", count),
            RunState::Stopped => ("STOPPED", 0),
        };
        let tasks = self.tasks.clone().unwrap_or(vec![state; count]);
        let config = json!({"topics": "in", "tasks.max": self.tasks_max});
        sinks(json!({"orders": connector(config, state, &tasks)}))
    }

    fn report(&mut self, report: ConnectReport) {
        self.fleet.apply(self.fleet.now, [Event::Connect(Box::new(report))]);
    }

    fn list(&mut self, worker: &str, sinks: Vec<Sink>) {
        self.report(ConnectReport::Listing { worker: worker.into(), sinks });
    }

    /// Lists the connector and answers the calls, `rounds` times and 2 s apart.
    fn run(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.list(URL, self.sinks());
            for job in std::mem::take(&mut self.fleet.connect_jobs) {
                let ConnectJob::Call(call) = job else { continue };
                match (&call.change, &self.failure) {
                    (Change::State(state), None) => self.state = *state,
                    (Change::TasksMax(value), None) => self.tasks_max.clone_from(value),
                    (_, Some(_)) => {}
                }
                self.report(ConnectReport::Answer { call, failure: self.failure.clone() });
            }
            self.fleet.run(2_000);
        }
    }

    /// Sends an override, and runs until it has long had its effect.
    fn send(&mut self, request: Value) {
        self.fleet.send_override(request);
        self.run(6);
    }

    fn applied(&self) -> usize {
        self.fleet.decisions_of("applied").len()
    }

    fn problem(&self) -> &str {
        self.fleet.view()["instances"][0]["problem"].as_str().unwrap_or_default()
    }
}

fn scale(consumers: u32) -> Value {
    json!({"command": "scale", "consumers": consumers})
}

#[test]
fn a_pause_is_applied_once_every_task_is_paused_and_is_undone_after_a_takeover() {
    let mut rig = Rig::new();
    assert_has(rig.fleet.view(), json!({"status": "up", "ready": true}));
    rig.tasks = Some(vec!["PAUSED", "RUNNING"]);
    rig.send(json!({"command": "pause"}));
    assert_eq!((rig.state, rig.applied()), (RunState::Paused, 0));
    rig.tasks = None;
    rig.run(2);
    assert_eq!(rig.applied(), 1);

    // Somebody resumes the connector in Connect.
    rig.state = RunState::Running;
    rig.run(3);
    assert_eq!(rig.state, RunState::Paused);
    rig.fleet.take_over(60_000);
    rig.send(json!({"command": "resume"}));
    assert_eq!((rig.state, rig.applied()), (RunState::Running, 2));
}

#[test]
fn a_pause_or_a_stop_that_was_made_in_connect_outlasts_weirs_commands() {
    for (state, word) in [(RunState::Paused, "paused"), (RunState::Stopped, "stopped")] {
        let mut rig = Rig::new();
        rig.state = state;
        rig.send(json!({"command": "pause"}));
        rig.send(scale(0));
        assert_eq!(rig.state, RunState::Stopped);
        rig.send(json!({"command": "clear"}));
        assert_eq!(rig.state, state);
        assert!(rig.problem().starts_with(&format!("it was {word} in Kafka Connect")));
    }
    let mut rig = Rig::new();
    rig.send(json!({"command": "pause"}));
    rig.state = RunState::Stopped;
    rig.send(json!({"command": "resume"}));
    assert_eq!((rig.state, rig.applied()), (RunState::Stopped, 1));
}

#[test]
fn a_pause_that_ends_before_a_listing_shows_it_is_still_undone() {
    let mut rig = Rig::new();
    let before = rig.sinks();
    rig.fleet.send_override(json!({"command": "pause"}));
    rig.run(1);
    rig.fleet.send_override(json!({"command": "resume"}));
    rig.fleet.take_over(0);
    assert_eq!(rig.state, RunState::Paused);
    rig.list(URL, before);
    rig.run(3);
    assert_eq!(rig.state, RunState::Running);
}

#[test]
fn the_end_of_a_scale_restores_the_last_tasks_max_that_somebody_else_has_set() {
    for (original, edit) in [(Some("2"), None), (None, None), (Some("2"), Some("3"))] {
        let mut rig = Rig::new();
        rig.tasks_max = original.map(Into::into);
        rig.tasks = Some(vec!["RUNNING"]);
        rig.send(scale(4));
        assert_eq!((rig.tasks_max.as_deref(), rig.applied()), (Some("4"), 0));
        rig.tasks = None;
        rig.tasks_max = edit.map(Into::into).or(rig.tasks_max);
        rig.run(3);
        assert_eq!((rig.tasks_max.as_deref(), rig.applied()), (Some("4"), 1));
        rig.send(scale(0));
        assert_eq!((rig.state, rig.tasks_max.as_deref()), (RunState::Stopped, Some("4")));
        rig.fleet.take_over(60_000);
        rig.send(json!({"command": "clear"}));
        assert_eq!((rig.state, rig.tasks_max.as_deref()), (RunState::Running, edit.or(original)));
    }
}

#[test]
fn a_failed_call_is_shown_and_repeated_and_a_refused_one_leaves_nothing_behind() {
    let mut rig = Rig::new();
    rig.failure = Some(CallFailure { cause: "HTTP 409".into(), is_refusal: false });
    rig.send(scale(4));
    assert_eq!((rig.problem(), rig.applied()), ("HTTP 409", 0));
    rig.failure = None;
    rig.run(4);
    assert_eq!((rig.problem(), rig.applied()), ("", 1));

    rig.failure = Some(CallFailure { cause: "HTTP 403".into(), is_refusal: true });
    rig.send(json!({"command": "pause"}));
    assert_eq!(rig.problem(), "HTTP 403");
    rig.send(json!({"command": "resume"}));
    assert_eq!(rig.problem(), "");
}

#[test]
fn the_status_follows_the_tasks_and_is_unknown_while_the_worker_is_unreachable() {
    let mut rig = Rig::new();
    for (tasks, status) in
        [(["FAILED Boom\n\tat X", "RUNNING"], "degraded"), (["FAILED Boom", "FAILED Boom"], "down")]
    {
        rig.tasks = Some(tasks.into());
        rig.run(2);
        assert_eq!(rig.fleet.view()["status"], status);
        assert!(rig.problem().starts_with("task 0 is FAILED: Boom"));
    }
    rig.tasks = None;
    rig.run(2);
    let events = rig.fleet.health.len();
    rig.report(ConnectReport::Unreachable { worker: URL.into(), cause: "refused".into() });
    rig.fleet.run(40_000);
    assert_eq!(rig.fleet.view()["status"], "unknown");
    assert!(rig.fleet.view()["whyUnknown"].as_str().unwrap().ends_with("w:8083: refused"));
    assert!(rig.fleet.health[events..].iter().all(|event| event["status"] != "down"));
    rig.run(2);
    assert_eq!(rig.fleet.view()["status"], "up");

    rig.list(URL, Vec::new());
    rig.fleet.run(8_000);
    assert_eq!(rig.fleet.view()["status"], "idle");
    assert!(rig.fleet.stored.keys().all(|key| !key.contains("connector")));
}

#[test]
fn a_cluster_that_has_never_answered_is_shown_until_it_answers_or_leaves_the_config() {
    let mut fleet = TestFleet::new(CONFIG);
    let shown_after = |fleet: &mut TestFleet, report: Option<ConnectReport>| {
        fleet.apply(fleet.now, report.map(|report| Event::Connect(Box::new(report))));
        fleet.run(2_000);
        fleet.views["status"]["connectProblems"].clone()
    };
    let refused = Some(ConnectReport::Unreachable { worker: URL.into(), cause: "refused".into() });
    let problems = json!(["Weir cannot use Kafka Connect at http://w:8083: refused"]);
    assert_eq!(shown_after(&mut fleet, refused.clone()), problems);
    let listing = ConnectReport::Listing { worker: URL.into(), sinks: Vec::new() };
    assert_eq!(shown_after(&mut fleet, Some(listing)), json!([]));
    assert_eq!(shown_after(&mut fleet, refused), problems);
    fleet.configure("");
    assert_eq!(shown_after(&mut fleet, None), json!([]));
}

#[test]
fn a_taken_name_gets_the_workers_address_and_a_cluster_that_is_listed_twice_counts_once() {
    let mut rig = Rig::new();
    let others = "[[connect]]\nurl = 'twin:1'\n[[connect]]\nurl = 'other:1'\n";
    rig.fleet.configure(&format!("{CONFIG}{others}"));
    rig.fleet.register(json!({"service": "app", "instance": "one"}));
    let of_other = ["orders", "app"].map(|name| Sink {
        name: name.into(),
        worker_id: "x:1".into(),
        ..rig.sinks().remove(0)
    });
    for _ in 0..4 {
        rig.list("http://twin:1", rig.sinks());
        rig.list("http://other:1", of_other.to_vec());
        rig.run(1);
    }
    let services = rig.fleet.driver.fleet().services().iter();
    let names = Vec::from_iter(services.map(|service| service.name().as_str()));
    assert_eq!(names, ["app", "app@other:1", "orders", "orders@other:1"]);
}

#[test]
fn a_pause_is_still_weirs_after_the_clusters_url_has_changed() {
    let mut rig = Rig::new();
    rig.send(json!({"command": "pause"}));
    rig.fleet.configure("[[connect]]\nurl = 'new:1'");
    rig.fleet.send_override(json!({"command": "resume"}));
    rig.list("http://new:1", rig.sinks());
    let Some(ConnectJob::Call(call)) = rig.fleet.connect_jobs.last() else { panic!("no call") };
    assert_eq!((&*call.worker, &call.change), ("http://new:1", &Change::State(RunState::Running)));
}

#[test]
fn a_connector_that_commits_once_a_minute_is_not_stalled() {
    for (group, is_stalled) in [("connect-x", false), ("own", false), ("of-an-application", true)] {
        let mut rig = Rig::new();
        let sink = Sink { group: "own".parse().ok(), ..rig.sinks().remove(0) };
        rig.list(URL, vec![sink]);
        let status = |rig: &Rig| rig.fleet.driver.fleet().lag().group(group).unwrap().status;
        rig.fleet.poll_lag(group, 58, |_| 0);
        assert_eq!(status(&rig) == GroupStatus::Stalled, is_stalled, "{group}");
        rig.fleet.poll_lag(group, 40, |_| 0);
        assert_eq!(status(&rig), GroupStatus::Stalled, "{group}");
    }
}

#[test]
fn an_autoscalers_default_target_age_allows_for_a_connectors_commits() {
    for (key, seconds) in [("", 300), ("target_age = '30s'", 30)] {
        let mut rig = Rig::new();
        rig.fleet.configure(&format!("{CONFIG}[[autoscale]]\nservice = '*'\nqueue = '*'\n{key}"));
        let target_age = rig.fleet.service().autoscaled_queues()[0].target_age();
        assert_eq!(target_age, Span::from_secs(seconds));
    }
}

#[test]
fn a_throttle_is_not_applied_and_says_why() {
    let mut rig = Rig::new();
    rig.send(json!({"command": "throttle", "rate": 5}));
    let unapplied = rig.fleet.view()["instances"][0]["unapplied"].as_str().unwrap();
    assert!(unapplied.contains("pause or scale it instead") && rig.applied() == 0);
}
