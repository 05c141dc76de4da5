//! The wall clock, corrected to the broker's, so that "now" and append times can be compared.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::events::Millis;

#[derive(Default)]
pub struct Clock {
    correction: AtomicI64,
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

    /// A time that no consumed record is newer than. This clock follows one broker, and another's
    /// may be ahead of it.
    pub fn after_all_consumed(&self) -> Millis {
        self.now().max(self.latest_append.load(Ordering::Relaxed))
    }

    /// The broker stamped `stamp` at some moment between `before` and now, as this clock told it.
    /// If that cannot be, this clock moves by the least that makes it so.
    pub fn compare(&self, before: Millis, stamp: Millis) {
        let error = stamp - stamp.min(self.now()).max(before);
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
            let before = clock.now();
            clock.compare(before, before + skew);
            assert_eq!((clock.now() - local.now() + skew / 2) / skew, 1);
        }
    }

    #[test]
    fn a_record_from_a_broker_that_is_ahead_moves_the_bookmarks_time_and_not_the_clock() {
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
        let before = clock.now() - 5_000;
        clock.compare(before, before + 10);
        assert_eq!(clock.correction.load(Ordering::Relaxed), 0);
    }
}
