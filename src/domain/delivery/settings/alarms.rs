//! `[alarms]`

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

use super::route::Route;
use crate::domain::delivery::{InvalidSetting, Secret, check_header_names};
use crate::domain::probe::http_url;
use crate::domain::spelling::nearest;
use crate::events::{DestinationName, Invalid, Priority, ReceiverName, Span, check_topic, limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The most undelivered alarms in one shard, and also the most ended ones that it remembers.
    pub max_alarms: NonZeroU32,
    /// A webhook or a topic that accepts alarms. Give either `url` or `topic`.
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

/// `[[alarms.receiver]]`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// The name by which groups and rules refer to it.
    pub name: ReceiverName,
    /// The URL to which Weir posts alarms.
    pub url: Option<Secret>,
    /// The topic to which Weir writes alarms.
    pub topic: Option<String>,
    /// The key that signs deliveries: `whsec_` followed by base64. Without it, deliveries are
    /// unsigned.
    pub secret: Option<Secret>,
    /// Further headers for each delivery.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The limit for one attempt, from 10ms to 5m.
    #[serde(default = "Receiver::timeout")]
    pub timeout: Span,
    /// Deliveries in progress at once, over all nodes. Urgent and normal alarms each get this many.
    #[serde(default = "Receiver::concurrency")]
    pub concurrency: NonZeroU32,
}

words! {
    #[derive(Default)]
    pub enum Mode as "mode" {
        /// The first receiver that takes it.
        #[default]
        Failover = "failover" | "fail-over",
        All = "all",
    }
}

/// `[[alarms.group]]`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// The name by which routes, rules and alarms refer to it.
    pub name: DestinationName,
    /// Up to 32 receivers, in the order of preference.
    pub receivers: Vec<ReceiverName>,
    /// `failover` delivers to the first receiver that accepts the alarm, and `all` to each of them.
    #[serde(default)]
    pub mode: Mode,
    /// How many times its TTL an alarm gets before it is escalated. The default is 1.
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

impl Receiver {
    fn timeout() -> Span {
        Span::from_secs(5)
    }

    fn concurrency() -> NonZeroU32 {
        const { NonZeroU32::new(512).unwrap() }
    }

    /// The bytes that sign its deliveries.
    pub fn key(&self) -> Result<Option<Vec<u8>>, Invalid> {
        let decode = |secret: &Secret| {
            let text = secret.text().trim().trim_start_matches("whsec_").trim_end_matches('=');
            let key = BASE64_STANDARD_NO_PAD.decode(text).ok().filter(|key| !key.is_empty());
            key.ok_or_else(|| Invalid::new("secret is whsec_ and base64; make one with: echo whsec_$(openssl rand -base64 32)"))
        };
        self.secret.as_ref().map(decode).transpose()
    }

    /// The form that may be journaled.
    fn without_secrets(&self) -> Self {
        Self {
            url: self.url.as_ref().map(Secret::digest),
            secret: self.secret.as_ref().map(|_| Secret::default()),
            headers: self.headers.keys().map(|name| (name.clone(), Secret::default())).collect(),
            ..self.clone()
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_header_names(self.headers.keys())?;
        self.key()?;
        if !(10..=300_000).contains(&self.timeout.millis()) {
            return Err(Invalid::new("timeout is from 10ms to 5m"));
        }
        match (&self.url, &self.topic) {
            (None, Some(topic)) => check_topic(topic),
            (Some(url), None) => http_url(url.text()).map(drop).map_err(|error| error.at("url")),
            _ => Err(Invalid::new("a receiver has either a url or a topic")),
        }
    }
}

pub(super) fn check_ttl(ttl: Option<Span>) -> Result<(), Invalid> {
    match ttl {
        Some(ttl) if !(1..=limits::ALARM_TTL_MS).contains(&(ttl.millis() as u64)) => {
            Err(Invalid::new("ttl is from 1ms to 24h"))
        }
        _ => Ok(()),
    }
}

fn unknown<'a>(table: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Invalid {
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

    pub fn check_group(&self, name: &str) -> Result<(), Invalid> {
        self.group(name).map(drop).ok_or_else(|| {
            unknown("group", name, self.group.iter().map(|group| group.name.as_str()))
        })
    }

    pub fn check_receivers(&self, names: &[ReceiverName]) -> Result<(), Invalid> {
        limits::at_most("receivers in one list", names.len(), 32)?;
        for (index, name) in names.iter().enumerate() {
            self.receiver(name).ok_or_else(|| {
                unknown("receiver", name, self.receiver.iter().map(|one| one.name.as_str()))
            })?;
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
            route.validate(self).map_err(InvalidSetting::at(&[&"route", &index]))
        })
    }

    /// The form that may be journaled.
    pub fn without_secrets(&self) -> Self {
        let receiver = self.receiver.iter().map(Receiver::without_secrets).collect();
        Self { receiver, ..self.clone() }
    }

    /// Each with the keys that lead to its table.
    pub fn secrets(&mut self) -> impl Iterator<Item = ([String; 2], &mut Secret)> {
        self.receiver.iter_mut().enumerate().flat_map(|(index, one)| {
            one.secret
                .iter_mut()
                .chain(&mut one.url)
                .chain(one.headers.values_mut())
                .map(move |secret| (["receiver".into(), index.to_string()], secret))
        })
    }
}
