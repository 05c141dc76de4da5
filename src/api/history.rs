//! The history of a queue's or a group's lag, for charts.
//!
//! The last hour is kept in *chunks* of five minutes, so that a new sample rewrites little. A chunk
//! is text with `LAG,AGE,CONSUMERS;` for each step of 5 s. An unknown value is left empty, so
//! `12,,3;;9,,3;` has two samples without an age, and a missed step between them. Older times have
//! longer steps in the same notation, which `rollup.rs` makes.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::view::View;
use crate::domain::limits::in_turns;
use crate::events::Millis;

/// The time between two samples.
pub const STEP: Millis = 5_000;
pub const MINUTE: Millis = 60_000;
/// The step of a range that is longer than `MAX_RANGE_IN_MINUTES`.
pub const LONG_STEP: Millis = 10 * MINUTE;
/// How long chunks are kept.
pub const HOUR: Millis = 60 * MINUTE;
const MAX_RANGE_IN_MINUTES: Millis = 6 * HOUR;
/// How far back any history reaches.
pub const RETENTION: Millis = 7 * 24 * HOUR;
/// The span of time that one chunk covers.
pub const CHUNK: Millis = 60 * STEP;
/// The name of the one row among the chunks that is no chunk. It holds the time from which Redis
/// has every sample, which is later than an hour ago if the earlier ones were lost.
pub const START_ROW: &str = "start";
/// At most this many queues and groups have a history. Queues come first, and their places are
/// shared evenly among services.
const MAX_SERIES: usize = 10_000;
/// The most chunks that begin in the same five minutes. It bounds memory when queues or groups keep
/// appearing under new names.
pub const MAX_CHUNKS_PER_PERIOD: usize = 2 * MAX_SERIES;

/// The lag, the age of the oldest waiting record, and the number of consumers.
type Sample = [Option<u64>; 3];

/// The extremes of the samples in one step. They are written like a sample, with the fewest
/// consumers as a fourth figure where that differs from the third.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peaks {
    pub lag: Option<u64>,
    pub age_ms: Option<u64>,
    pub consumers: Option<u64>,
    pub fewest_consumers: Option<u64>,
}

impl Peaks {
    /// Returns the start and the figures of each step in `text`, which begins at `from`.
    pub fn steps(text: &str, from: Millis, step: Millis) -> impl Iterator<Item = (Millis, Self)> {
        (0..).zip(text.split_terminator(';')).map(move |(index, text)| {
            let mut figures = text.split(',').map(|figure| figure.parse::<u64>().ok());
            let [lag, age_ms, consumers, fewest] = std::array::from_fn(|_| figures.next()?);
            let peaks = Self { lag, age_ms, consumers, fewest_consumers: fewest.or(consumers) };
            (from + index * step, peaks)
        })
    }

    /// Combines two sets of samples. A sample that is in both does no harm.
    pub fn merge(self, other: Self) -> Self {
        Self {
            lag: self.lag.max(other.lag),
            age_ms: self.age_ms.max(other.age_ms),
            consumers: self.consumers.max(other.consumers),
            fewest_consumers: self.fewest_consumers.into_iter().chain(other.fewest_consumers).min(),
        }
    }
}

impl fmt::Display for Peaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fewest = self.fewest_consumers.filter(|_| self.fewest_consumers != self.consumers);
        let figures = [self.lag, self.age_ms, self.consumers, fewest];
        let figures = figures.map(|figure| figure.map(|it| it.to_string()).unwrap_or_default());
        write!(f, "{};", figures.join(",").trim_end_matches(','))
    }
}

/// What a history is about. A queue is given by its service and its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject<'a> {
    Queue(&'a str, &'a str),
    Group(&'a str),
}

/// Figures over a range of time. The arrays have the same length, and begin with the oldest step.
/// A step without a sample has `null`, and one with several has their highest value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub from: Millis,
    pub to: Millis,
    /// Whether the range lies within the seven days that are kept.
    pub complete: bool,
    /// The length of a step: 5 s, a minute or ten minutes.
    pub step_ms: Millis,
    /// When each step begins.
    pub at: Vec<Millis>,
    pub lag: Vec<Option<u64>>,
    pub age_ms: Vec<Option<u64>>,
    /// The consumers of a queue, or the members of a group.
    pub consumers: Vec<Option<u64>>,
    /// The lowest number of consumers in each step.
    pub fewest_consumers: Vec<Option<u64>>,
}

impl Subject<'_> {
    /// Returns the group's name, or else the service's and the queue's with a tab between them.
    pub fn name(self) -> String {
        match self {
            Self::Queue(service, queue) => format!("{service}\t{queue}"),
            Self::Group(group) => group.to_owned(),
        }
    }

    /// Returns the name of the chunk that holds a time.
    pub fn chunk(self, at: Millis) -> String {
        format!("{}\t{}", at / CHUNK, self.name())
    }
}

