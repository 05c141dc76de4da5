//! Running the recorded journal through two fleets, and listing where their decisions part.
//!
//! | Stretch | Read | By |
//! |---|---|---|
//! | before the warm-up | all but lag, probes and readings | one fleet without rules, for who is there and what is ordered |
//! | the warm-up | everything | both fleets, which take over from that one |
//! | the range | everything | both, and they are compared |

mod compare;
mod gaps;
mod past;
mod replay;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

pub use self::compare::{Difference, Standing};
use self::gaps::{Gaps, Unmeasured};
pub use self::past::Past;
use self::replay::Replay;
use crate::domain::fleet::policy::Policy;
use crate::domain::journal::{self, Entry, Event, Unreadable};
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::domain::probe::ProbeSubject;
use crate::domain::settings::Settings;
use crate::events::{Decision, DependencyName, Millis, RuleName, ServiceName, Span, TimeRange};

pub struct Plan {
    pub new: Settings,
    pub policies: Vec<Arc<dyn Policy>>,
    pub range: TimeRange,
    /// Without one, as long as either configuration needs.
    pub warm_up: Option<Span>,
    /// The only service to list.
    pub service: Option<ServiceName>,
    /// The most differences to keep.
    pub limit: usize,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The time of the first record that was read.
    pub read_from: Option<Millis>,
    /// Since when rules ran.
    pub warmed_from: Option<Millis>,
    /// The warm-up that was called for, which the journal may be too short to give.
    pub warm_up_ms: Millis,
    /// The times of the first and the last record within the range.
    pub compared: Option<(Millis, Millis)>,
    /// When the recorded configuration last changed within the range.
    pub reconfigured_at: Option<Millis>,
    /// How many decisions the recorded configuration led to.
    pub decisions_were: usize,
    pub decisions_would_be: usize,
    /// What already differs as the range begins.
    pub at_start: Vec<Standing>,
    /// The earliest, up to the limit.
    pub differences: Vec<Difference>,
    pub difference_count: usize,
    /// For each new rule, the signals that had no data in the whole range.
    pub unrecorded_signals: BTreeMap<RuleName, BTreeSet<String>>,
    /// The new autoscalers that lacked data in the whole range.
    pub unmeasured_autoscalers: Vec<Unmeasured>,
    pub unprobed_dependencies: BTreeSet<DependencyName>,
    /// Services that the new configuration acts on, and that never appeared.
    pub unseen_services: BTreeSet<ServiceName>,
    /// Sections that differ from those last recorded. Only the fleet is replayed, not deliveries.
    pub untried_sections: Vec<&'static str>,
    pub garbled_records: usize,
    /// Those that are known at the end, and any that the plan names and that was before.
    #[serde(skip)]
    pub services: BTreeSet<ServiceName>,
}

pub struct Backtest {
    plan: Plan,
    past: Past,
    /// Under the recorded configuration and under the new one, from the warm-up on.
    sides: Option<[Replay; 2]>,
    gaps: Gaps,
    report: Report,
    now: Millis,
}

/// Long enough for every window to fill, and then for the slowest rule or autoscaler to go
/// there and back.
fn warm_up(settings: &Settings) -> Millis {
    let health =
        ROLLING_WINDOWS.iter().map(|(_, minutes)| Millis::from(minutes + 1) * 60_000).max();
    let rules =
        settings.rules.iter().map(|rule| rule.fire_after.millis() + rule.release_after.millis());
    let autoscalers =
        settings.autoscalers.iter().map(|one| one.settle.millis() + one.down_after.millis());
    health.unwrap_or(0).max(settings.lag.window_ms()) + rules.chain(autoscalers).max().unwrap_or(0)
}

fn untried(recorded: &Settings, new: &Settings) -> Vec<&'static str> {
    let letters = (recorded.letters != new.letters).then_some("dead_letters");
    letters.into_iter().chain((recorded.alarms != new.alarms).then_some("alarms")).collect()
}

impl Backtest {
    pub fn new(plan: Plan, past: Past) -> Self {
        let ruled = plan.new.rules.iter().map(|rule| &rule.service);
        let acted_on = ruled.chain(plan.new.autoscalers.iter().map(|one| &one.service));
        let is_listed =
            |name: &&ServiceName| plan.service.as_ref().is_none_or(|only| only == *name);
        let report = Report {
            unseen_services: acted_on.filter(is_listed).cloned().collect(),
            unprobed_dependencies: plan
                .new
                .dependencies
                .iter()
                .map(|one| one.name.clone())
                .collect(),
            ..Report::default()
        };
        let mut backtest = Self { plan, past, sides: None, gaps: Gaps::default(), report, now: 0 };
        backtest.size_warm_up();
        backtest
    }

