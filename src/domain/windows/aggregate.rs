//! The statistics of a set of business events, in a form that merges without further loss of
//! accuracy.
//!
//! An event may have a duration, and named *steps* with durations of their own. Each of these is
//! summarized in a *sketch*, from which percentiles are estimated.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::series::WindowId;
use super::sketch::{PackedSketch, Sketch};
use super::sketch_builder::SketchBuilder;
use crate::domain::metrics::Objective;
use crate::events::{
    Attainment, Distribution, Invalid, Metric, MetricWindow, Millis, SlowEvent, limits,
};

/// The most distinct step names in one window.
const MAX_STEPS: usize = 100;

/// The count, duration sketches and slowest events of a set of events.
///
/// `S` is the form of the sketches. By default they are *packed*, or serialized to save memory.
/// [`Aggregate::unpack`] returns an aggregate that can be merged and queried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate<S = PackedSketch> {
    pub count: u64,
    duration: Option<S>,
    steps: Vec<(String, S)>,
    /// The slowest events, in descending order of duration.
    slowest: Vec<SlowEvent>,
    objective: Option<ObjectiveCounts>,
}

/// An aggregate that can be merged and queried.
pub type UnpackedAggregate = Aggregate<Sketch>;

/// An aggregate to which single events are added.
pub type AggregateBuilder = Aggregate<SketchBuilder>;

/// An objective, and how many of the events with a duration met its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ObjectiveCounts {
    threshold_ms: f64,
    target: f64,
    good: u64,
    total: u64,
}

impl<S> Default for Aggregate<S> {
    fn default() -> Self {
        Self { count: 0, duration: None, steps: Vec::new(), slowest: Vec::new(), objective: None }
    }
}

impl<S> Aggregate<S> {
    fn map<T>(&self, convert: impl Fn(&S) -> T) -> Aggregate<T> {
        Aggregate {
            count: self.count,
            duration: self.duration.as_ref().map(&convert),
            steps: self
                .steps
                .iter()
                .map(|(name, sketch)| (name.clone(), convert(sketch)))
                .collect(),
            slowest: self.slowest.clone(),
            objective: self.objective,
        }
    }

    pub fn sketch_count(&self) -> usize {
        1 + self.steps.len()
    }

    fn insert_slow_event(&mut self, event: SlowEvent, max_slowest: usize) {
        let index = self.slowest.partition_point(|slower| slower.duration >= event.duration);
        self.slowest.insert(index, event);
        self.slowest.truncate(max_slowest);
    }

    fn step_index(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|(known, _)| known == name)
    }

    fn check_step_limit<'a>(
        &self,
        steps: impl ExactSizeIterator<Item = &'a str>,
    ) -> Result<(), Invalid> {
        if self.steps.len() + steps.len() <= MAX_STEPS {
            return Ok(());
        }
        let new = steps.filter(|name| self.step_index(name).is_none()).count();
        limits::at_most("different steps in one window", self.steps.len() + new, MAX_STEPS)
    }
}

impl Aggregate {
    pub fn unpack(&self) -> UnpackedAggregate {
        self.map(PackedSketch::unpack)
    }

    /// Does what [`UnpackedAggregate::to_window`] does, with sketches, and copies nothing twice.
    pub fn to_published(&self, id: &WindowId, part: u32) -> MetricWindow {
        self.summarize(id, part, PackedSketch::to_distribution)
    }

    /// Returns a form that serializes the aggregate and its slowest events as lists of their fields.
    pub(super) fn as_lists(&self) -> impl Serialize {
        let Self { count, duration, steps, slowest, objective } = self;
        let slowest = Vec::from_iter(slowest.iter().map(|event| {
            let SlowEvent { id, duration, timestamp, owner_id, correlation_id, user_id } = event;
            (id, duration, timestamp, owner_id, correlation_id, user_id)
        }));
        (count, duration, steps, slowest, objective)
    }

