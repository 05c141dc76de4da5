//! Runs a backtest: replays the *journal*, the topic of recorded inputs, through two *fleets*, and
//! reports where they differ. A fleet is the state machine that decides for all services. One has
//! the recorded configuration, and the other a new one.
//!
//! The range is the span of time in which decisions are compared. Rules already run during the
//! warm-up before it, and all that is earlier still is the prehistory, which only supplies the
//! starting state.

use anyhow::Result;

use super::compare::{decision_differences, group_differences, state_differences};
use super::missing_data::MissingData;
use super::prehistory::Prehistory;
use super::replay::{Replay, configure_entry};
use super::report::{BacktestOptions, BacktestReport};
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::Unreadable;
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::domain::pack::decode_entries;
use crate::domain::probe::ProbeSubject;
use crate::domain::settings::Settings;
use crate::events::{Decision, Millis, ServiceName, Span};

pub struct Backtest {
    options: BacktestOptions,
    prehistory: Prehistory,
    /// `None` until the warm-up begins.
    fleets: Option<Fleets>,
    missing_data: MissingData,
    report: BacktestReport,
    now: Millis,
}

struct Fleets {
    /// Follows the recorded configuration through its reloads.
    recorded: Replay,
    /// Keeps the new configuration throughout.
    new: Replay,
}

impl Backtest {
    pub fn new(options: BacktestOptions, prehistory: Prehistory) -> Self {
        let new = &options.new;
        let of_rules = new.rules.iter().filter_map(|rule| rule.selector());
        let selectors = of_rules.chain(new.autoscalers.iter().map(|one| one.selector()));
        let acted_on = selectors.flat_map(|selector| selector.names());
        let is_listed =
            |name: &ServiceName| options.service.as_ref().is_none_or(|only| only == name);
        let shared = new.rules.iter().filter(|rule| {
            options.service.is_none() && rule.selector().is_some_and(|it| it.exact().is_none())
        });
        let of_groups =
            new.rules.iter().filter(|rule| options.service.is_none() && rule.group.is_some());
        // Each name is struck from these sets once the recorded inputs show it.
        let report = BacktestReport {
            unseen_services: acted_on.filter(is_listed).collect(),
            unmatched_rules: shared.map(|rule| rule.name.clone()).collect(),
            unmatched_group_rules: of_groups.map(|rule| rule.name.clone()).collect(),
            unprobed_dependencies: new
                .dependencies
                .iter()
                .filter(|one| one.is_probed())
                .map(|one| one.name.clone())
                .collect(),
            ..BacktestReport::default()
        };
        let missing_data = MissingData::default();
        let mut backtest = Self { options, prehistory, fleets: None, missing_data, report, now: 0 };
        backtest.update_warm_up();
        backtest
    }

    /// Takes the next record of the fleet's journal, which the broker appended at `at`.
    pub fn read(&mut self, at: Millis, record: &[u8]) -> Result<()> {
        self.now = self.now.max(at);
        let (now, range) = (self.now, self.options.range);
        self.report.read_from.get_or_insert(now);
        let is_prehistory = self.fleets.is_none() && now < range.from - self.report.warm_up_ms;
        // The prehistory ignores observations, such as lag samples.
        if now >= range.to || (is_prehistory && Prehistory::ignores(record)) {
            return Ok(());
        }
        let entries: Vec<Entry> = match decode_entries(record) {
            Err(Unreadable::Garbled(_)) => {
                self.report.garbled_records += 1;
                return Ok(());
            }
            entries => entries?,
        };
        if is_prehistory {
            let is_reload = entries.iter().any(is_configure);
            self.prehistory.apply(entries, now)?;
            if is_reload {
                self.update_warm_up();
            }
            return Ok(());
        }

        let mut fleets = match self.fleets.take() {
            Some(fleets) => fleets,
            None => self.begin_warm_up()?,
        };
        if now >= range.from {
            self.note_record(&entries, &fleets);
        }
        for entry in &entries {
            if let Event::Configure(recorded) = &entry.event {
                self.report.untried_sections = untried_sections(recorded, &self.options.new);
            }
        }
        let without_reloads = entries.iter().filter(|entry| !is_configure(entry)).cloned();
        let would_be = fleets.new.step(without_reloads.collect(), now)?;
        let was = fleets.recorded.step(entries, now)?;
        if now >= range.from {
            self.compare(was, would_be);
            self.note_missing_data(&mut fleets.new);
        }
        self.fleets = Some(fleets);
        Ok(())
    }

