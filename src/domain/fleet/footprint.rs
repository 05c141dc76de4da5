//! Estimates the memory that a service takes, so that all services together can be kept within
//! their part of `memory.limit`.
//!
//! Each figure covers the state itself, the copy that the API shows, and the JSON of that copy on
//! its way to Redis. An instance with one queue comes to about 2.8 KB, which is close to its
//! resident size.

use super::message::Message;
use super::service::{Instance, Service};
use crate::domain::lag::Lag;
use crate::events::{GroupName, Heartbeat, Labels, Millis, Registration, RetryTopics};

/// A service without instances. Most of this is its health history.
pub const SERVICE_BYTES: u64 = 10_000;
const INSTANCE_BYTES: u64 = 2_250;
const QUEUE_BYTES: u64 = 1_200;
const TOPIC_BYTES: u64 = 100;
const OVERRIDE_BYTES: u64 = 2_000;
/// One queue in an instance's heartbeat.
const REPORT_BYTES: u64 = 400;
/// One queue or dependency in a list of names.
const NAME_BYTES: u64 = 60;
const GAUGE_BYTES: u64 = 180;
/// The task that probes one URL, and its last result.
const PROBE_BYTES: u64 = 1_500;
/// One rule that selects a service, with the values that it has read.
const RULE_BYTES: u64 = 1_000;
/// The state of a rule for one queue.
const MATCH_BYTES: u64 = 200;
/// What a firing rule demands, without its reason.
const CLAIM_BYTES: u64 = 1_500;
/// The measurements of one queue's autoscaler.
const AUTOSCALER_BYTES: u64 = 3_000;
const GROUP_BYTES: u64 = 2_000;
/// The history of one group on one partition.
const PARTITION_BYTES: u64 = 600;
/// How many copies of a text are in memory at the peak.
const TEXT_COPIES: u64 = 4;

/// What a heartbeat or a registration adds to its service.
pub struct Growth {
    /// The size of the message's own content, once it is kept.
    pub message: u64,
    /// The size of the earlier content that it replaces.
    pub replaced: u64,
    /// The size of a new instance, and of the queues that are new to the service.
    pub added: u64,
}

impl Growth {
    pub fn of(message: &Message, service: &Service, known: Option<&Instance>) -> Self {
        let queues = service.metadata().queues();
        let instance = if known.is_some() { 0 } else { INSTANCE_BYTES + text(message.instance()) };
        let (own, replaced, new_queues) = match message {
            Message::Heartbeat(heartbeat, _) => {
                let own = heartbeat_bytes(heartbeat);
                let replaced = known.and_then(Instance::last_heartbeat).map_or(0, heartbeat_bytes);
                // A routine heartbeat is as large as the one before, and is spared these lookups.
                let names = message.queues().take_while(|_| own != replaced);
                let new = names.filter(|name| !queues.contains_key(*name));
                (own, replaced, new.map(|name| queue_bytes(name, None, &[], &[])).sum::<u64>())
            }
            Message::Registration(registration) => {
                let grown = registration.queues.iter().map(|spec| {
                    let old = queues.get(&spec.name);
                    let old = old.map(|old| {
                        queue_bytes(&spec.name, old.group.as_ref(), &old.topics, &old.retries)
                    });
                    queue_bytes(&spec.name, spec.group.as_ref(), &spec.topics, &spec.retries)
                        .saturating_sub(old.unwrap_or(0))
                });
                (registration_bytes(registration), known.map_or(0, details_bytes), grown.sum())
            }
        };
        Self { message: own, replaced, added: instance + new_queues }
    }

    /// Returns by how many bytes the service grows. It is negative if the service shrinks.
    pub fn net(&self) -> i64 {
        (self.message + self.added) as i64 - self.replaced as i64
    }
}

/// Returns the size of a message that is kept whole.
pub fn message_bytes(message: &Message) -> u64 {
    match message {
        Message::Heartbeat(heartbeat, _) => heartbeat_bytes(heartbeat),
        Message::Registration(registration) => {
            let Registration { description, dependencies, queues, capabilities, .. } =
                &**registration;
            let queues = (queues.iter()).map(|spec| {
                queue_bytes(&spec.name, spec.group.as_ref(), &spec.topics, &spec.retries)
            });
            let names = dependencies.iter().map(|name| name.as_str());
            let names = names.chain(capabilities.iter().map(String::as_str));
            registration_bytes(registration)
                + optional(description)
                + labels_bytes(&registration.labels)
                + queues.chain(names.map(listed_name)).sum::<u64>()
        }
    }
}

