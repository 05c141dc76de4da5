//! The situations in which lag monitors are known to give wrong answers.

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
    watch.until(&queue.group, |it| it.partitions[0].end == Some(4) && it.lag == Some(0));

    queue.begin(5).abort_transaction(TIMEOUT).unwrap();
    watch.until(&queue.group, |it| it.partitions[0].end == Some(10) && it.lag == Some(0));
    watch.throughout(&queue.group, |it| (it.status, it.lag, it.age_ms) == (Ok, Some(0), Some(0)));

    queue.produce(0, 1);
    assert!(watch.until(&queue.group, |it| it.status == Stalled).lag > Some(0));
}

#[test]
fn one_last_record_is_not_taken_for_a_marker() {
    let queue = Queue::new(1);
    queue.begin(3).commit_transaction(TIMEOUT).unwrap();
    let mut watch = queue.watch();
    // The broker writes the marker after it has confirmed the commit.
    watch.until(&queue.group, |it| it.partitions.iter().any(|it| it.end == Some(4)));
    queue.produce(0, 1);
    let member = queue.member();
    queue.commit(&member, &[4]);
    watch.until(&queue.group, |it| it.partitions[0].committed == Some(4));
    assert_eq!(watch.until(&queue.group, |it| it.status == Stalled).lag, Some(1));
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
    let figures = watch.until(&queue.group, |it| it.lag == Some(7));
    assert!(figures.reason.contains("an open transaction holds back 7 records"), "{figures:?}");
    watch.throughout(&queue.group, |it| (it.status, it.held) == (Ok, Some(7)));

    transaction.commit_transaction(TIMEOUT).unwrap();
    assert_eq!(watch.until(&queue.group, |it| it.held == Some(0)).status, Ok);
    watch.until(&queue.group, |it| it.status == Stalled);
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
    let figures = watch.until(&queue.group, |it| it.lag.is_some());
    assert_eq!(
        (figures.lag, figures.lost, figures.partitions[1].committed),
        (Some(4), Some(0), None)
    );
    assert!(figures.reason.contains(&format!("no commit on {}/1", queue.topic)), "{figures:?}");
}

#[test]
fn records_that_retention_took_are_lost_and_no_lag() {
    let queue = Queue::with(1, &[("retention.ms", &HOUR.to_string())]);
    let member = queue.member();
    queue.commit(&member, &[2]);
    queue.produce_at(0, 10, now_ms() - 2 * HOUR);
    let mut watch = queue.watch();
    watch.until(&queue.group, |it| it.lost == Some(8));
    queue.produce(0, 3);
    let figures = watch.until(&queue.group, |it| it.partitions[0].end == Some(13));
    assert_eq!((figures.lag, figures.lost), (Some(3), Some(8)));
    assert!(figures.reason.contains("deleted unread"), "{figures:?}");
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
            let figures = watch.until(&queue.group, |it| it.partitions[0].committed > last);
            last = figures.partitions[0].committed;
            figures
        };
        let seen = (0..20).map(further).collect();
        done.store(true, Ordering::Relaxed);
        seen
    });
    for figures in seen {
        assert!(figures.partitions[0].committed <= figures.partitions[0].end, "{figures:?}");
        assert_eq!(figures.held, Some(0));
    }
}

#[test]
fn a_group_that_is_idle_and_caught_up_has_no_age() {
    let queue = Queue::new(2);
    queue.produce_at(0, 5, now_ms() - HOUR);
    let member = queue.member();
    queue.commit(&member, &[5]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |it| it.lag.is_some());
    watch.throughout(&queue.group, |it| {
        (it.status, it.lag, it.age_ms, it.drain_ms) == (Ok, Some(0), Some(0), Some(0))
    });
}

#[test]
fn a_quiet_topic_is_judged_by_how_long_work_has_waited() {
    let queue = Queue::new(1);
    queue.produce(0, 1);
    let member = queue.member();
    queue.commit(&member, &[1]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |it| it.lag == Some(0));
    watch.throughout(&queue.group, |it| it.status == Ok);

    queue.produce(0, 1);
    let oldest_records = watch.until_any(&queue.group, |it| it.lag == Some(1));
    assert_eq!(oldest_records.status, Ok);
    let stalled = watch.until(&queue.group, |it| it.status != Ok);
    assert_eq!((stalled.status, stalled.drain_ms), (Stalled, None));
    assert!(stalled.at - oldest_records.at >= WINDOW && stalled.age_ms >= Some(WINDOW as u64));
    queue.commit(&member, &[2]);
    watch.until(&queue.group, |it| it.status == Ok);
}

#[test]
fn a_burst_after_silence_is_as_old_as_the_burst() {
    let queue = Queue::new(1);
    queue.produce_at(0, 1, now_ms() - HOUR);
    let member = queue.member();
    queue.commit(&member, &[1]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |it| it.lag == Some(0));
    watch.throughout(&queue.group, |it| it.age_ms == Some(0));

    let silent = watch.fresh(&queue.group).at;
    queue.produce(0, 5_000);
    let produced = now_ms();
    let mut committed = 1;
    let figures = loop {
        committed += 5;
        queue.commit(&member, &[committed]);
        let figures = watch.fresh(&queue.group);
        if figures.drain_ms.is_some() && figures.at > produced + 2 * WINDOW {
            break figures;
        }
    };
    let arrived = figures.at - figures.age_ms.unwrap() as i64;
    assert!((silent..produced + WINDOW).contains(&arrived), "{figures:?}");
    assert!(figures.drain_ms > figures.age_ms.map(|age| age * 10), "{figures:?}");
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
    let figures = queue
        .watch()
        .until(&queue.group, |it| it.age_ms > Some(HOUR as u64) && it.retention_ms.is_some());
    let age = figures.at - (start - 2 * HOUR);
    assert_eq!(figures.age_ms, Some(age as u64));
    assert_eq!(figures.retention_ms, Some((5 * HOUR - age) as u64));
}

