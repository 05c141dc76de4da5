//! A part of the business-metrics benchmark: how fast Weir drains a backlog, and how long a pause
//! takes it, when every answer of the broker is delayed. Only Weir is behind the delay.

use std::time::Duration;

use super::control::Probe;
use super::input::Input;
use super::measure::Bench;
use super::report::print_target;
use super::subject::Subject;
use crate::harness::latency::Latencies;
use weir_testkit::relay::Relay;

const ROUND_TRIP: Duration = Duration::from_millis(20);
/// Each round has one run on loopback and one behind the delay.
const ROUNDS: usize = 2;
const PAUSES: usize = 10;
/// The share of its loopback rate that Weir should keep.
const MIN_SHARE: f64 = 0.8;

/// `subject` wraps the setup of the Weir under test, and `input` is the backlog of events.
pub fn compare(bench: &Bench, subject: &Subject, input: &Input) {
    let relay = Relay::delaying(ROUND_TRIP);
    relay.open();
    let distant = Subject(subject.0.clone().brokers(relay.brokers()));
    let subjects =
        [("on loopback".to_owned(), subject), (format!("{ROUND_TRIP:?} away"), &distant)];
    let mut rates = [0.0; 2];
    for _ in 0..ROUNDS {
        for ((name, subject), rate) in subjects.iter().zip(&mut rates) {
            let weir = subject.0.spawn();
            let figures =
                bench.time(name, weir.id(), input.events, || subject.await_windows(input));
            *rate += figures.per_second;
            // A sample is the time from a pause or resume command to its control record.
            let (mut probe, mut pauses) = (Probe::new(&subject.0), Latencies::default());
            (0..PAUSES).for_each(|_| pauses.add(probe.sample()));
            let (per_second, pause) = (figures.per_second, pauses.percentile_ms(50));
            println!("  {name}: {per_second:.0} events/s; the median pause takes {pause:.0} ms");
            subject.stop_and_clean([weir]);
        }
    }
    let what = format!("events/s, {ROUND_TRIP:?} away over loopback");
    print_target(&what, rates[1] / rates[0], MIN_SHARE..=f64::INFINITY);
}
