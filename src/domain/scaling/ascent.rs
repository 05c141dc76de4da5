//! Going up: at once, and back again when the step bought nothing.

use super::demand::{trimmed, useful_counts};
use super::meter::Work;
use super::situation::Situation;
use super::{ScalingDecision, ScalingHold};
use crate::events::Millis;

/// A step up must bring this share of what its new consumers could add, or it is taken back.
const WORTHWHILE: f64 = 0.5;
/// Two measurements of the same throughput may differ by this share of it.
const NOISE: f64 = 0.1;
/// In units of `settle`: how long a ceiling stands at first. Each failed try doubles that, up to
/// eight times.
const CEILING: Millis = 12;

#[derive(Debug, Default)]
pub struct Ascent {
    trial: Option<Trial>,
    /// A step that was too small to judge. If another follows, both are judged together.
    unjudged: Option<Trial>,
    ceiling: Option<Ceiling>,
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

impl Ascent {
    /// Puts a change of the total on trial, if it is a step up that can be judged.
    pub fn note_step(&mut self, it: &Situation, next: u32, capacity: Option<f64>) {
        let is_tried = next > it.total && it.total > 0 && !it.settings.dry_run;
        let trial = |capacity| Trial { from: it.total, capacity, input_rate: it.input_rate };
        let earlier =
            self.unjudged.take().map(|first| Trial { input_rate: it.input_rate, ..first });
        self.trial = earlier.or(capacity.map(trial)).filter(|_| is_tried);
    }

    pub fn drop_trial(&mut self) {
        (self.trial, self.unjudged) = (None, None);
    }

    pub fn drop_ceiling(&mut self) {
        self.ceiling = None;
    }

    /// Ends the trial, and gives the step back if it failed.
    pub fn judge(&mut self, it: &Situation, work: Work) -> Option<ScalingDecision> {
        // Whatever held the consumers back has let go.
        self.ceiling
            .take_if(|ceiling| self.trial.is_none() && work.throughput > ceiling.throughput * 1.2);
        self.unjudged.take_if(|_| !it.is_saturated(work));
        let trial = self.trial.take().filter(|trial| {
            // Throughput that a stall has lowered says nothing of the step.
            it.is_saturated(work) && it.running > trial.from && it.stalled().next().is_none()
        })?;
        let worth = work.throughput / trial.capacity;
        let wanted_gain = f64::from(it.running - trial.from) * WORTHWHILE;
        // From 63 consumers to 64, no measurement can tell a success from a failure.
        if wanted_gain < f64::from(trial.from) * NOISE {
            self.unjudged = Some(trial);
            return None;
        }
        if worth - f64::from(trial.from) >= wanted_gain {
            self.ceiling = None;
            return None;
        }
        let enough = if worth < f64::from(trial.from) * (1.0 + NOISE) {
            trial.from
        } else {
            worth.ceil() as u32
        };
        let consumers = useful_counts(it.partition_count())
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
        (consumers < it.total).then_some(ScalingDecision::Scale(consumers, why))
    }

    pub fn go_up(&self, it: &Situation, needed: u32, why: String) -> ScalingDecision {
        if self.trial.is_some_and(|trial| it.is_ramping || it.input_rate < trial.input_rate * 1.25)
        {
            return ScalingDecision::Hold(
                ScalingHold::Settling,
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
            return ScalingDecision::Hold(ScalingHold::Saturated, why);
        }
        // After an outage, and past a count that once was all the downstream could take, it feels its way.
        let step = if it.is_ramping || self.ceiling.is_some() { it.total * 2 } else { u32::MAX };
        let partitions = it.partition_count();
        let next_useful =
            useful_counts(partitions).find(|count| *count > it.total).unwrap_or(it.total);
        match trimmed(needed.min(step.max(next_useful)).min(it.most()), partitions) {
            next if next > it.total && it.is_ramping => {
                ScalingDecision::Scale(next, format!("ramping up after an outage: {why}"))
            }
            next if next > it.total => ScalingDecision::Scale(next, why),
            _ => ScalingDecision::Hold(
                ScalingHold::Limit,
                format!("{why}; max and the {partitions} partitions allow no more that would help"),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::scaling::Autoscale;
    use crate::domain::scaling::meter::Partition;

    /// Climbs through `totals` with a backlog on every partition, while all consumers together
    /// process 1,000 records a second. Gives the first step back.
    fn step_back(partitions: usize, totals: &[u32]) -> Option<u32> {
        let settings: Autoscale = toml::from_str("service = 's'\nqueue = 'q'").unwrap();
        let partitions = vec![Partition::behind(); partitions];
        let with = |total| Situation {
            settings: &settings,
            now: 0,
            total,
            is_commanded: true,
            running: total,
            partitions: &partitions,
            input_rate: 2_000.0,
            steady_since: 0,
            is_ramping: false,
        };
        let mut ascent = Ascent::default();
        totals.windows(2).find_map(|step| {
            ascent.note_step(&with(step[0]), step[1], Some(1_000.0 / f64::from(step[0])));
            match ascent.judge(&with(step[1]), Work { throughput: 1_000.0, busy: Some(1.0) })? {
                ScalingDecision::Scale(total, _) => Some(total),
                other => panic!("{other:?}"),
            }
        })
    }

    #[test]
    fn a_step_whose_gain_would_be_within_noise_is_not_taken_back() {
        assert_eq!(step_back(64, &[63, 64]), None);
        assert_eq!(step_back(64, &[56, 64]), None);
        assert_eq!(step_back(64, &[32, 64]), Some(32));
    }

    #[test]
    fn small_steps_that_together_bought_nothing_are_all_taken_back() {
        assert_eq!(step_back(1_000, &[100, 112]), None);
        assert_eq!(step_back(1_000, &[100, 112, 125]), Some(100));
    }
}
