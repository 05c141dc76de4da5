//! Compares `max_rate = "auto"` with no control and with pause rules. For each of these
//! *contestants*, three services work off a backlog through one downstream, whose capacity halves
//! and returns. All contestants run side by side under one Weir.
//!
//! `make bench-overload` runs it, and docs/reference/benchmarks.md gives the method.

mod downstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rdkafka::producer::FutureRecord;
use serde_json::json;
use tokio::runtime::Runtime;
use weir::client::{Client, Queue};

use crate::harness::cleanup::remove_installation;
use crate::harness::{setting, yes_or_no};
use downstream::{Downstream, SERVICE_TIME};
use weir_testkit::kafka::{brokers, create_topic};
use weir_testkit::weir::Setup;

const SERVICES: [&str; 3] = ["a", "b", "c"];
/// Each consumer of a service has one partition.
const CONSUMERS: i32 = 16;
/// The downstream's workers in each phase.
const WORKERS: [usize; 3] = [6, 3, 6];
const CALL_TIMEOUT: Duration = Duration::from_millis(300);
/// Before the backlog comes, each service gets a record in each `CALM_INTERVAL` for this long.
const CALM_TIME: Duration = Duration::from_secs(12);
const CALM_INTERVAL: Duration = Duration::from_millis(60);
const MIN_SHARE: f64 = 0.85;

#[derive(Clone, Copy)]
enum Control {
    Auto,
    None,
    /// Pauses the services while a probe, ten times a second, queues for longer than `above_ms`.
    Pause {
        above_ms: u32,
        hold_ms: u32,
    },
}

const CONTROLS: [Control; 5] = [
    Control::Auto,
    Control::None,
    Control::Pause { above_ms: 50, hold_ms: 0 },
    Control::Pause { above_ms: 250, hold_ms: 0 },
    Control::Pause { above_ms: 500, hold_ms: 1_000 },
];

struct Contestant {
    /// The name of its dependency, which also starts the names of its services.
    name: String,
    control: Control,
    downstream: Downstream,
    /// The records that its services have finished.
    finished: Arc<AtomicU64>,
}

impl Contestant {
    fn label(&self) -> String {
        match self.control {
            Control::Auto => "`max_rate = \"auto\"`".into(),
            Control::None => "no control".into(),
            Control::Pause { above_ms, hold_ms } => {
                format!("pause above {above_ms} ms, hold {hold_ms} ms")
            }
        }
    }

    fn config(&self) -> String {
        let (name, url) = (&self.name, &self.downstream.url);
        let dependency = format!("[[dependency]]\nname = '{name}'\nhttp = '{url}/health'\n");
        match self.control {
            Control::Auto => dependency + "max_rate = 'auto'\n",
            Control::None => dependency,
            Control::Pause { above_ms, hold_ms } => format!(
                "{dependency}interval = '100ms'\n[[rule]]\nname = '{name}'\nservice = '{name}-*'\n\
                 when = 'dependencies.{name}.latencyMs > {above_ms}'\naction = 'pause'\n\
                 for = '0s'\nhold = '{hold_ms}ms'\n"
            ),
        }
    }