    /// Fails if the merged aggregate would have too many distinct steps.
    pub fn check_can_merge(&self, other: &Self) -> Result<(), Invalid> {
        self.check_step_limit(other.steps.iter().map(|(name, _)| name.as_str()))
    }

    pub fn merged(&self, newer: &Self, max_slowest: usize) -> Self {
        let mut all = self.unpack();
        all.merge(&newer.unpack(), max_slowest);
        all.map(Sketch::pack)
    }

    /// Estimates the memory that the aggregate uses. The constants are rough overheads in bytes for
    /// each text, for the aggregate itself, and for each step.
    pub fn bytes(&self) -> u64 {
        let texts = |event: &SlowEvent| {
            [&event.id, &event.owner_id, &event.correlation_id, &event.user_id]
                .into_iter()
                .flatten()
                .map(|text| text.len() + 16)
                .sum::<usize>()
        };
        let bytes = 400
            + self.duration.as_ref().map_or(0, PackedSketch::len)
            + self.steps.iter().map(|(name, sketch)| 80 + name.len() + sketch.len()).sum::<usize>()
            + self.slowest.iter().map(|event| size_of::<SlowEvent>() + texts(event)).sum::<usize>();
        bytes as u64
    }
}

impl AggregateBuilder {
    pub fn new(objective: Option<&Objective>) -> Self {
        let counts = |objective: &Objective| ObjectiveCounts {
            threshold_ms: objective.threshold.millis() as f64,
            target: objective.target,
            good: 0,
            total: 0,
        };
        Self { objective: objective.map(counts), ..Self::default() }
    }

    pub fn pack(self) -> Aggregate {
        let Self { count, duration, steps, slowest, objective } = self;
        let steps = steps.into_iter().map(|(name, values)| (name, values.pack())).collect();
        Aggregate { count, duration: duration.map(SketchBuilder::pack), steps, slowest, objective }
    }

    /// Adds an event, and returns how many bytes the counts of the sketches have grown. On an error
    /// the aggregate is unchanged.
    #[inline]
    pub fn add(
        &mut self,
        event: &Metric,
        at: Millis,
        max_slowest: usize,
    ) -> Result<usize, Invalid> {
        self.check_step_limit(event.steps.iter().map(|(name, _)| name.as_ref()))?;
        self.count += 1;
        let mut grown = 0;
        for (position, (name, took)) in event.steps.iter().enumerate() {
            // Producers usually list their steps in the same order, which saves the search.
            let is_in_place = self.steps.get(position).is_some_and(|(known, _)| known == name);
            let index = if is_in_place { Some(position) } else { self.step_index(name) };
            let (_, sketch) = match index {
                Some(index) => &mut self.steps[index],
                None => self.steps.push_mut((name.to_string(), SketchBuilder::default())),
            };
            grown += sketch.add(*took);
        }
        let Some(duration) = event.duration else { return Ok(grown) };
        grown += self.duration.get_or_insert_default().add(duration);
        if let Some(counts) = &mut self.objective {
            counts.total += 1;
            counts.good += u64::from(duration <= counts.threshold_ms);
        }
        if self.slowest.len() < max_slowest
            || self.slowest.last().is_some_and(|last| duration > last.duration)
        {
            let own = |text: &Option<std::borrow::Cow<str>>| text.as_deref().map(str::to_owned);
            let (id, owner_id) = (own(&event.id), own(&event.owner_id));
            let (correlation_id, user_id) = (own(&event.correlation_id), own(&event.user_id));
            self.insert_slow_event(
                SlowEvent { id, duration, timestamp: at, owner_id, correlation_id, user_id },
                max_slowest,
            );
        }
        Ok(grown)
    }
}

