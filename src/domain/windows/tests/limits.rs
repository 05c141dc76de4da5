//! Tests of what a *shard*, the state machine that aggregates business metrics, evicts or rejects
//! at each limit. In tests, the shard has 3.5 MiB, of which the open windows may take half.
//!
//! A new event type is *admitted* at its tenth event, counting those that were *left out*:
//! published at once, and not kept. Types with fewer may fill only half of `max_event_types`.
//! A *step* is a named duration in an event's `metrics`. A
//! *fold* aggregates a batch of events into one *partial* for each window.
//!
//! A window lasts a minute, and closes 5 s after its end. It is published in *parts*: part 0 has
//! the on-time events. It is then *kept* for the *readings*, the figures of recent minutes that
//! rules read. `fixture.state` holds the stored records, and `fixture.rejected` the number of
//! events and the cause of each rejection.

use std::collections::BTreeSet;

use super::*;

const OBJECTIVE: &str = "[[metrics.objective]]\nevent_type = 'A'\nthreshold = '1s'\ntarget = 0.9";

fn of_type(limit: Limit, event_type: &str) -> (Limit, Tenant) {
    (limit, Tenant::EventType(event_type.into()))
}

/// Returns the number of published events of one type.
fn published(fixture: &Fixture, event_type: &str) -> u64 {
    let windows = fixture.windows.iter().filter(|it| it.event_type.as_str() == event_type);
    windows.map(|window| window.count).sum()
}

/// Returns how many of those are in a part 0, which only a type with room in the shard gets.
fn in_part_0(fixture: &Fixture, event_type: &str) -> u64 {
    let windows = fixture.windows.iter().filter(|it| it.event_type.as_str() == event_type);
    windows.filter(|window| window.part == 0).map(|window| window.count).sum()
}

