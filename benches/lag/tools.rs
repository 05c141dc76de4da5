//! Runs the monitors that the lag benchmark compares: Weir, and its *peers* Burrow and
//! `kafka_exporter`. Each runs on loopback, and reads the groups with one prefix every second.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::answer::{Answer, values};
use crate::harness::repeat::EverySecond;
use weir_testkit::kafka::{block_on, brokers};
use weir_testkit::process::{Process, free_port};
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{TIMEOUT, wait_until};

/// Both peers default to an older protocol, and know this one.
const KAFKA_VERSION: &str = "3.6.0";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Weir,
    /// Weir as a replacement for kafka_exporter: it exports the same series, and is scraped every
    /// second.
    WeirScraped,
    Burrow,
    Exporter,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Weir => "Weir",
            Self::WeirScraped => "Weir, scraped",
            Self::Burrow => "Burrow",
            Self::Exporter => "kafka_exporter",
        }
    }

    /// Returns a peer's program, if `dev/peers` could install it.
    pub fn program(self) -> Option<PathBuf> {
        let directory = std::env::var_os("WEIR_PEERS_DIR")?;
        Some(Path::new(&directory).join(self.name())).filter(|path| path.exists())
    }
}

enum Running {
    Weir(Box<Weir>),
    Peer { process: Process, _home: TempDir },
}

/// The latest `/metrics` page of a tool, and how long each scrape took.
#[derive(Default)]
struct Scrapes {
    page: String,
    times: Vec<Duration>,
}

pub struct Tool {
    pub kind: Kind,
    url: String,
    scrapes: Arc<Mutex<Scrapes>>,
    _scraper: Option<EverySecond>,
    running: Running,
}

/// Returns the body whatever the status, or an empty string if the request failed.
fn get(url: &str) -> String {
    static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().pool_max_idle_per_host(0).timeout(TIMEOUT);
        builder.no_proxy().build().unwrap()
    });
    block_on(async { HTTP.get(url).send().await?.text().await }).unwrap_or_default()
}

/// Returns Burrow's config. It has no ZooKeeper, which only notifiers need. Burrow lists topics and
/// drops deleted groups every 5 s, as Weir does.
fn burrow_config(address: &str, prefix: &str) -> String {
    let source =
        format!("class-name = 'kafka'\nservers = ['{}']\nclient-profile = 'bench'", brokers());
    format!(
        "[logging]\nlevel = 'warn'
[client-profile.bench]\nkafka-version = '{KAFKA_VERSION}'
[cluster.bench]\n{source}\noffset-refresh = 1\ntopic-refresh = 5\ngroups-reaper-refresh = 5
[consumer.bench]\n{source}\ncluster = 'bench'\ngroup-allowlist = '^{prefix}'\nstart-latest = true
[evaluator.bench]\nclass-name = 'caching'\nexpire-cache = 1
[httpserver.bench]\naddress = '{address}'\n"
    )
}

fn start_peer(kind: Kind, prefix: &str) -> (Running, String) {
    let (address, home) = (format!("127.0.0.1:{}", free_port()), TempDir::new().unwrap());
    let mut command = Command::new(kind.program().unwrap());
    if kind == Kind::Burrow {
        std::fs::write(home.path().join("burrow.toml"), burrow_config(&address, prefix)).unwrap();
    } else {
        command.args([
            format!("--web.listen-address={address}"),
            format!("--kafka.server={}", brokers()),
            format!("--kafka.version={KAFKA_VERSION}"),
            format!("--group.filter=^{prefix}"),
            format!("--topic.filter=^{prefix}"),
            "--refresh.metadata=5s".to_owned(),
        ]);
    }
    let (process, url) = (Process::spawn(command.current_dir(&home)), format!("http://{address}"));
    wait_until(kind.name(), || !get(&url).is_empty());
    (Running::Peer { process, _home: home }, url)
}

impl Tool {
    pub fn start(kind: Kind, prefix: &str) -> Self {
        let (running, url) = if matches!(kind, Kind::Weir | Kind::WeirScraped) {
            let scraped = kind == Kind::WeirScraped;
            let config = format!("[lag]\ngroups = ['{prefix}*']\nkafka_exporter = {scraped}");
            let weir = Setup::new().config(&config).start();
            let url = weir.url();
            (Running::Weir(Box::new(weir)), url)
        } else {
            start_peer(kind, prefix)
        };
        let scrapes = Arc::<Mutex<Scrapes>>::default();
        let scraper = matches!(kind, Kind::Exporter | Kind::WeirScraped).then(|| {
            let (scrapes, url) = (scrapes.clone(), format!("{url}/metrics"));
            EverySecond::start(move || {
                let started = Instant::now();
                let page = get(&url);
                let mut scrapes = scrapes.lock().unwrap();
                scrapes.page = page;
                scrapes.times.push(started.elapsed());
            })
        });
        Self { kind, url, scrapes, _scraper: scraper, running }
    }

    pub fn process(&self) -> u32 {
        match &self.running {
            Running::Weir(weir) => weir.id(),
            Running::Peer { process, .. } => process.id(),
        }
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&get(&format!("{}{path}", self.url))).unwrap_or_default()
    }

    pub fn ask(&self, group: &str) -> Answer {
        match self.kind {
            Kind::Weir => Answer::of_weir(&self.json(&format!("/api/v1/groups/{group}"))),
            Kind::Burrow => {
                Answer::of_burrow(&self.json(&format!("/v3/kafka/bench/consumer/{group}/lag")))
            }
            Kind::Exporter | Kind::WeirScraped => {
                Answer::of_exporter(&self.scrapes.lock().unwrap().page, group)
            }
        }
    }

    /// Returns the number of groups that the tool tracks.
    pub fn groups(&self) -> usize {
        let count = |list: &Value| list.as_array().map_or(0, Vec::len);
        match self.kind {
            Kind::Weir => count(&self.json("/api/v1/groups")),
            Kind::Burrow => count(&self.json("/v3/kafka/bench/consumer")["consumers"]),
            Kind::Exporter | Kind::WeirScraped => {
                values(&self.scrapes.lock().unwrap().page, "kafka_consumergroup_members{").count()
            }
        }
    }

    /// Returns the tool's sweeps since it started. Burrow follows a stream of commits, and has
    /// none.
    pub fn sweeps(&self) -> Option<Sweeps> {
        match self.kind {
            Kind::Burrow => None,
            Kind::Exporter => {
                let times = &self.scrapes.lock().unwrap().times;
                Some(Sweeps {
                    count: times.len() as f64,
                    within_a_second: times.iter().filter(|time| time.as_secs() == 0).count() as f64,
                    seconds: times.iter().sum::<Duration>().as_secs_f64(),
                })
            }
            Kind::Weir | Kind::WeirScraped => {
                let page = get(&format!("{}/metrics", self.url));
                let [count, within_a_second, seconds] =
                    ["count", "bucket{le=\"1\"}", "sum"].map(|part| {
                        values(&page, &format!("weir_lag_sweep_duration_seconds_{part}")).sum()
                    });
                Some(Sweeps { count, within_a_second, seconds })
            }
        }
    }
}

/// Statistics of a tool's sweeps. A sweep is one reading of the offsets of all groups.
pub struct Sweeps {
    pub count: f64,
    /// How many sweeps took no more than a second.
    pub within_a_second: f64,
    /// The total time of all sweeps.
    pub seconds: f64,
}
