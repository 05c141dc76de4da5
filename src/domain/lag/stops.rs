//! Remembers when Weir had a group's topic *stopped*, which is paused or scaled to 0, so that rules
//! can leave that time out of the age of waiting records.
//!
//! After a resume, the backlog of the stop has yet to be worked off. So the stop is extended for as
//! long as the lag reaches new lows, but at most to twice its length.

use serde::{Deserialize, Serialize};

use crate::events::{Millis, PartitionLag};

/// With more stops than this, the two oldest are joined.
const MAX_STOPS: usize = 8;

/// The stops during which a record that still waits has waited, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stops {
    /// The start of each stop, and its end unless it goes on.
    spans: Vec<(Millis, Option<Millis>)>,
    catch_up: Option<CatchUp>,
}

/// The time after a resume in which the last stop can be extended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CatchUp {
    deadline: Millis,
    lowest_lag: u64,
}

impl Stops {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Begins a stop at `from`, unless one goes on.
    pub fn stop(&mut self, from: Millis) {
        if self.spans.last().is_some_and(|(_, until)| until.is_none()) {
            return;
        }
        self.catch_up = None;
        self.spans.push((from, None));
        if self.spans.len() > MAX_STOPS {
            self.spans[0].1 = self.spans.remove(1).1;
        }
    }

    /// Takes the measurements of the topic's partitions at a time when it is meant to run.
    pub fn run(&mut self, at: Millis, partitions: &[PartitionLag]) {
        let Some((from, until)) = self.spans.last_mut() else { return };
        let measured = Some(partitions).filter(|all| !all.is_empty());
        let lag = measured.and_then(|all| all.iter().map(|it| it.lag).sum::<Option<u64>>());
        let age = measured
            .and_then(|all| all.iter().try_fold(0, |age: u64, it| Some(age.max(it.age_ms?))));
        self.catch_up.take_if(|catch_up| at > catch_up.deadline);
        if until.is_none() {
            let (deadline, lowest_lag) = (at + (at - *from), lag.unwrap_or(u64::MAX));
            (*until, self.catch_up) = (Some(at), Some(CatchUp { deadline, lowest_lag }));
        } else if let Some((catch_up, lag)) = self.catch_up.as_mut().zip(lag)
            && lag < catch_up.lowest_lag
        {
            (*until, catch_up.lowest_lag) = (Some(at), lag);
        }
        if let Some(age) = age {
            self.spans.retain(|(_, until)| *until > Some(at - age as Millis));
        }
    }

    /// Returns the part of a record's `age`, as measured at `at`, that lies outside the stops.
    pub fn running_age(&self, age: u64, at: Millis) -> u64 {
        let arrived = at - age as Millis;
        let overlaps = (self.spans.iter())
            .map(|(from, until)| (until.unwrap_or(at) - arrived.max(*from)).max(0) as u64);
        age.saturating_sub(overlaps.sum())
    }
}
