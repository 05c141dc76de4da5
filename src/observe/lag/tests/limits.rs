//! Tests that lag samples and published lag records stay within their sizes for the largest groups.
//! A *sample* is one Kafka record of a sweep, with some groups' offsets and the groups that are
//! `gone`: deleted, or no longer watched.

use std::cell::RefCell;

use super::super::batches::{split, spread};
use super::super::sweep::MAX_GROUP_PARTITIONS;
use crate::domain::lag::{GroupSample, Lag, LagSample, LagSettings, PartitionSample, TopicSample};

/// Returns a group with the most partitions, the longest topic name and very large offsets. A
/// higher `step` moves its commits and end offsets forward. Every field of a partition is set, to
/// make its JSON long. The commits lie before the log's start, so records count as `lost`.
fn largest(name: &str, step: i64) -> GroupSample {
    let far = i64::MAX / 8;
    let partition = |partition| PartitionSample {
        partition,
        committed: Some(far + step * far / 2),
        start: Some(2 * far),
        end: Some(4 * far + step),
        open: Some(3 * far),
        next: Some(2 * far),
        timestamp: Some(1_700_000_000_000),
        due: Some(1_700_000_000_000),
        unassigned: true,
    };
    GroupSample {
        members: Some(1),
        topics: vec![TopicSample {
            topic: "t".repeat(249),
            retention_ms: Some(i64::MAX),
            partitions: (0..MAX_GROUP_PARTITIONS as i32).map(partition).collect(),
            ..TopicSample::default()
        }],
        ..GroupSample::new(name.parse().unwrap())
    }
}

#[test]
fn no_sample_reaches_500_kb_and_a_group_that_was_cut_says_so() {
    let mut small = largest("small", 0);
    small.topics[0].partitions.truncate(10);
    let gone = (0..3_000).map(|index| format!("{}{index}", "\"".repeat(250)).parse().unwrap());
    let groups = vec![largest("a", 0), small.clone(), largest("b", 0)];
    let samples = RefCell::new(Vec::new());
    split(LagSample { at: 1, groups, gone: gone.collect() }, &|sample| {
        samples.borrow_mut().push(sample)
    });

    let samples = samples.into_inner();
    assert!(samples.iter().all(|sample| serde_json::to_vec(sample).unwrap().len() < 500_000));
    assert_eq!(samples.iter().map(|sample| sample.gone.len()).sum::<usize>(), 3_000);
    let groups: Vec<_> = samples.iter().flat_map(|sample| &sample.groups).collect();
    assert!(groups[0].truncated && *groups[1] == small && groups[2].truncated);
}

#[test]
fn a_large_sweep_comes_whole_and_in_order_in_a_few_parts() {
    let group = |index: usize| {
        let partitions = vec![PartitionSample::default(); 10];
        let topics = vec![TopicSample { partitions, ..TopicSample::default() }];
        GroupSample { topics, ..GroupSample::new(index.to_string().parse().unwrap()) }
    };
    for (count, parts) in [(0, 1), (300, 1), (301, 2), (2_001, 4)] {
        let (groups, samples) = (Vec::from_iter((0..count).map(group)), RefCell::new(Vec::new()));
        let sweep = LagSample { at: 1, groups: groups.clone(), gone: vec!["old".parse().unwrap()] };
        spread(sweep, &|sample| samples.borrow_mut().push(sample));
        let samples = samples.into_inner();
        assert_eq!((samples.len(), samples[0].gone.len()), (parts, 1));
        assert!(samples[1..].iter().all(|sample| sample.at == 1 && sample.gone.is_empty()));
        assert!(samples.iter().flat_map(|sample| &sample.groups).eq(&groups));
    }
}

#[test]
fn the_largest_group_stays_under_3_mb() {
    let mut lag = Lag::default();
    for (step, at) in [(0, 1_800_000_000_000), (1, 1_800_000_010_000)] {
        let sample = LagSample { at, groups: vec![largest("a", step)], gone: Vec::new() };
        // The closures say: no pause, no throttle, and no reason from an instance for a wait.
        lag.apply(
            &LagSettings::default(),
            sample,
            &|_, _| Default::default(),
            &|_, _| None,
            &|_, _| Default::default(),
            at,
        );
    }
    let measured = lag.group("a").unwrap();
    assert!(measured.partitions[0].consume_rate.is_some() && measured.partitions[0].lost.is_some());
    assert!(serde_json::to_vec(measured).unwrap().len() < 3_000_000);
}
