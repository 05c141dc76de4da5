//! Compares `weir forward` with a bare HTTP client that POSTs the same body to the same handler, with
//! as many calls at once. The handler does no work, so all that the forwarder adds shows.
//!
//! `make bench-forward` runs it, and docs/reference/benchmarks.md gives the method.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rdkafka::groups::GroupMemberInfo;
use rdkafka::producer::FutureRecord;

use crate::harness::cleanup::remove_groups_and_topics;
use crate::harness::usage::Usage;
use crate::harness::yes_or_no;
use weir_testkit::forward::forward;
use weir_testkit::kafka::{Sender, admin, block_on, create_topic};
use weir_testkit::process::Process;
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::Setup;
use weir_testkit::{TIMEOUT, unique, wait_until};

const MIN_RATIO: f64 = 0.7;
const MAX_MB: f64 = 50.0;
/// The time from the last assignment to the measurement, in which the consumers begin to fetch.
const WARM_UP: Duration = Duration::from_secs(1);
/// The topic lasts for a round and this much more, at the bare client's rate.
const SPARE_SECONDS: f64 = 7.0;

#[derive(clap::Args)]
pub struct Args {
    /// The numbers of calls at once
    #[arg(long, value_delimiter = ',', default_value = "1,4")]
    consumers: Vec<usize>,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long each side is measured in a round
    #[arg(long, default_value_t = 1.5)]
    seconds: f64,
}

/// The handler, and what both sides send to it.
struct Bench {
    handler: Target,
    calls: Arc<AtomicU64>,
    body: String,
    round: Duration,
}

pub fn run(args: &Args) {
    let calls = Arc::new(AtomicU64::new(0));
    let count = calls.clone();
    let handler = Target::new(move |_| {
        count.fetch_add(1, Relaxed);
        Reply::Status(204)
    });
    let body = format!(r#"{{"id":17,"note":"{}"}}"#, "x".repeat(181));
    let bench = Bench { handler, calls, body, round: Duration::from_secs_f64(args.seconds) };
    // A Weir has made its topics, so that the forwarder's heartbeats have somewhere to go.
    let setup = Setup::new();
    assert!(setup.start().terminate().success());

    println!("Median (lowest to highest) of {} rounds", args.rounds);
    for &consumers in &args.consumers {
        let records = (bench.bare(consumers) * (args.seconds + SPARE_SECONDS)) as u64;
        let topic = bench.fill(consumers, records);
        let (mut rounds, mut groups) = (Vec::new(), Vec::new());
        for _ in 0..args.rounds {
            let (bare, service) = (bench.bare(consumers), unique("forward"));
            let before = bench.calls.load(Relaxed);
            let (rate, peak_mb) = bench.forwarded(&setup.prefix, &service, &topic, consumers);
            assert!(bench.calls.load(Relaxed) - before < records, "the topic ran dry");
            rounds.push([bare, rate, rate / bare, peak_mb]);
            groups.push(format!("{service}.work"));
        }
        report(consumers, &rounds);
        remove_groups_and_topics(&groups, &[topic]);
    }
}

impl Bench {
    /// Returns the calls a second of a client that sends only the body and its type.
    fn bare(&self, concurrency: usize) -> f64 {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let url: reqwest::Url = self.handler.url.parse().unwrap();
        let (before, began) = (self.calls.load(Relaxed), Instant::now());
        let keep_calling = async || {
            while began.elapsed() < self.round {
                let call = client.post(url.clone()).header("content-type", "application/json");
                assert_eq!(call.body(self.body.clone()).send().await.unwrap().status(), 204);
            }
        };
        block_on(join_all((0..concurrency).map(|_| keep_calling())));
        self.rate_since(before, began)
    }

    /// Creates a topic with two partitions for each consumer, and spreads the records over them.
    fn fill(&self, consumers: usize, records: u64) -> String {
        let (topic, partitions, sender) = (unique("forward"), 2 * consumers as i32, Sender::new());
        create_topic(&topic, partitions, &[]);
        for partition in (0..partitions).cycle().take(records.div_ceil(2_000) as usize) {
            let record = || FutureRecord::to(&topic).partition(partition).key(&b"customer-17"[..]);
            sender.send_all((0..2_000).map(|_| record().payload(self.body.as_bytes())));
        }
        topic
    }

    /// Returns the calls a second and the peak memory of a new forwarder, in a new group.
    fn forwarded(&self, prefix: &str, service: &str, topic: &str, consumers: usize) -> (f64, f64) {
        let (admin, group, idle) = (admin(), format!("{service}.work"), self.calls.load(Relaxed));
        let mut command = forward(prefix, service, topic, &self.handler.url);
        let mut process = Process::spawn(command.args(["--consumers", &consumers.to_string()]));
        wait_until("partitions for every consumer", || {
            let list = admin.inner().fetch_group_list(Some(&group), TIMEOUT).unwrap();
            let mut groups = list.groups().iter().filter(|one| one.state() == "Stable");
            // A cooperative group is also stable between the two rebalances that move a partition,
            // while its new members hold nothing. An assignment names the topics that it has.
            let has_partitions = |member: &&GroupMemberInfo| {
                String::from_utf8_lossy(member.assignment().unwrap_or_default()).contains(topic)
            };
            groups.any(|one| one.members().iter().filter(has_partitions).count() == consumers)
                && self.calls.load(Relaxed) > idle
        });
        sleep(WARM_UP);
        let (before, began) = (self.calls.load(Relaxed), Instant::now());
        sleep(self.round);
        let figures = (self.rate_since(before, began), Usage::start(process.id()).peak_mb());
        assert!(process.terminate().success());
        figures
    }

    fn rate_since(&self, before: u64, began: Instant) -> f64 {
        (self.calls.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
    }
}

/// Prints the rounds, each of which has the two rates, their ratio and the peak memory.
fn report(consumers: usize, rounds: &[[f64; 4]]) {
    println!("\n{consumers} at once");
    let columns = [
        (0, "bare client, calls/s", 0),
        (1, "weir forward, calls/s", 0),
        (2, "ratio", 2),
        (3, "peak MB", 1),
    ];
    let [_, _, (ratio, _), (_, peak_mb)] = columns.map(|(column, name, digits)| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[column]).collect();
        values.sort_by(f64::total_cmp);
        let (lowest, median, highest) =
            (values[0], values[values.len() / 2], values[values.len() - 1]);
        println!("{name:<24}{median:>8.digits$} ({lowest:.digits$} to {highest:.digits$})");
        (median, highest)
    });
    println!("at least {MIN_RATIO} of the bare client's rate: {}", yes_or_no(ratio >= MIN_RATIO));
    println!("under {MAX_MB} MB: {}", yes_or_no(peak_mb < MAX_MB));
}
