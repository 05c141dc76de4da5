//! The decision for one queue: up at once, down slowly, and back when a step up bought nothing.

use std::collections::VecDeque;

use super::demand::{Demand, trimmed, useful_counts};
use super::meter::{Meter, Partition, Work};
use super::{Autoscale, Figures, Hold, Observation, Verdict};
use crate::events::Millis;

/// The most of its capacity that a consumer is planned to use.
const UTILISATION: f64 = 0.95;
/// The share of the target age that records may wait without counting as a backlog. Commits lag
/// behind the work by some seconds even where nothing waits.
const SLACK: f64 = 0.25;
/// A backlog that takes more than this share of the target age to work through calls for more.
const SWAMPED: f64 = 0.4;
/// A step up must bring this share of what its new consumers could add, or it is taken back.
const WORTHWHILE: f64 = 0.5;
/// In units of `settle`: how long instances get to reach a total before it is judged without them,
const OBEY_WITHIN: Millis = 6;
/// and how long a ceiling stands at first. Each failed try doubles that, up to eight times.
const CEILING: Millis = 12;

#[derive(Debug, Default)]
pub struct Scaler {
    meter: Meter,
    /// Records a second that one consumer can process, and when it was last seen at that limit.
    capacity: Option<(f64, Option<Millis>)>,
    /// The count of running consumers and the total, and since when both have been so.
    steady: Option<((u32, Option<u32>), Millis)>,
    /// Recent needs: each is larger than all after it.
    needs: VecDeque<(Millis, u32)>,
    /// Since when needs have been watched without a break.
    watched_since: Option<Millis>,
    trial: Option<Trial>,
    ceiling: Option<Ceiling>,
    pub figures: Figures,
}

/// A step up that has yet to show its worth.
#[derive(Clone, Copy, Debug)]
struct Trial {
    from: u32,
    capacity: f64,
    input_rate: f64,
}

#[derive(Clone, Copy, Debug)]
struct Ceiling {
    consumers: u32,
    throughput: f64,
    until: Millis,
    failures: u32,
}

/// The facts of one step, once they are known.
struct Situation<'a> {
    settings: &'a Autoscale,
    now: Millis,
    /// The total that stands, or the consumers that run by their own count.
    total: u32,
    running: u32,
    partitions: u32,
    input_rate: f64,
    /// Since when the consumers have been the same.
    steady_since: Millis,
    is_ramping: bool,
}

impl Situation<'_> {
    fn settle(&self) -> Millis {
        self.settings.settle.millis()
    }

    fn slack(&self) -> Millis {
        (self.settings.target_age.millis() as f64 * SLACK) as Millis
    }

    fn is_behind(&self, partition: &Partition) -> bool {
        partition.age_ms > self.slack() as u64
    }

    fn most(&self) -> u32 {
        self.settings.max.min(self.partitions)
    }

    fn least(&self) -> u32 {
        self.settings.min.min(self.most())
    }
}

impl Scaler {
    /// For a time in which the queue tells nothing of its consumers: a pause, an outage, a gap.
    pub fn interrupt(&mut self) {
        (self.steady, self.watched_since, self.trial) = (None, None, None);
    }

    /// Keeps the input rate known while it does not decide.
    pub fn watch(&mut self, settings: &Autoscale, seen: &Observation, now: Millis) {
        self.meter.take(seen, settings.settle.millis(), now);
        self.figures = Figures {
            input_rate: self.meter.input_rate(settings.settle.millis()).map(rounded),
            capacity: self.capacity.map(|(rate, _)| rounded(rate)),
            lag: seen.partitions.iter().map(|partition| partition.lag).sum(),
            age_ms: seen.partitions.iter().filter_map(|partition| partition.age_ms).max(),
            partitions: Some(seen.partitions.len() as u32),
            needed: None,
        };
    }

