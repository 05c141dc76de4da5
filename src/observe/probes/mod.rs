//! Calls health URLs, metrics URLs and external systems, each in a task of its own.

mod check;
mod health;
mod http;
mod kafka;
mod outcome;
mod postgres;
mod redis;
mod series;
mod slots;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, MissedTickBehavior};

use self::check::Check;
use self::http::Caller;
use self::outcome::Outcome;
use self::slots::{Lane, Slots};
use crate::domain::probe::{ProbeResult, ProbeSettings, ProbeSubject, ProbeTarget, ProbeTargets};
use crate::events::Millis;
use crate::kafka::Cluster;

/// Comparing the list costs as much as it is long, and it changes with each instance that starts.
const BETWEEN_CHANGES: Duration = Duration::from_millis(100);
/// The longest wait for the first probe of an instance, and of a dependency.
const INSTANCE_SPREAD: Duration = Duration::from_secs(30);
const DEPENDENCY_SPREAD: Duration = Duration::from_millis(250);

/// Probes each target at its interval, until the sender or this future is dropped.
/// `report` is called on the runtime's workers, and must not block.
pub async fn run(
    mut targets: watch::Receiver<ProbeTargets>,
    cluster: Cluster,
    clock: impl Fn() -> Millis + Send + Sync + 'static,
    report: impl Fn(ProbeResult) + Send + Sync + 'static,
) {
    let shared = Arc::new(Shared {
        cluster,
        trusted: Caller::new(None),
        slots: Slots::new(),
        report: Box::new(move |subject, outcome| report(outcome.into_result(subject, clock()))),
    });
    let mut probes = Probes::new(shared, targets.borrow().settings.clone());
    loop {
        let wanted = targets.borrow_and_update().clone();
        probes.follow(wanted);
        tokio::time::sleep(BETWEEN_CHANGES).await;
        if targets.changed().await.is_err() {
            return probes.tasks.shutdown().await;
        }
    }
}

/// What lasts as long as [`run`].
struct Shared {
    cluster: Cluster,
    trusted: Caller,
    slots: Slots,
    report: Box<dyn Fn(ProbeSubject, Outcome) + Send + Sync>,
}

/// What lasts until `[probes]` changes.
struct Instances {
    settings: ProbeSettings,
    guarded: Caller,
}

impl Instances {
    fn new(settings: ProbeSettings) -> Arc<Self> {
        Arc::new(Self {
            guarded: Caller::new(Some(settings.allow.as_deref().unwrap_or_default())),
            settings,
        })
    }
}

struct Probes {
    shared: Arc<Shared>,
    instances: Arc<Instances>,
    running: FxHashMap<ProbeSubject, (ProbeTarget, AbortHandle)>,
    tasks: JoinSet<()>,
}

impl Probes {
    fn new(shared: Arc<Shared>, settings: ProbeSettings) -> Self {
        let instances = Instances::new(settings);
        Self { shared, instances, running: FxHashMap::default(), tasks: JoinSet::new() }
    }

    fn follow(&mut self, ProbeTargets { settings, targets }: ProbeTargets) {
        let has_gauges = !settings.gauges.is_empty();
        let same_settings = settings == self.instances.settings;
        if !same_settings {
            self.instances = Instances::new(settings);
        }
        let mut wanted: FxHashMap<_, _> = targets
            .into_iter()
            .filter(|target| has_gauges || !matches!(target, ProbeTarget::Metrics { .. }))
            .map(|target| (target.subject(), target))
            .collect();

        self.running.retain(|subject, (target, task)| {
            let stays = wanted.get(subject) == Some(target)
                && (same_settings || matches!(target, ProbeTarget::Dependency(_)));
            if stays {
                wanted.remove(subject);
            } else {
                task.abort();
            }
            stays
        });
        while self.tasks.try_join_next().is_some() {}

        for (subject, target) in wanted {
            let probe = repeat(target.clone(), self.shared.clone(), self.instances.clone());
            self.running.insert(subject, (target, self.tasks.spawn(probe)));
        }
    }
}

async fn repeat(target: ProbeTarget, shared: Arc<Shared>, instances: Arc<Instances>) {
    let subject = target.subject();
    let check = Check::new(&target, &shared, &instances);
    // Dependencies are as few as the config file makes them, so they wait for no slot.
    let (interval, spread, mut lane) = match &target {
        ProbeTarget::Dependency(dependency) => (dependency.interval, DEPENDENCY_SPREAD, None),
        _ => (instances.settings.interval, INSTANCE_SPREAD, Some(Lane::Quick)),
    };
    let share = std::hash::RandomState::new().hash_one(&subject) as f64 / u64::MAX as f64;
    let start = Instant::now() + interval.duration().min(spread).mul_f64(share);
    let mut ticks = tokio::time::interval_at(start, interval.duration());
    // Keeps the phase, so that the targets stay spread after a stall.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        // Boxed, so that a target holds the memory of a call only while it makes one.
        let call = || Box::pin(check.run());
        let outcome = match &mut lane {
            Some(lane) => shared.slots.run(lane, call).await,
            None => call().await,
        };
        (shared.report)(subject.clone(), outcome);
    }
}
