//! Creates and checks the services' control topics on a thread of its own, so that a slow or
//! refusing broker does not hold up the letter shard.
//!
//! A service's control topic is the one on which Weir sends it retry commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use std::time::{Duration, Instant};

use anyhow::Result;

use super::worker::Worker;
use crate::domain::dead_letters::{TopicAccess, TopicFault};
use crate::events::{ServiceName, Topic};
use crate::kafka::admin::{Admin, Edge, Operation};
use crate::runtime::context::Context;

/// How long the brokers may take to know a new topic and its leader.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(10);
const PROPAGATION_POLL: Duration = Duration::from_millis(50);
/// The least `max.message.bytes` that a control topic may have. The topic must take a whole
/// producer batch of small commands, which has up to 128 KiB.
const MIN_RECORD_BYTES: usize = 256 * 1024;

/// Takes a list of services, and answers for each whether Weir can write its control topic.
pub type TopicChecker = Worker<Vec<ServiceName>, (ServiceName, TopicAccess)>;

pub fn spawn_checker(context: Arc<Context>, shard: i32) -> Result<TopicChecker> {
    TopicChecker::spawn(format!("topics-{shard}"), move |inbox| {
        let is_cancelled = || context.stop.is_cancelled();
        let admin = Admin::for_groups(&context.kafka.cluster, "weir-topics", &is_cancelled);
        let mut faults = FaultLog::default();
        inbox.serve(|services, answer| {
            for (service, access) in check(&context, &admin, services) {
                faults.update(&service, access.as_ref().err(), &context);
                let writable = |max_bytes| TopicAccess::Writable { max_bytes };
                if !answer((service, access.map_or_else(TopicAccess::Unwritable, writable))) {
                    return;
                }
            }
        });
    })
}

/// Yields the size of the largest record that each service's topic takes, and creates a missing
/// topic on the way.
fn check(
    context: &Context,
    admin: &Admin,
    services: Vec<ServiceName>,
) -> impl Iterator<Item = (ServiceName, Result<usize, TopicFault>)> {
    let name = |service: &ServiceName| Topic::service_control(&context.kafka.prefix, service);
    let topics: Vec<_> = services.iter().map(name).collect();
    let found = inspect(admin, &topics);
    let mut checks: Vec<_> = services.into_iter().zip(topics).zip(found).collect();
    // The topics that exist are answered first, since creating one can take seconds.
    checks.sort_by_key(|(_, found)| matches!(found, Ok(None)));
    checks.into_iter().map(move |((service, topic), found)| {
        (service, found.transpose().unwrap_or_else(|| create(context, admin, &topic)))
    })
}

/// The last fault that was logged for each service, so that each is logged once.
#[derive(Default)]
struct FaultLog(BTreeMap<ServiceName, TopicFault>);

impl FaultLog {
    fn update(&mut self, service: &ServiceName, fault: Option<&TopicFault>, context: &Context) {
        match fault {
            None => drop(self.0.remove(service)),
            Some(fault) if self.0.get(service) == Some(fault) => {}
            // An outage of all Kafka has its own line in the log.
            Some(_) if context.stop.is_cancelled() || context.kafka.status.check().is_err() => {}
            Some(fault @ TopicFault { reason, cure }) => {
                tracing::warn!("the letters of {service} wait: {reason}; to fix it: {cure}");
                self.0.insert(service.clone(), fault.clone());
            }
        }
    }
}

/// Creates a topic, waits until it can be written, and returns the size of record that it takes.
fn create(context: &Context, admin: &Admin, topic: &str) -> Result<usize, TopicFault> {
    context.tokio.block_on(context.create_service_control(topic)).map_err(|error| TopicFault {
        reason: format!("Weir cannot create the topic {topic}: {error:#}"),
        cure: "let Weir create the topic, or create it with one partition, cleanup.policy=compact and max.message.bytes=8388608, or set control_topic in a policy",
    })?;
    let deadline = Instant::now() + PROPAGATION_TIMEOUT;
    loop {
        let found = inspect(admin, &[topic.to_owned()]).remove(0);
        let absent = || unusable(topic, "the brokers do not know it yet");
        let found = found.and_then(|max_bytes| max_bytes.ok_or_else(absent));
        if found.is_ok()
            || Instant::now() >= deadline
            || !context.sleep_unless_stopped(PROPAGATION_POLL)
        {
            return found;
        }
    }
}

/// Returns for each topic the size of record that it takes, `None` if it does not exist, or why
/// Weir cannot write it. Nothing is written to find that out.
fn inspect(admin: &Admin, topics: &[String]) -> Vec<Result<Option<usize>, TopicFault>> {
    let names: Vec<_> = topics.iter().map(String::as_str).collect();
    let (rights, settings) = (admin.topic_rights(&names), admin.retentions(&names));
    let mut found: Vec<_> = (names.iter().zip(rights).zip(settings))
        .map(|((topic, rights), settings)| {
            let rights = rights.map_err(|cause| unusable(topic, &cause))?;
            let needed = [Operation::Write, Operation::DescribeConfigs];
            if rights.is_some_and(|rights| needed.iter().any(|it| !rights.contains(it))) {
                return Err(TopicFault {
                    reason: format!("Weir is not authorized to write the topic {topic}"),
                    cure: "allow Weir the operations Create, Write and DescribeConfigs on that topic",
                });
            }
            match settings.map(|settings| settings.max_message_bytes.unwrap_or(usize::MAX)) {
                Ok(bytes @ ..MIN_RECORD_BYTES) => Err(TopicFault {
                    reason: format!("the topic {topic} takes only {bytes} bytes"),
                    cure: "set its max.message.bytes to 8388608",
                }),
                Ok(bytes) => Ok(Some(bytes)),
                Err(cause) if cause.contains("Unknown topic") => Ok(None),
                Err(cause) => Err(unusable(topic, &cause)),
            }
        })
        .collect();
    // Asking for a topic's end offset shows that it has a leader, since only the leader answers.
    // Two services can have the same topic name, so duplicates are removed.
    let mut present: Vec<_> = (names.iter().zip(&found))
        .filter(|(_, found)| matches!(found, Ok(Some(_))))
        .map(|(topic, _)| (*topic, 0))
        .collect();
    present.sort_unstable();
    present.dedup();
    let ends: BTreeMap<_, _> = present.iter().zip(admin.offsets(Edge::End, &present)).collect();
    for (topic, found) in names.iter().zip(&mut found) {
        if let Some(Err(cause)) = ends.get(&(*topic, 0)) {
            *found = Err(unusable(topic, cause));
        }
    }
    found
}

fn unusable(topic: &str, cause: &str) -> TopicFault {
    let reason = format!("Weir cannot use the topic {topic}: {cause}");
    TopicFault { reason, cure: "check the topic's brokers and ACLs" }
}
