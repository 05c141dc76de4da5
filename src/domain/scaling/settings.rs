//! `[[autoscale]]`

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::events::{DependencyName, Invalid, Millis, QueueName, ServiceName, Span, limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    pub service: ServiceName,
    pub queue: QueueName,
    #[serde(default = "one")]
    pub min: u32,
    /// The count of partitions limits it in any case.
    #[serde(default = "most")]
    pub max: u32,
    /// How long a record may wait.
    #[serde(default = "seconds::<30>")]
    pub target_age: Span,
    /// How long a rebalance gets to end, and the time over which rates are taken.
    #[serde(default = "seconds::<10>")]
    pub settle: Span,
    /// How long fewer consumers must have been enough.
    #[serde(default = "seconds::<60>")]
    pub down_after: Span,
    /// Those whose failure makes it hold; unless given, all that the service names or reports.
    pub dependencies: Option<Vec<DependencyName>>,
    /// For those who scale pods; unless given, what the instances run by their own count.
    pub consumers_per_instance: Option<NonZeroU32>,
    #[serde(default)]
    pub dry_run: bool,
}

fn one() -> u32 {
    1
}

fn most() -> u32 {
    limits::CONSUMERS
}

fn seconds<const N: u32>() -> Span {
    Span::from_secs(N)
}

impl Autoscale {
    /// How long records may wait without counting as a backlog. Commits lag behind the work by some
    /// seconds even where nothing waits.
    pub(super) fn slack(&self) -> Millis {
        self.target_age.millis() / 4
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        limits::consumers(Some(self.max))?;
        if self.max == 0 || self.min > self.max {
            return Err(Invalid::new(format!(
                "max is {} and must be at least 1, and at least min ({})",
                self.max, self.min
            )));
        }
        let second = Span::from_secs(1);
        if self.target_age < second
            || !(second..=Span::from_secs(600)).contains(&self.settle)
            || self.down_after < self.settle
        {
            return Err(Invalid::new(
                "target_age is at least 1s, settle from 1s to 10m, and down_after at least settle",
            ));
        }
        Ok(())
    }
}
