//! Tests that each business event is taken by exactly one of two passes over the input: the *live*
//! pass, which skips old events, or the *backfill* pass, which takes only those. They also test
//! that the windows of old events leave no state behind.
//!
//! A *range* has the offsets of one partition among which the live pass has skipped events.
//! `add_json` takes an event, its append time, its partition and its offset. `Backfill::append`
//! returns the ranges that were lost with a recreated partition. A window has *expired* once it is
//! older than `metrics.keep`.

use super::*;

#[test]
fn the_live_pass_skips_only_events_that_are_over_a_minute_late() {
    let mut batch = LiveBatch::new(Arc::default());
    // An event is late after its window of a minute and the grace of 5 s.
    let limit = START - 2 * MINUTE - 5_000;
    for (offset, at) in (0..).zip([START, limit - 1, limit, START - DAY, START]) {
        batch.add_json(&event_at(at).to_string(), START, 3, offset).unwrap();
    }
    let mut backfill = Backfill::default();
    backfill.append(&batch);
    let [range] = backfill.ranges() else { panic!("{backfill:?}") };
    assert_eq!((range.partition, range.next, range.last, range.events), (3, 1, 3, 2));
    assert_eq!(batch.fold.into_partials().map(|it| it.aggregate.count).sum::<u64>(), 3);
}

#[test]
fn a_range_does_not_take_the_events_of_a_recreated_partition() {
    let skip = |backfill: &mut Backfill, appended, offsets: [i64; 2]| {
        let (mut batch, text) = (LiveBatch::new(Arc::default()), event_at(START - DAY).to_string());
        offsets.into_iter().for_each(|offset| batch.add_json(&text, appended, 0, offset).unwrap());
        backfill.append(&batch).len()
    };
    let mut backfill = Backfill::default();
    skip(&mut backfill, START, [5, 9]);
    let mut read_first = backfill.clone();
    let range = read_first.range_at(0, Encoding::Json, 6).unwrap();
    // This event was appended after all the skipped ones, so it is of the recreated partition.
    assert!(!range.take_event(START + 1) && range.is_ended());

    assert_eq!(skip(&mut backfill, START + 1, [6, 7]), 1);
    let [range] = backfill.ranges() else { panic!("{backfill:?}") };
    assert_eq!((range.next, range.last, range.events), (6, 7, 2));
}

#[test]
fn avro_events_that_json_has_overtaken_get_a_range_of_their_own() {
    let (text, mut backfill) = (event_at(START - DAY).to_string(), Backfill::default());
    let mut batch = LiveBatch::new(Arc::default());
    batch.add_json(&text, START, 0, 9).unwrap();
    backfill.append(&batch);
    let mut batch = LiveBatch::new(Arc::default());
    batch.add_avro(&Metric::parse(&text).unwrap(), START, 0, 4).unwrap();
    assert_eq!(backfill.append(&batch), []);
    let ranges: Vec<_> = backfill.ranges().iter().map(|it| (it.encoding, it.next)).collect();
    assert_eq!(ranges, [(Encoding::Json, 9), (Encoding::Avro, 4)]);
}

#[test]
fn expired_windows_are_published_at_once_and_take_no_room() {
    let mut fixture = Fixture::new("max_open_windows = 1\nmax_event_types = 2");
    fixture.send(vec![event("Live", 1.0); 10]);
    let stored = fixture.state.len();
    let old = |n: i64| json!({"eventType": n % 5, "timestamp": START - DAY - n * MINUTE});
    fixture.send((0..500).map(old));
    fixture.crash();
    fixture.send((0..500).map(old));
    let parts: Vec<_> = fixture.windows.drain(..).map(|it| (it.part, it.late, it.count)).collect();
    assert_eq!(parts, [[(1, true, 1); 500], [(2, true, 1); 500]].concat());
    // The one new record holds the highest part number that an expired window has used.
    assert_eq!((fixture.state.len(), fixture.rejected.len()), (stored + 1, 0));
    fixture.advance(2 * MINUTE);
    fixture.expect_windows(json!([{"eventType": "Live", "part": 0, "incomplete": null}]));
}

#[test]
fn two_parts_of_an_expired_window_in_one_tick_get_different_numbers() {
    let mut fixture = Fixture::new("");
    let partials = [(); 2].map(|()| fixture.fold(START, [event_at(START - DAY)]));
    fixture.apply(partials.concat(), START);
    fixture.expect_windows(json!([{"part": 1}, {"part": 2}]));
}

/// An event of some age, valid or not, with its timestamp in one of the places and forms possible.
fn any_event() -> impl Strategy<Value = String> {
    (0..12_i64, 0..7).prop_map(|(minutes, form)| {
        let at = START - minutes * MINUTE;
        match form {
            0 => format!(r#"{{"eventType":"A","timestamp":"{at}"}}"#),
            1 => format!(r#"{{"eventType":"A","nested":{{"timestamp":{at}}}}}"#),
            2 => format!(r#"{{"eventType":"A","timestamp":{at},"duration":-1}}"#),
            3 => format!(r#"{{"eventType":"A","timestamp":{}}}"#, at / 1_000),
            4 => format!(r#"{{"eventType":"A","timestamp":{at}"#),
            _ => format!(r#"{{"metrics":{{"timestamp":1}},"eventType":"A","timestamp":{at}}}"#),
        }
    })
}

proptest! {
    #![proptest_config(fixed(128))]

    #[test]
    fn each_event_is_taken_by_one_pass_through_changes_of_the_window_size(
        batches in prop::collection::vec((prop::collection::vec(any_event(), 0..8), any::<bool>(), 0..10_usize), 1..10),
    ) {
        let (mut log, mut backfill) = (Vec::<String>::new(), Backfill::default());
        // This counts how often each offset was aggregated or rejected.
        let mut taken = Vec::new();
        let read_again = |backfill: &mut Backfill, log: &[String], taken: &mut Vec<u32>, most| {
            let first = backfill.ranges().first().map_or(0, |range| range.next as usize);
            for (offset, text) in log.iter().enumerate().skip(first).take(most) {
                let Some(range) = backfill.range_at(0, Encoding::Json, offset as i64) else { continue };
                taken[offset] += u32::from(range.cutoff(START).is_old_json(text, &Metric::parse(text)) && range.take_event(START));
                range.next = offset as i64 + 1;
            }
            assert!(backfill.remove(SkippedRange::is_ended).iter().all(|range| range.events == 0));
        };
        for (events, has_long_windows, most) in batches {
            let mut settings = Settings::default();
            settings.metrics.window = Span::from_secs(if has_long_windows { 300 } else { 60 });
            let mut batch = LiveBatch::new(settings.into());
            for text in events {
                let before = batch.skipped_events();
                batch.add_json(&text, START, 0, log.len() as i64).ok();
                taken.push(u32::from(batch.skipped_events() == before));
                log.push(text);
            }
            prop_assert_eq!(backfill.append(&batch), []);
            backfill = decode(&encode(&backfill)).unwrap();
            read_again(&mut backfill, &log, &mut taken, most);
        }
        read_again(&mut backfill, &log, &mut taken, usize::MAX);
        prop_assert_eq!((taken, backfill), (vec![1; log.len()], Backfill::default()));
    }
}
