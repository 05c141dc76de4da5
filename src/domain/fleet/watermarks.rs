//! How far the *fleet*, the state machine for all services, has read each of its inputs, and which
//! instances it is therefore unsure of. A *watermark* is the broker time up to which all is read.
//!
//! A *tick* is a record that Weir sends itself twice a second, to show that it is in touch with
//! Kafka. A *gap* in the ticks means that it was down, behind or cut off. Ticks depend on nothing
//! that a service sends, and they drive rules and autoscalers. Each partition of the overrides,
//! registrations and heartbeats has a watermark of its own, so one that is stuck affects only those
//! who send to it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::input_watermark::InputWatermark;
use crate::domain::watermark::{CATCH_UP, MAX_AGE, Watermark};
use crate::events::{Millis, Topic};

/// A heartbeat that is this much later than its partition's watermark has been read past whatever
/// holds the watermark back, such as an open transaction.
const READ_AHEAD: Millis = 1_000;

/// The partitions that an instance's heartbeats go to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Route {
    /// No heartbeat has come yet.
    #[default]
    Unseen,
    /// The heartbeats have a key, and have all come from this partition.
    Partition(i32),
    /// The heartbeats have no key, or have come from several partitions.
    Any,
}

impl Route {
    pub fn is_unseen(&self) -> bool {
        *self == Self::Unseen
    }

    /// Returns the route after one more heartbeat, which has come by `seen`.
    pub fn after(self, seen: Self) -> Self {
        if self.is_unseen() || self == seen { seen } else { Self::Any }
    }
}

/// What the watermarks need to know of an instance.
#[derive(Clone, Copy)]
pub struct Sender {
    pub route: Route,
    /// The time between its heartbeats.
    pub interval: Millis,
    /// Whether it has announced that interval. If not, an unread registration may give another.
    pub has_announced_interval: bool,
    pub last_seen: Option<Millis>,
}

/// Where an instance's latest message may be waiting unread, which makes the instance *unknown*.
#[derive(Clone, Debug, PartialEq)]
pub enum Unread {
    Partition(i32),
    AnyPartition,
    Registration,
    /// Weir asks a server for the instance's state, and gets no answer. The text says why.
    Unreachable(Arc<str>),
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Partition(number) => {
                write!(f, "Weir is behind on partition {number} of the heartbeats")
            }
            Self::AnyPartition => {
                f.write_str("Weir is behind on a partition that the heartbeats may go to")
            }
            Self::Registration => f.write_str("Weir is behind on the registrations"),
            Self::Unreachable(cause) => f.write_str(cause),
        }
    }
}

#[derive(Debug, Default)]
pub struct Watermarks {
    tick: Watermark,
    /// Whether the wait for the inputs has ended, since the last gap in the ticks.
    has_caught_up: bool,
    overrides: TopicWatermarks,
    registrations: TopicWatermarks,
    heartbeats: TopicWatermarks,
}

#[derive(Debug, Default)]
struct TopicWatermarks {
    slowest: Watermark,
    partitions: BTreeMap<i32, Watermark>,
}

impl TopicWatermarks {
    fn advance(&mut self, input: &InputWatermark, now: Millis) {
        // While the topic is missing, its partitions are kept and grow old.
        if input.partitions.is_empty() {
            return;
        }
        let before = std::mem::take(&mut self.partitions);
        for read in &input.partitions {
            let known = before.get(&read.partition).copied();
            let mut watermark = known.unwrap_or_else(|| Watermark::starting(now));
            if let Some(time) = read.time {
                watermark.advance(time, now);
            }
            self.partitions.insert(read.partition, watermark);
        }
        if let Some(time) = input.slowest() {
            self.slowest.advance(time, now);
        }
    }
}

impl Watermarks {
    /// Returns the watermarks of a fleet that was taken over at `now`.
    pub fn starting(now: Millis) -> Self {
        let start = Watermark::starting(now);
        let topic = || TopicWatermarks { slowest: start, partitions: BTreeMap::new() };
        Self {
            tick: start,
            has_caught_up: false,
            overrides: topic(),
            registrations: topic(),
            heartbeats: topic(),
        }
    }

