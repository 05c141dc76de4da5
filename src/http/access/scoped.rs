//! Holds a request to its token's *scope*: the services in the token's `services`, and the consumer
//! groups that only they have. A route takes the [`Scope`] as an argument.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::api::scope::Scope;
use crate::api::view::Table;
use crate::config::Caller;
use crate::domain::delivery::{LetterSettings, RetryPolicy};
use crate::events::{DeadLetter, GroupLag, GroupName, Override, Registration};
use crate::http::app::App;
use crate::http::problem::Problem;

/// How long a letter waits for Redis to say which topics its sender consumes.
const PROOF_TIMEOUT: Duration = Duration::from_secs(1);

impl<S: Send + Sync> FromRequestParts<S> for Scope {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let caller = parts.extensions.get::<Caller>();
        Ok(caller.ok_or_else(|| Problem::forbidden("the caller is unknown"))?.scope.clone())
    }
}

/// Returns the 403 for something outside a limited scope. `cause` follows the scope in a sentence.
pub fn outside(scope: &Scope, cause: &str) -> Problem {
    let services = scope.patterns().map(ToString::to_string).unwrap_or_default();
    Problem::forbidden(format!("this token is limited to the services {services}, and {cause}"))
}

pub fn check_service(scope: &Scope, service: &str) -> Result<(), Problem> {
    let refusal = || outside(scope, &format!("{service:?} is not among them"));
    scope.has(service).then_some(()).ok_or_else(refusal)
}

/// Returns the groups of a limited scope, or `None` if the scope has every group.
pub async fn groups(app: &App, scope: &Scope) -> Result<Option<BTreeSet<GroupName>>, Problem> {
    if !scope.is_limited() {
        return Ok(None);
    }
    Ok(Some(scope.groups(&app.fleet_summary().await?.services)))
}

/// Fails unless the token may see and act on a consumer group.
pub async fn check_group(app: &App, scope: &Scope, group: &str) -> Result<(), Problem> {
    let is_own = groups(app, scope).await?.is_none_or(|own| own.contains(group));
    let refusal = || outside(scope, &format!("the group {group:?} does not belong to them alone"));
    is_own.then_some(()).ok_or_else(refusal)
}

/// Fails unless the token may act on each group that a skip, a seek or a clear names.
///
/// The group must also have a commit on each topic that is named. A skip puts a record into a letter
/// that the token can read, so registering another team's topic must not be enough.
pub async fn check_moves(app: &App, scope: &Scope, requests: &[Override]) -> Result<(), Problem> {
    let mut named = BTreeMap::<&GroupName, BTreeSet<&String>>::new();
    for request in requests {
        if let Some(group) = request.group.as_ref().filter(|_| scope.is_limited()) {
            let topics = request.offsets.iter().flatten().map(|one| &one.topic);
            named.entry(group).or_default().extend(topics.chain(&request.topic));
        }
    }
    for (group, mut topics) in named {
        check_group(app, scope, group).await?;
        let lag: Option<GroupLag> = app.store.read(Table::Groups, group).await?;
        for partition in lag.iter().flat_map(|lag| &lag.partitions) {
            if partition.committed.is_some() {
                topics.remove(&partition.topic);
            }
        }
        if let Some(topic) = topics.first() {
            let cause = format!("Weir has seen no commit of the group {group:?} on {topic}");
            return Err(outside(scope, &cause));
        }
    }
    Ok(())
}

/// Fails if a limited scope's letter names a retry policy that would take it to a topic, or to a
/// target with its credentials, which the configuration does not give to such a letter.
pub fn check_policy(
    scope: &Scope,
    letter: &DeadLetter,
    settings: &LetterSettings,
) -> Result<(), Problem> {
    // The default policy applies to every letter, whether it is named or not.
    let name = letter.policy.as_deref().filter(|name| *name != RetryPolicy::DEFAULT);
    if scope.is_limited()
        && let Some(name) = name
        && let Some(policy) = settings.policy.get(name)
        && !policy.is_open_to(&letter.service, letter.target.as_ref())
    {
        let cause = format!(
            "the policy {name:?} writes to a topic or calls a target, so its service and target \
             must select the letter {:?}",
            letter.id
        );
        return Err(outside(scope, &cause));
    }
    Ok(())
}