    pub fn step(
        &mut self,
        settings: &Autoscale,
        seen: &Observation,
        is_ramping: bool,
        now: Millis,
    ) -> Verdict {
        self.watch(settings, seen, now);
        let count = (seen.running, seen.total);
        let steady_since = self
            .steady
            .filter(|(known, _)| *known == count && !seen.is_rebalancing)
            .map_or(now, |(_, since)| since);
        self.steady = Some((count, steady_since));
        let Some(input_rate) = self.meter.input_rate(settings.settle.millis()) else {
            return Verdict::Hold(Hold::Unknown, "the input rate has not been measured yet".into());
        };
        let (total, partitions) =
            (seen.total.unwrap_or(seen.running), seen.partitions.len() as u32);
        let it = Situation {
            settings,
            now,
            total,
            running: seen.running,
            partitions,
            input_rate,
            steady_since,
            is_ramping,
        };
        let verdict = self.decide(&it);
        if let Verdict::Scale(next, _) = verdict {
            self.watched_since = None;
            let is_tried = next > total && total > 0 && !settings.dry_run;
            self.trial = self.capacity.filter(|_| is_tried).map(|(capacity, _)| Trial {
                from: total,
                capacity,
                input_rate,
            });
        }
        verdict
    }

    fn decide(&mut self, it: &Situation) -> Verdict {
        let is_idle = it.input_rate == 0.0
            && self.meter.partitions.iter().all(|partition| partition.ready == 0);
        if !(it.least()..=it.most()).contains(&it.total) {
            let why = format!(
                "it is to have from {} to {} consumers, for {} partitions",
                it.least(),
                it.most(),
                it.partitions
            );
            return Verdict::Scale(it.total.clamp(it.least(), it.most()), why);
        }
        if it.total == 0 {
            return if is_idle {
                Verdict::Steady("nothing waits".into())
            } else {
                Verdict::Scale(1, "records have come".into())
            };
        }
        if is_idle {
            return self.go_down(it, 0, "nothing has come");
        }
        let waited = it.now - it.steady_since;
        if it.running == 0 || (it.running != it.total && waited < OBEY_WITHIN * it.settle()) {
            return Verdict::Hold(
                Hold::Settling,
                format!("{} of {} consumers are running", it.running, it.total),
            );
        }
        if waited < it.settle() {
            return Verdict::Hold(Hold::Settling, "the consumers have just changed".into());
        }

        let stalled = self.stalled(it);
        let work = self.meter.work(
            (it.steady_since + it.settle() / 2).max(it.now - 3 * it.settle()),
            it.settle() / 2,
            it.running,
        );
        // A stuck consumer is busy and processes nothing, which says nothing of its capacity.
        if let Some(work) = work.filter(|_| stalled.is_empty()) {
            self.measure(it, work);
            // Whatever held the consumers back has let go.
            self.ceiling.take_if(|ceiling| {
                self.trial.is_none() && work.throughput > ceiling.throughput * 1.2
            });
            if let Some(step_back) = self.judge_trial(it, work) {
                return step_back;
            }
        }
        if stalled.len() as u32 == it.partitions {
            return Verdict::Hold(
                Hold::Stalled,
                "no partition moves, so more consumers would not either".into(),
            );
        }
        self.size(it, &stalled)
    }

    /// The partitions on which records wait and nothing is committed. While others that do move are
    /// behind too, they may only be waiting their turn with an overloaded consumer.
    fn stalled(&mut self, it: &Situation) -> Vec<usize> {
        let is_still = |partition: &Partition| {
            it.is_behind(partition)
                && partition
                    .waiting_since
                    .is_some_and(|since| it.now - since.max(it.steady_since) >= it.settle())
        };
        let partitions = &mut self.meter.partitions;
        if !partitions.iter().any(|one| it.is_behind(one) && !is_still(one) && !one.is_stalled) {
            partitions.iter_mut().for_each(|one| one.is_stalled |= is_still(one));
        }
        (0..partitions.len()).filter(|index| partitions[*index].is_stalled).collect()
    }

    /// Whether every consumer has had work all the time.
    fn is_saturated(&self, it: &Situation, work: Work) -> bool {
        let behind = self.count_behind(it);
        work.busy.map_or(behind == it.partitions, |busy| busy > 0.9 && behind > 0)
    }

    fn count_behind(&self, it: &Situation) -> u32 {
        self.meter.partitions.iter().filter(|partition| it.is_behind(partition)).count() as u32
    }

