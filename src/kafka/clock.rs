//! The wall clock, corrected to the broker's, so that "now" and append times can be compared.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::events::Millis;

/// The clock that every decision of a node goes by.
#[derive(Default)]
pub struct Clock {
    /// The milliseconds by which the broker's clock is ahead of this machine's.
    correction: AtomicI64,
    /// The latest append time of any record that was consumed.
    latest_append: AtomicI64,
}

impl Clock {
    pub fn now(&self) -> Millis {
        jiff::Timestamp::now().as_millisecond() + self.correction.load(Ordering::Relaxed)
    }

    /// Notes the append time of a record that was consumed.
    pub fn note_append_time(&self, appended: Option<Millis>) {
        self.latest_append.fetch_max(appended.unwrap_or(0), Ordering::Relaxed);
    }

    /// Returns a time after which no consumed record was appended. That may be later than `now`,
    /// because this clock follows one broker and another broker's clock may be ahead.
    pub fn after_all_consumed(&self) -> Millis {
        self.now().max(self.latest_append.load(Ordering::Relaxed))
    }

    /// Corrects this clock by a record that was sent at `sent_at`, by this clock, and that the
    /// broker appended at `appended_at`, by its own.
    ///
    /// The append happened between the send and now. If `appended_at` lies outside that span, this
    /// clock moves just far enough to include it.
    pub fn correct(&self, sent_at: Millis, appended_at: Millis) {
        let error = appended_at - appended_at.min(self.now()).max(sent_at);
        self.correction.fetch_add(error, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_broker_that_is_an_hour_off_either_way() {
        for skew in [3_600_000, -3_600_000] {
            let (clock, local) = (Clock::default(), Clock::default());
            let sent_at = clock.now();
            clock.correct(sent_at, sent_at + skew);
            assert_eq!((clock.now() - local.now() + skew / 2) / skew, 1);
        }
    }

    #[test]
    fn a_record_from_a_broker_that_is_ahead_moves_the_checkpoints_time_and_not_the_clock() {
        let clock = Clock::default();
        let (now, ahead) = (clock.now(), clock.now() + 3_600_000);
        clock.note_append_time(Some(now - 3_600_000));
        assert!((now..ahead).contains(&clock.after_all_consumed()));
        [Some(ahead), Some(now), None]
            .into_iter()
            .for_each(|appended| clock.note_append_time(appended));
        assert_eq!(clock.after_all_consumed(), ahead);
        assert!(clock.now() < ahead);
    }

    #[test]
    fn a_slow_answer_is_no_skew() {
        let clock = Clock::default();
        let sent_at = clock.now() - 5_000;
        clock.correct(sent_at, sent_at + 10);
        assert_eq!(clock.correction.load(Ordering::Relaxed), 0);
    }
}
