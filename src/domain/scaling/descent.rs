//! Going down: only to what has been enough for all of `down_after`.

use std::collections::VecDeque;

use super::ScalingDecision;
use super::situation::Situation;
use crate::events::Millis;

#[derive(Debug, Default)]
pub struct Descent {
    /// Recent needs: each is larger than all after it.
    needs: VecDeque<(Millis, u32)>,
    /// Since when needs have been watched without a break.
    watched_since: Option<Millis>,
}

impl Descent {
    /// For a step that saw no need: nothing says that fewer were enough then.
    pub fn interrupt(&mut self) {
        self.watched_since = None;
    }

    /// To the largest need of the last `down_after`.
    pub fn go_down(&mut self, it: &Situation, needed: u32, why: &str) -> ScalingDecision {
        let (from, since) =
            (it.now - it.settings.down_after.millis(), *self.watched_since.get_or_insert(it.now));
        while self.needs.pop_back_if(|(_, older)| *older <= needed).is_some() {}
        self.needs.push_back((it.now, needed));
        while self.needs.pop_front_if(|(at, _)| *at < from.max(since)).is_some() {}
        match self.needs.front().map_or(needed, |(_, largest)| *largest).max(it.least()) {
            next if next < it.total && since <= from => ScalingDecision::Scale(
                next,
                format!("fewer have been enough for {}: {why}", it.settings.down_after),
            ),
            _ => ScalingDecision::Steady(why.into()),
        }
    }
}
