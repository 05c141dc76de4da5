//! The query parameters that the server and the CLI share, and the filters that they stand for.
//!
//! An unknown parameter is rejected, since ignoring it would select more than the caller meant.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::alarms::AlarmView;
use crate::domain::alarms::AlarmState;
use crate::events::{Decision, GroupName, QueueName};
use crate::events::{
    DependencyName, DestinationName, Invalid, LetterFilter, LetterId, LetterState, MessageId,
    Millis, Priority, ReceiverName, SenderId, ServiceName, SignalCode, TimeRange, limits,
};

/// The most rows in one page of a list.
pub const MAX_PAGE_ROWS: usize = 1_000;

/// Returns whether a value passes a filter. Every value passes a filter that is not given.
pub fn passes<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == value)
}

/// Like [`passes`], for a value that may be missing.
pub fn passes_optional<T: PartialEq>(wanted: &Option<T>, value: &Option<T>) -> bool {
    wanted.is_none() || wanted == value
}

/// Text that is not blank, with the whitespace around it removed.
#[derive(Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct NonBlank(pub String);

impl TryFrom<String> for NonBlank {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        limits::at_most("bytes", text.len(), 2 * limits::NAME_BYTES)?;
        match text.trim() {
            "" => Err(Invalid::new("it is empty; leave the parameter out to select everything")),
            text => Ok(Self(text.to_owned())),
        }
    }
}

/// A search for words that must all occur, ignoring case.
pub struct WordSearch(Vec<String>);

impl WordSearch {
    pub fn new(query: &Option<NonBlank>) -> Self {
        let words = query.iter().flat_map(|NonBlank(text)| text.split_whitespace());
        Self(words.map(str::to_lowercase).collect())
    }

