//! Finds instances and topics by a part of their name, for `GET /api/v1/search`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::queries::{NonBlank, WordSearch};

/// The matches of a search. Each list has the exact matches first, and then the others by name.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SearchResults {
    instances: Vec<InstanceMatch>,
    instances_total: usize,
    topics: Vec<TopicMatch>,
    topics_total: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct InstanceMatch {
    instance: String,
    service: String,
}

/// A topic with one of its readers: a service's queue, or a watched group that belongs to no
/// service.
// Such a group is watched because it matches a pattern in the setting `lag.groups`.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct TopicMatch {
    topic: String,
    service: Option<String>,
    queue: Option<String>,
    group: Option<String>,
}

/// The fields of a service's view that a search needs.
#[derive(Deserialize)]
struct ServiceNames {
    name: String,
    instances: Vec<InstanceName>,
    queues: Vec<QueueNames>,
}

#[derive(Deserialize)]
struct InstanceName {
    instance: String,
}

#[derive(Deserialize)]
struct QueueNames {
    name: String,
    group: Option<String>,
    topics: Vec<String>,
}

/// The fields of a group's view that a search needs.
#[derive(Deserialize)]
struct GroupNames {
    group: String,
    #[serde(default)]
    partitions: Vec<TopicName>,
}

#[derive(Deserialize)]
struct TopicName {
    topic: String,
}

/// Searches the JSON views of all services and groups.
pub fn scan(
    services: &[String],
    groups: &[String],
    text: &str,
    limit: usize,
) -> serde_json::Result<SearchResults> {
    let search = WordSearch::new(&Some(NonBlank(text.to_owned())));
    let (mut instances, mut topics, mut listed) = (Vec::new(), Vec::new(), BTreeSet::new());
    for json in services {
        let service: ServiceNames = serde_json::from_str(json)?;
        let names = service.instances.into_iter().map(|one| one.instance);
        let found = names.filter(|name| search.matches(&[name]));
        instances.extend(
            found.map(|instance| InstanceMatch { instance, service: service.name.clone() }),
        );
        for QueueNames { name, group, topics: names } in service.queues {
            for topic in names.into_iter().filter(|topic| search.matches(&[topic])) {
                listed.insert((topic.clone(), group.clone()));
                let (service, queue) = (Some(service.name.clone()), Some(name.clone()));
                topics.push(TopicMatch { topic, service, queue, group: group.clone() });
            }
        }
    }
    for json in groups {
        let GroupNames { group, partitions } = serde_json::from_str(json)?;
        for TopicName { topic } in partitions {
            if search.matches(&[&topic]) && listed.insert((topic.clone(), Some(group.clone()))) {
                topics.push(TopicMatch {
                    topic,
                    service: None,
                    queue: None,
                    group: Some(group.clone()),
                });
            }
        }
    }
    // `false` sorts first, so exact matches lead each list.
    instances.sort_by(|a, b| (a.instance != text, a).cmp(&(b.instance != text, b)));
    topics.sort_by(|a, b| (a.topic != text, a).cmp(&(b.topic != text, b)));
    let (instances_total, topics_total) = (instances.len(), topics.len());
    instances.truncate(limit);
    topics.truncate(limit);
    Ok(SearchResults { instances, instances_total, topics, topics_total })
}
