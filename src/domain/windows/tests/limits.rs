//! What gives way at each limit. The two limits in bytes are 1 MB in tests.

use super::*;

const DAY: Millis = 1_440 * MINUTE;

#[test]
fn a_flood_of_ids_takes_half_the_room_and_a_real_type_gets_in_while_it_lasts() {
    let mut rig = Rig::new("max_event_types = 20");
    let mut ids = (0..).map(|id| event(&format!("id-{id}"), 1.0));
    for _ in 0..12 {
        rig.send(ids.by_ref().take(100));
        rig.send([event("Rare", 1.0)]);
        rig.send(vec![event("Busy", 1.0); 10]);
        rig.pass(MINUTE + 5_000);
        assert!(rig.state.len() < 40, "{} records", rig.state.len());
    }
    let windows_of =
        |name: &str| rig.windows.iter().filter(|window| window.event_type.as_str() == name).count();
    assert_eq!((windows_of("Busy"), windows_of("Rare")), (12, 3));
    assert!(rig.rejected.iter().all(|(_, cause)| cause.starts_with("metrics.max_event_types")));
    let taken: u64 = rig.windows.iter().map(|window| window.count).sum();
    assert_eq!(taken + rig.rejected.iter().map(|(count, _)| count).sum::<u64>(), 12 * 111);
}

#[test]
fn at_the_limit_a_proven_type_takes_the_place_of_the_longest_idle() {
    let mut rig = Rig::new("max_event_types = 2");
    for name in ["A", "B", "C"] {
        rig.send(vec![event(name, 1.0); 10]);
        rig.now += 1;
    }
    assert_eq!(
        rig.rejected,
        [(10, "metrics.max_event_types: all 2 event types of this shard have open windows".into())]
    );
    rig.pass(2 * MINUTE);
    rig.send(vec![event("C", 1.0); 10]);
    let kept = |name: &str| rig.state.keys().any(|key| key.contains(&format!("\"{name}\"")));
    assert_eq!(["A", "B", "C"].map(kept), [false, true, true]);
}

#[test]
fn at_the_limit_of_open_windows_late_events_go_out_at_once_and_others_are_rejected() {
    let mut rig = Rig::new("max_open_windows = 2");
    rig.pass(1);
    rig.send((1..=5).map(|days| at(T - days * 1_440 * MINUTE)));
    assert_eq!(rig.windows.len(), 3);
    rig.send([event("A", 1.0)]);
    rig.send([event("B", 1.0)]);
    assert_eq!((rig.windows.len(), rig.rejected.len()), (5, 0));

    rig.send([event("C", 1.0), event("C", 1.0), event("A", 1.0)]);
    assert!(
        matches!(&rig.rejected[..], [(2, cause)] if cause.starts_with("metrics.max_open_windows")),
        "{:?}",
        rig.rejected
    );
}

#[test]
fn steps_past_the_limit_of_a_window_reject_their_event_or_partial_whole() {
    let mut rig = Rig::new("");
    let with_step =
        |step: i32| json!({"eventType": "A", "duration": 1, "metrics": {format!("s{step}"): 1}});
    rig.send((0..101).map(with_step));
    rig.send([with_step(0), with_step(200)]);
    rig.send([with_step(1)]);
    let cause = "101 different steps in one window: the limit is 100".to_owned();
    assert_eq!(rig.rejected, [(1, cause.clone()), (2, cause)]);
    rig.pass(2 * MINUTE);
    rig.expect(json!([{"count": 101, "duration": {"count": 101}}]));
}

#[test]
fn a_fold_asks_to_be_drained_before_it_grows_large() {
    let mut fold = Fold::new(Arc::default());
    let taken = (0..100_000).position(|id| {
        fold.add(&Metric::new(id.to_string()), T, 0, id).unwrap();
        fold.is_full()
    });
    assert_eq!(taken, Some(8_191));

    let (mut fold, mut event) = (Fold::new(Arc::default()), Metric::new("A"));
    event.steps = (0..49).map(|step| (step.to_string().into(), 1.0)).collect();
    let taken = (0..100_000).position(|offset| {
        fold.add(&event, T, 0, offset).unwrap();
        fold.is_full()
    });
    assert_eq!(taken, Some(29_999));
}

#[test]
fn while_a_slot_is_stalled_windows_fill_up_and_its_own_events_still_join_them() {
    let mut rig = Rig::new("max_open_windows = 3");
    for _ in 0..5 {
        rig.send([at(rig.now)]);
        rig.now += MINUTE;
        rig.apply([Event::MetricsWatermark(0)], rig.now);
    }
    assert_eq!(rig.rejected.len(), 2);
    assert!(rig.rejected[0].1.contains("held for the schema registry"), "{:?}", rig.rejected);
    rig.send_at(T, [at(T)]);
    rig.pass(0);
    rig.expect(json!([{"start": T, "part": 0, "count": 2}, {"count": 1}, {"count": 1}]));
}

