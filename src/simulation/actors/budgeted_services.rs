//! An actor of the simulation that plays three services which share a dependency with a `max_rate`,
//! and start one after the other. Their rates must never add up to more than it. They also use a
//! healthy dependency with `max_rate = "auto"`, which must never throttle them.

use std::collections::BTreeMap;

use super::{Actor, Env, Mode, controls};
use crate::events::{Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::STEP;

const SERVICES: [&str; 3] = ["cards", "loans", "rents"];
const BUDGET: f64 = 60.0;
const START_INTERVAL: Millis = 3_000;

#[derive(Default)]
pub struct BudgetedServices {
    started: usize,
    next_start_at: Millis,
    next_heartbeat_at: Millis,
    /// The rate and the version number of each service's last command.
    commands: BTreeMap<String, (f64, u64)>,
}

impl Actor for BudgetedServices {
    fn config(&self, _: Mode) -> String {
        format!(
            "[[dependency]]\nname = 'bank'\nmax_rate = {BUDGET}\n\
             [[dependency]]\nname = 'mail'\nmax_rate = 'auto'\n"
        )
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            return;
        }
        if let Some(service) = SERVICES.get(self.started).filter(|_| self.next_start_at <= env.now)
        {
            (self.started, self.next_start_at) = (self.started + 1, env.now + START_INTERVAL);
            let registration = format!(
                r#"{{"service":"{service}","instance":"i","heartbeatIntervalMs":2000,
                "capabilities":["throttle"],"dependencies":["bank","mail"],"queues":[{{"name":"q"}}]}}"#
            );
            env.send(Topic::Registrations, registration);
        }
        // An actor has one turn in each `STEP`. Being due half a step early, it never misses one.
        if self.next_heartbeat_at <= env.now {
            self.next_heartbeat_at = env.now + 2_000 - STEP / 2;
            for service in &SERVICES[..self.started] {
                let generation = self.commands.get(*service).map_or(0, |(_, number)| *number);
                let heartbeat = format!(
                    r#"{{"service":"{service}","instance":"i","generation":{generation},
                    "queues":[{{"name":"q"}}]}}"#
                );
                env.send(Topic::Heartbeats, heartbeat);
            }
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for control in controls(outputs) {
            let queue = &control.queues["q"];
            assert!(queue.source == "dependency:bank", "not the bank's share: {control:?}");
            let rate = queue.rate.unwrap_or(f64::INFINITY);
            self.commands.insert(control.service.to_string(), (rate, control.generation));
            env.count("budget shared");
        }
        let total: f64 = self.commands.values().map(|(rate, _)| rate).sum();
        assert!(total <= BUDGET * 1.001, "the budget is exceeded: {:?}", self.commands);
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        let fair = self.commands.values().filter(|(rate, _)| *rate >= BUDGET / 4.0).count();
        (fair < SERVICES.len()).then(|| format!("a service lacks its share: {:?}", self.commands))
    }

    /// The stored state of the services and of their instances may remain when the run ends.
    fn may_keep(&self, key: &str) -> bool {
        SERVICES.iter().any(|service| key.contains(&format!("\"{service}\"")))
    }
}
