//! Tests of what a shard of business metrics evicts or rejects at each limit. In tests, the open
//! and the closed windows may each take 1 MiB.

use super::*;

const DAY: Millis = 1_440 * MINUTE;

#[test]
fn a_flood_of_ids_takes_half_the_room_and_a_real_type_gets_in_while_it_lasts() {
    let mut fixture = Fixture::new("max_event_types = 20");
    let mut ids = (0..).map(|id| event(&format!("id-{id}"), 1.0));
    for _ in 0..12 {
        fixture.send(ids.by_ref().take(100));
        fixture.send([event("Rare", 1.0)]);
        fixture.send(vec![event("Busy", 1.0); 10]);
        fixture.advance(MINUTE + 5_000);
        assert!(fixture.state.len() < 40, "{} records", fixture.state.len());
    }
    let windows_of = |name: &str| {
        fixture.windows.iter().filter(|window| window.event_type.as_str() == name).count()
    };
    assert_eq!((windows_of("Busy"), windows_of("Rare")), (12, 3));
    assert!(fixture.rejected.iter().all(|(_, cause)| cause.starts_with("metrics.max_event_types")));
    let taken: u64 = fixture.windows.iter().map(|window| window.count).sum();
    assert_eq!(taken + fixture.rejected.iter().map(|(count, _)| count).sum::<u64>(), 12 * 111);
}

#[test]
fn at_the_limit_an_admitted_type_evicts_the_longest_idle() {
    let mut fixture = Fixture::new("max_event_types = 2");
    for name in ["A", "B", "C"] {
        fixture.send(vec![event(name, 1.0); 10]);
        fixture.now += 1;
    }
    assert_eq!(
        fixture.rejected,
        [(10, "metrics.max_event_types: all 2 event types of this shard have open windows".into())]
    );
    fixture.advance(2 * MINUTE);
    fixture.send(vec![event("C", 1.0); 10]);
    let kept = |name: &str| fixture.state.keys().any(|key| key.contains(&format!("\"{name}\"")));
    assert_eq!(["A", "B", "C"].map(kept), [false, true, true]);
}

#[test]
fn at_the_limit_of_open_windows_late_events_go_out_at_once_and_others_are_rejected() {
    let mut fixture = Fixture::new("max_open_windows = 2");
    fixture.advance(1);
    fixture.send((1..=5).map(|days| event_at(START - days * 1_440 * MINUTE)));
    assert_eq!(fixture.windows.len(), 3);
    fixture.send([event("A", 1.0)]);
    fixture.send([event("B", 1.0)]);
    assert_eq!((fixture.windows.len(), fixture.rejected.len()), (5, 0));

    fixture.send([event("C", 1.0), event("C", 1.0), event("A", 1.0)]);
    assert!(
        matches!(&fixture.rejected[..], [(2, cause)] if cause.starts_with("metrics.max_open_windows")),
        "{:?}",
        fixture.rejected
    );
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
}

#[test]
fn a_fold_asks_to_be_drained_before_it_grows_large() {
    let mut fold = Fold::new(Arc::default());
    let taken = (0..100_000).position(|id| {
        fold.add(&Metric::new(id.to_string()), START, 0, id).unwrap();
        fold.is_full()
    });
    assert_eq!(taken, Some(8_191));

    let (mut fold, mut event) = (Fold::new(Arc::default()), Metric::new("A"));
    event.steps = (0..49).map(|step| (step.to_string().into(), 1.0)).collect();
    let taken = (0..100_000).position(|offset| {
        fold.add(&event, START, 0, offset).unwrap();
        fold.is_full()
    });
    assert_eq!(taken, Some(29_999));
}

#[test]
fn while_an_ingest_task_is_stalled_windows_fill_up_and_its_own_events_still_join_them() {
    let mut fixture = Fixture::new("max_open_windows = 3");
    for _ in 0..5 {
        fixture.send([event_at(fixture.now)]);
        fixture.now += MINUTE;
        fixture.apply([Event::MetricsWatermark(0)], fixture.now);
    }
    assert_eq!(fixture.rejected.len(), 2);
    assert!(
        fixture.rejected[0].1.contains("held for the schema registry"),
        "{:?}",
        fixture.rejected
    );
    fixture.send_at(START, [event_at(START)]);
    fixture.advance(0);
    fixture.expect_windows(
        json!([{"start": START, "part": 0, "count": 2}, {"count": 1}, {"count": 1}]),
    );
}

#[test]
fn a_late_part_that_is_published_early_leaves_part_0_to_the_on_time_events() {
    for is_open_before in [false, true] {
        let mut fixture = Fixture::new("max_open_windows = 1");
        fixture.send([if is_open_before { event_at(START) } else { event_at(START - 1) }]);
        fixture.send_at(START + 2 * MINUTE, [event_at(START)]);
        fixture.expect_windows(json!([{"start": START, "part": 1, "late": true, "count": 1}]));
        fixture.crash();
        fixture.advance(5_000);
        fixture.windows.clear();
        fixture.send([event_at(START), event_at(START)]);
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
    let mut fixture =
        Fixture::new("[[metrics.objective]]\nevent_type = 'A'\nthreshold = '1s'\ntarget = 0.9");
    fixture.send([event("A", 1.0)]);
    fixture.advance(2 * MINUTE);
    let backfilled = closed::MAX_BYTES as i64 / 200;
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
    let stored: usize = fixture.state.values().map(Vec::len).sum();
    assert!(stored < open::MAX_BYTES, "{stored} bytes");
    assert!(
        fixture.rejected.iter().all(|(_, cause)| cause.starts_with("metrics.max_open_windows"))
    );
    fixture.advance(2 * MINUTE);
    let taken: u64 = fixture.windows.iter().map(|window| window.count).sum();
    assert_eq!((fixture.windows.len(), taken + fixture.rejected.len() as u64), (100, 1_000));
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
    assert_eq!((fixture.windows.len(), fixture.rejected.len()), (110, 390));
}
