//! Tests the lag poller in the situations in which lag monitors are known to give wrong answers.
//!
//! A `Queue` is a new topic with the given number of partitions, and a group for it. `commit` takes
//! one offset for each partition, and `begin(n)` writes `n` records in an open transaction.
//!
//! `until` waits for a measurement that passes a check, and skips those in which the broker left a
//! request unanswered; `until_any` skips none. `throughout` checks for twice `WINDOW`, the time
//! over which a status is judged.
//!
//! In a measurement, `held` is the lag behind an open transaction, `drain_ms` the time until the
//! lag is zero, and `retention_ms` the time until retention may delete an unread record.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::admin::AdminOptions;
use rdkafka::producer::Producer;
use rdkafka::{Offset, TopicPartitionList};

use super::fixture::{Queue, RunningPoller, WINDOW, by_pattern, has_assignment};
use crate::events::GroupStatus::{Growing, Ok, Paused, Rewound, Stalled, Stopped};
use weir_testkit::kafka::{admin, block_on, create_topic, delete_topic};
use weir_testkit::{TIMEOUT, now_ms, wait_until};

const HOUR: i64 = 3_600_000;

#[test]
fn transaction_markers_and_aborted_records_alone_are_no_lag() {
    let queue = Queue::new(1);
    queue.begin(3).commit_transaction(TIMEOUT).unwrap();
    let member = queue.member();
    queue.commit(&member, &[3]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.partitions[0].end == Some(4) && group.lag == Some(0));

    queue.begin(5).abort_transaction(TIMEOUT).unwrap();
    watch.until(&queue.group, |group| group.partitions[0].end == Some(10) && group.lag == Some(0));
    watch.throughout(&queue.group, |group| {
        (group.status, group.lag, group.age_ms) == (Ok, Some(0), Some(0))
    });

    queue.produce(0, 1);
    assert!(watch.until(&queue.group, |group| group.status == Stalled).lag > Some(0));
}

#[test]
fn one_last_record_is_not_taken_for_a_marker() {
    let queue = Queue::new(1);
    queue.begin(3).commit_transaction(TIMEOUT).unwrap();
    let mut watch = queue.watch();
    // The broker writes the marker after it has confirmed the commit.
    watch.until(&queue.group, |group| {
        group.partitions.iter().any(|partition| partition.end == Some(4))
    });
    queue.produce(0, 1);
    let member = queue.member();
    queue.commit(&member, &[4]);
    watch.until(&queue.group, |group| group.partitions[0].committed == Some(4));
    assert_eq!(watch.until(&queue.group, |group| group.status == Stalled).lag, Some(1));
}

#[test]
fn an_open_transaction_is_named_and_is_no_stall() {
    let queue = Queue::new(1);
    queue.produce(0, 2);
    let member = queue.member();
    queue.commit(&member, &[2]);
    let transaction = queue.begin(3);
    queue.produce(0, 4);
    let mut watch = queue.watch();
    let measured = watch.until(&queue.group, |group| group.lag == Some(7));
    assert!(measured.reason.contains("an open transaction holds back 7 records"), "{measured:?}");
    watch.throughout(&queue.group, |group| (group.status, group.held) == (Ok, Some(7)));

    transaction.commit_transaction(TIMEOUT).unwrap();
    assert_eq!(watch.until(&queue.group, |group| group.held == Some(0)).status, Ok);
    watch.until(&queue.group, |group| group.status == Stalled);
}

fn delete_before(queue: &Queue, partition: i32, offset: i64) {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&queue.topic, partition, Offset::Offset(offset)).unwrap();
    block_on(admin().delete_records(&list, &AdminOptions::new())).unwrap();
}

#[test]
fn a_partition_without_a_commit_counts_from_the_log_start() {
    let queue = Queue::new(2);
    queue.produce(0, 5);
    queue.produce(1, 10);
    delete_before(&queue, 1, 6);
    queue.commit(&queue.standalone_consumer(), &[5]);
    let mut watch = RunningPoller::new(by_pattern(queue.group.to_string()));
    let measured = watch.until(&queue.group, |group| group.lag.is_some());
    assert_eq!(
        (measured.lag, measured.lost, measured.partitions[1].committed),
        (Some(4), Some(0), None)
    );
    assert!(measured.reason.contains(&format!("no commit on {}/1", queue.topic)), "{measured:?}");
}

#[test]
fn records_that_retention_took_are_lost_and_no_lag() {
    let queue = Queue::with(1, &[("retention.ms", &HOUR.to_string())]);
    let member = queue.member();
    queue.commit(&member, &[2]);
    queue.produce_at(0, 10, now_ms() - 2 * HOUR);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.lost == Some(8));
    queue.produce(0, 3);
    let measured = watch.until(&queue.group, |group| group.partitions[0].end == Some(13));
    assert_eq!((measured.lag, measured.lost), (Some(3), Some(8)));
    assert!(measured.reason.contains("deleted unread"), "{measured:?}");
}

