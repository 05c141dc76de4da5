//! The `[alarms]` section of the configuration, and the routing of an alarm to a group of
//! receivers.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::receiver::Receiver;
use super::route::Route;
use super::secret::Secret;
use super::validation::{InvalidSetting, check_ttl};
use crate::domain::spelling::nearest;
use crate::events::{Alarm, DestinationName, Invalid, Priority, ReceiverName, Span, Topic, limits};

/// `[alarms]`: who gets which alarms, and how long Weir tries to deliver them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct AlarmSettings {
    /// The deadline of an alarm, unless the alarm, its route or its group sets one. From 1ms to
    /// 24h.
    pub ttl: Span,
    /// The receivers, tried in order, of escalated alarms that have no route, or whose group has no
    /// `escalate_to`.
    pub escalate_to: Vec<ReceiverName>,
    /// How long after an alarm's end a resend is still dropped; at least until its TTL is over.
    /// Keep it short if senders reuse their message ids.
    pub remember: Span,
    /// How long after its escalation an alarm is abandoned.
    pub give_up_after: Span,
    /// The most undelivered alarms of each priority in one shard, if `memory.limit` allows as many.
    /// One group gets three quarters of them, and its further alarms wait in Kafka.
    #[cfg_attr(test, schema(value_type = u32))]
    pub max_alarms: NonZeroU32,
    /// A webhook or a topic that accepts alarms. Give either `url` or `topic`, unless the format
    /// is `pagerduty`.
    pub receiver: Vec<Receiver>,
    /// A list of receivers, and how to use them.
    pub group: Vec<Group>,
    /// Assigns alarms to a group. The first route that matches counts. Each of `signal_code`,
    /// `sender` and `criteria` is one pattern or a list, in any case, and matches all alarms if it
    /// is left out.
    pub route: Vec<Route>,
}

impl Default for AlarmSettings {
    fn default() -> Self {
        Self {
            ttl: Span::from_secs(30),
            escalate_to: Vec::new(),
            remember: Span::from_secs(600),
            give_up_after: Span::from_secs(86_400),
            max_alarms: const { NonZeroU32::new(200_000).unwrap() },
            receiver: Vec::new(),
            group: Vec::new(),
            route: Vec::new(),
        }
    }
}

string_enum! {
    /// Which of a group's receivers must take an alarm.
    #[derive(Default)]
    pub enum GroupMode as "mode" {
        /// The receivers are tried in order until one takes the alarm.
        #[default]
        Failover = "failover" | "fail-over",
        /// Every receiver must take the alarm.
        All = "all",
    }
}

/// `[[alarms.group]]`: the receivers that get an alarm together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// The name by which routes, rules and alarms refer to it.
    pub name: DestinationName,
    /// Up to 32 receivers, in the order of preference.
    pub receivers: Vec<ReceiverName>,
    /// `failover` delivers to the first receiver that accepts the alarm, and `all` to each of them.
    #[serde(default)]
    pub mode: GroupMode,
    /// How many times its TTL an alarm gets before it is escalated. The default is 1.
    #[cfg_attr(test, schema(value_type = Option<u32>))]
    pub rounds: Option<NonZeroU32>,
    /// Further receivers for an escalated alarm, used in the same mode. The default is
    /// `alarms.escalate_to`.
    #[serde(default)]
    pub escalate_to: Vec<ReceiverName>,
    /// Urgent alarms have their own queue, and so pass any backlog of normal ones. The default is
    /// `normal`.
    pub priority: Option<Priority>,
    /// Replaces `alarms.ttl` for this group.
    pub ttl: Option<Span>,
}

fn unknown_name<'a>(table: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Invalid {
    let hint = nearest(name, known)
        .map_or(String::new(), |(meant, _)| format!("; the nearest is {meant:?}"));
    Invalid::new(format!("no [[alarms.{table}]] is named {name:?}{hint}"))
}

impl AlarmSettings {
    pub fn receiver(&self, name: &str) -> Option<&Receiver> {
        self.receiver.iter().find(|receiver| receiver.name.as_str() == name)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.group.iter().find(|group| group.name.as_str() == name)
    }

    /// Returns an alarm's group, priority and TTL. If the alarm names a configured group, that
    /// group is used in place of the route's group.
    pub fn route(&self, alarm: &Alarm) -> (Option<DestinationName>, Priority, Span) {
        let route = self.route.iter().find(|route| route.matches(alarm));
        let named = alarm.destination_group.as_ref().and_then(|name| self.group(name));
        let group = named.or_else(|| self.group(&route?.group));
        let (mut priority, mut ttl) =
            route.map_or((None, None), |route| (route.priority, route.ttl));
        let own_priority = group.and_then(|group| group.priority).unwrap_or_default();
        let own_ttl = group.and_then(|group| group.ttl).unwrap_or(self.ttl);
        // A route to another group may make the alarm more urgent or shorten its TTL, but not the
        // reverse. `Priority` sorts the most urgent first.
        if route.zip(group).is_some_and(|(route, group)| route.group != group.name) {
            priority.take_if(|priority| *priority > own_priority);
            ttl.take_if(|ttl| *ttl > own_ttl);
        }
        let ttl = alarm.ttl_ms.map(|ms| Span::from_millis(ms as i64)).or(ttl).unwrap_or(own_ttl);
        (group.map(|group| group.name.clone()), priority.unwrap_or(own_priority), ttl)
    }

