//! All that is kept of some events, in a form that merges exactly.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::WindowId;
use super::intake::Intake;
use super::sketch::{Packed, Sketch};
use crate::domain::metrics::Objective;
use crate::events::{Attainment, Invalid, Metric, MetricWindow, Millis, SlowEvent, limits};

/// Different steps in one window.
const MAX_STEPS: usize = 100;

/// At rest its sketches are packed; [`Aggregate::unpack`] gives one that can be merged and read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate<S = Packed> {
    pub count: u64,
    duration: Option<S>,
    steps: Vec<(String, S)>,
    /// Slowest first.
    slowest: Vec<SlowEvent>,
    objective: Option<Judged>,
}

pub type Unpacked = Aggregate<Sketch>;

/// One that takes single events.
pub type Filling = Aggregate<Intake>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Judged {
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

    pub fn sketches(&self) -> usize {
        1 + self.steps.len()
    }

    fn rank(&mut self, event: SlowEvent, slowest: usize) {
        let place = self.slowest.partition_point(|slower| slower.duration >= event.duration);
        self.slowest.insert(place, event);
        self.slowest.truncate(slowest);
    }

    fn step(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|(known, _)| known == name)
    }

    fn has_room_for<'a>(
        &self,
        steps: impl ExactSizeIterator<Item = &'a str>,
    ) -> Result<(), Invalid> {
        if self.steps.len() + steps.len() <= MAX_STEPS {
            return Ok(());
        }
        let new = steps.filter(|name| self.step(name).is_none()).count();
        limits::at_most("different steps in one window", self.steps.len() + new, MAX_STEPS)
    }
}

impl Aggregate {
    pub fn unpack(&self) -> Unpacked {
        self.map(Packed::unpack)
    }

    pub fn has_room_for_all_of(&self, other: &Self) -> Result<(), Invalid> {
        self.has_room_for(other.steps.iter().map(|(name, _)| name.as_str()))
    }

    pub fn merged(&self, newer: &Self, slowest: usize) -> Self {
        let mut all = self.unpack();
        all.merge(&newer.unpack(), slowest);
        all.map(Sketch::pack)
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        let texts = |event: &SlowEvent| {
            [&event.id, &event.owner_id, &event.correlation_id, &event.user_id]
                .into_iter()
                .flatten()
                .map(|text| text.len() + 16)
                .sum::<usize>()
        };
        400 + self.duration.as_ref().map_or(0, Packed::len)
            + self.steps.iter().map(|(name, sketch)| 80 + name.len() + sketch.len()).sum::<usize>()
            + self.slowest.iter().map(|event| size_of::<SlowEvent>() + texts(event)).sum::<usize>()
    }
}

impl Filling {
    pub fn judged_by(objective: Option<&Objective>) -> Self {
        let judged = |of: &Objective| Judged {
            threshold_ms: of.threshold.millis() as f64,
            target: of.target,
            good: 0,
            total: 0,
        };
        Self { objective: objective.map(judged), ..Self::default() }
    }

    pub fn pack(self) -> Aggregate {
        let Self { count, duration, steps, slowest, objective } = self;
        let steps = steps.into_iter().map(|(name, values)| (name, values.pack())).collect();
        Aggregate { count, duration: duration.map(Intake::pack), steps, slowest, objective }
    }