/// Sets `unprovenTopic` on each letter whose record names a topic on which no group of a limited
/// scope is known to have a commit. A replay would otherwise write there with Weir's rights.
///
/// Such a letter is not refused, since a valid one may come before its group's first commit, or
/// while Redis is away.
pub async fn mark_unproven_topics(app: &App, scope: &Scope, letters: &mut [DeadLetter]) {
    if !scope.is_limited() || letters.iter().all(|letter| letter.record.is_none()) {
        return;
    }
    let proven = tokio::time::timeout(PROOF_TIMEOUT, committed_topics(app, scope)).await;
    let proven = proven.ok().and_then(Result::ok).unwrap_or_default();
    for letter in letters {
        let topic = letter.record.as_ref().and_then(|record| record.topic.as_ref());
        if topic.is_some_and(|topic| !proven.contains(topic)) {
            letter.unproven_topic = Some(true);
        }
    }
}

/// Returns the topics on which the groups of a limited scope have a commit.
async fn committed_topics(app: &App, scope: &Scope) -> Result<BTreeSet<String>, Problem> {
    let own = groups(app, scope).await?.unwrap_or_default();
    let names = Vec::from_iter(own.iter().map(ToString::to_string));
    let found = app.store.many(Table::Groups, names).await?.into_iter().flatten();
    let lags = found.filter_map(|json| serde_json::from_str::<GroupLag>(&json).ok());
    let partitions = lags.flat_map(|lag| lag.partitions);
    Ok(partitions.filter(|one| one.committed.is_some()).map(|one| one.topic).collect())
}

/// Drops a queue's `topics` if they include one that the scope's services are not known to consume.
/// The queue then has the topics of its group's commits, until its registration is repeated.
///
/// A dead-letter source without a `service` gives a failed record to the service that consumes its
/// topic. Naming a topic must not be enough to get another team's records.
pub async fn drop_unproven_topics(
    app: &App,
    scope: &Scope,
    registrations: &mut [Registration],
) -> Result<(), Problem> {
    if !scope.is_limited() {
        return Ok(());
    }
    let settings = app.settings()?;
    let sources = &settings.letters.source;
    if settings.connect.is_empty() && sources.iter().all(|it| it.service.is_some()) {
        return Ok(());
    }
    let own = app.summary_for(scope).await?.services;
    let consumed: BTreeSet<_> = own.iter().flat_map(|service| &service.topics).collect();
    for queue in registrations.iter_mut().flat_map(|one| &mut one.queues) {
        if !queue.topics.iter().all(|topic| consumed.contains(topic)) {
            queue.topics.clear();
        }
    }
    Ok(())
}

/// Fails if a registration would give a limited scope a consumer group that may be another team's.
///
/// A group that no other service has may be registered if its id matches the scope's patterns, or if
/// it does not exist in Kafka yet.
pub async fn check_claims(
    app: &App,
    scope: &Scope,
    registrations: &[Registration],
) -> Result<(), Problem> {
    let queues = registrations.iter().flat_map(|one| &one.queues);
    let groups =
        queues.flat_map(|queue| queue.group.iter().chain(queue.retries.iter().map(|it| &it.group)));
    let mut claimed: Vec<_> = groups.cloned().collect();
    if !scope.is_limited() || claimed.is_empty() {
        return Ok(());
    }
    let [own, others] = scope.split_groups(&app.fleet_summary().await?.services);
    claimed.retain(|group| !own.contains(group));
    let mut taken = claimed.iter().find(|group| others.contains(*group)).cloned();
    claimed.retain(|group| !scope.has(group));
    if taken.is_none() && !claimed.is_empty() {
        let kafka = app.kafka.clone();
        let existing = tokio::task::spawn_blocking(move || kafka.admin.list_groups()).await?;
        let existing = existing.map_err(Problem::unavailable)?;
        taken = claimed.into_iter().find(|group| existing.iter().any(|(id, _)| **id == **group));
    }
    taken.map_or(Ok(()), |group| {
        let cause = format!(
            "the group {group:?} may be another team's; to give it to the service, name it in a \
             [[service.queue]] of the config"
        );
        Err(outside(scope, &cause))
    })
}