#[test]
fn a_wrong_producer_clock_does_not_affect_the_age() {
    let queue = Queue::new(2);
    let mut watch = queue.watch();
    let before = watch.until(&queue.group, |it| it.lag == Some(0)).at;
    queue.produce_at(0, 1, now_ms() - 24 * HOUR);
    queue.produce_at(1, 1, now_ms() + HOUR / 2);
    let figures =
        watch.until(&queue.group, |it| it.partitions.iter().all(|it| it.age_ms > Some(500)));
    assert!(figures.age_ms <= Some((figures.at - before) as u64), "{figures:?}");
}

#[test]
fn a_reset_is_a_rewind_and_restarts_the_rate() {
    let queue = Queue::new(1);
    queue.produce(0, 100);
    let consumer = queue.standalone_consumer();
    queue.commit(&consumer, &[10]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |it| it.consume_rate.is_some());
    queue.commit(&consumer, &[100]);
    watch.until(&queue.group, |it| it.lag == Some(0));

    queue.commit(&consumer, &[20]);
    let figures = watch.until(&queue.group, |it| it.lag == Some(80));
    assert_eq!((figures.status, figures.consume_rate), (Rewound, None));
    assert_eq!(watch.until(&queue.group, |it| it.status != Rewound).consume_rate, Some(0.0));
}

#[test]
fn a_recreated_topic_starts_without_history() {
    let queue = Queue::new(1);
    queue.produce_at(0, 50, now_ms() - HOUR);
    queue.commit(&queue.standalone_consumer(), &[40]);
    let mut watch = queue.watch();
    watch.until(&queue.group, |it| it.age_ms >= Some(HOUR as u64));

    delete_topic(&queue.topic);
    let missing = watch.until_any(&queue.group, |it| it.partitions.is_empty());
    assert_eq!((missing.lag, missing.partial), (None, true));
    create_topic(&queue.topic, 2, &[]);
    let queue = queue.reconnected();
    queue.produce(0, 60);
    queue.commit(&queue.standalone_consumer(), &[5]);
    let figures = watch.until(&queue.group, |it| it.lag == Some(55) && it.age_ms.is_some());
    assert_ne!(figures.status, Rewound);
    assert!(figures.age_ms < Some(HOUR as u64) && figures.partitions.len() == 2, "{figures:?}");
}

#[test]
fn a_deleted_group_is_withdrawn() {
    let queue = Queue::new(1);
    queue.produce(0, 5);
    queue.commit(&queue.standalone_consumer(), &[1]);
    let mut watch = RunningPoller::new(by_pattern(format!("{}*", queue.group)));
    watch.until(&queue.group, |it| it.lag == Some(4));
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
    watch.until(&queue.group, |it| it.members == Some(1));
    drop(member);
    queue.produce(0, 7);
    let figures = watch.until(&queue.group, |it| it.members == Some(0) && it.lag == Some(7));
    assert_eq!(figures.status, Stopped);
}

#[test]
fn a_kip_848_group_has_its_members_and_verdicts() {
    let queue = Queue::new(2);
    queue.produce(0, 5);
    queue.commit(&queue.standalone_consumer(), &[0]);
    let members = [queue.subscriber("consumer"), queue.subscriber("consumer")];
    wait_until("two assignments", || members.iter().filter(|it| has_assignment(it)).count() == 2);
    let mut watch = RunningPoller::new(by_pattern(queue.group.to_string()));
    let figures = watch.until(&queue.group, |it| it.status == Stalled);
    assert_eq!((figures.members, figures.lag), (Some(2), Some(5)));

    queue.commit(&members[0], &[3, 0]);
    watch.until(&queue.group, |it| it.lag == Some(2));
    drop(members);
    assert_eq!(watch.until(&queue.group, |it| it.members == Some(0)).status, Stopped);
}

#[test]
fn a_consumer_slower_than_its_input_is_growing() {
    let queue = Queue::new(1);
    let member = queue.member();
    let mut targets = queue.targets();
    targets.settings.window = "3s".parse().unwrap();
    let mut watch = RunningPoller::new(targets);
    let growing = (1..300).find_map(|committed| {
        queue.produce(0, 20);
        queue.commit(&member, &[committed]);
        Some(watch.fresh(&queue.group)).filter(|it| it.status == Growing)
    });
    let figures = growing.expect("growing lag");
    assert!(figures.produce_rate > figures.consume_rate && figures.drain_ms.is_none());
}

#[test]
fn a_pause_is_not_a_stall_until_retention_comes_near() {
    let queue = Queue::with(2, &[("retention.ms", &(5 * HOUR).to_string())]);
    queue.produce(0, 5);
    queue.produce_at(1, 5, now_ms() - 9 * HOUR / 2);
    let member = queue.member();
    queue.commit(&member, &[0, 5]);
    let mut watch = queue.watch();
    watch.paused = true;
    watch.until(&queue.group, |it| it.retention_ms.is_some());
    watch.throughout(&queue.group, |it| it.status == Paused);

    queue.commit(&member, &[0, 0]);
    let figures = watch.until(&queue.group, |it| it.status != Paused);
    assert_eq!(figures.status, Stalled);
    assert!(figures.reason.contains("retention threatens"), "{figures:?}");
}