    /// Returns whether each word occurs in at least one of `texts`. An empty search matches all.
    pub fn matches(&self, texts: &[&str]) -> bool {
        self.0.is_empty() || {
            let all = texts.join("\n").to_lowercase();
            self.0.iter().all(|word| all.contains(word))
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LetterQuery {
    /// Only this service's letters.
    pub service: Option<ServiceName>,
    /// Only letters in this state. The default is parked and waiting ones.
    pub state: Option<LetterState>,
    /// Only letters for this target.
    pub target: Option<DependencyName>,
    /// The HTTP status of the last failure: a code such as 503, a class such as `5xx`, or `none`
    /// for no response.
    pub status: Option<String>,
    /// A letter's id or correlation id. Without `state`, this finds settled letters too.
    pub id: Option<String>,
    /// The `row` of one of the summary's groups.
    pub row: Option<String>,
    /// Text that the last error or exception must contain.
    pub error: Option<String>,
    /// The start of the range: a time, or a duration back from now such as `2h`.
    pub since: Option<String>,
    /// The end of the range, in the same form as `since`.
    pub until: Option<String>,
    /// The most rows to return, from 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the previous page. Repeat the same filters with it.
    pub cursor: Option<String>,
}

impl LetterQuery {
    /// Validates the query, and resolves a relative time such as `2h` against `now`.
    pub fn filter(&self, now: Millis) -> Result<LetterFilter, Invalid> {
        let text = |field: &str, text: &Option<String>| match text.as_deref().map(str::trim) {
            Some("") => Err(Invalid::new("empty text would select everything").at(field)),
            text => Ok(text.map(str::to_owned)),
        };
        let status = self.status.as_deref().map(str::parse).transpose();
        let [since, until] = TimeRange::bounds(self.since.as_deref(), self.until.as_deref(), now)?;
        Ok(LetterFilter {
            state: self.state,
            target: self.target.clone(),
            status: status.map_err(|error: Invalid| error.at("status"))?,
            id: text("id", &self.id)?,
            row: text("row", &self.row)?,
            error: text("error", &self.error)?,
            since,
            until,
        })
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SummaryQuery {
    /// Only this service's letters.
    pub service: Option<ServiceName>,
}

/// Names one letter. It is a query, because clients and proxies would resolve an id such as `..` in
/// a path.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LetterName {
    /// The letter's service.
    pub service: ServiceName,
    /// The letter's id.
    pub id: LetterId,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AlarmQuery {
    /// Only alarms that are in this state now.
    pub state: Option<AlarmState>,
    /// Whether the alarm was ever escalated, even if it has been delivered since.
    pub escalated: Option<bool>,
    /// Only alarms of this priority.
    pub priority: Option<Priority>,
    /// Only alarms with this message id.
    #[serde(alias = "message_id")]
    pub message_id: Option<MessageId>,
    /// Only this sender's alarms.
    #[serde(alias = "sender_id")]
    pub sender_id: Option<SenderId>,
    /// Only alarms with this signal code, ignoring case.
    #[serde(alias = "signal_code")]
    pub signal_code: Option<SignalCode>,
    /// Only alarms for this destination group.
    #[serde(alias = "destination_group")]
    pub destination_group: Option<DestinationName>,
    /// Only alarms for which this receiver has been tried.
    pub receiver: Option<ReceiverName>,
    /// The start of the range: a time, or a duration back from now such as `2h`.
    pub since: Option<String>,
    /// The end of the range, in the same form as `since`.
    pub until: Option<String>,
    /// The most rows to return, from 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the previous page. Repeat the same filters with it.
    pub cursor: Option<String>,
}

impl AlarmQuery {
    pub fn predicate(&self, now: Millis) -> Result<impl Fn(&AlarmView) -> bool, Invalid> {
        let [since, until] = TimeRange::bounds(self.since.as_deref(), self.until.as_deref(), now)?;
        Ok(move |AlarmView { notice, state, receivers, .. }: &AlarmView| {
            let is_code = |code: &SignalCode| code.eq_ignore_ascii_case(&notice.signal_code);
            let was_tried = |name: &ReceiverName| receivers.iter().any(|one| one.receiver == *name);
            passes(&self.state, state)
                && passes(&self.escalated, &notice.escalated)
                && passes(&self.priority, &notice.priority)
                && passes(&self.message_id, &notice.message_id)
                && passes(&self.sender_id, &notice.sender_id)
                && passes_optional(&self.destination_group, &notice.destination_group)
                && self.signal_code.as_ref().is_none_or(is_code)
                && self.receiver.as_ref().is_none_or(was_tried)
                && since.is_none_or(|since| notice.received_at >= since)
                && until.is_none_or(|until| notice.received_at < until)
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DecisionQuery {
    /// Only decisions about this service.
    service: Option<ServiceName>,
    /// Only decisions about services whose name contains this text, ignoring case.
    #[serde(alias = "service_contains")]
    service_contains: Option<NonBlank>,
    /// Only decisions about this queue.
    queue: Option<QueueName>,
    /// Only the alerts of rules that watch this consumer group.
    group: Option<GroupName>,
    /// Only the decisions that the override with this id caused.
    #[serde(alias = "override_id")]
    override_id: Option<NonBlank>,
    /// Who decided: `override`, `autoscale`, `default`, `rule:NAME`, `schedule:NAME`, or `rule` or
    /// `schedule` for any.
    source: Option<NonBlank>,
    /// Only these commands, separated by commas.
    command: Option<NonBlank>,
    /// Whether the decision changed anything.
    changed: Option<bool>,
    /// Words that must occur in the service, queue, group, rule, source, reason or `by`.
    q: Option<NonBlank>,
    /// The start of the range: a time, or a duration back from now such as `2h`.
    pub since: Option<String>,
    /// The end of the range, in the same form as `since`.
    pub until: Option<String>,
    /// The most rows to return, from 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the previous page. Repeat the same filters with it.
    pub cursor: Option<String>,
}

impl DecisionQuery {
    pub fn predicate(self) -> impl Fn(&Decision) -> bool {
        let (search, id) = (WordSearch::new(&self.q), self.override_id.map(|NonBlank(id)| id));
        let service_part = WordSearch::new(&self.service_contains);
        move |one: &Decision| {
            let written_source = one.source.to_string();
            let is_source = |NonBlank(source): &NonBlank| {
                let kind = written_source.split(':').next().unwrap_or_default();
                source.eq_ignore_ascii_case(&written_source) || source.eq_ignore_ascii_case(kind)
            };
            let is_command = |NonBlank(commands): &NonBlank| {
                commands
                    .split(',')
                    .any(|word| word.trim().eq_ignore_ascii_case(one.command.as_str()))
            };
            let names = [one.service.as_deref(), one.queue.as_deref(), one.rule.as_deref()];
            let [service, queue, rule] = names.map(Option::unwrap_or_default);
            let [by, group] =
                [one.by.as_deref(), one.group.as_deref()].map(Option::unwrap_or_default);
            passes_optional(&self.service, &one.service)
                && passes_optional(&self.group, &one.group)
                && service_part.matches(&[service])
                && passes_optional(&self.queue, &one.queue)
                && passes_optional(&id, &one.override_id)
                && passes(&self.changed, &one.changed)
                && self.source.as_ref().is_none_or(is_source)
                && self.command.as_ref().is_none_or(is_command)
                && search.matches(&[service, queue, group, rule, &written_source, &one.reason, by])
        }
    }
}