/// Returns the present sample of each queue and group for which anything is known. At the limit,
/// a subject that `has_history` keeps its place before an equal one that has none.
pub fn samples(
    views: &[View],
    has_history: impl Fn(Subject) -> bool,
) -> Vec<(Subject<'_>, Sample)> {
    let mut all = Vec::new();
    for view in views {
        match view {
            View::Service(service) => all.extend(service.queues.iter().map(|queue| {
                let sample = [queue.lag, queue.age_ms, queue.consumers.map(u64::from)];
                (Subject::Queue(&service.name, &queue.name), sample)
            })),
            View::Group(group) => {
                let sample = [group.lag, group.age_ms, group.members.map(u64::from)];
                all.push((Subject::Group(&group.group), sample));
            }
            _ => {}
        }
    }
    all.retain(|(_, sample)| *sample != [None; 3]);
    if all.len() > MAX_SERIES {
        all.sort_by_cached_key(|(subject, _)| (!has_history(*subject), *subject));
        // This orders them round robin: each service's first queue, then its second, and so on.
        all = in_turns(all, |(subject, _)| match *subject {
            Subject::Queue(service, _) => Some(service),
            Subject::Group(_) => None,
        });
        all.sort_by_key(|(subject, _)| matches!(subject, Subject::Group(_)));
        all.truncate(MAX_SERIES);
    }
    all
}

/// Returns the chunk with one more sample, or `None` if it already has that step.
pub fn extended(chunk: &str, at: Millis, sample: Sample) -> Option<String> {
    let missed = ((at % CHUNK / STEP) as usize).checked_sub(chunk.matches(';').count())?;
    let figures = sample.map(|figure| figure.map(|figure| figure.to_string()).unwrap_or_default());
    Some(format!("{chunk}{}{};", ";".repeat(missed), figures.join(",")))
}

/// Returns the time at which a chunk begins, and the name of its subject.
pub fn split_name(chunk_name: &str) -> Option<(Millis, &str)> {
    let (number, subject) = chunk_name.split_once('\t')?;
    Some((number.parse::<Millis>().ok()?.checked_mul(CHUNK)?, subject))
}

/// Returns whether a row is the `START_ROW`, or a chunk of which any part lies within the last hour.
pub fn is_kept(name: &str, now: Millis) -> bool {
    split_name(name).map_or(name == START_ROW, |(from, _)| from + CHUNK > now - HOUR)
}

/// Returns whether a chunk is the one that holds the time `now`.
pub fn is_open(chunk_name: &str, now: Millis) -> bool {
    split_name(chunk_name).is_some_and(|(from, _)| from == now - now % CHUNK)
}

impl History {
    /// Returns a history with the steps of a range that are still kept, and no values yet. Without
    /// `since`, it starts an hour ago, or an hour before an earlier `until`.
    pub fn over([since, until]: [Option<Millis>; 2], now: Millis) -> Self {
        let until = until.unwrap_or(now);
        let since = since.unwrap_or(if until > now - HOUR { now - HOUR } else { until - HOUR });
        let [from, to] = [since, until].map(|at| at.clamp(now - RETENTION, now));
        let step = match to - from {
            _ if from >= now - HOUR => STEP,
            ..=MAX_RANGE_IN_MINUTES => MINUTE,
            _ => LONG_STEP,
        };
        Self { from, to, complete: since >= now - RETENTION, ..Self::default() }.in_steps_of(step)
    }

    /// Returns a history of the same range with other steps, and no values yet.
    pub fn in_steps_of(&self, step_ms: Millis) -> Self {
        let Self { from, to, complete, .. } = *self;
        let steps = (from - from % step_ms..to).step_by(step_ms as usize);
        let at = Vec::from_iter(steps.filter(|_| from < to));
        let [lag, age_ms, consumers, fewest_consumers] =
            std::array::from_fn(|_| vec![None; at.len()]);
        Self { from, to, complete, step_ms, at, lag, age_ms, consumers, fewest_consumers }
    }

    /// Returns the time that the steps cover, which is the range rounded outwards.
    pub fn covered(&self) -> Range<Millis> {
        let start = self.from - self.from % self.step_ms;
        start..start + self.step_ms * self.at.len() as Millis
    }

    /// Returns the start of each chunk that is still kept and holds samples of this history.
    pub fn chunk_starts(&self, now: Millis) -> Vec<Millis> {
        let Range { start, end } = self.covered();
        let start = start.max(now - HOUR);
        (start - start % CHUNK..end).step_by(CHUNK as usize).collect()
    }

