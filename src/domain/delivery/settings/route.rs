//! `[[alarms.route]]`: from an alarm to its group, and from a group to its legs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::alarms::{AlarmSettings, Group, Mode, check_ttl};
use crate::events::lenient;
use crate::events::{Alarm, DestinationName, Invalid, Priority, ReceiverName, Span};

/// It takes the alarms that match each of its lists that is given. The first such route counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// Patterns for the alarm's `signalCode`.
    #[serde(default, deserialize_with = "lenient::texts")]
    signal_code: Option<Vec<String>>,
    /// Patterns for the alarm's `senderId`.
    #[serde(default, alias = "sender_id", deserialize_with = "lenient::texts")]
    sender: Option<Vec<String>>,
    /// Patterns for the alarm's `criteriaIndex`.
    #[serde(default, alias = "criteria_index", deserialize_with = "lenient::texts")]
    criteria: Option<Vec<String>>,
    /// The group that gets the matching alarms.
    #[serde(alias = "destination_group")]
    group: DestinationName,
    /// Replaces the group's priority.
    priority: Option<Priority>,
    /// Replaces the group's TTL.
    ttl: Option<Span>,
}

impl Route {
    pub(super) fn validate(&self, settings: &AlarmSettings) -> Result<(), Invalid> {
        let mut lists = [&self.signal_code, &self.sender, &self.criteria].into_iter().flatten();
        if lists.any(|list| list.is_empty() || list.iter().any(String::is_empty)) {
            return Err(Invalid::new(
                "an empty list or text matches no alarm; leave the key out to match all",
            ));
        }
        settings.check_group(&self.group).and(check_ttl(self.ttl))
    }

    fn matches(&self, alarm: &Alarm) -> bool {
        let is_like = |pattern: &String, text: &str| {
            pattern.eq_ignore_ascii_case(text)
                || (pattern.contains(['*', '?'])
                    && WildMatch::new_case_insensitive(pattern).matches(text))
        };
        let has = |list: &Option<Vec<String>>, text: Option<&str>| {
            list.as_ref().is_none_or(|list| {
                text.is_some_and(|text| list.iter().any(|pattern| is_like(pattern, text)))
            })
        };
        has(&self.signal_code, Some(&alarm.signal_code))
            && has(&self.sender, Some(&alarm.sender_id))
            && has(&self.criteria, alarm.criteria_index.map(|index| index.to_string()).as_deref())
    }
}

/// Receivers in the order of preference, of which one must take the alarm.
pub type Leg = Arc<[ReceiverName]>;

#[derive(Debug, Default)]
pub struct Plan {
    pub own: Vec<Leg>,
    pub escalation: Vec<Leg>,
    pub rounds: u32,
}

impl AlarmSettings {
    /// The group, the priority and the TTL. A group that the alarm names beats its route's.
    pub fn route(&self, alarm: &Alarm) -> (Option<DestinationName>, Priority, Span) {
        let route = self.route.iter().find(|route| route.matches(alarm));
        let named = alarm.destination_group.as_ref().and_then(|name| self.group(name));
        let group = named.or_else(|| self.group(&route?.group));
        let (mut priority, mut ttl) =
            route.map_or((None, None), |route| (route.priority, route.ttl));
        let own_priority = group.and_then(|group| group.priority).unwrap_or_default();
        let own_ttl = group.and_then(|group| group.ttl).unwrap_or(self.ttl);
        // The route to another group may make it more pressing, and never less.
        if route.zip(group).is_some_and(|(route, group)| route.group != group.name) {
            priority.take_if(|priority| *priority > own_priority);
            ttl.take_if(|ttl| *ttl > own_ttl);
        }
        let ttl = alarm.ttl_ms.map(|ms| Span::from_millis(ms as i64)).or(ttl).unwrap_or(own_ttl);
        (group.map(|group| group.name.clone()), priority.unwrap_or(own_priority), ttl)
    }

    pub fn plan(&self, group: Option<&Group>) -> Plan {
        let legs = |names: &[ReceiverName], mode| match mode {
            Mode::All => names.chunks(1).map(Leg::from).collect(),
            Mode::Failover => names.chunks(usize::MAX).map(Leg::from).collect(),
        };
        let last_resort = legs(&self.escalate_to, Mode::Failover);
        let Some(group) = group else {
            return Plan { own: Vec::new(), escalation: last_resort, rounds: 0 };
        };
        Plan {
            own: legs(&group.receivers, group.mode),
            escalation: if group.escalate_to.is_empty() {
                last_resort
            } else {
                legs(&group.escalate_to, group.mode)
            },
            rounds: group.rounds.map_or(1, u32::from),
        }
    }
}
