//! Runs the lag poller, the health probes and the calls to Kafka Connect, on the node that decides
//! for all services. Their results go to the *journal*, the internal topic of inputs from which it
//! decides. `FLEET` is the journal's partition for all services.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use crate::domain::connect::ConnectJob;
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::lag::{LagSample, LagTargets};
use crate::domain::probe::{ProbeResult, ProbeTarget, ProbeTargets};
use crate::events::Topic;
use crate::observe::connect::ConnectPollers;
use crate::observe::{lag, probes};
use crate::runtime::batch::ObserverTargets;
use crate::runtime::context::Context;

/// The lag poller and the probes stop when this is dropped.
pub struct Observers {
    lag: watch::Sender<LagTargets>,
    /// The patterns of the groups to watch while the configuration has no `lag.groups`.
    default_groups: Vec<String>,
    probes: watch::Sender<ProbeTargets>,
    connect: ConnectPollers,
}

impl Observers {
    pub fn start(context: &Arc<Context>) -> Result<Self> {
        let (lag, groups) = watch::channel(LagTargets::default());
        context.spawn("lag", |context| {
            let report = |sample: LagSample| {
                context.kafka.send_to_shard(
                    Topic::Journal,
                    FLEET,
                    Entry::observed(sample.at, Event::Lag(sample)),
                )
            };
            lag::run(
                &context.kafka.cluster,
                &context.kafka.prefix,
                groups,
                || context.clock.now(),
                report,
                |limit| context.kafka.report_limit(limit, context.clock.now()),
            );
            Ok(())
        })?;

        let (probes, journaled) = watch::channel(ProbeTargets::default());
        let (with_passwords, targets) = watch::channel(ProbeTargets::default());
        context.tokio.spawn(add_local_settings(context.clone(), journaled, with_passwords));
        let [for_clock, for_report, for_limits] = [(); 3].map(|()| context.clone());
        let report = move |result: ProbeResult| {
            for_report.kafka.send_to_shard(
                Topic::Journal,
                FLEET,
                Entry::observed(result.at, Event::Probe(result.into())),
            )
        };
        context.tokio.spawn(probes::run(
            targets,
            context.kafka.cluster.clone(),
            move || for_clock.clock.now(),
            report,
            move |limit| for_limits.kafka.report_limit(limit, for_limits.clock.now()),
        ));

        let (kafka, clock) = (context.kafka.clone(), context.clock.clone());
        let report = move |report, at| {
            let entry = Entry::observed(at, Event::Connect(Box::new(report)));
            kafka.send_to_shard(Topic::Journal, FLEET, entry);
        };
        let connect = ConnectPollers::new("for its sinks", clock, context.tokio.clone(), report);
        Ok(Self { lag, default_groups: context.default_groups.clone(), probes, connect })
    }

    /// Follows the configuration's Kafka Connect workers, and starts these jobs.
    pub fn call_connect(&mut self, jobs: Vec<ConnectJob>, context: &Context) {
        self.connect.set_workers(context.connect_workers());
        jobs.into_iter().for_each(|job| self.connect.start(job));
    }

    /// Replaces the groups and the dependencies that are observed.
    pub fn set_targets(&self, ObserverTargets { mut lag, probes }: ObserverTargets) {
        if lag.settings.groups.is_none() {
            lag.extra_patterns.extend_from_slice(&self.default_groups);
        }
        if *self.lag.borrow() != lag {
            self.lag.send_replace(lag);
        }
        self.probes.send_replace(probes);
    }
}

/// Adds what only this node knows: the passwords, and the default of `probes.allow`, which lets
/// probes call loopback only if Kafka is on loopback too. Passwords are never written to Kafka, and
/// come from this node's config file where it lists the same target.
async fn add_local_settings(
    context: Arc<Context>,
    mut journaled: watch::Receiver<ProbeTargets>,
    to: watch::Sender<ProbeTargets>,
) {
    let mut file = context.file.subscribe();
    loop {
        let mut all = journaled.borrow_and_update().clone();
        all.settings =
            all.settings.with_default_allow(context.is_kafka_on_loopback.get() == Some(&true));
        let in_file = file
            .borrow_and_update()
            .as_ref()
            .map(|file| file.dependencies.clone())
            .unwrap_or_default();
        for target in &mut all.targets {
            if let ProbeTarget::Dependency(dependency) = target
                && let Some(with_secrets) =
                    in_file.iter().find(|own| own.without_secrets() == *dependency)
            {
                *dependency = with_secrets.clone();
            }
        }
        to.send_replace(all);
        tokio::select! {
            changed = journaled.changed() => if changed.is_err() { return },
            _ = file.changed() => {}
        }
    }
}
