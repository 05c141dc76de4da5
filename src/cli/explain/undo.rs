//! The overrides that would undo what holds a service, each as a line for a shell.

use serde::Serialize;

use super::sentences::{Scene, fires};
use crate::api::fleet::{OverrideView, QueueView};
use crate::cli::table::steers;
use crate::cli::wording::command;
use crate::domain::journal::to_json;
use crate::domain::scaling::ScalingHold;
use crate::events::{Command, DecisionSource, Override, Span, Topic, limits};

/// For what overrules automation, so that it cannot be forgotten.
const TTL: Span = Span::from_secs(1_800);

/// The API does not tell where Weir's topics are.
#[derive(clap::Args)]
pub struct Kcat {
    /// The brokers to name in the kcat lines
    #[arg(long, env = "WEIR_BROKERS", default_value = "127.0.0.1:9092")]
    brokers: String,
    /// The topics' prefix, for the kcat lines
    #[arg(long, env = "WEIR_PREFIX", default_value = "weir")]
    prefix: String,
}

#[derive(Serialize)]
pub struct Undo {
    pub to: String,
    #[serde(rename = "override")]
    order: Override,
    pub kcat: String,
}

impl Kcat {
    fn line(&self, order: &Override) -> String {
        // JSON's own escapes keep a name whole, where a shell or a terminal would act on it.
        let escape = |c: char| match c {
            c if c == '\'' || steers(c) => format!("\\u{:04x}", u32::from(c)),
            c => c.to_string(),
        };
        let json = String::from_utf8_lossy(&to_json(order)).into_owned();
        let json: String = json.chars().map(escape).collect();
        let topic = Topic::Overrides.name(&self.prefix);
        format!("printf '%s\\n' '{json}' | kcat -P -b {} -t {topic}", self.brokers)
    }
}

fn opposite(OverrideView { id, order, .. }: &OverrideView) -> (String, Override) {
    let scope = match (&order.queue, &order.service) {
        (Some(queue), _) => format!("queue {queue}"),
        (None, Some(_)) => "the service".into(),
        (None, None) => "the whole fleet".into(),
    };
    let (service, queue, rule) = (order.service.clone(), order.queue.clone(), order.rule.clone());
    let undo = |command| Override { service, queue, rule, ..Override::new(command) };
    match (order.command, &order.rule) {
        (_, Some(rule)) => (format!("enable rule {rule} again"), undo(Command::EnableRule)),
        (Command::Freeze, ..) => (format!("unfreeze {scope}"), undo(Command::Unfreeze)),
        (Command::Pause, _) => (
            format!("end the pause {id} of {scope}"),
            Override { pause_id: Some(id.clone()), ..undo(Command::Resume) },
        ),
        _ => (
            format!("drop the {} of {scope}", command(order)),
            Override { override_id: Some(id.clone()), ..undo(Command::Clear) },
        ),
    }
}

/// A total to offer where an autoscaler keeps a queue from growing, and no override or rule does.
fn wanted_past_hold(queue: &QueueView) -> Option<u32> {
    let autoscale = queue.autoscale.as_ref().filter(|one| !one.dry_run)?;
    let is_its_own = !matches!(
        autoscale.hold?,
        ScalingHold::Paused | ScalingHold::Overridden | ScalingHold::Settling
    );
    let now = autoscale.wanted.or(queue.consumers)?;
    let most = autoscale.figures.partitions.unwrap_or(limits::CONSUMERS).min(limits::CONSUMERS);
    let total = autoscale.figures.needed.unwrap_or(0).max(now + 1).min(most);
    (is_its_own && total > now).then_some(total)
}

pub fn choices(scene: Scene, kcat: &Kcat) -> Vec<Undo> {
    let mut all: Vec<_> = scene.overrides().map(opposite).collect();
    let for_a_time = |command| Override { ttl: Some(TTL), ..Override::new(command) };
    for queue in &scene.service.queues {
        let (service, name) = (Some(scene.service.name.clone()), &queue.name);
        let of_queue =
            |command| Override { service, queue: Some(name.clone()), ..for_a_time(command) };
        if queue.paused && queue.source != DecisionSource::Override {
            let order = Override { force: Some(true), ..of_queue(Command::Resume) };
            all.push((format!("run queue {name} for {TTL}, whatever rules want"), order));
        } else if let Some(total) = wanted_past_hold(queue) {
            let order = Override { consumers: Some(total), ..of_queue(Command::Scale) };
            all.push((
                format!("scale queue {name} to {total} for {TTL}, though its autoscaler holds"),
                order,
            ));
        }
    }
    for rule in scene.service.rules.iter().filter(|rule| fires(rule) && !rule.dry_run) {
        let order = Override { rule: Some(rule.name.clone()), ..for_a_time(Command::DisableRule) };
        all.push((format!("switch rule {} off for {TTL}", rule.name), order));
    }
    all.dedup();
    all.into_iter().map(|(to, order)| Undo { to, kcat: kcat.line(&order), order }).collect()
}
