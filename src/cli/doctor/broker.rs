//! Whether Kafka answers, and has or would create Weir's topics.

use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpStream;

use super::{Finding, permissions};
use crate::cli::connection::Resolved;
use crate::cli::wording::counted;
use crate::events::Topic;
use crate::kafka::{Admin, ClusterMetadata, topics};

const CONNECT: Duration = Duration::from_secs(3);

/// The findings for the broker, the topics and the permissions.
pub async fn check(to: &Resolved, redis_url: &str) -> [Vec<Finding>; 3] {
    let skipped = |why: &str| vec![Finding::skipped(why)];
    let only = |broker| [broker, skipped("they need the broker"), skipped("they need the broker")];
    let reached = tokio::task::block_in_place(|| {
        let admin = Admin::new(&to.cluster)?;
        anyhow::Ok((admin.cluster_metadata()?, admin))
    });
    let (layout, admin) = match reached {
        Ok(reached) => reached,
        Err(error) => return only(vec![unreached(&to.cluster.brokers, &format!("{error:#}"))]),
    };
    let astray = futures_util::future::join_all(layout.brokers.iter().map(advertised)).await;
    let astray = Vec::from_iter(astray.into_iter().flatten());
    if !astray.is_empty() {
        return only(astray);
    }
    let brokers = counted(layout.brokers.len(), "broker", "brokers");
    let broker = vec![Finding::ok(format!("{brokers} at {}", to.cluster.brokers))];
    let (permissions, sees_topics) = permissions::check(to, redis_url).await;
    if !sees_topics {
        return [broker, skipped("they cannot be examined without the permissions"), permissions];
    }
    let topics = existing(to, &admin, &layout).await.unwrap_or_else(|error| {
        let cause = format!("{error:#}");
        let mend = match cause.to_lowercase() {
            text if text.contains("authoriz") => permissions::grant_creation(to),
            text if text.contains("replication") => {
                format!(
                    "start all brokers, or set topics.replication to {} at most",
                    layout.brokers.len()
                )
            }
            _ => "have the topics created as the files in topics/ define them".into(),
        };
        vec![Finding::fault(true, cause, mend)]
    });
    [broker, topics, permissions]
}

/// librdkafka gives its causes only as text.
fn unreached(brokers: &str, cause: &str) -> Finding {
    let has = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
    let mend = if has(&["Connection refused", "Failed to resolve", "No route"]) {
        "start Kafka, or name it with --brokers or WEIR_BROKERS"
    } else if has(&["SASL authentication error", "Authentication failed", "sasl."]) {
        "correct sasl.mechanism, sasl.username and sasl.password, in [kafka] or as WEIR_KAFKA_SASL_PASSWORD and so on"
    } else if has(&["certificate"]) {
        "name the authority of the broker's certificate with -X ssl.ca.location=FILE"
    } else {
        "check --brokers, and that security.protocol in [kafka] is that of the broker's listener"
    };
    Finding::fault(true, format!("cannot use Kafka at {brokers}: {cause}"), mend)
}

/// Clients go on to the addresses that brokers advertise, wherever they first reached them.
async fn advertised((host, port): &(String, u16)) -> Option<Finding> {
    let cause = match tokio::time::timeout(CONNECT, TcpStream::connect((&**host, *port))).await {
        Ok(Ok(_)) => return None,
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer in {CONNECT:?}"),
    };
    Some(Finding::fault(
        true,
        format!("a broker advertises {host}:{port}, which cannot be reached from here: {cause}"),
        "correct advertised.listeners on that broker, or give --brokers a listener for this network",
    ))
}

async fn existing(
    to: &Resolved,
    admin: &Admin<'_>,
    layout: &ClusterMetadata,
) -> Result<Vec<Finding>> {
    let (_, harms) = topics::ensure(admin, &to.prefix, &to.process.topics, true).await?;
    if !harms.is_empty() {
        let finding = |harm: topics::Harm| Finding::fault(harm.is_fatal, harm.text, harm.cure);
        return Ok(harms.into_iter().map(finding).collect());
    }
    let all = Topic::WORDS.len();
    let exists = |word: &&&str| layout.partitions.contains_key(&format!("{}.{word}", to.prefix));
    let present = Topic::WORDS.iter().filter(exists).count();
    Ok(vec![Finding::ok(match all - present {
        0 => format!("all {all} of {}.* exist, with fit settings", to.prefix),
        missing => format!(
            "{missing} of the {all} of {}.* are missing; weir run may create them",
            to.prefix
        ),
    })])
}