    pub fn finish(mut self) -> BacktestReport {
        let fleets = self.fleets.iter().flat_map(|fleets| [&fleets.recorded, &fleets.new]);
        self.report.services.extend(fleets.flat_map(|fleet| fleet.views().keys()).cloned());
        BacktestReport {
            unrecorded_signals: self.missing_data.signals(),
            unmeasured_autoscalers: self.missing_data.autoscalers(),
            ..self.report
        }
    }

    fn update_warm_up(&mut self) {
        let needed =
            || needed_warm_up(&self.options.new).max(needed_warm_up(self.prehistory.settings()));
        self.report.warm_up_ms = self.options.warm_up.map_or_else(needed, Span::millis);
    }

    fn begin_warm_up(&mut self) -> Result<Fleets> {
        let state = self.prehistory.committed_state(self.now)?;
        let (now, recorded, new) = (self.now, self.prehistory.settings(), &self.options.new);
        self.report.warmed_from = Some(now);
        self.report.untried_sections = untried_sections(recorded, new);
        let start = |settings: &Settings| -> Result<Replay> {
            let mut fleet = Replay::restore(state.clone(), &self.options.policies, now)?;
            // The rules are new to this fleet, and nobody is there to confirm them.
            let mut settings = settings.clone();
            settings.fleet.confirm_share = 1.0;
            fleet.step(vec![configure_entry(settings, now)], now)?;
            Ok(fleet)
        };
        Ok(Fleets { recorded: start(recorded)?, new: start(new)? })
    }

    /// Returns whether the report covers this service. It covers all unless the options name one.
    fn is_listed(&self, service: Option<&ServiceName>) -> bool {
        self.options.service.is_none() || self.options.service.as_ref() == service
    }

    /// Adds a record within the range to the report: its time, a reload, or a probed dependency. At
    /// the first such record, it also lists how the two fleets already differ.
    fn note_record(&mut self, entries: &[Entry], fleets: &Fleets) {
        if self.report.compared.is_none() {
            let mut differences = state_differences(fleets.recorded.views(), fleets.new.views());
            let (was, would_be) = (fleets.recorded.group_rules(), fleets.new.group_rules());
            differences.extend(group_differences(was, would_be));
            differences.retain(|one| self.is_listed(one.service.as_ref()));
            self.report.at_start = differences;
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

    fn compare(&mut self, mut was: Vec<Decision>, mut would_be: Vec<Decision>) {
        for decisions in [&mut was, &mut would_be] {
            decisions.retain(|decision| self.is_listed(decision.service.as_ref()));
        }
        let report = &mut self.report;
        report.decisions_were += was.len();
        report.decisions_would_be += would_be.len();
        let differences = decision_differences(was, would_be);
        report.difference_count += differences.len();
        let room = self.options.limit - report.differences.len();
        report.differences.extend(differences.into_iter().take(room));
    }

    /// Notes which services have appeared, and which rules and autoscalers lack recorded data.
    fn note_missing_data(&mut self, fleet: &mut Replay) {
        for rule in fleet.group_rules().iter().filter(|rule| !rule.states.is_empty()) {
            self.report.unmatched_group_rules.remove(&rule.name);
        }
        for name in fleet.take_changed_services() {
            if self.is_listed(Some(&name)) {
                let view = &fleet.views()[&name];
                self.missing_data.observe(view);
                for rule in &view.rules {
                    self.report.unmatched_rules.remove(&rule.name);
                }
                self.report.unseen_services.remove(&name);
                self.report.services.extend(self.options.service.clone());
            }
        }
    }
}

fn is_configure(entry: &Entry) -> bool {
    matches!(entry.event, Event::Configure(_))
}

/// Returns the time that every window needs to fill, plus the time that the slowest rule or
/// autoscaler needs to act and to undo that.
fn needed_warm_up(settings: &Settings) -> Millis {
    let longest_window =
        ROLLING_WINDOWS.iter().map(|(_, minutes)| Millis::from(minutes + 1) * 60_000).max();
    let rules =
        settings.rules.iter().map(|rule| rule.fire_after.millis() + rule.release_after.millis());
    let autoscalers =
        settings.autoscalers.iter().map(|one| one.settle.millis() + one.down_after.millis());
    longest_window.unwrap_or(0).max(settings.lag.window_ms())
        + rules.chain(autoscalers).max().unwrap_or(0)
}

/// Returns the changed sections of the config file that a backtest does not replay.
fn untried_sections(recorded: &Settings, new: &Settings) -> Vec<&'static str> {
    let letters = (recorded.letters != new.letters).then_some("dead_letters");
    letters.into_iter().chain((recorded.alarms != new.alarms).then_some("alarms")).collect()
}
