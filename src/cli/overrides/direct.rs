//! `weir resume --direct` lets a service run while Weir is down, by writing straight to Kafka.
//!
//! One transaction writes two records. Clients obey the *control record*, which holds a service's
//! desired state. Weir reads the *override*, the operator's command, on its return, and then writes
//! a control record of its own. So the two end up in agreement, even if Weir returns meanwhile.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cli::connection::Connection;
use crate::cli::output::{fields, print, print_json};
use crate::domain::fleet::DIRECT_RESUME_TTL;
use crate::domain::journal::FLEET;
use crate::domain::machine::to_json;
use crate::events::{Control, DecisionKind, DecisionSource, Millis, Override, QueueControl, Topic};
use crate::kafka::compacted::CompactedPartition;
use crate::kafka::{Admin, Cluster, Record, TransactionalProducer};
use crate::runtime::Role;

/// Every node writes to the topic of ticks twice a second. Weir is down if none does for this long.
const SILENCE: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub fn resume(request: &Override, connection: &Connection, json: bool) -> Result<()> {
    let resolved = connection.resolve(&[])?;
    let (cluster, prefix) = (&resolved.cluster, resolved.prefix.as_str());
    let (admin, service) = (Admin::new(cluster)?, request.service.as_deref().unwrap_or_default());
    check_weir_is_down(&admin, &Topic::Ticks.name(prefix))?;
    // This is the id of the task that writes control records. Taking it aborts a transaction that a
    // dead node has left open, behind which clients could read nothing, and fences a node that hangs.
    let id = format!("{prefix}.{}", Role::Shards.task_name(FLEET));
    let producer = TransactionalProducer::claim(cluster, prefix, &id)
        .with_context(|| format!("cannot take the transactional id {id}; sign in as Weir does"))?;
    let last = last_control(&admin, cluster, &Topic::Control.name(prefix), service)?;
    let last = last.with_context(|| format!("Weir has never paused a service {service:?}"))?;
    let control = lifted(&last, request, jiff::Timestamp::now().as_millisecond())?;
    if let Some(control) = &control {
        let record = |topic, partition, value| {
            let (key, value) = (Some(service.to_owned()), Some(value));
            Record { topic, service: None, partition, key, value, snapshot: None }
        };
        let records = [
            record(Topic::Control, Some(Control::PARTITION), to_json(control)),
            record(Topic::Overrides, None, to_json(request)),
        ];
        producer.commit_records(&records).context("Kafka did not confirm it; run this again")?;
    }
    if json {
        return print_json(&serde_json::json!({"id": request.id, "changed": control.is_some()}));
    }
    if control.is_none() {
        return print([Some("It is not paused, so nothing was written.".into())]);
    }
    let ttl = request.ttl.unwrap_or(DIRECT_RESUME_TTL);
    print([fields([
        (
            "Resumed",
            Some(format!("{service}, straight through Kafka; its instances follow by themselves")),
        ),
        ("Id", request.id.clone()),
        (
            "Later",
            Some(format!(
                "Weir records this on its return, and overrules a rule that still pauses it for {ttl}"
            )),
        ),
    ])])
}

fn check_weir_is_down(admin: &Admin, ticks: &str) -> Result<()> {
    let exists = admin.partitions_if_any(ticks)?.is_some();
    ensure!(exists, "Kafka has no topic {ticks}, or hides it; check --brokers and --prefix");
    let (end, started) = (admin.offset_range(ticks, 0)?.end, Instant::now());
    while started.elapsed() < SILENCE {
        std::thread::sleep(Duration::from_millis(250));
        ensure!(
            admin.offset_range(ticks, 0)?.end == end,
            "Weir is running, so leave out --direct, or send the override with kcat"
        );
    }
    Ok(())
}

fn last_control(
    admin: &Admin,
    cluster: &Cluster,
    topic: &str,
    service: &str,
) -> Result<Option<Control>> {
    let (partition, started) = (Control::PARTITION, Instant::now());
    let (range, is_wanted) =
        (admin.offset_range(topic, partition)?, || started.elapsed() < READ_TIMEOUT);
    let log = CompactedPartition { cluster, topic, partition, range, is_wanted: &is_wanted };
    let control = log.last_value(service)?.value.map(|json| serde_json::from_slice(&json));
    control.transpose().context("the service's last control record is not valid")
}

/// Returns the control record without the pauses and the totals of 0 that the override covers, or
/// `None` if it has none. The generation stays, so no instance confirms one that Weir issues later.
fn lifted(last: &Control, request: &Override, now: Millis) -> Result<Option<Control>> {
    if let Some(queue) = &request.queue {
        ensure!(!last.paused, "the whole service is paused, so leave out --queue");
        ensure!(last.queues.contains_key(queue), "the service has no queue {:?}", queue.as_str());
    }
    let mut next =
        Control { paused: false, source: None, reason: None, expires_at: None, ..last.clone() };
    let covered = next
        .queues
        .iter_mut()
        .filter(|(name, _)| request.queue.as_ref().is_none_or(|only| only == *name));
    for (_, queue) in covered.filter(|(_, queue)| queue.paused || queue.consumers == Some(0)) {
        if queue.consumers == Some(0) {
            (queue.consumers, queue.unlisted) = (None, None);
            queue.instances.clear();
        }
        let (source, reason) = (DecisionSource::Override, request.reason.clone());
        *queue = QueueControl { paused: false, source, reason, expires_at: None, ..queue.clone() };
    }
    Ok((next != *last).then_some(Control { command: DecisionKind::Resume, issued_at: now, ..next }))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn pauses_and_stops_are_lifted_and_totals_and_rates_stay() {
        let last: Control = from_value(json!({"command": "pause", "service": "s", "generation": 4,
            "paused": false, "queues": {
                "a": {"paused": true, "consumers": 3, "unlisted": 2, "rate": 5, "source": "rule:db"},
                "b": {"consumers": 0, "unlisted": 0, "instances": {"i": 0}, "source": "override"}}}))
        .unwrap();
        let lift = |last: &Control, queue: Option<&str>| {
            let queue = queue.map(|name| name.parse().unwrap());
            lifted(last, &Override { queue, ..Override::new(crate::events::Command::Resume) }, 9)
        };
        let all = lift(&last, None).unwrap().unwrap();
        assert_eq!(
            (all.pauses("a"), all.share("a", "i"), all.share("b", "i")),
            (false, Some(2), None)
        );
        assert_eq!((all.queues["a"].rate, all.generation), (Some(5.0), 4));
        assert_eq!(lift(&all, None).unwrap(), None);
        assert_eq!(lift(&last, Some("a")).unwrap().unwrap().share("b", "i"), Some(0));
        assert!(lift(&last, Some("c")).is_err());
        let whole = Control { paused: true, ..last };
        assert!(lift(&whole, Some("a")).is_err());
        assert!(!lift(&whole, None).unwrap().unwrap().pauses("new"));
    }
}