#[test]
fn a_late_part_that_gave_way_leaves_part_0_to_the_events_in_time() {
    for is_open_before in [false, true] {
        let mut rig = Rig::new("max_open_windows = 1");
        rig.send([if is_open_before { at(T) } else { at(T - 1) }]);
        rig.send_at(T + 2 * MINUTE, [at(T)]);
        rig.expect(json!([{"start": T, "part": 1, "late": true, "count": 1}]));
        rig.crash();
        rig.pass(5_000);
        rig.windows.clear();
        rig.send([at(T), at(T)]);
        rig.pass(2 * MINUTE);
        let count = 2 + u8::from(is_open_before);
        rig.expect(json!([{"start": T, "part": 0, "late": false, "count": count}]));

        rig.crash();
        rig.send_at(T, [at(T)]);
        rig.pass(5_000);
        rig.expect(json!([{"start": T, "part": 2, "late": true, "count": 1}]));
    }
}

#[test]
fn a_backfill_turns_out_no_window_that_is_kept() {
    let mut rig =
        Rig::new("[[metrics.objective]]\nevent_type = 'A'\nthreshold = '1s'\ntarget = 0.9");
    rig.send([event("A", 1.0)]);
    rig.pass(2 * MINUTE);
    let backfilled = history::MAX_BYTES as i64 / 200;
    rig.send((0..backfilled).map(|minute| at(T - DAY - minute * MINUTE)));
    (0..30).for_each(|_| rig.pass(5_000));
    assert_eq!(rig.windows.len() as i64, 1 + backfilled);
    assert!((rig.state.len() as i64) < backfilled, "nothing was turned out");
    let reading = json!(rig.readings.pop());
    assert!(holds(&reading, &json!({"recent": {"15m": {"count": 1}}})), "{reading:#}");
}

#[test]
fn open_windows_cannot_outgrow_their_memory_by_merges() {
    let mut rig = Rig::new("");
    let each_type = |step: i32| {
        (0..100).map(move |kind| {
            let steps: BTreeMap<_, _> = (0..10).map(|n| (format!("{step}{n:200}x"), 1)).collect();
            json!({"eventType": format!("T{kind}"), "metrics": steps})
        })
    };
    (0..10).for_each(|step| rig.send(each_type(step)));
    let stored: usize = rig.state.values().map(Vec::len).sum();
    assert!(stored < open::MAX_BYTES, "{stored} bytes");
    assert!(rig.rejected.iter().all(|(_, cause)| cause.starts_with("metrics.max_open_windows")));
    rig.pass(2 * MINUTE);
    let taken: u64 = rig.windows.iter().map(|window| window.count).sum();
    assert_eq!((rig.windows.len(), taken + rig.rejected.len() as u64), (100, 1_000));
}

#[test]
fn types_that_a_rule_or_an_objective_names_get_in_at_once_and_are_never_turned_out() {
    let mut rig = Rig::new(
        "max_event_types = 2\n[[metrics.objective]]\nevent_type = 'Aim'\nthreshold = '1s'\ntarget = 0.9\n\
         [[rule]]\nname = 'slow'\nservice = 'orders'\naction = 'alert'\nwhen = 'metrics[\"Ruled\"].p99 > 5'",
    );
    let busy = |rig: &mut Rig, names: [&str; 2]| {
        names.into_iter().for_each(|name| rig.send(vec![event(name, 1.0); 10]))
    };
    busy(&mut rig, ["A", "B"]);
    rig.send([event("Aim", 1.0)]);
    rig.crash();
    rig.send([event("Ruled", 1.0)]);
    rig.pass(2 * MINUTE);
    busy(&mut rig, ["C", "D"]);
    assert_eq!(rig.rejected, []);
    let kept = |name: &str| rig.state.keys().any(|key| key.contains(&format!("\"{name}\"")));
    assert_eq!(["Aim", "Ruled", "A", "B"].map(kept), [true, true, false, false]);
}

#[test]
fn ids_sent_as_the_owner_type_of_a_named_type_are_bounded_too() {
    let mut rig = Rig::new(
        "max_event_types = 20\nby_owner_type = ['A']\n[[metrics.objective]]\nevent_type = 'A'\nthreshold = '1s'\ntarget = 0.9",
    );
    rig.send((0..500).map(|id| json!({"eventType": "A", "ownerType": id})));
    rig.pass(2 * MINUTE);
    assert_eq!((rig.windows.len(), rig.rejected.len()), (110, 390));
}