    /// Takes the event whole or not at all.
    pub fn add(&mut self, event: &Metric, at: Millis, slowest: usize) -> Result<(), Invalid> {
        self.has_room_for(event.steps.iter().map(|(name, _)| name.as_ref()))?;
        self.count += 1;
        for (position, (name, took)) in event.steps.iter().enumerate() {
            // A sender lists its steps in the same order each time.
            let is_in_place = self.steps.get(position).is_some_and(|(known, _)| known == name);
            let index = if is_in_place { Some(position) } else { self.step(name) };
            match index {
                Some(index) => self.steps[index].1.add(*took),
                None => self.steps.push_mut((name.to_string(), Intake::default())).1.add(*took),
            }
        }
        let Some(duration) = event.duration else { return Ok(()) };
        self.duration.get_or_insert_default().add(duration);
        if let Some(judged) = &mut self.objective {
            judged.total += 1;
            judged.good += u64::from(duration <= judged.threshold_ms);
        }
        if self.slowest.len() < slowest
            || self.slowest.last().is_some_and(|last| duration > last.duration)
        {
            let own = |text: &Option<std::borrow::Cow<str>>| text.as_deref().map(str::to_owned);
            let (id, owner_id) = (own(&event.id), own(&event.owner_id));
            let (correlation_id, user_id) = (own(&event.correlation_id), own(&event.user_id));
            self.rank(
                SlowEvent { id, duration, timestamp: at, owner_id, correlation_id, user_id },
                slowest,
            );
        }
        Ok(())
    }
}

/// The steps with the highest maximum, if `parts` have more different steps than one window holds.
fn slowest_steps<'a>(parts: &[&'a Aggregate]) -> Option<BTreeSet<&'a str>> {
    let steps = || parts.iter().flat_map(|part| &part.steps);
    if steps().map(|(name, _)| name).collect::<BTreeSet<_>>().len() <= MAX_STEPS {
        return None;
    }
    let mut maxima = BTreeMap::<&str, f64>::new();
    for (name, sketch) in steps() {
        let max = maxima.entry(name).or_default();
        *max = max.max(sketch.unpack().describe(false).map_or(0.0, |times| times.max));
    }
    let mut ranked = Vec::from_iter(maxima);
    ranked.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    Some(ranked.into_iter().take(MAX_STEPS).map(|(name, _)| name).collect())
}

impl Unpacked {
    /// Merges `parts`, the oldest first. Past the limit on steps, the fastest ones are left out.
    pub fn merge_all(parts: &[&Aggregate], slowest: usize) -> Self {
        let (mut all, wanted) = (Self::default(), slowest_steps(parts));
        for part in parts {
            let mut part = part.unpack();
            if let Some(wanted) = &wanted {
                part.steps.retain(|(name, _)| wanted.contains(name.as_str()));
            }
            all.merge(&part, slowest);
        }
        all
    }

    /// Steps past the limit of a window are left out. Counts against an older threshold are too,
    /// since they answer another question.
    pub fn merge(&mut self, newer: &Self, slowest: usize) {
        self.count += newer.count;
        if let Some(duration) = &newer.duration {
            self.duration.get_or_insert_default().merge(duration);
        }
        for (name, sketch) in &newer.steps {
            match self.step(name) {
                Some(index) => self.steps[index].1.merge(sketch),
                None if self.steps.len() < MAX_STEPS => {
                    self.steps.push((name.clone(), sketch.clone()))
                }
                None => {}
            }
        }
        newer.slowest.iter().for_each(|event| self.rank(event.clone(), slowest));
        self.objective = match (self.objective, newer.objective) {
            (Some(old), Some(new)) if old.threshold_ms == new.threshold_ms => {
                Some(Judged { good: old.good + new.good, total: old.total + new.total, ..new })
            }
            (old, new) => new.or(old),
        };
    }

    pub fn window(&self, id: &WindowId, part: u32, with_sketches: bool) -> MetricWindow {
        let attainment = |Judged { threshold_ms, target, good, total }| {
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
            .filter_map(|(name, sketch)| Some((name.clone(), sketch.describe(with_sketches)?)));
        MetricWindow {
            event_type: id.series.event_type.clone(),
            owner_type: id.series.owner_type.clone(),
            start: id.start,
            end: id.end,
            part,
            late: part > 0,
            count: self.count,
            duration: self.duration.as_ref().and_then(|sketch| sketch.describe(with_sketches)),
            steps: steps.collect(),
            slowest: self.slowest.clone(),
            objective: self.objective.filter(|judged| judged.total > 0).map(attainment),
        }
    }
}
