//! Adds readable phrases to decisions, dead letters and alarms when the API returns them, for the
//! CLI and the console to print.
//!
//! Each `Described…` type is the stored record plus those phrases. The phrases are not stored:
//! Redis may hold a million dead letters, and decisions are read straight from Kafka.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::topic_tail::TailEntry;
use super::wording::{decision_actor, decision_label, failure};
use crate::api::alarms::AlarmView;
use crate::api::letters::LetterView;
use crate::domain::alarms::{Delivery, SkipCause};
use crate::domain::dead_letters::ParkCause;
use crate::domain::delivery::CallResult;
use crate::events::{Decision, ReceiverName};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DescribedDecision {
    #[serde(flatten)]
    pub entry: TailEntry<Decision>,
    /// What was done, in words, such as `scale to 4`.
    pub label: String,
    /// Who did it, in words, such as `rule db-down`.
    pub actor: String,
}

impl From<TailEntry<Decision>> for DescribedDecision {
    fn from(entry: TailEntry<Decision>) -> Self {
        Self { label: decision_label(&entry.record), actor: decision_actor(&entry.record), entry }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DescribedLetter {
    #[serde(flatten)]
    pub view: LetterView,
    /// The `cause` in words, such as `its retries are used up`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_because: Option<String>,
    /// The last failure in words, such as `HTTP 503: gateway busy`.
    pub last_failure: String,
    /// The failure of each attempt in `history` that has failed, in words, by its number.
    pub attempt_failures: BTreeMap<String, String>,
}

impl From<LetterView> for DescribedLetter {
    fn from(view: LetterView) -> Self {
        let view = LetterView { digest: None, ..view };
        let failed = view.history.iter().filter_map(|one| {
            let result = one.result.as_ref().filter(|result| !result.ok)?;
            Some((one.attempt.to_string(), describe_failure(result)))
        });
        // `view.cause` says why the letter was parked.
        Self {
            parked_because: view.cause.map(|cause| cause.reason().into()),
            last_failure: last_failure(&view),
            attempt_failures: failed.collect(),
            view,
        }
    }
}

/// Describes a letter's last failure. `kind` has how the work itself failed, so an attempt that
/// Weir has refused, or could not write to Kafka, is only in the history.
fn last_failure(LetterView { kind, history, cause, .. }: &LetterView) -> String {
    let of_work = failure(kind.status, &kind.exception, &kind.error);
    let is_blank = kind.status.is_none() && kind.exception.is_none() && kind.error.is_none();
    match history.last().and_then(|one| one.result.as_ref()).filter(|result| !result.ok) {
        Some(result) if is_blank => describe_failure(result),
        Some(result) if *cause == Some(ParkCause::Refused) => {
            format!("{}; before that: {of_work}", describe_failure(result))
        }
        _ => of_work,
    }
}

/// Describes how an attempt for a letter or an alarm failed.
pub fn describe_failure(result: &CallResult) -> String {
    failure(result.status, &result.exception, &result.error)
}

string_enum! {
    /// How far an alarm has got with one receiver.
    pub enum DeliveryResult as "delivery result" {
        Delivered = "delivered",
        /// An attempt is in flight.
        Pending = "pending",
        /// An attempt was started, and its result never arrived.
        Unknown = "unknown",
        Failed = "failed",
        /// No attempt has started yet.
        Waiting = "waiting",
    }
}

impl DeliveryResult {
    pub fn of(delivery: &Delivery) -> Self {
        match delivery {
            Delivery { delivered_at: Some(_), .. } => Self::Delivered,
            Delivery { open: Some(_), .. } => Self::Pending,
            Delivery { unreported: Some(_), .. } => Self::Unknown,
            Delivery { failure: Some(_), .. } => Self::Failed,
            _ => Self::Waiting,
        }
    }

    /// Returns the words that go before the receiver's name in an alarm's summary.
    fn phrase(self) -> &'static str {
        match self {
            Self::Delivered => "delivered to",
            Self::Pending => "trying",
            Self::Unknown => "no result from",
            Self::Failed => "failed at",
            Self::Waiting => "waiting for",
        }
    }
}

/// Says why an alarm skipped a receiver.
pub fn skip_reason(cause: SkipCause) -> &'static str {
    match cause {
        SkipCause::Down => "it was down",
        SkipCause::Silent => "it was not answering other alarms",
        SkipCause::Busy => "its concurrency was used up",
        SkipCause::NoQueue => "Redis was unreachable, or Weir had just started",
        SkipCause::NotReached => "the deadline passed before its turn",
        SkipCause::AlreadyDelivered => "it had the alarm before the escalation",
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DescribedAlarm {
    #[serde(flatten)]
    pub view: AlarmView,
    /// The delivery in one line, such as `failed at north, delivered to south`.
    pub summary: String,
    /// The result at each of `receivers`, by name.
    pub results: BTreeMap<ReceiverName, DeliveryResult>,
    /// The last failure at each of `receivers` that has had one, in words, by the receiver's name.
    pub last_failures: BTreeMap<ReceiverName, String>,
    /// The reason for each of `skipped`, in words, by the receiver's name.
    pub skip_reasons: BTreeMap<ReceiverName, String>,
}

impl From<AlarmView> for DescribedAlarm {
    fn from(view: AlarmView) -> Self {
        let results =
            view.receivers.iter().map(|one| (one.receiver.clone(), DeliveryResult::of(one)));
        let skipped =
            view.skipped.iter().map(|one| (one.receiver.clone(), skip_reason(one.cause).into()));
        let failures = view.receivers.iter().filter_map(|one| {
            Some((one.receiver.clone(), describe_failure(&one.failure.as_ref()?.result)))
        });
        Self {
            summary: summary(&view),
            results: results.collect(),
            last_failures: failures.collect(),
            skip_reasons: skipped.collect(),
            view,
        }
    }
}

/// Describes an alarm's delivery in one line, such as `skipped north, delivered to south`.
fn summary(alarm: &AlarmView) -> String {
    let skipped = alarm.skipped.iter().map(|one| format!("skipped {}", one.receiver));
    let tried = |one: &Delivery| format!("{} {}", DeliveryResult::of(one).phrase(), one.receiver);
    let steps = skipped.chain(alarm.receivers.iter().map(tried));
    let steps = steps.reduce(|all, step| all + ", " + &step);
    let steps = steps.unwrap_or_else(|| "no receiver has been tried".into());
    match &alarm.escalation_reason {
        _ if !alarm.notice.escalated => steps,
        Some(reason) => format!("{steps}; escalated, as {reason}"),
        None => format!("{steps}; it was escalated"),
    }
}
