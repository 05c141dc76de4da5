//! The options and the results of a backtest, which replays recorded inputs to show what a new
//! configuration would have decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::compare::{DecisionDifference, StateDifference};
use super::missing_data::UnmeasuredAutoscaler;
use crate::domain::fleet::policy::Policy;
use crate::domain::settings::Settings;
use crate::events::{DependencyName, Millis, RuleName, ServiceName, Span, TimeRange};

pub struct BacktestOptions {
    /// The configuration to try.
    pub new: Settings,
    pub policies: Vec<Arc<dyn Policy>>,
    /// The span of time in which decisions are compared.
    pub range: TimeRange,
    /// How long rules run before `range`, to fill their windows and timers. `None` takes as long as
    /// either configuration needs.
    pub warm_up: Option<Span>,
    /// If set, only this service's differences are listed.
    pub service: Option<ServiceName>,
    /// The most differences to keep.
    pub limit: usize,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BacktestReport {
    /// The time of the first record that was read.
    pub read_from: Option<Millis>,
    /// The time from which rules ran.
    pub warmed_from: Option<Millis>,
    /// The warm-up that was called for. The recording may be too short to give it.
    pub warm_up_ms: Millis,
    /// The times of the first and the last record within the range.
    pub compared: Option<(Millis, Millis)>,
    /// When the recorded configuration last changed within the range.
    pub reconfigured_at: Option<Millis>,
    /// How many decisions the recorded configuration led to.
    pub decisions_were: usize,
    /// How many decisions the new configuration would have led to.
    pub decisions_would_be: usize,
    /// What already differs as the range begins.
    pub at_start: Vec<StateDifference>,
    /// The earliest differences, up to the limit.
    pub differences: Vec<DecisionDifference>,
    pub difference_count: usize,
    /// For each new rule, the values that it reads and that had no data in the whole range.
    pub unrecorded_signals: BTreeMap<RuleName, BTreeSet<String>>,
    /// The new autoscalers that lacked data in the whole range.
    pub unmeasured_autoscalers: Vec<UnmeasuredAutoscaler>,
    /// The new dependencies that have no probe result within the range.
    pub unprobed_dependencies: BTreeSet<DependencyName>,
    /// The services that the new configuration acts on, and that never appeared.
    pub unseen_services: BTreeSet<ServiceName>,
    /// The new rules with a pattern, a list or labels that selected no service in the whole range.
    pub unmatched_rules: BTreeSet<RuleName>,
    /// The new rules with `group` that selected none of the groups whose lag was recorded.
    pub unmatched_group_rules: BTreeSet<RuleName>,
    /// The config sections on dead letters and alarms that differ from the recorded ones. Their
    /// effect is not tried, because only the decisions about services are replayed.
    pub untried_sections: Vec<&'static str>,
    /// How many recorded inputs could not be decoded, and were skipped.
    pub garbled_records: usize,
    /// The services that are known at the end, and `BacktestOptions::service` if it appeared within
    /// the range. The command line checks `--service` against them.
    #[serde(skip)]
    pub services: BTreeSet<ServiceName>,
}
