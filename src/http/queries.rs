//! What routes are asked. An unknown parameter is refused, since ignoring it would select more
//! than was meant.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use crate::domain::alarms::{AlarmState, AlarmView};
use crate::events::{
    DependencyName, DestinationName, Invalid, LetterFilter, LetterId, LetterState, MessageId,
    Millis, Priority, ReceiverName, SenderId, ServiceName, SignalCode, TimeRange, limits,
};

/// A query string, whose faults are problem details.
pub(super) struct Asked<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Asked<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|error| query_error(&error.body_text()))?.0))
    }
}

/// Rewords what the deserializer says of a query string, keeping the name of the parameter.
fn query_error(text: &str) -> Invalid {
    let mut cause = text.trim_start_matches("Failed to deserialize query string: ").to_owned();
    for (raw, plain) in [
        ("invalid digit found in string", "give a whole number, in digits only"),
        ("cannot parse integer from empty string", "it is empty; give a whole number"),
        ("number too large to fit in target type", "the number is too large"),
        ("provided string was not `true` or `false`", "give true or false"),
    ] {
        cause = cause.replace(raw, plain);
    }
    Invalid::new(cause)
}

/// Whether a filter lets a value pass. One that is not given does.
pub(super) fn allows<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == value)
}

/// The same, for a value that may be missing.
pub(super) fn allows_some<T: PartialEq>(wanted: &Option<T>, value: &Option<T>) -> bool {
    wanted.is_none() || wanted == value
}

/// Text that is not empty, without the space around it.
#[derive(Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub(super) struct Term(pub String);

impl TryFrom<String> for Term {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        limits::at_most("bytes", text.len(), 2 * limits::NAME_BYTES)?;
        match text.trim() {
            "" => Err(Invalid::new("it is empty; leave the parameter out to select everything")),
            text => Ok(Self(text.to_owned())),
        }
    }
}

/// Words that must all occur, in any case.
pub(super) struct Search(Vec<String>);

impl Search {
    pub fn new(asked: &Option<Term>) -> Self {
        let words = asked.iter().flat_map(|Term(text)| text.split_whitespace());
        Self(words.map(str::to_lowercase).collect())
    }

    pub fn finds(&self, texts: &[&str]) -> bool {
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
    pub service: Option<ServiceName>,
    /// Without it, those that are parked or waiting.
    pub state: Option<LetterState>,
    pub target: Option<DependencyName>,
    /// One such as 503, a class such as `5xx`, or `none` for no answer.
    pub status: Option<String>,
    /// An id or a correlation id. Without `state`, it finds settled letters too.
    pub id: Option<String>,
    /// The `row` of one of the summary's groups.
    pub row: Option<String>,
    pub error: Option<String>,
    /// Each a time, or a duration back from now.
    pub since: Option<String>,
    pub until: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

impl LetterQuery {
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
    pub service: Option<ServiceName>,
}

/// These are no part of the path, where clients and proxies would resolve an id such as `..`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LetterName {
    pub service: ServiceName,
    pub id: LetterId,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AlarmQuery {
    pub state: Option<AlarmState>,
    /// Whether it has been escalated, whatever came of it.
    pub escalated: Option<bool>,
    pub priority: Option<Priority>,
    #[serde(alias = "message_id")]
    pub message_id: Option<MessageId>,
    #[serde(alias = "sender_id")]
    pub sender_id: Option<SenderId>,
    /// In any case, as routes match it.
    #[serde(alias = "signal_code")]
    pub signal_code: Option<SignalCode>,
    #[serde(alias = "destination_group")]
    pub destination_group: Option<DestinationName>,
    /// One that has been tried.
    pub receiver: Option<ReceiverName>,
    /// Each a time, or a duration back from now.
    pub since: Option<String>,
    pub until: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

impl AlarmQuery {
    pub(super) fn test(&self, now: Millis) -> Result<impl Fn(&AlarmView) -> bool, Invalid> {
        let [since, until] = TimeRange::bounds(self.since.as_deref(), self.until.as_deref(), now)?;
        Ok(move |AlarmView { notice, state, receivers, .. }: &AlarmView| {
            let is_code = |code: &SignalCode| code.eq_ignore_ascii_case(&notice.signal_code);
            let was_tried = |name: &ReceiverName| receivers.iter().any(|one| one.receiver == *name);
            allows(&self.state, state)
                && allows(&self.escalated, &notice.escalated)
                && allows(&self.priority, &notice.priority)
                && allows(&self.message_id, &notice.message_id)
                && allows(&self.sender_id, &notice.sender_id)
                && allows_some(&self.destination_group, &notice.destination_group)
                && self.signal_code.as_ref().is_none_or(is_code)
                && self.receiver.as_ref().is_none_or(was_tried)
                && since.is_none_or(|since| notice.received_at >= since)
                && until.is_none_or(|until| notice.received_at < until)
        })
    }
}
