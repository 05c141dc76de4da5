//! When the id of a settled letter is forgotten.
//!
//! An id is kept so that a duplicate is not run. A duplicate can wait in the input for as long as an
//! outage or a backlog lasts, so ids age by a watermark and not by the clock. The watermark is the
//! broker time up to which every letter on the input has reached this shard.

use super::letter::Key;
use super::{AT_ONCE, Letters};
use crate::events::Millis;

#[derive(Default)]
pub struct IntakeWatermark {
    reached: Option<Millis>,
    /// A time that the letter lane has reported, and the end of the payloads topic at that moment.
    awaited: Option<(Millis, Key)>,
}

impl Letters {
    /// The letter lane has written all letters up to the time `at` before the offset `end`.
    pub(super) fn await_payloads(&mut self, at: Millis, end: Key) {
        // Nothing is forgotten until the letters that waited at the takeover have all been read.
        if at >= self.started_at {
            self.watermark.awaited.get_or_insert((at, end));
        }
    }

    /// Whether [`advance_watermark`](Self::advance_watermark) could have an effect.
    pub fn awaits_payloads(&self) -> bool {
        self.watermark.awaited.is_some()
    }

    /// Every letter before the offset `next` of the payloads topic has arrived.
    pub fn advance_watermark(&mut self, next: Key) {
        let reached = self.watermark.awaited.take_if(|(_, end)| *end <= next);
        self.watermark.reached = self.watermark.reached.max(reached.map(|(at, _)| at));
    }

    pub(super) fn forget_settled(&mut self, now: Millis) {
        let remember = self.stock.settings.remember.millis();
        let max_ids = self.stock.settings.max_letters.get() as usize;
        // A repeated result can wait in its own input, and is rejected if its letter is unknown.
        let read_through = self.watermark.reached.min(self.progress.time());
        for _ in 0..AT_ONCE {
            let Some((settled_at, key)) = self.stock.oldest_settled() else { return };
            let is_old = read_through >= Some(settled_at + remember);
            if !is_old && self.stock.settled() <= max_ids {
                return;
            }
            self.stock.remove(key);
        }
        self.wake_at(now);
    }
}