    fn size_warm_up(&mut self) {
        let needed = || warm_up(&self.plan.new).max(warm_up(self.past.settings()));
        self.report.warm_up_ms = self.plan.warm_up.map_or_else(needed, Span::millis);
    }

    /// Takes the next record of the fleet's journal, which the broker appended at `at`.
    pub fn read(&mut self, at: Millis, record: &[u8]) -> Result<(), Unreadable> {
        self.now = self.now.max(at);
        let (now, range) = (self.now, self.plan.range);
        self.report.read_from.get_or_insert(now);
        let is_past = self.sides.is_none() && now < range.from - self.report.warm_up_ms;
        if now >= range.to || (is_past && Past::ignores(record)) {
            return Ok(());
        }
        let entries: Vec<Entry> = match journal::decode(record) {
            Err(Unreadable::Garbled(_)) => {
                self.report.garbled_records += 1;
                return Ok(());
            }
            entries => entries?,
        };
        if is_past {
            if self.past.follow(entries, now) {
                self.size_warm_up();
            }
            return Ok(());
        }
        let mut sides = match self.sides.take() {
            Some(sides) => sides,
            None => self.take_over()?,
        };
        if now >= range.from {
            self.note(&entries, &sides);
        }
        for entry in &entries {
            if let Event::Configure(recorded) = &entry.event {
                self.report.untried_sections = untried(recorded, &self.plan.new);
            }
        }
        let is_input = |entry: &&Entry| !matches!(entry.event, Event::Configure(_));
        let would_be = sides[1].step(entries.iter().filter(is_input).cloned(), now);
        let was = sides[0].step(entries, now);
        if now >= range.from {
            self.compare([was, would_be]);
            self.note_gaps(&mut sides[1]);
        }
        self.sides = Some(sides);
        Ok(())
    }

    fn take_over(&mut self) -> Result<[Replay; 2], Unreadable> {
        self.report.warmed_from = Some(self.now);
        self.report.untried_sections = untried(self.past.settings(), &self.plan.new);
        let stored = self.past.hand_over(self.now);
        let side = |settings| Replay::new(&stored, settings, &self.plan.policies, self.now);
        Ok([side(self.past.settings())?, side(&self.plan.new)?])
    }

    fn is_listed(&self, service: Option<&ServiceName>) -> bool {
        self.plan.service.is_none() || self.plan.service.as_ref() == service
    }

    /// What a record within the range says about the recording itself.
    fn note(&mut self, entries: &[Entry], [was, would_be]: &[Replay; 2]) {
        if self.report.compared.is_none() {
            let mut standing = compare::standing(&was.views, &would_be.views);
            standing.retain(|one| self.is_listed(Some(&one.service)));
            self.report.at_start = standing;
        }
        self.report.compared.get_or_insert((self.now, self.now)).1 = self.now;
        for entry in entries {
            match &entry.event {
                Event::Configure(_) => self.report.reconfigured_at = Some(self.now),
                Event::Probe(result) => {
                    if let ProbeSubject::Dependency(name) = &result.subject {
                        self.report.unprobed_dependencies.remove(name);
                    }
                }
                _ => {}
            }
        }
    }

    fn compare(&mut self, mut decided: [Vec<Decision>; 2]) {
        for side in &mut decided {
            side.retain(|decision| self.is_listed(decision.service.as_ref()));
        }
        let ([was, would_be], report) = (decided, &mut self.report);
        report.decisions_were += was.len();
        report.decisions_would_be += would_be.len();
        let differences = compare::differences(was, would_be);
        report.difference_count += differences.len();
        let room = self.plan.limit - report.differences.len();
        report.differences.extend(differences.into_iter().take(room));
    }

    fn note_gaps(&mut self, side: &mut Replay) {
        for name in std::mem::take(&mut side.shown) {
            if self.is_listed(Some(&name)) {
                self.gaps.see(&side.views[&name]);
                self.report.unseen_services.remove(&name);
                self.report.services.extend(self.plan.service.clone());
            }
        }
    }

    pub fn finish(mut self) -> Report {
        let known = self.sides.iter().flatten().flat_map(|side| side.views.keys());
        self.report.services.extend(known.cloned());
        Report {
            unrecorded_signals: self.gaps.signals(),
            unmeasured_autoscalers: self.gaps.autoscalers(),
            ..self.report
        }
    }
}