    fn measure(&mut self, it: &Situation, work: Work) {
        let each = work.throughput / f64::from(it.running.min(it.partitions));
        let busiest = work.throughput * f64::from(it.partitions.div_ceil(it.running))
            / f64::from(it.partitions);
        self.capacity = match work.busy {
            _ if work.throughput == 0.0 => return,
            // Handlers that take no time that can be measured can do a hundred times as much.
            Some(busy) => Some((
                work.throughput / f64::from(it.running) / busy.clamp(0.01, 1.0),
                Some(it.now),
            )),
            None if self.is_saturated(it, work) => Some((each, Some(it.now))),
            None if self.count_behind(it) * 2 >= it.partitions => Some((busiest, Some(it.now))),
            // It keeps up, so it can do at least this.
            None => {
                Some(self.capacity.map_or((busiest, None), |(known, at)| (known.max(busiest), at)))
            }
        };
        self.figures.capacity = self.capacity.map(|(rate, _)| rounded(rate));
    }

    fn judge_trial(&mut self, it: &Situation, work: Work) -> Option<Verdict> {
        let trial = self
            .trial
            .take()
            .filter(|trial| self.is_saturated(it, work) && it.running > trial.from)?;
        let worth = work.throughput / trial.capacity;
        if worth - f64::from(trial.from) >= f64::from(it.running - trial.from) * WORTHWHILE {
            self.ceiling = None;
            return None;
        }
        let enough =
            if worth < f64::from(trial.from) * 1.1 { trial.from } else { worth.ceil() as u32 };
        let consumers = useful_counts(it.partitions)
            .find(|count| *count >= enough)
            .filter(|_| enough > trial.from)
            .unwrap_or(trial.from)
            .min(it.total);
        let failures = self.ceiling.map_or(0, |ceiling| ceiling.failures + 1).min(3);
        let until = it.now + ((CEILING * it.settle()) << failures);
        self.ceiling = Some(Ceiling { consumers, throughput: work.throughput, until, failures });
        let why = format!(
            "{} consumers process {:.0} records a second, which {consumers} can do: the limit lies elsewhere",
            it.running, work.throughput
        );
        (consumers < it.total).then_some(Verdict::Scale(consumers, why))
    }

    fn size(&mut self, it: &Situation, stalled: &[usize]) -> Verdict {
        let partitions = &self.meter.partitions;
        let name = |index: usize| {
            format!("partition {} of {}", partitions[index].number, partitions[index].topic)
        };
        let stall = stalled.first().map(|first| {
            format!(
                "{} is stalled ({} in all), which no further consumer would mend",
                name(*first),
                stalled.len()
            )
        });
        let Some((capacity, measured_at)) = self.capacity else {
            let unmeasured =
                (Hold::Unknown, "what a consumer can process has not been measured yet".into());
            let (hold, why) = stall.map_or(unmeasured, |why| (Hold::Stalled, why));
            return Verdict::Hold(hold, why);
        };
        let weight: f64 = partitions.iter().map(|partition| partition.weight).sum();
        let rate = |partition: &Partition| {
            if weight > 0.0 { it.input_rate * partition.weight / weight } else { 0.0 }
        };
        // Where all partitions are too much for a consumer, none stands out, and more do help.
        let too_much = capacity.max(2.0 * it.input_rate / f64::from(it.partitions));
        let (hot, others): (Vec<_>, Vec<_>) =
            (0..partitions.len()).partition(|index| partitions[*index].recent_rate > too_much);
        let mut counted: Vec<_> = others
            .into_iter()
            .filter(|index| stalled.binary_search(index).is_err())
            .map(|index| &partitions[index])
            .collect();
        // The partitions that share a consumer with a hot one fall behind with it.
        let neighbours = hot.len() * (it.partitions.div_ceil(it.total) as usize - 1);
        counted.sort_by_key(|partition| partition.ready);
        counted.truncate(counted.len().saturating_sub(neighbours).max(1));
        let hot = hot.first().map(|index| {
            format!(
                "{} gets {:.0} records a second, and its one consumer can process {capacity:.0}",
                name(*index),
                partitions[*index].recent_rate
            )
        });

        let demand = |amount: &dyn Fn(&Partition) -> f64| {
            Demand::new(counted.iter().map(|partition| amount(partition)), it.partitions)
        };
        let target = it.settings.target_age.millis() as f64 / 1_000.0;
        let backlog = |partition: &Partition| {
            (partition.ready as f64 - rate(partition) * target * SLACK).max(0.0)
        };
        let needed = demand(&|partition| rate(partition) + backlog(partition) / target)
            .consumers_at(capacity * UTILISATION);
        // A rebalance costs time too, so a backlog that is shrinking in good time is left to do so.
        let is_outrun = demand(&rate).busiest(it.total) > capacity;
        let is_swamped = demand(&backlog).busiest(it.total) > capacity * target * SWAMPED;
        let is_behind = counted.iter().any(|partition| it.is_behind(partition));
        // What does not move at all may be about to count as stalled.
        let is_working = counted.iter().any(|partition| {
            it.is_behind(partition)
                && partition.waiting_since.is_some_and(|since| it.now - since < it.slack())
        });
        self.figures.needed = Some(needed);
        let why = format!(
            "{:.0} records a second come in, {} wait, and a consumer can process {capacity:.0} a second",
            it.input_rate,
            self.figures.lag.unwrap_or(0)
        );

        if is_behind && (is_outrun || is_swamped) {
            self.watched_since = None;
            return if is_working {
                self.go_up(it, needed, why)
            } else {
                Verdict::Hold(Hold::Settling, "it waits for the next commit".into())
            };
        }
        // Without `busyMs`, only fewer consumers can show whether they have time to spare.
        let is_guess =
            measured_at.is_none_or(|at| it.now - at > 10 * it.settings.down_after.millis());
        let needed = if is_guess && !is_behind {
            needed.min(trimmed(it.total - 1, it.partitions).max(1))
        } else {
            needed
        };
        match (self.go_down(it, needed, &why), stall, hot) {
            (Verdict::Steady(_), Some(why), _) => Verdict::Hold(Hold::Stalled, why),
            (Verdict::Steady(_), _, Some(why)) => Verdict::Hold(Hold::Hot, why),
            (verdict, ..) => verdict,
        }
    }