    /// Adds the figures of `text`, which begins at `from`. Its steps must not be longer than this
    /// history's.
    pub fn add(&mut self, text: &str, from: Millis, step: Millis) {
        for (at, peaks) in Peaks::steps(text, from, step) {
            let Some(index) = self.index_of(at) else { continue };
            let peaks = self.peaks(index).merge(peaks);
            self.lag[index] = peaks.lag;
            self.age_ms[index] = peaks.age_ms;
            self.consumers[index] = peaks.consumers;
            self.fewest_consumers[index] = peaks.fewest_consumers;
        }
    }

    /// Returns the index of the step that holds a time.
    pub fn index_of(&self, at: Millis) -> Option<usize> {
        let covered = self.covered();
        covered.contains(&at).then(|| ((at - covered.start) / self.step_ms) as usize)
    }

    pub fn peaks(&self, index: usize) -> Peaks {
        Peaks {
            lag: self.lag[index],
            age_ms: self.age_ms[index],
            consumers: self.consumers[index],
            fewest_consumers: self.fewest_consumers[index],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    const GROUP: Subject = Subject::Group("g");

    #[test]
    fn an_hour_of_samples_comes_back_at_its_steps_with_its_gaps_and_older_ones_go() {
        let (start, mut kept) = (1_766_620_800_000 + 7 * STEP, BTreeMap::<String, String>::new());
        let lag = |at: Millis| Some((at / STEP) as u64).filter(|step| step % 7 != 0);
        let now = start + 3 * HOUR;
        for at in (start + 2_500..now).step_by(STEP as usize).filter(|at| lag(*at).is_some()) {
            let chunk = kept.entry(GROUP.chunk(at)).or_default();
            *chunk = extended(chunk, at, [lag(at), None, Some(0)]).unwrap();
            assert_eq!(extended(chunk, at + 1, [Some(1); 3]), None);
            kept.retain(|name, _| is_kept(name, at));
        }
        // An hour that starts within a chunk touches 13 of them.
        assert_eq!(kept.len(), 13);
        let mut history = History::over([None; 2], now);
        for from in history.chunk_starts(now) {
            history.add(&kept[&GROUP.chunk(from)], from, STEP);
        }
        assert_eq!((history.at.len(), history.at[0]), (720, now - HOUR));
        assert_eq!(history.lag, Vec::from_iter(history.at.iter().map(|at| lag(*at))));
        assert_eq!(history.age_ms, [None; 720]);
        assert_eq!(history.consumers, Vec::from_iter(history.lag.iter().map(|at| at.and(Some(0)))));
    }

    #[test]
    fn at_the_limit_a_service_with_one_queue_and_a_queue_with_a_history_keep_theirs() {
        let service = |name: &str, queues: usize| {
            let queue = |name: usize| {
                json!({"name": name, "topics": [], "status": "ok", "paused": false,
                    "source": "default", "lag": 1})
            };
            let view = json!({"name": name, "status": "up", "alive": true, "ready": true,
                "paused": false, "generation": 0, "instances": [], "dependencies": {},
                "queues": Vec::from_iter((0..queues).map(queue)), "overrides": [], "rules": [],
                "windows": {}});
            View::Service(serde_json::from_value(view).unwrap())
        };
        let views = [service("big", 2 * MAX_SERIES), service("small", 1)];
        // This name sorts last, so only its history can keep it.
        let old = Subject::Queue("big", "9999");
        let kept = samples(&views, |subject| matches!(subject, Subject::Queue("big", "9999")));
        let has = |wanted| kept.iter().any(|(subject, _)| *subject == wanted);
        assert_eq!(
            (kept.len(), has(old), has(Subject::Queue("small", "0"))),
            (MAX_SERIES, true, true)
        );
    }

    #[test]
    fn a_range_is_complete_only_within_seven_days() {
        let now = 1_766_620_800_001;
        let is_complete = |since| History::over([since, None], now).complete;
        let starts = [None, Some(now - RETENTION), Some(now - RETENTION - 1)];
        assert_eq!(starts.map(is_complete), [true, true, false]);
    }

    #[test]
    fn steps_grow_with_the_age_and_the_length_of_a_range() {
        let now = 1_766_620_800_000;
        let steps = |[since, until]: [Millis; 2]| {
            let history = History::over([Some(now - since * HOUR), Some(now - until * HOUR)], now);
            (history.step_ms, history.at.len())
        };
        assert_eq!(
            [[1, 0], [2, 0], [106, 100], [7, 0], [999, 0]].map(steps),
            [(STEP, 720), (MINUTE, 120), (MINUTE, 360), (LONG_STEP, 42), (LONG_STEP, 1_008)]
        );
    }

    #[test]
    fn a_range_that_is_not_kept_has_no_steps() {
        let now = 1_766_620_800_001;
        for range in [[Some(0), Some(now - 2 * RETENTION)], [Some(Millis::MAX), None]] {
            assert!(History::over(range, now).at.is_empty());
        }
    }
}