#[test]
fn a_consumer_that_races_the_sweep_is_never_ahead_of_the_end() {
    let queue = Queue::new(1);
    let (member, done) = (queue.member(), AtomicBool::new(false));
    let mut watch = queue.watch();
    let seen: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            let deadline = now_ms() + TIMEOUT.as_millis() as i64;
            for end in (1..).take_while(|_| !done.load(Ordering::Relaxed) && now_ms() < deadline) {
                queue.produce(0, 1);
                queue.commit(&member, &[end]);
            }
        });
        let mut last = None;
        let further = |_| {
            let measured = watch.until(&queue.group, |group| group.partitions[0].committed > last);
            last = measured.partitions[0].committed;
            measured
        };
        let seen = (0..20).map(further).collect();
        done.store(true, Ordering::Relaxed);
        seen
    });
    for measured in seen {
        assert!(measured.partitions[0].committed <= measured.partitions[0].end, "{measured:?}");
        assert_eq!(measured.held, Some(0));
    }
}

#[test]
fn a_group_that_is_idle_and_caught_up_has_no_age() {
    let queue = Queue::new(2);
    queue.produce_at(0, 5, now_ms() - HOUR);
    let member = queue.member();
    queue.commit(&member, &[5]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.lag.is_some());
    watch.throughout(&queue.group, |group| {
        (group.status, group.lag, group.age_ms, group.drain_ms) == (Ok, Some(0), Some(0), Some(0))
    });
}

#[test]
fn a_quiet_topic_is_judged_by_how_long_work_has_waited() {
    let queue = Queue::new(1);
    queue.produce(0, 1);
    let member = queue.member();
    queue.commit(&member, &[1]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.lag == Some(0));
    watch.throughout(&queue.group, |group| group.status == Ok);

    queue.produce(0, 1);
    let waiting = watch.until_any(&queue.group, |group| group.lag == Some(1));
    assert_eq!(waiting.status, Ok);
    let stalled = watch.until(&queue.group, |group| group.status != Ok);
    assert_eq!((stalled.status, stalled.drain_ms), (Stalled, None));
    assert!(stalled.at - waiting.at >= WINDOW && stalled.age_ms >= Some(WINDOW as u64));
    queue.commit(&member, &[2]);
    watch.until(&queue.group, |group| group.status == Ok);
}

#[test]
fn a_burst_after_silence_is_as_old_as_the_burst() {
    let queue = Queue::new(1);
    queue.produce_at(0, 1, now_ms() - HOUR);
    let member = queue.member();
    queue.commit(&member, &[1]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.lag == Some(0));
    watch.throughout(&queue.group, |group| group.age_ms == Some(0));

    let silent = watch.fresh(&queue.group).at;
    queue.produce(0, 5_000);
    let produced = now_ms();
    let mut committed = 1;
    let measured = loop {
        committed += 5;
        queue.commit(&member, &[committed]);
        let measured = watch.fresh(&queue.group);
        if measured.drain_ms.is_some() && measured.at > produced + 2 * WINDOW {
            break measured;
        }
    };
    let arrived = measured.at - measured.age_ms.unwrap() as i64;
    assert!((silent..produced + WINDOW).contains(&arrived), "{measured:?}");
    assert!(measured.drain_ms > measured.age_ms.map(|age| age * 10), "{measured:?}");
}

#[test]
fn a_backlog_from_before_the_first_sweep_is_dated_by_its_oldest_record() {
    let queue = Queue::with(1, &[("retention.ms", &(5 * HOUR).to_string())]);
    let start = now_ms();
    for hours in [3, 2, 1] {
        queue.produce_at(0, 2, start - hours * HOUR);
    }
    queue.commit(&queue.standalone_consumer(), &[2]);
    // Until the record is read, its age is at most a lower bound.
    let measured = queue.watch().until(&queue.group, |group| {
        group.age_ms > Some(HOUR as u64) && group.retention_ms.is_some()
    });
    let age = measured.at - (start - 2 * HOUR);
    assert_eq!(measured.age_ms, Some(age as u64));
    assert_eq!(measured.retention_ms, Some((5 * HOUR - age) as u64));
}

#[test]
fn a_wrong_producer_clock_does_not_affect_the_age() {
    let queue = Queue::new(2);
    let mut watch = queue.watch();
    let before = watch.until(&queue.group, |group| group.lag == Some(0)).at;
    queue.produce_at(0, 1, now_ms() - 24 * HOUR);
    queue.produce_at(1, 1, now_ms() + HOUR / 2);
    let measured = watch.until(&queue.group, |group| {
        group.partitions.iter().all(|partition| partition.age_ms > Some(500))
    });
    assert!(measured.age_ms <= Some((measured.at - before) as u64), "{measured:?}");
}