/// Returns the [`MAX_STEPS`] steps with the highest maximum, or `None` if `parts` have no more
/// distinct steps than that.
fn slowest_steps<'a>(parts: &[&'a Aggregate]) -> Option<BTreeSet<&'a str>> {
    let steps = || parts.iter().flat_map(|part| &part.steps);
    if steps().map(|(name, _)| name).collect::<BTreeSet<_>>().len() <= MAX_STEPS {
        return None;
    }
    let mut maxima = BTreeMap::<&str, f64>::new();
    for (name, sketch) in steps() {
        let max = maxima.entry(name).or_default();
        *max = max.max(sketch.unpack().to_distribution(false).map_or(0.0, |times| times.max));
    }
    let mut ranked = Vec::from_iter(maxima);
    ranked.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    Some(ranked.into_iter().take(MAX_STEPS).map(|(name, _)| name).collect())
}

impl UnpackedAggregate {
    /// Merges `parts`, which must be sorted oldest first. If they have too many distinct steps, the
    /// fastest steps are dropped.
    pub fn merge_all(parts: &[&Aggregate], max_slowest: usize) -> Self {
        let (mut all, wanted) = (Self::default(), slowest_steps(parts));
        for part in parts {
            let mut part = part.unpack();
            if let Some(wanted) = &wanted {
                part.steps.retain(|(name, _)| wanted.contains(name.as_str()));
            }
            all.merge(&part, max_slowest);
        }
        all
    }

    /// Merges a newer aggregate into this one. Steps beyond the limit are dropped. If the
    /// objective's threshold has changed, only the newer counts are kept, since the two are not
    /// comparable.
    pub fn merge(&mut self, newer: &Self, max_slowest: usize) {
        self.count += newer.count;
        if let Some(duration) = &newer.duration {
            self.duration.get_or_insert_default().merge(duration);
        }
        for (name, sketch) in &newer.steps {
            match self.step_index(name) {
                Some(index) => self.steps[index].1.merge(sketch),
                None if self.steps.len() < MAX_STEPS => {
                    self.steps.push((name.clone(), sketch.clone()))
                }
                None => {}
            }
        }
        newer.slowest.iter().for_each(|event| self.insert_slow_event(event.clone(), max_slowest));
        self.objective = match (self.objective, newer.objective) {
            (Some(old), Some(new)) if old.threshold_ms == new.threshold_ms => {
                Some(ObjectiveCounts {
                    good: old.good + new.good,
                    total: old.total + new.total,
                    ..new
                })
            }
            (old, new) => new.or(old),
        };
    }

    /// Converts the aggregate to the record that is published and served. `part` is 0 for a
    /// window's on-time events, and counts up for each batch of late ones.
    pub fn to_window(&self, id: &WindowId, part: u32, with_sketches: bool) -> MetricWindow {
        self.summarize(id, part, |sketch| sketch.to_distribution(with_sketches))
    }
}

impl<S> Aggregate<S> {
    fn summarize(
        &self,
        id: &WindowId,
        part: u32,
        distribution: impl Fn(&S) -> Option<Distribution>,
    ) -> MetricWindow {
        let attainment = |ObjectiveCounts { threshold_ms, target, good, total }| {
            let burn_rate = (total - good) as f64 / total as f64 / (1.0 - target);
            Attainment {
                threshold_ms,
                target,
                good,
                total,
                ratio: good as f64 / total as f64,
                burn_rate: (burn_rate * 1e6).round() / 1e6,
            }
        };
        let steps = self
            .steps
            .iter()
            .filter_map(|(name, sketch)| Some((name.clone(), distribution(sketch)?)));
        MetricWindow {
            event_type: id.series.event_type.clone(),
            owner_type: id.series.owner_type.clone(),
            start: id.start,
            end: id.end,
            part,
            late: part > 0,
            incomplete: false,
            count: self.count,
            duration: self.duration.as_ref().and_then(&distribution),
            steps: steps.collect(),
            slowest: self.slowest.clone(),
            objective: self.objective.filter(|counts| counts.total > 0).map(attainment),
        }
    }
}
