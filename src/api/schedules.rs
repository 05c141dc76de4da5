//! Describes the schedules for the API: what each does, and its open and next window.

use super::fleet::{ScheduleState, ScheduleView};
use super::wording::{dry_run_suffix, rounded, timestamp};
use crate::domain::fleet::{Fleet, Service, schedule_selects};
use crate::domain::rates::per_second;
use crate::domain::schedule::{Schedule, ScheduleAction};
use crate::events::Millis;

impl ScheduleView {
    /// Says when the open window closes, and when the next opens.
    fn windows(&self, now: Millis) -> String {
        let time = |at: Millis| format!("{} (in {})", timestamp(at), rounded(at - now));
        let current =
            self.current.map(|window| format!("this window closes at {}", time(window.end)));
        let next =
            self.next.map(|window| format!("the next window opens at {}", time(window.start)));
        Vec::from_iter(current.into_iter().chain(next)).join(", and ")
    }

    /// Describes the schedule for `weir explain`.
    pub fn sentence(&self, now: Millis) -> String {
        let Self { name, state, does, timing, .. } = self;
        let (dry_run, windows) = (dry_run_suffix(self.dry_run), self.windows(now));
        format!("Schedule {name}{dry_run} is {state}. It is to {does} at {timing}: {windows}.")
    }
}

/// Returns the view of each schedule, in the order of the config file.
pub fn schedule_views(fleet: &Fleet, now: Millis) -> Vec<ScheduleView> {
    let view = |schedule: &Schedule| {
        let current = schedule.open_window(now);
        ScheduleView {
            name: schedule.name.clone(),
            state: match current {
                _ if fleet.overrides().disables(&schedule.name) => ScheduleState::Disabled,
                Some(_) => ScheduleState::Open,
                None => ScheduleState::Closed,
            },
            does: describe(schedule),
            timing: schedule.timing(),
            dry_run: schedule.dry_run,
            current,
            next: schedule.next_window(now),
        }
    };
    fleet.settings().schedules.iter().map(view).collect()
}

/// Returns those of `all`, the result of `schedule_views`, that select a service, each with its
/// state for that service.
pub fn service_schedules(
    fleet: &Fleet,
    service: &Service,
    all: &[ScheduleView],
) -> Vec<ScheduleView> {
    let is_frozen = fleet.overrides().is_frozen() || service.overrides().is_frozen();
    let pairs = fleet.settings().schedules.iter().zip(all);
    let own = pairs.filter(|(schedule, _)| schedule_selects(schedule, service));
    let views = own.map(|(schedule, view)| {
        let is_idle = schedule.action != ScheduleAction::Mute
            && service.schedules().get(&schedule.name).is_none();
        let state = match view.state {
            _ if service.overrides().disables(&schedule.name) => ScheduleState::Disabled,
            ScheduleState::Open if is_frozen && is_idle => ScheduleState::Frozen,
            state => state,
        };
        ScheduleView { state, ..view.clone() }
    });
    views.collect()
}

fn describe(schedule: &Schedule) -> String {
    let services = schedule.selector().map(|services| match &schedule.queue {
        Some(queues) => format!("queue {queues} of {services}"),
        None => services.to_string(),
    });
    let groups = schedule.group.as_ref().map(|groups| match &schedule.except {
        except if except.is_empty() => format!("group {groups}"),
        except => format!("group {groups} except {except}"),
    });
    let targets = Vec::from_iter(services.into_iter().chain(groups)).join(" and ");
    let amount =
        schedule.consumers.map(|total| total.to_string()).or(schedule.rate.map(per_second));
    let amount = amount.map(|amount| format!(" to {amount}")).unwrap_or_default();
    format!("{} {targets}{amount}", schedule.action)
}
