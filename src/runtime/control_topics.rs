//! Creates and checks the services' control topics on a thread of its own, so that a slow or
//! refusing broker does not hold up the letter shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::context::Context;
use crate::domain::dead_letters::{Letters, TopicAccess, TopicFault};
use crate::events::{Millis, ServiceName, Topic};
use crate::kafka::admin::{Admin, Edge, Operation};

/// The shard looks often for the answer to a check for this long, and then at its idle pace.
const EAGER_WAIT: Duration = Duration::from_millis(500);
/// How long the brokers may take to know a new topic and its leader.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(10);
const PROPAGATION_POLL: Duration = Duration::from_millis(50);
/// A topic must take a whole batch of small commands, which has up to 128 KiB.
const MIN_RECORD_BYTES: usize = 256 * 1024;

/// One service's result, or `None` when every service that was asked about has had its own.
type Checked = Option<(ServiceName, TopicAccess)>;

/// The shard's end of the thread.
pub struct TopicChecker {
    requests: Sender<Vec<ServiceName>>,
    results: Receiver<Checked>,
    /// When the check that is under way began.
    started: Option<Instant>,
}

impl TopicChecker {
    /// The thread ends when the checker is dropped. It makes no Kafka client until it is first asked.
    pub fn spawn(context: Arc<Context>, shard: i32) -> Result<Self> {
        let ((requests, asked), (answers, results)) = (channel(), channel());
        std::thread::Builder::new()
            .name(format!("topics-{shard}"))
            .spawn(move || serve(&context, &asked, &answers))?;
        Ok(Self { requests, results, started: None })
    }

    /// Gives the results that have come to `letters`, and starts the next check. Returns whether
    /// the shard should call again soon.
    pub fn poll(&mut self, letters: &mut Letters, now: Millis) -> Result<bool> {
        while let Some(started) = self.started {
            match self.results.try_recv() {
                Ok(Some((service, access))) => letters.set_topic_access(service, access, now),
                Ok(None) => {
                    self.started = None;
                    return Ok(true);
                }
                Err(TryRecvError::Empty) => return Ok(started.elapsed() < EAGER_WAIT),
                Err(TryRecvError::Disconnected) => bail!("the checker of control topics has ended"),
            }
        }
        let services = letters.control_topics_to_check(now);
        let is_asked = !services.is_empty() && self.requests.send(services).is_ok();
        self.started = is_asked.then(Instant::now);
        Ok(is_asked)
    }
}

fn serve(context: &Context, asked: &Receiver<Vec<ServiceName>>, answers: &Sender<Checked>) {
    let is_cancelled = || context.stop.is_cancelled();
    let admin = Admin::for_groups(&context.kafka.cluster, "weir-topics", &is_cancelled);
    // The last fault of each service whose topic is unwritable, so that each is logged once.
    let mut logged: BTreeMap<ServiceName, TopicFault> = BTreeMap::new();
    for services in asked {
        let name = |service: &ServiceName| Topic::service_control(&context.kafka.prefix, service);
        let topics: Vec<_> = services.iter().map(name).collect();
        let found = inspect(&admin, &topics);
        let mut checks: Vec<_> = services.into_iter().zip(topics).zip(found).collect();
        // The topics that exist are answered first, since creating one can take seconds.
        checks.sort_by_key(|(_, found)| matches!(found, Ok(None)));
        for ((service, topic), found) in checks {
            let access = match found {
                Ok(Some(max_bytes)) => Ok(max_bytes),
                Ok(None) => create(context, &admin, &topic),
                Err(fault) => Err(fault),
            };
            match &access {
                Ok(_) => drop(logged.remove(&service)),
                Err(fault) if logged.get(&service) == Some(fault) => {}
                // An outage of all Kafka has its own line in the log.
                Err(_) if is_cancelled() || context.kafka.status.check().is_err() => {}
                Err(fault @ TopicFault { reason, cure }) => {
                    tracing::warn!("the letters of {service} wait: {reason}; to mend it: {cure}");
                    logged.insert(service.clone(), fault.clone());
                }
            }
            let writable = |max_bytes| TopicAccess::Writable { max_bytes };
            let access = access.map_or_else(TopicAccess::Unwritable, writable);
            if answers.send(Some((service, access))).is_err() {
                return;
            }
        }
        answers.send(None).ok();
    }
}

/// Creates a topic, waits until it can be written, and gives the size of record that it takes.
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

/// For each topic: the size of record that it takes, `None` if it does not exist, or why Weir cannot
/// write it. Nothing is written to find that out.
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
    // Only a partition's leader answers a request for its end. Two services can share one name.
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
