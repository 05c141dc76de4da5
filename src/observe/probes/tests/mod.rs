//! Tests of the probes against real servers, all on loopback.

mod allow;
mod pages;
mod schedule;
mod server;
mod systems;
mod urls;

use std::sync::{Arc, Mutex, mpsc};

use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::domain::limits::LimitReport;
use crate::domain::probe::{ProbeResult, ProbeSettings, ProbeTarget, ProbeTargets};
use crate::events::DependencyStatus;
use crate::kafka::Cluster;
use weir_testkit::{now_ms, wait_for};

/// Runs the prober on its own runtime, and collects its results.
struct Prober {
    targets: watch::Sender<ProbeTargets>,
    results: Arc<Mutex<Vec<ProbeResult>>>,
    limits: mpsc::Receiver<LimitReport>,
    task: JoinHandle<()>,
    _runtime: Runtime,
}

impl Prober {
    fn start(settings: ProbeSettings, targets: &[ProbeTarget]) -> Self {
        Self::within(Cluster::default(), settings, targets)
    }

    /// Starts a prober for which `cluster` is Weir's own Kafka cluster.
    fn within(cluster: Cluster, settings: ProbeSettings, targets: &[ProbeTarget]) -> Self {
        // Unless a test sets `probes.allow`, this allows loopback, as when Kafka is on loopback.
        let settings = settings.with_default_allow(true);
        let (targets, list) = watch::channel(ProbeTargets { settings, targets: targets.to_vec() });
        let results = Arc::new(Mutex::new(Vec::new()));
        let reported = results.clone();
        let report = move |result| reported.lock().unwrap().push(result);
        let (send_limit, limits) = mpsc::channel();
        let report_limit = move |limit| drop(send_limit.send(limit));
        let runtime = Runtime::new().unwrap();
        let task = runtime.spawn(super::run(list, cluster, now_ms, report, report_limit));
        Self { targets, results, limits, task, _runtime: runtime }
    }

    fn results_of(&self, target: &ProbeTarget) -> Vec<ProbeResult> {
        let (subject, results) = (target.subject(), self.results.lock().unwrap());
        results.iter().filter(|result| result.subject == subject).cloned().collect()
    }

    #[track_caller]
    fn first(&self, target: &ProbeTarget) -> ProbeResult {
        wait_for("a result", || self.results_of(target).into_iter().next())
    }

    /// Waits until the newest result has `status`.
    #[track_caller]
    fn reaches(&self, target: &ProbeTarget, status: DependencyStatus) -> ProbeResult {
        wait_for(&format!("{target:?} to be {status}"), || {
            self.results_of(target).pop().filter(|result| result.status == status)
        })
    }

    /// Waits for `rounds` more results of `target`.
    #[track_caller]
    fn await_rounds(&self, target: &ProbeTarget, rounds: usize) {
        let goal = self.results_of(target).len() + rounds;
        wait_for("more results", || (self.results_of(target).len() >= goal).then_some(()));
    }
}

/// Parses `keys` over defaults for frequent probes that do not time out on a loaded machine.
fn defaults_with<T: serde::de::DeserializeOwned>(keys: &str) -> T {
    let mut table: toml::Table = "interval = '100ms'\ntimeout = '30s'".parse().unwrap();
    table.extend(keys.parse::<toml::Table>().unwrap());
    table.try_into().unwrap()
}

fn dependency(name: &str, keys: &str) -> ProbeTarget {
    ProbeTarget::Dependency(defaults_with(&format!("name = '{name}'\n{keys}")))
}

/// Returns a URL as an instance would register it. Only a URL from the config file is `trusted`,
/// which exempts it from `probes.allow`.
fn health(instance: &str, url: &str) -> ProbeTarget {
    let (service, instance) = ("orders".parse().unwrap(), instance.parse().unwrap());
    ProbeTarget::Health { service, instance, url: url.to_owned(), trusted: false }
}

fn metrics(url: &str) -> ProbeTarget {
    let (service, instance) = ("orders".parse().unwrap(), "orders-1".parse().unwrap());
    ProbeTarget::Metrics { service, instance, url: url.to_owned(), trusted: false }
}

/// Returns the first result of `target`. `settings` holds keys of `[probes]` as TOML.
fn probe_once(settings: &str, target: ProbeTarget) -> ProbeResult {
    Prober::start(defaults_with(settings), std::slice::from_ref(&target)).first(&target)
}

/// Checks the status and a part of the detail, which must never contain the tests' password.
#[track_caller]
fn assert_is(result: &ProbeResult, status: DependencyStatus, cause: &str) {
    let detail = result.detail.as_deref().unwrap_or_default();
    assert!(result.status == status && detail.contains(cause), "{result:?}");
    assert!(!detail.contains("hunter2"), "{result:?}");
}
