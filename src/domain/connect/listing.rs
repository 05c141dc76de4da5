//! Reads a Kafka Connect worker's answer to `GET /connectors?expand=status&expand=info`.
//!
//! The answer has each connector's whole config, with its passwords. So no error quotes it, and the
//! passwords are masked wherever a stack trace does.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::sink::{RunState, Sink, TaskCounts};
use crate::domain::delivery::abbreviate;
use crate::events::{check_topic, limits, mask};

/// The most sink connectors of one cluster. All of them are reported in one Kafka record.
const MAX_SINKS: usize = 2_000;
const MAX_ERROR_BYTES: usize = 400;
const MAX_TROUBLE_BYTES: usize = 1_200;

#[derive(Deserialize)]
struct Connector {
    info: Info,
    status: Status,
}

#[derive(Deserialize)]
struct Info {
    config: BTreeMap<String, Option<String>>,
    tasks: Vec<TaskId>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct TaskId {
    task: u32,
}

#[derive(Deserialize)]
struct Status {
    connector: State,
    tasks: Vec<State>,
}

/// The state of a connector or of a task. Only a task has an `id`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    id: u32,
    state: String,
    worker_id: Option<String>,
    trace: Option<String>,
}

/// Returns the sink connectors of a listing, in the order of their names.
pub fn parse_listing(body: &[u8]) -> Result<Vec<Sink>, String> {
    let all: BTreeMap<String, Connector> = serde_json::from_slice(body)
        .map_err(|_| "its answer is not Kafka Connect's list of connectors; check the url")?;
    let sinks = all.into_iter().filter(|(_, connector)| connector.info.is_sink());
    let sinks = Vec::from_iter(sinks.map(|(name, connector)| connector.into_sink(name)));
    limits::at_most("sink connectors", sinks.len(), MAX_SINKS).map_err(|it| it.to_string())?;
    Ok(sinks)
}

impl Info {
    fn get(&self, key: &str) -> Option<&str> {
        Some(self.config.get(key)?.as_deref()?.trim()).filter(|value| !value.is_empty())
    }

    /// A worker that lacks a connector's plugin does not know its type. Only sinks have topics.
    fn is_sink(&self) -> bool {
        match self.kind.as_deref() {
            Some("sink") => true,
            Some("source") => false,
            _ => self.get("topics").or(self.get("topics.regex")).is_some(),
        }
    }

    fn topics(&self) -> Vec<String> {
        let names = self.get("topics").unwrap_or_default().split(',').map(str::trim);
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()).map(str::to_owned));
        let are_usable =
            names.len() <= limits::TOPICS && names.iter().all(|name| check_topic(name).is_ok());
        if are_usable { names } else { Vec::new() }
    }

    /// Returns a sentence such as `task 1 is FAILED: ...`, with the first line of the trace.
    fn describe(&self, subject: &str, State { state, trace, .. }: &State) -> String {
        let Some(line) = trace.as_deref().and_then(|trace| trace.trim().lines().next()) else {
            return format!("{subject} is {state}");
        };
        let values = self.config.iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
        let secrets = values.flat_map(|(key, value)| {
            mask::credentials_in(value).chain(mask::is_credential_name(key).then_some(value))
        });
        let line = mask::text(&mask::known(line, secrets)).replace(char::is_control, " ");
        format!("{subject} is {state}: {}", abbreviate(&line, MAX_ERROR_BYTES))
    }
}

impl Connector {
    fn into_sink(self, name: String) -> Sink {
        let Self { info, status: Status { connector, tasks } } = self;
        let tasks = current_tasks(tasks, &info.tasks);
        let count = |state: &str| tasks.iter().filter(|task| task.state == state).count() as u32;
        let [running, paused, failed] = ["RUNNING", "PAUSED", "FAILED"].map(count);
        let pending = tasks.len() as u32 - running - paused - failed;
        let state = match connector.state.as_str() {
            "RUNNING" => Some(RunState::Running),
            "PAUSED" => Some(RunState::Paused),
            "STOPPED" => Some(RunState::Stopped),
            // The tasks go on without their connector, and still follow a pause.
            _ if running > 0 => Some(RunState::Running),
            _ => (paused > 0).then_some(RunState::Paused),
        };

        let subjects = tasks.iter().map(|task| (format!("task {}", task.id), task));
        let subjects = [("the connector".to_owned(), &connector)].into_iter().chain(subjects);
        let mut troubled = Vec::from_iter(subjects.filter(|(_, one)| !one.is_in_order()));
        troubled.sort_by_key(|(_, one)| one.state != "FAILED");
        let trouble = Vec::from_iter(troubled.iter().map(|(who, one)| info.describe(who, one)));
        let trouble = abbreviate(&trouble.join("; "), MAX_TROUBLE_BYTES);

        let group = match info.get("consumer.override.group.id") {
            Some(group) => group.parse().ok().filter(|_| !group.contains("${")),
            None => format!("connect-{name}").parse().ok(),
        };
        let dead_letter_topic = info.get("errors.deadletterqueue.topic.name");
        let context_headers = info.get("errors.deadletterqueue.context.headers.enable");
        Sink {
            name,
            state,
            has_failed: connector.state == "FAILED",
            worker_id: connector.worker_id.unwrap_or_default(),
            tasks: TaskCounts { running, paused, failed, pending },
            trouble: (!trouble.is_empty()).then_some(trouble),
            tasks_max: info.get("tasks.max").map(str::to_owned),
            group,
            topics: info.topics(),
            dead_letter_topic: (dead_letter_topic.filter(|topic| check_topic(topic).is_ok()))
                .map(str::to_owned),
            has_context_headers: context_headers.is_some_and(|it| it.eq_ignore_ascii_case("true")),
        }
    }
}

impl State {
    fn is_in_order(&self) -> bool {
        matches!(self.state.as_str(), "RUNNING" | "PAUSED" | "STOPPED")
    }
}

/// Matches the states with the tasks that the connector should have. A new task has no state yet,
/// and a removed one may keep its last, which counts only while it says that the task is there.
fn current_tasks(mut states: Vec<State>, wanted: &[TaskId]) -> Vec<State> {
    states.retain(|it| it.is_in_order() || wanted.iter().any(|wanted| wanted.task == it.id));
    for TaskId { task } in wanted {
        if states.iter().all(|it| it.id != *task) {
            states.push(State { id: *task, state: "UNASSIGNED".into(), ..State::default() });
        }
    }
    states
}