/// Counts a service from scratch, which takes a pass over its instances.
pub fn service_bytes(service: &Service, now: Millis) -> u64 {
    let metadata = service.metadata();
    let queues = (metadata.queues().iter()).map(|(name, queue)| {
        queue_bytes(name, queue.group.as_ref(), &queue.topics, &queue.retries)
    });
    let dependencies = service.dependency_names().map(|name| listed_name(name));
    let overrides =
        service.overrides().iter().map(|active| OVERRIDE_BYTES + optional(&active.request.reason));
    let instances = service.membership().instances().iter();
    let instances = instances.map(|(id, instance)| text(id) + instance_bytes(instance, now));
    let claims = service.rules().claims().map(|(_, claim)| CLAIM_BYTES + text(&claim.reason));
    SERVICE_BYTES
        + match_bytes(service)
        + claims.sum::<u64>()
        + labels_bytes(service.labels())
        + metadata.description().map_or(0, text)
        + queues.chain(dependencies).chain(overrides).chain(instances).sum::<u64>()
}

/// Returns the size of the states of the rules and autoscalers that select a service.
pub fn match_bytes(service: &Service) -> u64 {
    let matches = service.rules().matches();
    let rules = matches.chunk_by(|a, b| a.rule.name == b.rule.name).count();
    RULE_BYTES * rules as u64
        + MATCH_BYTES * matches.len() as u64
        + AUTOSCALER_BYTES * service.autoscaled_queues().len() as u64
}

/// Returns how many watched partitions fit into `bytes`.
pub fn partitions_within(bytes: u64) -> usize {
    (bytes / PARTITION_BYTES) as usize
}

/// Returns the size of the lag of all watched groups.
pub fn lag_bytes(lag: &Lag) -> u64 {
    let groups = lag.groups().map(|group| {
        GROUP_BYTES + text(&group.group) + PARTITION_BYTES * group.partitions.len() as u64
    });
    groups.sum()
}

fn instance_bytes(instance: &Instance, now: Millis) -> u64 {
    let probed = instance.health_probe().and_then(|probe| probe.latest(now));
    // These are the parts of a Spring Actuator health response, such as `db`.
    let components = probed.iter().flat_map(|result| result.components.keys());
    let heartbeat = instance.last_heartbeat();
    // The gauges of the heartbeat come first, and then those that a probe has scraped.
    let scraped = instance.gauges(now).skip(heartbeat.map_or(0, |own| own.gauges.len()));
    INSTANCE_BYTES
        + details_bytes(instance)
        + heartbeat.map_or(0, heartbeat_bytes)
        + components.map(|name| listed_name(name)).sum::<u64>()
        + scraped.map(|(name, _)| GAUGE_BYTES + text(name)).sum::<u64>()
}

fn heartbeat_bytes(heartbeat: &Heartbeat) -> u64 {
    let queues = heartbeat.queues.iter().map(|report| REPORT_BYTES + text(&report.name));
    let gauges = heartbeat.gauges.keys().map(|name| GAUGE_BYTES + text(name));
    let dependencies = heartbeat.dependencies.keys().map(|name| listed_name(name));
    let uncontrolled = (heartbeat.uncontrolled.iter())
        .map(|one| REPORT_BYTES + text(&one.name) + optional(&one.kind) + optional(&one.group));
    optional(&heartbeat.problem)
        + queues.chain(gauges).chain(dependencies).chain(uncontrolled).sum::<u64>()
}

fn registration_bytes(registration: &Registration) -> u64 {
    let Registration { version, url, health_url, metrics_url, queues, .. } = registration;
    let groups = queues.iter().filter_map(|queue| queue.group.as_ref()).map(|it| text(it));
    registered_bytes(version, [url, health_url, metrics_url], queues.len()) + groups.sum::<u64>()
}

fn details_bytes(instance: &Instance) -> u64 {
    let details = &instance.record.details;
    let groups = details.groups.iter().map(|(_, group)| text(group));
    registered_bytes(&details.version, details.urls(), details.queues.len()) + groups.sum::<u64>()
}

/// Returns the size of what an instance keeps of its registration. `urls` are its own URL, and then
/// those that are probed.
fn registered_bytes(version: &Option<String>, urls: [&Option<String>; 3], queues: usize) -> u64 {
    let [own, probed @ ..] = urls;
    // A probed URL may be a path, which is joined to the instance's own URL.
    let probes = probed.into_iter().flatten().map(|url| PROBE_BYTES + optional(own) + text(url));
    optional(version) + optional(own) + probes.sum::<u64>() + NAME_BYTES * queues as u64
}

fn queue_bytes(
    name: &str,
    group: Option<&GroupName>,
    topics: &[String],
    retries: &[RetryTopics],
) -> u64 {
    let topics = topics.iter().chain(retries.iter().flat_map(|retry| &retry.topics));
    let groups = group.into_iter().chain(retries.iter().map(|retry| &retry.group));
    let topics = topics.map(|topic| TOPIC_BYTES + text(topic));
    QUEUE_BYTES + text(name) + topics.chain(groups.map(|group| text(group))).sum::<u64>()
}

fn labels_bytes(labels: &Labels) -> u64 {
    labels.iter().map(|(key, value)| listed_name(key) + listed_name(value)).sum()
}

fn listed_name(name: &str) -> u64 {
    NAME_BYTES + text(name)
}

fn text(text: &str) -> u64 {
    TEXT_COPIES * text.len() as u64
}

fn optional(value: &Option<String>) -> u64 {
    value.as_deref().map_or(0, text)
}
