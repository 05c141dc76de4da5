//! The words of a message to a receiver: its title, its lines, and its link to the console.
//!
//! A message is about a *notification*, which says that alerts have started or ended, or about a
//! device's alarm. A device's alarm is worded as one alert that starts and has no end.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::domain::delivery::notification::{
    Alert, Audience, Notification, NotificationKind, url_encode,
};
use crate::domain::delivery::text::abbreviate;
use crate::events::{Labels, Millis, Notice};

/// The lines about the alerts have at most this many bytes. With the title, the condition and the
/// link, that stays near the 4,000 characters that Slack recommends, and far below the 28 KB that
/// Teams takes.
const MAX_LINES_BYTES: usize = 3_000;
/// Teams takes about 80 more bytes for each line.
const MAX_LINES: usize = 100;
const MAX_TITLE_BYTES: usize = 250;
const MAX_CONDITION_BYTES: usize = 400;
const MAX_SUBJECT_BYTES: usize = 300;
const MAX_DETAILS_BYTES: usize = 2_200;

/// Where and when a message is sent.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// The URL at which people reach the console.
    pub console: &'a str,
    /// The prefix of Weir's topics, which tells two installations apart.
    pub installation: &'a str,
    pub now: Millis,
}

pub struct Message<'a> {
    /// The alarm as a receiver gets it. A notification is delivered as an alarm, so it has one too.
    pub notice: Notice,
    /// `None` for a device's alarm.
    pub notification: Option<Arc<Notification>>,
    pub origin: Origin<'a>,
}

impl Message<'_> {
    /// Returns the notification, or a device's alarm in the shape of one.
    pub(super) fn content(&self) -> Arc<Notification> {
        self.notification.clone().unwrap_or_else(|| Arc::new(of_device(&self.notice)))
    }

    pub(super) fn title(&self) -> String {
        let Notice { signal_code, sender_id, escalated, .. } = &self.notice;
        let title = match &self.notification {
            Some(notification) => title(notification),
            None if *escalated => format!("Escalated alarm {signal_code} from {sender_id}"),
            None => format!("Alarm {signal_code} from {sender_id}"),
        };
        one_line(&title, MAX_TITLE_BYTES)
    }

    /// Returns the lines below the title.
    pub(super) fn lines(&self) -> Vec<String> {
        lines(&self.content())
    }

    /// Returns the title, the lines and the link as plain text.
    pub(super) fn text(&self) -> String {
        [vec![self.title()], self.lines(), vec![self.url()]].concat().join("\n")
    }

    pub(super) fn url(&self) -> String {
        let content = self.content();
        match &content.alerts[..] {
            [only] => self.url_of(only, &content),
            _ => self.page_url(&content.page),
        }
    }

    /// Returns the link to the page of an alert's service or group.
    pub(super) fn url_of(&self, alert: &Alert, content: &Notification) -> String {
        self.page_url(&match (&alert.service, &alert.queue, &alert.group) {
            (.., Some(group)) => format!("groups/{}", url_encode(group)),
            (Some(service), Some(queue), _) => {
                format!("services/{}?queue={}", url_encode(service), url_encode(queue))
            }
            (Some(service), ..) => format!("services/{}", url_encode(service)),
            _ => content.page.clone(),
        })
    }

    fn page_url(&self, page: &str) -> String {
        format!("{}/#/{page}", self.origin.console.trim_end_matches('/'))
    }

    /// Returns the fields of a notification in the standard format, which a template reads too.
    pub(super) fn fields(&self) -> Value {
        let content = self.content();
        let (status, remaining) = match content.kind {
            NotificationKind::End { remaining } => ("resolved", remaining),
            NotificationKind::Start | NotificationKind::Repeat => ("firing", 0),
        };
        let added = [
            ("status", json!(status)),
            ("incident", json!(content.incident())),
            ("remaining", json!(remaining)),
            ("title", json!(self.title())),
            ("message", json!(self.text())),
            ("condition", json!(content.condition)),
            ("url", json!(self.url())),
            ("alerts", json!(content.alerts)),
        ];
        let mut fields = json!(self.notice);
        added.into_iter().for_each(|(name, value)| fields[name] = value);
        fields
    }
}

