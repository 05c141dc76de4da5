//! A misbehaving user of Weir that sends ordinary alarms to a receiver that fails.
//!
//! `account` checks that all of them wait, and `recover` that all arrive once the receiver works.
//! A `Verdict` is the `Result` of such a check.

use super::receiver::{Receiver, write_alarm};
use crate::isolation::deadline::{Verdict, require};
use crate::isolation::flood::flood;
use crate::isolation::scene::Scene;
use crate::isolation::tenant::Tenant;

pub struct AlarmFlood {
    alarms: u64,
    receiver: Receiver,
}

impl AlarmFlood {
    pub fn new(alarms: u64) -> Self {
        Self { alarms, receiver: Receiver::failing() }
    }
}

impl Tenant for AlarmFlood {
    fn config(&self) -> String {
        self.receiver.config()
    }

    fn start(&mut self, scene: &Scene) -> Verdict {
        flood(&scene.weir.setup.topic("alarms"), self.alarms, write_alarm);
        Ok(())
    }

    fn account(&self, scene: &Scene) -> Verdict<String> {
        scene.wait_for_page("/api/v1/alarms/summary", |summary| {
            // The summary also counts the well-behaved service's alarms, each for a moment. So it
            // is `recover` that proves the exact number.
            let (waiting, sent) = (&summary["waiting"], self.alarms);
            require(waiting.as_u64() >= Some(sent), || format!("{waiting} of {sent} alarms wait"))?;
            Ok(format!("all {sent} alarms wait, {} of them in Kafka", summary["overflow"]))
        })
    }

    fn recover(&mut self, scene: &Scene) -> Verdict {
        self.receiver.repair(scene, self.alarms)
    }
}
