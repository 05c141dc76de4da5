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
    /// Unless the alarm, its route or its group says otherwise.
    pub ttl: Span,
    /// For alarms with no route, and for groups that name nobody.
    pub escalate_to: Vec<ReceiverName>,
    /// How long after its end an alarm's resend is known as one.
    pub remember: Span,
    /// How long an escalated alarm is still tried.
    pub give_up_after: Span,
    /// Alarms that one shard holds undelivered, and as many that have ended.
    pub max_alarms: NonZeroU32,
    pub receiver: Vec<Receiver>,
    pub group: Vec<Group>,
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
    pub name: ReceiverName,
    /// For a chat hook, the URL itself is the credential.
    pub url: Option<Secret>,
    pub topic: Option<String>,
    pub secret: Option<Secret>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    #[serde(default = "Receiver::timeout")]
    pub timeout: Span,
    /// Deliveries under way, for each priority.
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
    pub name: DestinationName,
    pub receivers: Vec<ReceiverName>,
    #[serde(default)]
    pub mode: Mode,
    /// How many times its TTL an alarm gets before it is escalated.
    pub rounds: Option<NonZeroU32>,
    #[serde(default)]
    pub escalate_to: Vec<ReceiverName>,
    pub priority: Option<Priority>,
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
