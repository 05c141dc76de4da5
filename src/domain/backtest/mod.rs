//! Running the recorded journal through two fleets, and listing where their decisions part.
//!
//! | Stretch | Read | By |
//! |---|---|---|
//! | before the warm-up | all but lag, probes and metrics | one fleet without rules, for who is there and what is ordered |
//! | the warm-up | everything | both fleets, which take over from that one |
//! | the range | everything | both, and they are compared |

mod compare;
mod past;
mod replay;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

pub use self::compare::{Difference, Standing};
pub use self::past::Past;
use self::replay::Replay;
use super::fleet::WINDOWS;
use super::journal::{self, Entry, Event, Unreadable};
use super::policy::Policy;
use super::probe::Subject;
use super::settings::Settings;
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
    pub unprobed_dependencies: BTreeSet<DependencyName>,
    /// Services that the new configuration acts on, and that never appeared.
    pub unseen_services: BTreeSet<ServiceName>,
    pub garbled_records: usize,
    #[serde(skip)]
    pub services: BTreeSet<ServiceName>,
}

pub struct Backtest {
    plan: Plan,
    past: Past,
    /// Under the recorded configuration and under the new one, from the warm-up on.
    sides: Option<[Replay; 2]>,
    /// The signals of each new rule that have had data.
    recorded: BTreeMap<RuleName, BTreeSet<String>>,
    report: Report,
    now: Millis,
}

/// Long enough for every window to fill, and then for the slowest rule to fire and let go.
fn warm_up(settings: &Settings) -> Millis {
    let health = WINDOWS.iter().map(|(_, minutes)| Millis::from(minutes + 1) * 60_000).max();
    let rules = settings.rules.iter().map(|rule| rule.wait.millis() + rule.hold.millis());
    health.unwrap_or(0).max(settings.lag.window_ms()) + rules.max().unwrap_or(0)
}

impl Backtest {
    pub fn new(plan: Plan, past: Past) -> Self {
        let report = Report {
            unprobed_dependencies: plan
                .new
                .dependencies
                .iter()
                .map(|one| one.name.clone())
                .collect(),
            ..Report::default()
        };
        let mut backtest =
            Self { plan, past, sides: None, recorded: BTreeMap::new(), report, now: 0 };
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
        let entries: Vec<Entry> = match journal::open(record) {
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
        let is_input = |entry: &&Entry| !matches!(entry.event, Event::Configure(_));
        let would_be = sides[1].step(entries.iter().filter(is_input).cloned(), now);
        let was = sides[0].step(entries, now);
        if now >= range.from {
            self.compare([was, would_be]);
            self.note_signals(&mut sides[1]);
        }
        self.sides = Some(sides);
        Ok(())
    }

    fn take_over(&mut self) -> Result<[Replay; 2], Unreadable> {
        self.report.warmed_from = Some(self.now);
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
                    if let Subject::Dependency(name) = &result.subject {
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

    fn note_signals(&mut self, side: &mut Replay) {
        let shown = std::mem::take(&mut side.shown);
        for rule in
            shown.iter().filter_map(|name| side.views.get(name)).flat_map(|view| &view.rules)
        {
            let recorded = self.recorded.entry(rule.name.clone()).or_default();
            let missing = self.report.unrecorded_signals.entry(rule.name.clone()).or_default();
            for (path, value) in &rule.signals {
                if recorded.contains(path) {
                    continue;
                } else if value.is_null() {
                    missing.insert(path.clone());
                } else {
                    missing.remove(path);
                    recorded.insert(path.clone());
                }
            }
        }
        self.report.services.extend(shown.into_iter().filter(|name| {
            let is_wanted = |wanted: &ServiceName| wanted == name;
            self.plan.service.as_ref().is_some_and(is_wanted)
        }));
    }

    pub fn finish(mut self) -> Report {
        let views = self.sides.iter().flatten().flat_map(|side| side.views.values());
        self.report.services.extend(views.map(|view| view.name.clone()));
        let rules =
            || self.plan.new.rules.iter().filter(|rule| self.is_listed(Some(&rule.service)));
        let listed: BTreeSet<_> = rules().map(|rule| rule.name.clone()).collect();
        let is_unseen = |name: &ServiceName| !self.report.services.contains(name);
        self.report.unseen_services =
            rules().map(|rule| rule.service.clone()).filter(is_unseen).collect();
        self.report
            .unrecorded_signals
            .retain(|rule, paths| listed.contains(rule) && !paths.is_empty());
        self.report
    }
}