#[test]
fn a_reset_is_a_rewind_and_restarts_the_rate() {
    let queue = Queue::new(1);
    queue.produce(0, 100);
    let consumer = queue.standalone_consumer();
    queue.commit(&consumer, &[10]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.consume_rate.is_some());
    queue.commit(&consumer, &[100]);
    watch.until(&queue.group, |group| group.lag == Some(0));

    queue.commit(&consumer, &[20]);
    let measured = watch.until(&queue.group, |group| group.lag == Some(80));
    assert_eq!((measured.status, measured.consume_rate), (Rewound, None));
    assert_eq!(watch.until(&queue.group, |group| group.status != Rewound).consume_rate, Some(0.0));
}

#[test]
fn a_recreated_topic_starts_without_history() {
    let queue = Queue::new(1);
    queue.produce_at(0, 50, now_ms() - HOUR);
    queue.commit(&queue.standalone_consumer(), &[40]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.age_ms >= Some(HOUR as u64));

    delete_topic(&queue.topic);
    let missing = watch.until_any(&queue.group, |group| group.partitions.is_empty());
    assert_eq!((missing.lag, missing.partial), (None, true));
    create_topic(&queue.topic, 2, &[]);
    let queue = queue.reconnected();
    queue.produce(0, 60);
    queue.commit(&queue.standalone_consumer(), &[5]);
    let measured =
        watch.until(&queue.group, |group| group.lag == Some(55) && group.age_ms.is_some());
    assert_ne!(measured.status, Rewound);
    assert!(measured.age_ms < Some(HOUR as u64) && measured.partitions.len() == 2, "{measured:?}");
}

#[test]
fn a_deleted_group_is_withdrawn() {
    let queue = Queue::new(1);
    queue.produce(0, 5);
    queue.commit(&queue.standalone_consumer(), &[1]);
    let mut watch = RunningPoller::new(by_pattern(format!("{}*", queue.group)));
    watch.until(&queue.group, |group| group.lag == Some(4));
    let deleted = block_on(admin().delete_groups(&[&queue.group], &AdminOptions::new()));
    deleted.unwrap().remove(0).unwrap();
    watch.until_all(|lag| lag.group(&queue.group).is_none());
}

#[test]
fn lag_is_still_reported_when_every_consumer_is_gone() {
    let queue = Queue::new(1);
    queue.produce(0, 5);
    let member = queue.member();
    queue.commit(&member, &[5]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |group| group.members == Some(1));
    drop(member);
    queue.produce(0, 7);
    let measured =
        watch.until(&queue.group, |group| group.members == Some(0) && group.lag == Some(7));
    assert_eq!(measured.status, Stopped);
}

#[test]
fn a_kip_848_group_has_its_members_and_verdicts() {
    let queue = Queue::new(2);
    queue.produce(0, 5);
    queue.commit(&queue.standalone_consumer(), &[0]);
    let members = [queue.subscriber("consumer"), queue.subscriber("consumer")];
    wait_until("two assignments", || {
        members.iter().filter(|member| has_assignment(member)).count() == 2
    });
    let mut watch = RunningPoller::new(by_pattern(queue.group.to_string()));
    let measured = watch.until(&queue.group, |group| group.status == Stalled);
    assert_eq!((measured.members, measured.lag), (Some(2), Some(5)));

    queue.commit(&members[0], &[3, 0]);
    watch.until(&queue.group, |group| group.lag == Some(2));
    drop(members);
    assert_eq!(watch.until(&queue.group, |group| group.members == Some(0)).status, Stopped);
}

#[test]
fn a_consumer_slower_than_its_input_is_growing() {
    let queue = Queue::new(1);
    let member = queue.member();
    let mut targets = queue.targets();
    targets.settings.window = Some("3s".parse().unwrap());
    let mut watch = RunningPoller::new(targets);
    let growing = (1..300).find_map(|committed| {
        queue.produce(0, 20);
        queue.commit(&member, &[committed]);
        Some(watch.fresh(&queue.group)).filter(|group| group.status == Growing)
    });
    let measured = growing.expect("growing lag");
    assert!(measured.produce_rate > measured.consume_rate && measured.drain_ms.is_none());
}

#[test]
fn a_pause_is_not_a_stall_until_retention_comes_near() {
    let queue = Queue::with(2, &[("retention.ms", &(5 * HOUR).to_string())]);
    queue.produce(0, 5);
    queue.produce_at(1, 5, now_ms() - 9 * HOUR / 2);
    let member = queue.member();
    queue.commit(&member, &[0, 5]);
    let mut watch = queue.watch();
    // The poller's samples are now judged as if the instances had confirmed a pause.
    watch.paused = true;
    watch.until(&queue.group, |group| group.retention_ms.is_some());
    watch.throughout(&queue.group, |group| group.status == Paused);

    queue.commit(&member, &[0, 0]);
    let measured = watch.until(&queue.group, |group| group.status != Paused);
    assert_eq!(measured.status, Stalled);
    assert!(measured.reason.contains("retention threatens"), "{measured:?}");
}
