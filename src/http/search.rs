//! The route that finds instances and topics by a part of their name.
//!
//! It reads the whole view of every service and group, so unlike the overview its cost grows with
//! the number of instances.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::queries::{Asked, Search, Term};
use super::{Problem, Shared, paging};
use crate::api::view::Table;
use crate::store::Unavailable;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// Words in the name of an instance or a topic.
    q: Term,
    /// The length of each list; 100 unless given.
    limit: Option<usize>,
}

/// Each list has the exact matches first, and the others by name.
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

/// One reader of a topic: a service's queue, or a watched group that is no such queue.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct TopicMatch {
    topic: String,
    service: Option<String>,
    queue: Option<String>,
    group: Option<String>,
}

/// The names in a service's view.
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

/// The names in a group's view.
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

/// Instances and topics by name, each with its service or its group.
#[utoipa::path(
    get, path = "/api/v1/search", operation_id = "search", tag = "fleet",
    params(SearchQuery),
    responses((status = OK, body = SearchResults))
)]
pub async fn find(
    State(app): Shared,
    Asked(SearchQuery { q: Term(text), limit }): Asked<SearchQuery>,
) -> Result<Json<SearchResults>, Problem> {
    let (limit, views) = (paging::limit(limit)?, &app.store);
    let (services, groups) =
        tokio::try_join!(views.all(Table::Services), views.all(Table::Groups))?;
    let scan = move || scan(&services, &groups, &text, limit).map_err(Unavailable::from);
    Ok(Json(tokio::task::spawn_blocking(scan).await??))
}

fn scan(
    services: &[String],
    groups: &[String],
    text: &str,
    limit: usize,
) -> serde_json::Result<SearchResults> {
    let search = Search::new(&Some(Term(text.to_owned())));
    let (mut instances, mut topics, mut listed) = (Vec::new(), Vec::new(), BTreeSet::new());
    for json in services {
        let service: ServiceNames = serde_json::from_str(json)?;
        let names = service.instances.into_iter().map(|one| one.instance);
        let found = names.filter(|name| search.finds(&[name]));
        instances.extend(
            found.map(|instance| InstanceMatch { instance, service: service.name.clone() }),
        );
        for QueueNames { name, group, topics: names } in service.queues {
            for topic in names.into_iter().filter(|topic| search.finds(&[topic])) {
                listed.insert((topic.clone(), group.clone()));
                let (service, queue) = (Some(service.name.clone()), Some(name.clone()));
                topics.push(TopicMatch { topic, service, queue, group: group.clone() });
            }
        }
    }
    for json in groups {
        let GroupNames { group, partitions } = serde_json::from_str(json)?;
        for TopicName { topic } in partitions {
            if search.finds(&[&topic]) && listed.insert((topic.clone(), Some(group.clone()))) {
                topics.push(TopicMatch {
                    topic,
                    service: None,
                    queue: None,
                    group: Some(group.clone()),
                });
            }
        }
    }
    instances.sort_by(|a, b| (a.instance != text, a).cmp(&(b.instance != text, b)));
    topics.sort_by(|a, b| (a.topic != text, a).cmp(&(b.topic != text, b)));
    let (instances_total, topics_total) = (instances.len(), topics.len());
    instances.truncate(limit);
    topics.truncate(limit);
    Ok(SearchResults { instances, instances_total, topics, topics_total })
}
