//! Weir with one policy of your own: `cargo run --example policy -- run`.
//!
//! A rule names one service, but a policy applies to all. This one pauses any service that reports
//! the gauge `diskUsed`, from 0 to 1, before one of its instances fills its disk.

use std::process::ExitCode;
use std::sync::Arc;

use weir::events::RuleName;
use weir::policy::{Advice, Policy, Signals, Wish};

struct DiskFull;

impl Policy for DiskFull {
    fn name(&self) -> RuleName {
        "disk-full".parse().expect("the name is valid")
    }

    fn decide(&self, signals: &Signals<'_>) -> Advice {
        match signals.gauge("diskUsed").map(|gauge| gauge.max) {
            Some(used) if used >= 0.9 => {
                Advice::Want(vec![Wish::pause(), Wish::alert()], "a disk is 90% full".into())
            }
            Some(used) if used < 0.8 => Advice::Release,
            // The gap between the thresholds prevents flapping. A missing gauge changes nothing.
            _ => Advice::Keep,
        }
    }
}

fn main() -> ExitCode {
    weir::main_with(vec![Arc::new(DiskFull)])
}
