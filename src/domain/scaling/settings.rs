//! The `[[autoscale]]` section of the configuration. A queue's *total* is its number of consumers
//! over all instances.

use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::selector::{LabelPatterns, Patterns, ServiceSelector, Specificity};
use crate::events::{DependencyName, Invalid, Labels, Millis, QueueName, Span, limits};

/// The autoscaler of each queue that it selects. Where several select a queue, the most specific
/// one wins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    /// The services: a name, a pattern with `*` and `?`, or a list. Required unless `labels` is
    /// given.
    pub service: Option<Patterns>,
    /// The queues: a name, a pattern or a list. A queue needs a consumer group.
    pub queue: Patterns,
    /// The services that it leaves out.
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub except: Patterns,
    /// The labels that a service must have, such as `{ team = "payments" }`.
    #[serde(default, skip_serializing_if = "LabelPatterns::is_empty")]
    #[cfg_attr(test, schema(value_type = std::collections::BTreeMap<String, Patterns>))]
    pub labels: LabelPatterns,
    /// The smallest total of consumers. It may be 0.
    #[serde(default = "one")]
    pub min: u32,
    /// The largest total of consumers. The number of partitions limits the total too.
    #[serde(default = "max_consumers")]
    pub max: u32,
    /// How long a record may wait. Keep it above four times the interval between commits. The
    /// default is 30s, and 5m for a Kafka Connect connector.
    #[serde(skip_serializing_if = "Option::is_none")]
    target_age: Option<Span>,
    /// How long Weir waits for a rebalance to end. It is also the time over which rates are taken.
    #[serde(default = "seconds::<10>")]
    pub settle: Span,
    /// How long fewer consumers must have been enough before Weir scales down.
    #[serde(default = "seconds::<60>")]
    pub down_after: Span,
    /// The autoscaler does not act while one of these is down or overloaded. The default is all
    /// that the service registers or reports.
    pub dependencies: Option<Vec<DependencyName>>,
    /// The consumers that one instance should run, from which `/api/v1/replicas` computes the
    /// number of instances. The default is what the instances run by their own count.
    #[cfg_attr(test, schema(value_type = Option<u32>))]
    pub consumers_per_instance: Option<NonZeroU32>,
    /// Publishes the autoscaler's decisions, and commands nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// One queue, with the `[[autoscale]]` entry that applies to it.
#[derive(Clone, Debug)]
pub struct AutoscaledQueue {
    pub queue: QueueName,
    pub entry: Arc<Autoscale>,
}

impl Deref for AutoscaledQueue {
    type Target = Autoscale;

    fn deref(&self) -> &Autoscale {
        &self.entry
    }
}

fn one() -> u32 {
    1
}

fn max_consumers() -> u32 {
    limits::CONSUMERS
}

fn seconds<const N: u32>() -> Span {
    Span::from_secs(N)
}

impl Autoscale {
    pub fn target_age(&self) -> Span {
        self.target_age.unwrap_or(seconds::<30>())
    }

    /// Returns the entry as it applies to a Kafka Connect connector. Its tasks commit every 60 s by
    /// default, so by the usual default of `target_age` it would always seem to be behind.
    pub fn for_connector(&self) -> Self {
        Self { target_age: self.target_age.or(Some(seconds::<300>())), ..self.clone() }
    }

    /// Returns how long records may wait without counting as a backlog. Commits trail the
    /// processing by some seconds even when nothing waits.
    pub(super) fn tolerated_wait(&self) -> Millis {
        self.target_age().millis() / 4
    }

    pub fn selector(&self) -> ServiceSelector<'_> {
        let Self { service, except, labels, .. } = self;
        ServiceSelector { service: service.as_ref(), except, labels }
    }

    /// Returns the queue, if the entry names one queue of one service.
    pub fn only_queue(&self) -> Option<QueueName> {
        self.selector().exact().and(self.queue.exact())?.parse().ok()
    }

    /// Returns how narrowly the entry selects the service and then the queue, or `None` if it does
    /// not. A queue without a consumer group cannot be scaled. It is selected only by an entry for
    /// it alone, whose autoscaler then says what is missing.
    pub fn specificity(
        &self,
        service: &str,
        labels: &Labels,
        queue: &str,
        has_group: bool,
    ) -> Option<(Specificity, Specificity)> {
        let both = self.selector().specificity(service, labels).zip(self.queue.specificity(queue));
        both.filter(|_| has_group || self.only_queue().is_some())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.selector().validate()?;
        self.queue.validate("queue")?;
        limits::consumers(Some(self.max))?;
        if self.max == 0 || self.min > self.max {
            return Err(Invalid::new(format!(
                "max is {} and must be at least 1, and at least min ({})",
                self.max, self.min
            )));
        }
        let second = Span::from_secs(1);
        if self.target_age() < second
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
