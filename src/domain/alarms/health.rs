//! How a receiver is doing, by its answers.

use super::case::Key;
use crate::domain::delivery::{Breaker, CallResult, ReceiverStatus};
use crate::events::Millis;

/// Failures in a row that open its breaker.
const BREAKER_AFTER: u32 = 3;
/// It is passed over when this many deliveries are under way and it has answered none for this long,
/// or for four times its usual time if that is longer. A timeout would take far longer to show it.
const SILENT_DELIVERIES: usize = 3;
const SILENT: Millis = 1_000;

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub breaker: Breaker,
    /// When it last took an alarm or said no, and how long that takes.
    answered_at: Option<Millis>,
    took_at: Option<Millis>,
    pub latency_ms: Option<f64>,
    pub succeeded: u64,
    pub failed: u64,
    pub error: Option<String>,
}

impl Health {
    /// `failing_since` is the arrival of an alarm that has failed here before.
    pub fn note(
        &mut self,
        key: Key,
        answer: &CallResult,
        failing_since: Option<Millis>,
        (since, now): (Millis, Millis),
    ) {
        let took = now - since;
        self.took_at = self.took_at.max(answer.ok.then_some(now));

        if answer.ok || answer.status.is_some() {
            self.answered_at = Some(now);
            self.latency_ms = Some(
                self.latency_ms.map_or(took as f64, |usual| usual + (took as f64 - usual) / 10.0),
            );
        }
        *if answer.ok { &mut self.succeeded } else { &mut self.failed } += 1;
        self.error.clone_from(&answer.error);
        // These say that the alarm is at fault, from a receiver that works.
        if answer.ok || matches!(answer.status, Some(400 | 413 | 422)) {
            self.breaker.succeeded();
        } else if failing_since.is_none() || self.took_at < failing_since || self.breaker.is_open()
        {
            // One that fails again and again while others are taken says nothing of the receiver.
            self.breaker.failed(key, BREAKER_AFTER, (since, now));
        }
    }

    /// `open` is the count of deliveries under way, and the start of the oldest.
    pub fn status(
        &self,
        open: (usize, Option<Millis>),
        is_full: bool,
        now: Millis,
    ) -> ReceiverStatus {
        let patience = SILENT.max(self.latency_ms.unwrap_or(0.0) as Millis * 4);
        match open {
            _ if self.breaker.is_open() => ReceiverStatus::Down,
            // It may answer some calls, but those that hang take up its room.
            (_, Some(oldest)) if is_full && now - oldest > patience => ReceiverStatus::Silent,
            (SILENT_DELIVERIES.., Some(oldest))
                if now - self.answered_at.unwrap_or(oldest).max(oldest) > patience =>
            {
                ReceiverStatus::Silent
            }
            _ if self.succeeded + self.failed == 0 => ReceiverStatus::Unknown,
            _ if self.error.is_some() => ReceiverStatus::Failing,
            _ => ReceiverStatus::Up,
        }
    }
}