/// Words a device's alarm as one alert. `criteria_index` says which of the device's own criteria
/// for raising an alarm was met.
fn of_device(notice: &Notice) -> Notification {
    let labels = [
        ("alarm_id", Some(notice.alarm_id.clone())),
        ("sender", Some(notice.sender_id.to_string())),
        ("criteria", notice.criteria_index.map(|index| index.to_string())),
        ("destination_group", notice.destination_group.as_ref().map(ToString::to_string)),
    ];
    let labels = labels.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    let criteria = notice.criteria_index.map(|index| ("criteriaIndex".into(), index.into()));
    let alert = Alert {
        name: notice.signal_code.to_string(),
        labels: Labels::from_iter(labels),
        values: criteria.into_iter().collect(),
        note: notice.text.clone().unwrap_or_default(),
        since: notice.received_at,
        incident: notice.alarm_id.clone(),
        ..Alert::default()
    };
    Notification {
        kind: NotificationKind::Start,
        audience: Audience::Group(Vec::new()),
        cause: String::new(),
        condition: String::new(),
        page: format!("alarms/{}", url_encode(&notice.alarm_id)),
        alerts: vec![alert],
    }
}

/// Returns a title such as `Firing: db-down for 60 services`.
pub fn title(notification: &Notification) -> String {
    let alerts = &notification.alerts;
    let names = BTreeSet::from_iter(alerts.iter().map(|alert| &*alert.name));
    let first = names.first().copied().unwrap_or_default();
    let what = match names.len() {
        0 | 1 => first.to_owned(),
        2 => Vec::from_iter(names).join(" and "),
        count => format!("{first} and {} other rules", count - 1),
    };
    let all = |has: fn(&Alert) -> bool| alerts.iter().all(has);
    let subjects = match alerts.len() {
        1 => alerts[0].subject().map(|subject| format!(" for {subject}")).unwrap_or_default(),
        count if all(|it| it.group.is_some()) => format!(" for {count} groups"),
        count if all(|it| it.queue.is_some()) => format!(" for {count} queues"),
        count if all(|it| it.service.is_some() && it.queue.is_none()) => {
            format!(" for {count} services")
        }
        count => format!(", {count} alerts"),
    };
    match notification.kind {
        NotificationKind::End { remaining: 0 } => format!("Resolved: {what}{subjects}"),
        NotificationKind::End { remaining } => {
            format!("Resolved: {what}{subjects} ({remaining} still firing)")
        }
        NotificationKind::Start | NotificationKind::Repeat => format!("Firing: {what}{subjects}"),
    }
}

/// Returns the condition, and a line for each alert. Alerts that have the same values and note
/// share a line. The last line counts the alerts for which there was no room.
pub fn lines(notification: &Notification) -> Vec<String> {
    let alerts = &notification.alerts;
    let has_several_names = alerts.iter().any(|alert| alert.name != alerts[0].name);
    let (mut listed, mut bytes, mut left_out) = (Vec::<(Vec<String>, String)>::new(), 0, 0);
    for (index, alert) in alerts.iter().enumerate() {
        let subject = alert.subject().map(|subject| {
            let rule = if has_several_names { format!(" ({})", alert.name) } else { String::new() };
            one_line(&(subject + &rule), MAX_SUBJECT_BYTES)
        });
        let details = details(alert);
        let same = listed.iter().position(|(_, other)| *other == details);
        bytes += subject.as_ref().map_or(0, String::len) + same.map_or(details.len(), |_| 0) + 3;
        match same {
            _ if bytes > MAX_LINES_BYTES || listed.len() == MAX_LINES => {
                left_out = alerts.len() - index;
                break;
            }
            Some(line) => listed[line].0.extend(subject),
            None => listed.push((Vec::from_iter(subject), details)),
        }
    }
    let condition = Some(&notification.condition).filter(|text| !text.is_empty());
    let condition = condition.map(|it| format!("When: {}", one_line(it, MAX_CONDITION_BYTES)));
    let listed = listed.into_iter().map(|(subjects, details)| match subjects.join(", ") {
        subjects if subjects.is_empty() => details,
        subjects => format!("{subjects}: {details}"),
    });
    let more = (left_out > 0).then(|| format!("and {left_out} more"));
    condition.into_iter().chain(listed).chain(more).filter(|line| !line.is_empty()).collect()
}

/// Returns an alert's values and note, as in `lag = 1200; Weir paused consumption`.
pub(super) fn details(alert: &Alert) -> String {
    let values = abbreviate(&Alert::describe_values(&alert.values), MAX_DETAILS_BYTES / 2);
    let details = match &alert.note {
        note if values.is_empty() => note.clone(),
        note if note.is_empty() => values,
        note if alert.ended_at.is_some() => format!("{note} (it fired with {values})"),
        note => format!("{values}; {note}"),
    };
    one_line(&details, MAX_DETAILS_BYTES)
}

/// Shortens a text and takes its line breaks out, so that no name can pose as a line of Weir's.
fn one_line(text: &str, bytes: usize) -> String {
    abbreviate(text, bytes).replace(char::is_control, " ")
}