    async fn start_service(&self, service: &str, setup: &Setup) -> Client {
        let name = format!("{}-{service}", self.name);
        let (url, finished) = (format!("{}/work", self.downstream.url), self.finished.clone());
        let http = reqwest::Client::builder().no_proxy().timeout(CALL_TIMEOUT).build().unwrap();
        let queue = Queue::new("work", [setup.topic(service)], async move |_| {
            http.get(&url).send().await?.error_for_status()?;
            finished.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        let queue = queue.group(setup.topic(&name)).consumers(CONSUMERS as u32);
        let builder = Client::builder(name).brokers(brokers()).prefix(&setup.prefix);
        builder.dependency(&self.name).queue(queue).start().await.unwrap()
    }
}

/// Sends each service the records with these numbers, which go to its partitions in turn.
fn produce(setup: &Setup, numbers: std::ops::Range<i32>) {
    let topics = SERVICES.map(|service| setup.topic(service));
    setup.sender().send_all(numbers.flat_map(|number| {
        let records = topics.iter().map(|topic| FutureRecord::to(topic).payload(&b"work"[..]));
        records.map(move |record| record.partition(number % CONSUMERS))
    }));
}

pub fn run() {
    let phase = Duration::from_secs(setting("WEIR_BENCH_SECONDS", 65).into());
    let runtime = Runtime::new().unwrap();
    let contestants =
        Vec::from_iter(CONTROLS.iter().zip(0..).map(|(&control, number)| Contestant {
            name: format!("gateway{number}"),
            control,
            downstream: runtime.block_on(Downstream::start(WORKERS[0])),
            finished: Arc::default(),
        }));
    let setup = Setup::new().config(&String::from_iter(contestants.iter().map(Contestant::config)));
    SERVICES.iter().for_each(|service| create_topic(&setup.topic(service), CONSUMERS, &[]));
    let mut weir = setup.start();
    let services = contestants.iter().flat_map(|one| SERVICES.map(|service| (one, service)));
    let starts = services.clone().map(|(one, service)| one.start_service(service, &setup));
    let clients = runtime.block_on(join_all(starts));
    for (one, service) in services {
        let group = setup.topic(&format!("{}-{service}", one.name));
        let settled = json!({"members": CONSUMERS, "lag": 0});
        weir.expect(&format!("/api/v1/groups/{group}"), settled);
    }
    let calm = Instant::now();
    for number in (0..i32::MAX).take_while(|_| calm.elapsed() < CALM_TIME) {
        produce(&setup, number..number + 1);
        sleep((CALM_INTERVAL * (number as u32 + 1)).saturating_sub(calm.elapsed()));
    }

    let best = WORKERS.map(|workers| workers as f64 * phase.div_duration_f64(SERVICE_TIME));
    let mut backlog = Some(0..(best.iter().sum::<f64>() / 2.0) as i32);
    let take =
        || Vec::from_iter(contestants.iter().map(|it| it.finished.swap(0, Ordering::Relaxed)));
    take();
    let finished = WORKERS.map(|workers| {
        contestants.iter().for_each(|one| one.downstream.set_workers(workers));
        let start = Instant::now();
        if let Some(numbers) = backlog.take() {
            produce(&setup, numbers);
        }
        while start.elapsed() < phase {
            if std::env::var_os("WEIR_BENCH_TRACE").is_some() {
                let budget = &weir.get("/api/v1/status").json()["budgets"][0];
                let finished = contestants[0].finished.load(Ordering::Relaxed);
                let [rate, used, reason] = ["rate", "used", "reason"].map(|key| &budget[key]);
                eprintln!("{:.0?}: {finished} done, {used} of {rate}/s, {reason}", start.elapsed());
            }
            sleep(phase.saturating_sub(start.elapsed()).min(Duration::from_secs(1)));
        }
        take()
    });
    let is_met = report(&contestants, &finished, best);
    runtime.block_on(join_all(clients.iter().map(Client::shutdown)));
    assert!(weir.terminate().success());
    remove_installation(&setup, |_| false);
    if !is_met {
        std::process::exit(1);
    }
}

/// Prints each contestant's share of the `best` count of each phase. Returns whether `auto` wins.
fn report(contestants: &[Contestant], finished: &[Vec<u64>; 3], best: [f64; 3]) -> bool {
    println!("Useful throughput, as a share of the downstream's capacity:\n");
    println!("| Control | Full capacity | Half | Full again | Whole run |\n|---|---|---|---|---|");
    let mut shares = Vec::new();
    for (index, contestant) in contestants.iter().enumerate() {
        let own = finished.each_ref().map(|phase| phase[index] as f64);
        let [first, half, last] = [0, 1, 2].map(|phase| own[phase] / best[phase] * 100.0);
        let share = own.iter().sum::<f64>() / best.iter().sum::<f64>();
        let (label, whole) = (contestant.label(), share * 100.0);
        println!("| {label} | {first:.0}% | {half:.0}% | {last:.0}% | {whole:.1}% |");
        shares.push(share);
    }
    let (is_enough, wins) = (shares[0] >= MIN_SHARE, shares[1..].iter().all(|it| *it < shares[0]));
    println!("\nauto gets at least {:.0}%: {}", MIN_SHARE * 100.0, yes_or_no(is_enough));
    println!("auto beats no control and the best pause rule: {}", yes_or_no(wins));
    is_enough && wins
}