    fn go_up(&self, it: &Situation, needed: u32, why: String) -> Verdict {
        if self.trial.is_some_and(|trial| it.is_ramping || it.input_rate < trial.input_rate * 1.25)
        {
            return Verdict::Hold(
                Hold::Settling,
                "what the last step up bought has not been measured yet".into(),
            );
        }
        if let Some(ceiling) =
            self.ceiling.filter(|ceiling| it.now < ceiling.until && it.total >= ceiling.consumers)
        {
            let why = format!(
                "more than {} consumers brought no more than {:.0} records a second; it will try again",
                ceiling.consumers, ceiling.throughput
            );
            return Verdict::Hold(Hold::Saturated, why);
        }
        // After an outage, and past a count that once was all the downstream could take, it feels its way.
        let step = if it.is_ramping || self.ceiling.is_some() { it.total * 2 } else { u32::MAX };
        let next_useful =
            useful_counts(it.partitions).find(|count| *count > it.total).unwrap_or(it.total);
        match trimmed(needed.min(step.max(next_useful)).min(it.most()), it.partitions) {
            next if next > it.total && it.is_ramping => {
                Verdict::Scale(next, format!("ramping up after an outage: {why}"))
            }
            next if next > it.total => Verdict::Scale(next, why),
            _ => Verdict::Hold(
                Hold::Limit,
                format!(
                    "{why}; max and the {} partitions allow no more that would help",
                    it.partitions
                ),
            ),
        }
    }

    /// To the largest need of the last `down_after`.
    fn go_down(&mut self, it: &Situation, needed: u32, why: &str) -> Verdict {
        let (from, since) =
            (it.now - it.settings.down_after.millis(), *self.watched_since.get_or_insert(it.now));
        while self.needs.pop_back_if(|(_, older)| *older <= needed).is_some() {}
        self.needs.push_back((it.now, needed));
        while self.needs.pop_front_if(|(at, _)| *at < from.max(since)).is_some() {}
        match self.needs.front().map_or(needed, |(_, largest)| *largest).max(it.least()) {
            next if next < it.total && since <= from => {
                self.ceiling = None;
                Verdict::Scale(
                    next,
                    format!("fewer have been enough for {}: {why}", it.settings.down_after),
                )
            }
            _ => Verdict::Steady(why.into()),
        }
    }
}

fn rounded(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}