    pub fn advance_input(&mut self, input: &InputWatermark, now: Millis) {
        match input.input {
            Topic::Overrides => self.overrides.advance(input, now),
            Topic::Registrations => self.registrations.advance(input, now),
            Topic::Heartbeats => self.heartbeats.advance(input, now),
            _ => {}
        }
    }

    /// Moves every input to `time`. A journal of storage format 1 has one watermark for them all.
    pub fn advance_all_inputs(&mut self, time: Millis, now: Millis) {
        for topic in [&mut self.overrides, &mut self.registrations, &mut self.heartbeats] {
            topic.partitions.clear();
            topic.slowest.advance(time, now);
        }
    }

    /// Moves the tick to `time`. Returns the length of that step, or `None` after a gap.
    pub fn advance_tick(&mut self, time: Millis, now: Millis) -> Option<Millis> {
        let elapsed = self.tick.advance(time, now);
        self.has_caught_up = (self.has_caught_up && elapsed.is_some())
            || self.slowest().is_current(now)
            || now - self.tick.continuous_since() >= CATCH_UP;
        elapsed
    }

    /// Returns whether the fleet may act on what it knows. After a gap in the ticks, it first gives
    /// the inputs up to 5 s to catch up, because a freeze or a pause may have come meanwhile.
    pub fn is_current(&self, now: Millis) -> bool {
        self.has_caught_up && self.tick.is_current(now)
    }

    pub fn tick(&self) -> &Watermark {
        &self.tick
    }

    pub fn overrides(&self) -> &Watermark {
        &self.overrides.slowest
    }

    /// Returns the watermark up to which every input of the fleet has been read.
    pub fn slowest(&self) -> Watermark {
        self.topics().into_iter().fold(self.tick, |all, (_, topic)| all.earliest(topic.slowest))
    }

    /// Returns each partition that is not current, with the time up to which it has been read. The
    /// partition is `None` for a topic of which none is known.
    pub fn behind(&self, now: Millis) -> Vec<(Topic, Option<i32>, Option<Millis>)> {
        let mut behind = Vec::new();
        for (name, topic) in self.topics() {
            let whole = topic.partitions.is_empty().then_some((None, &topic.slowest));
            let each = topic.partitions.iter().map(|(number, own)| (Some(*number), own));
            let old = each.chain(whole).filter(|(_, watermark)| !watermark.is_current(now));
            behind.extend(old.map(|(number, watermark)| (name, number, watermark.time())));
        }
        behind
    }

    /// Returns the watermark up to which an instance's silence is proven.
    pub fn of(&self, sender: Sender) -> Watermark {
        let heartbeats = self.of_route(sender.route);
        if sender.has_announced_interval {
            return heartbeats;
        }
        heartbeats.earliest(self.registrations.slowest)
    }

    /// Returns why an instance is unknown, if it is.
    ///
    /// An instance whose heartbeats all go to one partition is unknown as soon as that partition is
    /// behind. One whose heartbeats may still get through is unknown only while one is missing.
    pub fn unread(&self, sender: Sender, now: Millis) -> Option<Unread> {
        if self.of(sender).is_current(now) {
            return None;
        }
        let heartbeats = self.of_route(sender.route);
        let (cause, is_cut_off) = match sender.route {
            _ if heartbeats.is_current(now) => (Unread::Registration, false),
            Route::Partition(number) => {
                let read_ahead = heartbeats.time().map(|time| time + READ_AHEAD);
                (Unread::Partition(number), sender.last_seen <= read_ahead)
            }
            Route::Unseen | Route::Any => (Unread::AnyPartition, false),
        };
        // The last message counts for this long. `MAX_AGE` is the 3 s after which Weir is behind.
        let lifetime = if is_cut_off { MAX_AGE } else { MAX_AGE.max(sender.interval * 3 / 2) };
        sender.last_seen.is_none_or(|at| now - at > lifetime).then_some(cause)
    }

    fn of_route(&self, route: Route) -> Watermark {
        let own = match route {
            Route::Partition(number) => self.heartbeats.partitions.get(&number),
            Route::Unseen | Route::Any => None,
        };
        *own.unwrap_or(&self.heartbeats.slowest)
    }

    fn topics(&self) -> [(Topic, &TopicWatermarks); 3] {
        [
            (Topic::Overrides, &self.overrides),
            (Topic::Registrations, &self.registrations),
            (Topic::Heartbeats, &self.heartbeats),
        ]
    }
}
