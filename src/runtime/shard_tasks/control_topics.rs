//! Checks that Weir can write the services' control topics. The checks have a thread of their own,
//! so that a slow or refusing broker does not hold up the retrying of dead letters.
//!
//! A service's control topic is the one on which Weir sends it retry commands. A check never
//! waits for a missing topic to be created, so one service's topic does not hold up another's.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::topic_creation::{TopicCreator, unusable};
use super::worker::Worker;
use crate::domain::dead_letters::{TopicAccess, TopicFault, TopicRequest};
use crate::events::{ServiceName, Topic};
use crate::kafka::admin::{Admin, Edge, Operation};
use crate::runtime::context::Context;

/// The most services whose faults are in the log at one time. The API shows the others' too.
const MAX_LOGGED_FAULTS: usize = 1_000;
/// The least `max.message.bytes` that a control topic may have. The topic must take a whole
/// producer batch of small commands, which has up to 128 KiB.
const MIN_RECORD_BYTES: usize = 256 * 1024;

/// Takes a list of services, and answers for each whether Weir can write its control topic.
pub type TopicChecker = Worker<Vec<TopicRequest>, (ServiceName, TopicAccess)>;

pub fn new_checker(context: Arc<Context>, shard: i32) -> TopicChecker {
    TopicChecker::new(format!("topics-{shard}"), move |inbox| {
        let is_cancelled = || context.stop.is_cancelled();
        let admin = Admin::for_groups(&context.kafka.cluster, "weir-topics", &is_cancelled);
        let (mut creator, mut faults) = (TopicCreator::new(context.clone()), FaultLog::default());
        inbox.serve(|requests, answer| {
            let name =
                |it: &TopicRequest| Topic::service_control(&context.kafka.prefix, &it.service);
            let topics: Vec<_> = requests.iter().map(name).collect();
            let found = inspect(&admin, &topics);
            for ((request, topic), found) in requests.into_iter().zip(&topics).zip(found) {
                // This starts to create a missing topic, whose access is `Pending` meanwhile.
                let access = creator.decide(&request, topic, found);
                faults.update(&request.service, &access, &context);
                // The answer fails once the shard that asked is gone.
                if !answer((request.service, access)) {
                    return;
                }
            }
        });
    })
}

/// The last fault that was logged for each service, so that each is logged once.
#[derive(Default)]
struct FaultLog(BTreeMap<ServiceName, TopicFault>);

impl FaultLog {
    fn update(&mut self, service: &ServiceName, access: &TopicAccess, context: &Context) {
        match access {
            TopicAccess::Writable { .. } => drop(self.0.remove(service)),
            TopicAccess::Pending => {}
            TopicAccess::Unwritable(fault) if self.0.get(service) == Some(fault) => {}
            // An outage of all Kafka has its own line in the log.
            _ if context.stop.is_cancelled() || context.kafka.status.check().is_err() => {}
            _ if self.0.len() >= MAX_LOGGED_FAULTS => {}
            TopicAccess::Unwritable(fault @ TopicFault { reason, cure }) => {
                tracing::warn!("the letters of {service} wait: {reason}; to fix it: {cure}");
                self.0.insert(service.clone(), fault.clone());
            }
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
                    cure: "allow Weir the operations Write and DescribeConfigs on that topic, and Create if it is missing",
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
    // Two services can have the same topic name, and a request must not repeat a name.
    let mut present: Vec<_> = (names.iter().zip(&found))
        .filter(|(_, found)| matches!(found, Ok(Some(_))))
        .map(|(topic, _)| *topic)
        .collect();
    present.sort_unstable();
    present.dedup();
    let faults = leader_faults(admin, &present);
    for (topic, found) in names.iter().zip(&mut found) {
        if let Some(cause) = faults.get(topic) {
            *found = Err(unusable(topic, cause));
        }
    }
    found
}

/// Returns the cause for each of these topics whose leader does not answer for its end offset.
fn leader_faults<'a>(admin: &Admin, topics: &[&'a str]) -> BTreeMap<&'a str, String> {
    let (mut faults, mut led) = (BTreeMap::new(), Vec::new());
    // librdkafka fails a request for offsets as a whole if one of its partitions has no leader.
    for (topic, layout) in topics.iter().zip(admin.topic_layouts(topics)) {
        match layout.map(|layout| layout.has_leaders) {
            Ok(true) => led.push((*topic, 0)),
            Ok(false) => drop(faults.insert(*topic, "it has no leader".to_owned())),
            Err(cause) => drop(faults.insert(*topic, cause)),
        }
    }
    let ends = led.iter().zip(admin.offsets(Edge::End, &led));
    faults.extend(ends.filter_map(|((topic, _), end)| Some((*topic, end.err()?))));
    faults
}