    /// Returns the topic to which Weir sends these alarms as one record.
    pub fn input_topic(&self, alarms: &[Alarm]) -> Topic {
        let is_urgent = alarms.iter().any(|alarm| self.route(alarm).1 == Priority::Urgent);
        if is_urgent { Topic::UrgentAlarms } else { Topic::Alarms }
    }

    /// Returns the receivers that a group's alarms can reach, and that are told when an alert ends.
    /// One in the standard format is not, because it would take the end for a further alarm.
    pub fn receivers_of_ends(&self, group: &str) -> Vec<ReceiverName> {
        let Some(group) = self.group(group) else { return Vec::new() };
        let escalation =
            if group.escalate_to.is_empty() { &self.escalate_to } else { &group.escalate_to };
        let is_reached = |name| group.receivers.contains(name) || escalation.contains(name);
        let told = self.receiver.iter().filter(|one| !one.is_standard() && is_reached(&one.name));
        told.map(|one| one.name.clone()).collect()
    }

    pub fn check_group(&self, name: &str) -> Result<(), Invalid> {
        self.group(name).map(drop).ok_or_else(|| {
            unknown_name("group", name, self.group.iter().map(|group| group.name.as_str()))
        })
    }

    /// Returns a receiver, or an error that suggests the nearest name.
    pub fn known_receiver(&self, name: &str) -> Result<&Receiver, Invalid> {
        self.receiver(name).ok_or_else(|| {
            unknown_name("receiver", name, self.receiver.iter().map(|one| one.name.as_str()))
        })
    }

    pub fn check_receivers(&self, names: &[ReceiverName]) -> Result<(), Invalid> {
        limits::at_most("receivers in one list", names.len(), 32)?;
        for (index, name) in names.iter().enumerate() {
            self.known_receiver(name)?;
            if names[..index].contains(name) {
                return Err(Invalid::new(format!("the receiver {name:?} is listed twice")));
            }
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let taken = |name: &str| Err(Invalid::new(format!("the name {name:?} is taken")));
        check_ttl(Some(self.ttl)).map_err(InvalidSetting::at(&[&"ttl"]))?;
        self.check_receivers(&self.escalate_to).map_err(InvalidSetting::at(&[&"escalate_to"]))?;
        for (index, one) in self.receiver.iter().enumerate() {
            let is_taken = self.receiver[..index].iter().any(|other| other.name == one.name);
            if is_taken { taken(&one.name) } else { one.validate() }
                .map_err(InvalidSetting::at(&[&"receiver", &index]))?;
        }
        for (index, one) in self.group.iter().enumerate() {
            let checked = if self.group[..index].iter().any(|other| other.name == one.name) {
                taken(&one.name)
            } else if one.receivers.is_empty() {
                Err(Invalid::new(
                    "receivers is empty, so no alarm of this group could be delivered",
                ))
            } else {
                self.check_receivers(&one.receivers)
                    .and(self.check_receivers(&one.escalate_to))
                    .and(check_ttl(one.ttl))
            };
            checked.map_err(InvalidSetting::at(&[&"group", &index]))?;
        }
        self.route.iter().enumerate().try_for_each(|(index, route)| {
            route
                .check_patterns()
                .and(self.check_group(&route.group))
                .and(check_ttl(route.ttl))
                .map_err(InvalidSetting::at(&[&"route", &index]))
        })
    }

    /// Returns a copy without secrets, which is safe to store in Kafka.
    pub fn without_secrets(&self) -> Self {
        let receiver = self.receiver.iter().map(Receiver::without_secrets).collect();
        Self { receiver, ..self.clone() }
    }

    /// Returns every secret, each with the path of keys to its table.
    pub fn secrets(&mut self) -> impl Iterator<Item = ([String; 2], &mut Secret)> {
        self.receiver.iter_mut().enumerate().flat_map(|(index, one)| {
            one.secret
                .iter_mut()
                .chain(&mut one.previous_secret)
                .chain(&mut one.url)
                .chain(&mut one.routing_key)
                .chain(one.headers.values_mut())
                .map(move |secret| (["receiver".into(), index.to_string()], secret))
        })
    }
}
