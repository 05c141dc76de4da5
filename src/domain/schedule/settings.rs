//! `[[schedule]]`: what a schedule selects, what it does, and when its windows are open.

use serde::{Deserialize, Serialize};

use super::calendar::{CronExpression, Window, Zone};
use crate::domain::selector::{LabelPatterns, Patterns, ServiceSelector};
use crate::events::{Invalid, Millis, RuleName, Span, limits};

string_enum! {
    pub enum ScheduleAction as "action" {
        Pause = "pause",
        Scale = "scale",
        Throttle = "throttle",
        Mute = "mute",
    }
}

/// A schedule, written as `[[schedule]]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// The name of the schedule, unique among schedules, rules and policies.
    pub name: RuleName,
    /// When a window opens: minute, hour, day of the month, month and day of the week, as in
    /// `0 2 * * SUN`.
    #[cfg_attr(test, schema(value_type = String))]
    pub cron: CronExpression,
    /// The time zone of `cron`, by its IANA name, such as `Europe/Prague`.
    #[serde(default)]
    #[cfg_attr(test, schema(value_type = String))]
    pub zone: Zone,
    /// How long a window stays open, in elapsed time. At least 1s.
    #[serde(rename = "for")]
    pub length: Span,
    /// The services that it acts on: a name, a pattern with `*` and `?`, or a list of them.
    pub service: Option<Patterns>,
    /// The queues that it acts on, written like `service`. The default is the whole service.
    pub queue: Option<Patterns>,
    /// For `mute`: consumer groups whose alerts are muted, written like `service`.
    pub group: Option<Patterns>,
    /// The services and groups to leave out.
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub except: Patterns,
    /// The labels that a service must have, as in `{ team = "payments" }`.
    #[serde(default)]
    #[cfg_attr(test, schema(value_type = std::collections::BTreeMap<String, Patterns>))]
    pub labels: LabelPatterns,
    /// What the schedule does while a window is open. `mute` holds back notifications.
    pub action: ScheduleAction,
    /// Required for `scale`: the total of consumers over all instances, for each queue.
    pub consumers: Option<u32>,
    /// Required for `throttle`: the most records a second over all instances, for each queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// Publishes the schedule's decisions, and commands and mutes nothing.
    #[serde(default)]
    pub dry_run: bool,
}

impl Schedule {
    pub fn validate(&self) -> Result<(), Invalid> {
        limits::consumers(self.consumers)?;
        self.rate.map(limits::rate).transpose()?;
        match &self.group {
            Some(group) => group.validate("group").and_then(|()| self.keys().validate_patterns()),
            None => self.keys().validate(),
        }?;
        self.queue.iter().try_for_each(|queue| queue.validate("queue"))?;
        let error = match self.action {
            _ if self.length < Span::from_secs(1) => "for: a window lasts at least 1s",
            ScheduleAction::Scale if self.consumers.is_none() => {
                "action = \"scale\" needs consumers"
            }
            ScheduleAction::Throttle if self.rate.is_none() => "action = \"throttle\" needs rate",
            action if action != ScheduleAction::Throttle && self.rate.is_some() => {
                "rate goes with action = \"throttle\""
            }
            action if action != ScheduleAction::Scale && self.consumers.is_some() => {
                "consumers goes with action = \"scale\""
            }
            action if action != ScheduleAction::Mute && self.group.is_some() => {
                "group goes with action = \"mute\": only a service can be paused, scaled or throttled"
            }
            _ if self.queue.is_some() && self.selector().is_none() => "queue goes with service",
            _ => return Ok(()),
        };
        Err(Invalid::new(error))
    }

    fn keys(&self) -> ServiceSelector<'_> {
        ServiceSelector {
            service: self.service.as_ref(),
            except: &self.except,
            labels: &self.labels,
        }
    }

    /// Returns what selects the schedule's services, or `None` if it has only `group`.
    pub fn selector(&self) -> Option<ServiceSelector<'_>> {
        (self.service.is_some() || !self.labels.is_empty()).then(|| self.keys())
    }

    /// Returns the window that is open at `now`. Of several that overlap, it is the latest.
    pub fn open_window(&self, now: Millis) -> Option<Window> {
        let start = self.cron.last_start(&self.zone, now)?;
        Some(self.window_from(start)).filter(|window| now < window.end)
    }

    /// Returns the first window that opens after `now`.
    pub fn next_window(&self, now: Millis) -> Option<Window> {
        Some(self.window_from(self.cron.next_start(&self.zone, now)?))
    }

    fn window_from(&self, start: Millis) -> Window {
        Window { start, end: start + self.length.millis() }
    }

    /// Words the windows, as in `0 2 * * SUN in Europe/Prague, for 30m`.
    pub fn timing(&self) -> String {
        format!("{} in {}, for {}", self.cron.text, self.zone.name(), self.length)
    }
}