/// Returns a name that has nothing in common with that of another id.
fn word(id: u32) -> String {
    id.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

#[test]
fn a_flood_of_ids_as_event_types_costs_a_rare_new_type_no_event_and_no_kept_window() {
    for events_per_id in [1, 10] {
        let mut fixture = Fixture::new("max_event_types = 20");
        let mut ids = (0..).flat_map(|id| vec![event(&format!("id-{id}"), 1.0); events_per_id]);
        for _ in 0..5 {
            fixture.send(ids.by_ref().take(100 * events_per_id));
            fixture.send([event("Rare", 1.0)]);
            fixture.advance(MINUTE + 5_000);
        }
        assert_eq!(published(&fixture, "Rare"), 5);
        assert_eq!(fixture.state.keys().filter(|key| key.contains("Rare")).count(), 5);
        let taken: u64 = fixture.windows.iter().map(|window| window.count).sum();
        assert_eq!(taken, 5 + 500 * events_per_id as u64);
    }
}

#[test]
fn a_flood_of_unrelated_names_takes_half_the_room_and_a_real_type_gets_in_while_it_lasts() {
    let mut fixture = Fixture::new("max_event_types = 20");
    let mut ids = (0..).map(|id| event(&word(id), 1.0));
    for _ in 0..12 {
        fixture.send(ids.by_ref().take(100));
        fixture.send([event("Rare", 1.0)]);
        fixture.send(vec![event("Busy", 1.0); 10]);
        fixture.advance(MINUTE + 5_000);
        assert!(fixture.state.len() < 40, "{} records", fixture.state.len());
    }
    assert_eq!((in_part_0(&fixture, "Busy"), in_part_0(&fixture, "Rare")), (120, 3));
    assert_eq!((published(&fixture, "Rare"), fixture.rejected.len()), (12, 0));
    let taken: u64 = fixture.windows.iter().map(|window| window.count).sum();
    assert_eq!(taken, 12 * 111);
    assert_eq!(fixture.limits, [(Limit::EventTypes, Tenant::Everyone)]);
}

#[test]
fn a_window_with_events_that_were_left_out_has_no_part_0_and_the_next_one_is_whole() {
    let mut fixture = Fixture::new("max_event_types = 20");
    fixture.send((0..100).map(|id| event(&word(id), 1.0)));
    fixture.windows.clear();
    for events in [1, 2, 10] {
        fixture.send(vec![event("New", 1.0); events]);
    }
    fixture.crash();
    fixture.advance(MINUTE);
    fixture.send([event("New", 1.0)]);
    fixture.advance(2 * MINUTE);
    fixture.windows.retain(|window| window.event_type.as_str() == "New");
    fixture.windows.sort_by_key(|window| (window.start, window.part));
    fixture.expect_windows(json!([
        {"start": START, "late": true, "count": 1},
        {"start": START, "late": true, "count": 2},
        {"start": START, "late": true, "count": 10},
        {"start": START + MINUTE, "part": 0, "count": 1},
    ]));
}

proptest! {
    #![proptest_config(fixed(32))]

    #[test]
    fn whatever_the_names_each_event_is_in_one_part_and_no_part_is_published_twice(
        batches in prop::collection::vec(
            (prop::collection::vec(("[a-d]{1,2}(-1[0-2])?", 1_usize..12), 1..12), 0_i64..40_000, any::<bool>()),
            1..12,
        ),
        max_open_windows in 2..12,
    ) {
        let mut fixture = Fixture::new(&format!("max_event_types = 6\nmax_open_windows = {max_open_windows}"));
        let mut sent = BTreeMap::<String, u64>::new();
        for (types, pause, crashes) in batches {
            fixture.send(types.iter().flat_map(|(name, count)| vec![event(name, 1.0); *count]));
            types.into_iter().for_each(|(name, count)| *sent.entry(name).or_default() += count as u64);
            if crashes {
                fixture.crash();
            }
            fixture.advance(pause);
        }
        fixture.advance(2 * MINUTE);
        for (name, count) in sent {
            prop_assert_eq!(published(&fixture, &name), count);
        }
        let parts = BTreeSet::from_iter(fixture.windows.iter().map(|it| (&it.event_type, it.start, it.part)));
        prop_assert_eq!(parts.len(), fixture.windows.len());
    }
}

#[test]
fn at_the_limit_an_admitted_type_evicts_the_longest_idle() {
    let mut fixture = Fixture::new("max_event_types = 2");
    for name in ["A", "B", "C"] {
        fixture.send(vec![event(name, 1.0); 10]);
        fixture.now += 1;
    }
    fixture.expect_windows(json!([{"eventType": "C", "late": true, "count": 10}]));
    fixture.advance(2 * MINUTE);
    fixture.send(vec![event("C", 1.0); 10]);
    let kept = |name: &str| fixture.state.keys().any(|key| key.contains(&format!("\"{name}\"")));
    assert_eq!(["A", "B", "C"].map(kept), [false, true, true]);
}

#[test]
fn at_the_limit_of_open_windows_the_type_with_the_most_is_published_early() {
    let mut fixture = Fixture::new("window = '1s'\nmax_open_windows = 8");
    fixture.send([event("Bystander", 1.0)]);
    (0..2).for_each(|_| fixture.send((0..50).map(|second| event_at(START + second * 1_000))));
    fixture.send([event("Bystander", 1.0), event("Newcomer", 1.0)]);
    assert!(fixture.state.keys().filter(|key| key.contains("openWindow")).count() <= 8);
    assert!(
        fixture
            .windows
            .iter()
            .all(|it| it.event_type.as_str() == "A" && (it.incomplete || it.late))
    );

    fixture.advance(2 * MINUTE);
    assert_eq!((published(&fixture, "A"), fixture.rejected.len()), (100, 0));
    assert_eq!(fixture.limits, [of_type(Limit::Windows, "A")]);
    fixture.windows.retain(|window| window.event_type.as_str() != "A");
    fixture.expect_windows(json!([
        {"eventType": "Bystander", "part": 0, "incomplete": null, "count": 2},
        {"eventType": "Newcomer", "part": 0, "incomplete": null, "count": 1},
    ]));
}

#[test]
fn steps_past_the_limit_of_a_window_reject_their_event_or_partial_whole() {
    let mut fixture = Fixture::new("");
    let with_step =
        |step: i32| json!({"eventType": "A", "duration": 1, "metrics": {format!("s{step}"): 1}});
    fixture.send((0..101).map(with_step));
    fixture.send([with_step(0), with_step(200)]);
    fixture.send([with_step(1)]);
    let cause = "101 different steps in one window: the limit is 100".to_owned();
    assert_eq!(fixture.rejected, [(1, cause.clone()), (2, cause)]);
    fixture.advance(2 * MINUTE);
    fixture.expect_windows(json!([{"count": 101, "duration": {"count": 101}}]));
    assert_eq!(fixture.limits, [of_type(Limit::Steps, "A")]);
}

#[test]
fn a_fold_asks_to_be_drained_before_it_grows_large() {
    let mut fold = Fold::new(Arc::default());
    let taken = (0..100_000).position(|id| {
        fold.add(&Metric::new(id.to_string()), START, 0, id).unwrap();
        fold.is_full()
    });
    // A fold is full at 8,192 percentile sketches, and each new type takes one.
    assert_eq!(taken, Some(8_191));

    // It is also full at 2 MiB of counts. Durations from 1 ms to 1e8 ms span just over 1,024 bins,
    // which take 2 KiB once a type has had 128 events.
    let mut fold = Fold::new(Arc::default());
    let taken = (0..200_000).position(|offset| {
        let mut event = Metric::new((offset / 128).to_string());
        event.duration = Some(if offset % 2 == 0 { 1.0 } else { 1e8 });
        fold.add(&event, START, 0, offset).unwrap();
        fold.is_full()
    });
    assert!(taken.is_some_and(|events| (1_000..1_024).contains(&(events / 128))), "{taken:?}");

    let mut fold = Fold::new(Arc::default());
    let taken = (0..100_000).position(|offset| {
        let mut event = Metric::new((offset / 5).to_string());
        (event.id, event.duration) = (Some("i".repeat(255).into()), Some(1.0));
        fold.add(&event, START, 0, offset).unwrap();
        fold.is_full()
    });
    // The lists of the slowest events, which hold these ids, may take 4 MiB.
    assert!(taken.is_some_and(|events| events < (4 << 20) / 255), "{taken:?}");
}

#[test]
fn while_an_ingest_task_is_stalled_the_oldest_windows_make_room_and_nothing_is_rejected() {
    // Two tasks feed the shard. Only task 0 sends watermarks, until `advance` moves both.
    let mut fixture = Fixture::new("max_open_windows = 4");
    for _ in 0..5 {
        fixture.send([event_at(fixture.now)]);
        fixture.now += MINUTE;
        fixture.apply([Event::MetricsWatermark(0)], fixture.now);
    }
    fixture.expect_windows(json!([
        {"start": START, "part": 0, "incomplete": true},
        {"start": START + MINUTE, "part": 0, "incomplete": true},
    ]));
    fixture.send_at(START + 2 * MINUTE, [event_at(START + 2 * MINUTE)]);
    fixture.advance(5_000);
    fixture.send_at(START, [event_at(START)]);
    fixture.advance(5_000);
    fixture.expect_windows(json!([
        {"start": START + 2 * MINUTE, "part": 0, "incomplete": null, "count": 2},
        {"count": 1},
        {"count": 1},
        {"start": START, "part": 1, "count": 1},
    ]));
    assert_eq!(fixture.rejected, []);
}

#[test]
fn a_late_part_that_is_published_early_leaves_part_0_to_the_on_time_events() {
    for is_open_before in [false, true] {
        let mut fixture = Fixture::new("max_open_windows = 2");
        fixture.send([if is_open_before { event_at(START) } else { event_at(START - 1) }]);
        fixture.send_at(START + 2 * MINUTE, [event_at(START)]);
        fixture.send([event_at(START - 1)]);
        fixture.send([event_at(START), event_at(START)]);
        fixture.expect_windows(json!([{"start": START, "part": 1, "late": true, "count": 1}]));
        fixture.crash();
        fixture.advance(5_000);
        fixture.windows.clear();
        fixture.advance(2 * MINUTE);
        let count = 2 + u8::from(is_open_before);
        fixture.expect_windows(json!([{"start": START, "part": 0, "late": false, "count": count}]));

        fixture.crash();
        fixture.send_at(START, [event_at(START)]);
        fixture.advance(5_000);
        fixture.expect_windows(json!([{"start": START, "part": 2, "late": true, "count": 1}]));
    }
}

#[test]
fn a_backfill_evicts_no_retained_window() {
    let mut fixture = Fixture::new(OBJECTIVE);
    fixture.send([event("A", 1.0)]);
    fixture.advance(2 * MINUTE);
    let backfilled = 5_000;
    fixture.send((0..backfilled).map(|minute| event_at(START - DAY - minute * MINUTE)));
    (0..30).for_each(|_| fixture.advance(5_000));
    assert_eq!(fixture.windows.len() as i64, 1 + backfilled);
    assert!((fixture.state.len() as i64) < backfilled, "nothing was evicted");
    let reading = json!(fixture.readings.pop());
    assert!(includes(&reading, &json!({"recent": {"15m": {"count": 1}}})), "{reading:#}");
}

#[test]
fn open_windows_cannot_outgrow_their_memory_by_merges() {
    let mut fixture = Fixture::new("");
    let each_type = |step: i32| {
        (0..100).map(move |kind| {
            let steps: BTreeMap<_, _> = (0..10).map(|n| (format!("{step}{n:200}x"), 1)).collect();
            json!({"eventType": format!("T{kind}"), "metrics": steps})
        })
    };
    (0..10).for_each(|step| fixture.send(each_type(step)));
    let open = fixture.state.iter().filter(|(key, _)| key.contains("openWindow"));
    let stored: usize = open.map(|(_, value)| value.len()).sum();
    assert!(stored < 7 << 18, "{stored} bytes");
    fixture.advance(2 * MINUTE);
    let taken: u64 = fixture.windows.iter().map(|window| window.count).sum();
    assert_eq!((taken, fixture.rejected.len()), (1_000, 0));
}

#[test]
fn types_that_a_rule_or_an_objective_names_are_admitted_at_once_and_never_evicted() {
    let mut fixture = Fixture::new(
        "max_event_types = 2\n[[metrics.objective]]\nevent_type = 'Aim'\nthreshold = '1s'\ntarget = 0.9\n\
         [[rule]]\nname = 'slow'\nservice = 'orders'\naction = 'alert'\nwhen = 'metrics[\"Ruled\"].p99 > 5'",
    );
    let busy = |fixture: &mut Fixture, names: [&str; 2]| {
        names.into_iter().for_each(|name| fixture.send(vec![event(name, 1.0); 10]))
    };
    busy(&mut fixture, ["A", "B"]);
    fixture.send([event("Aim", 1.0)]);
    fixture.crash();
    fixture.send([event("Ruled", 1.0)]);
    fixture.advance(2 * MINUTE);
    busy(&mut fixture, ["C", "D"]);
    assert_eq!(fixture.rejected, []);
    let kept = |name: &str| fixture.state.keys().any(|key| key.contains(&format!("\"{name}\"")));
    assert_eq!(["Aim", "Ruled", "A", "B"].map(kept), [true, true, false, false]);
}

#[test]
fn ids_sent_as_the_owner_type_of_a_named_type_are_bounded_too() {
    let mut fixture = Fixture::new(
        "max_event_types = 20\nby_owner_type = ['A']\n[[metrics.objective]]\nevent_type = 'A'\nthreshold = '1s'\ntarget = 0.9",
    );
    fixture.send((0..500).map(|id| json!({"eventType": "A", "ownerType": id})));
    fixture.advance(2 * MINUTE);
    // Each `ownerType` counts as a type. A configured event type has 100 reserved, and 10 more fit
    // into half of the limit.
    let kept = fixture.state.keys().filter(|key| key.contains("ownerType")).count();
    assert_eq!((kept, published(&fixture, "A")), (110, 500));
    assert_eq!(fixture.limits, [of_type(Limit::EventTypes, "A")]);
}

#[test]
fn owner_types_that_fill_a_shard_keep_no_other_type_out_and_evict_none() {
    let mut fixture = Fixture::new("max_event_types = 16\nby_owner_type = ['Flood']");
    fixture.send(vec![event("Idle", 1.0); 10]);
    fixture.advance(2 * MINUTE);
    for id in 0..50 {
        fixture.send(vec![json!({"eventType": "Flood", "ownerType": id}); 10]);
    }
    fixture.send([event("New", 1.0)]);
    assert!(fixture.state.keys().any(|key| key.contains("Idle")));
    fixture.advance(2 * MINUTE);
    assert_eq!((in_part_0(&fixture, "New"), in_part_0(&fixture, "Flood")), (1, 150));
}

#[test]
fn a_type_that_recurs_gets_in_although_unrelated_names_with_many_events_fill_the_shard() {
    let mut fixture = Fixture::new("max_event_types = 8");
    for minute in 0..4 {
        (0..20).for_each(|id| fixture.send(vec![event(&word(minute * 20 + id), 1.0); 10]));
        fixture.send(vec![event("Real", 1.0); 10]);
        fixture.advance(MINUTE + 5_000);
    }
    assert_eq!((in_part_0(&fixture, "Real"), published(&fixture, "Real")), (30, 40));
}

#[test]
fn kept_windows_are_dropped_from_the_type_that_fills_their_memory() {
    let mut fixture = Fixture::new(&format!("window = '1s'\n{OBJECTIVE}"));
    fixture.send([event("A", 1.0)]);
    fixture.advance(10 * MINUTE);
    let steps: BTreeMap<_, _> = (0..20).map(|n| (format!("{n:0200}"), 1)).collect();
    let heavy = |second: i64| json!({"eventType": "Heavy", "timestamp": START + second * 1_000, "metrics": steps});
    for _ in 0..2 {
        fixture.send((0..590).map(heavy));
        (0..4).for_each(|_| fixture.advance(5_000));
        fixture.crash();
    }
    let parts: BTreeSet<_> = fixture.windows.iter().map(|it| (it.start, it.part)).collect();
    assert_eq!((published(&fixture, "Heavy"), parts.len()), (1_180, 1_181));
    assert!(fixture.state.len() < 590, "nothing was dropped");
    assert_eq!(fixture.limits, [of_type(Limit::Windows, "Heavy")]);
    let reading = json!(fixture.readings.pop());
    assert!(includes(&reading, &json!({"recent": {"15m": {"count": 1}}})), "{reading:#}");
}

#[test]
fn a_reading_lists_the_most_frequent_steps_and_those_that_a_rule_names() {
    let mut fixture = Fixture::new(
        "[[rule]]\nname = 'r'\nservice = 'orders'\naction = 'alert'\nwhen = 'metrics[\"A\"].steps.rare.max > 5'",
    );
    let steps: BTreeMap<_, _> = (0..40).map(|n| (format!("s{n}"), 1)).collect();
    fixture.send(vec![json!({"eventType": "A", "metrics": steps}); 2]);
    fixture.send([json!({"eventType": "A", "metrics": {"rare": 1}})]);
    fixture.advance(MINUTE + 5_000);
    let listed = fixture.readings.pop().unwrap().recent.remove("5m").unwrap().steps;
    // The 20 most frequent are always listed.
    assert!(listed.len() == 21 && listed.contains_key("rare"), "{listed:?}");
}
