//! Going up: at once, and back again when the step bought nothing.

use super::demand::{trimmed, useful_counts};
use super::meter::Work;
use super::situation::Situation;
use super::{Hold, Verdict};
use crate::events::Millis;

/// A step up must bring this share of what its new consumers could add, or it is taken back.
const WORTHWHILE: f64 = 0.5;
/// In units of `settle`: how long a ceiling stands at first. Each failed try doubles that, up to
/// eight times.
const CEILING: Millis = 12;

#[derive(Debug, Default)]
pub struct Ascent {
    trial: Option<Trial>,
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
        self.trial = capacity.filter(|_| is_tried).map(trial);
    }

    pub fn drop_trial(&mut self) {
        self.trial = None;
    }

    pub fn drop_ceiling(&mut self) {
        self.ceiling = None;
    }

    /// Ends the trial, and gives the step back if it failed.
    pub fn judge(&mut self, it: &Situation, work: Work) -> Option<Verdict> {
        // Whatever held the consumers back has let go.
        self.ceiling
            .take_if(|ceiling| self.trial.is_none() && work.throughput > ceiling.throughput * 1.2);
        let trial = self.trial.take().filter(|trial| {
            // Throughput that a stall has lowered says nothing of the step.
            it.is_saturated(work) && it.running > trial.from && it.stalled().next().is_none()
        })?;
        let worth = work.throughput / trial.capacity;
        if worth - f64::from(trial.from) >= f64::from(it.running - trial.from) * WORTHWHILE {
            self.ceiling = None;
            return None;
        }
        let enough =
            if worth < f64::from(trial.from) * 1.1 { trial.from } else { worth.ceil() as u32 };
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
        (consumers < it.total).then_some(Verdict::Scale(consumers, why))
    }

    pub fn go_up(&self, it: &Situation, needed: u32, why: String) -> Verdict {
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
        let partitions = it.partition_count();
        let next_useful =
            useful_counts(partitions).find(|count| *count > it.total).unwrap_or(it.total);
        match trimmed(needed.min(step.max(next_useful)).min(it.most()), partitions) {
            next if next > it.total && it.is_ramping => {
                Verdict::Scale(next, format!("ramping up after an outage: {why}"))
            }
            next if next > it.total => Verdict::Scale(next, why),
            _ => Verdict::Hold(
                Hold::Limit,
                format!("{why}; max and the {partitions} partitions allow no more that would help"),
            ),
        }
    }
}
