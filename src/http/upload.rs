//! Reads the body of a request that writes events, within the node's memory budget for uploads.
//!
//! A large body is left in its socket until there is memory for it, which slows its sender down.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{BodyDataStream, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;

use super::access::ownership::{Owned, check_owner};
use super::app::App;
use super::fair_share::{Requester, Share};
use super::problem::Problem;
use crate::api::responses::Receipts;
use crate::config::Caller;
use crate::domain::limits::Budget;
use crate::events::limits::RECORD_BYTES;
use crate::events::{Invalid, record_text_within, split_text};

/// A body up to this size never waits. It takes no more memory than its connection's own buffer.
const FREE_BYTES: usize = 64 << 10;
/// A sender that stops for this long is refused, so that others can have its memory.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A request body of at most `BYTES` that holds one event or an array of them.
pub struct Body<const BYTES: usize = RECORD_BYTES> {
    bytes: Vec<u8>,
    pub caller: Caller,
    /// The memory for the body and for what is made of it. A route keeps this until Kafka has the
    /// events.
    memory: Option<Share>,
}

impl<const BYTES: usize> FromRequest<Arc<App>> for Body<BYTES> {
    type Rejection = Problem;

    async fn from_request(mut request: Request, app: &Arc<App>) -> Result<Self, Problem> {
        // Memory is charged to the requester: the token, or else the IP address. The caller is the
        // token's identity and role, which the access check has put into the request.
        let requester = Requester::of(&request);
        let caller = request.extensions_mut().remove();
        let caller = caller.ok_or(Problem::forbidden("the caller is unknown"))?;
        let declared = HttpBody::size_hint(request.body()).exact().map(|size| size as usize);
        let mut body = request.into_body().into_data_stream();
        match read(&mut body, declared, BYTES, app, &requester).await {
            Ok((bytes, memory)) => Ok(Self { bytes, caller, memory }),
            Err(stalled @ Problem(StatusCode::REQUEST_TIMEOUT, _)) => Err(stalled),
            Err(problem) => {
                discard(body, BYTES).await;
                Err(problem)
            }
        }
    }
}

impl<const BYTES: usize> Body<BYTES> {
    pub fn text(&self) -> Result<&str, Invalid> {
        record_text_within(&self.bytes, BYTES)
    }

    /// Frees the body, but keeps its memory reserved for what has been made of it.
    pub fn into_reservation(self) -> Option<Share> {
        self.memory
    }

    /// Returns the JSON of each event.
    pub fn texts(&self) -> Result<Vec<&str>, Invalid> {
        split_text(self.text()?)
    }

    /// Parses the events. It fails if any one of them is invalid, or is one that the caller's token
    /// may not publish, such as another service's heartbeat.
    pub fn events<'a, T: Owned>(
        &'a self,
        parse: impl Fn(&'a str) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Problem> {
        let texts = self.texts()?;
        let locate = |index: usize, error: Invalid| {
            if texts.len() > 1 { error.at(&format!("event {}", index + 1)) } else { error }
        };
        let events = texts
            .iter()
            .enumerate()
            .map(|(index, text)| parse(text).map_err(|error| locate(index, error)))
            .collect::<Result<Vec<_>, _>>()?;
        check_owner(&self.caller, &events).map(|()| events)
    }

    /// Shapes the answers to the events like the request: one value, or else an array.
    pub fn receipts<T>(&self, mut all: Vec<T>) -> Receipts<T> {
        let is_array = self.text().is_ok_and(|text| text.starts_with('['));
        all.pop_if(|_| !is_array).map_or(Receipts::Several(all), Receipts::One)
    }
}

/// Reads a body of at most `max_bytes`. Before it keeps more than [`FREE_BYTES`], it reserves
/// memory for the `declared` size, or for `max_bytes` if the body is chunked.
async fn read(
    body: &mut BodyDataStream,
    declared: Option<usize>,
    max_bytes: usize,
    app: &App,
    caller: &Requester,
) -> Result<(Vec<u8>, Option<Share>), Problem> {
    let (mut bytes, mut memory) = (Vec::new(), None);
    while let Some(chunk) = next_chunk(body).await? {
        let size = declared.unwrap_or(bytes.len() + chunk.len());
        if size > max_bytes {
            let cause = format!("the limit for a body is {max_bytes} bytes");
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        if size > FREE_BYTES && memory.is_none() {
            let budget = app
                .settings()
                .map(|settings| settings.memory)
                .unwrap_or_default()
                .bytes(Budget::Uploads);
            memory =
                Some(app.uploads.reserve(caller, declared.unwrap_or(max_bytes), budget).await?);
            bytes.reserve_exact(size);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, memory))
}

async fn next_chunk(body: &mut BodyDataStream) -> Result<Option<Bytes>, Problem> {
    let stalled =
        |_| Problem(StatusCode::REQUEST_TIMEOUT, format!("the body stopped for {STALL_TIMEOUT:?}"));
    let chunk = tokio::time::timeout(STALL_TIMEOUT, body.next()).await.map_err(stalled)?;
    chunk.transpose().map_err(|error| Problem(StatusCode::BAD_REQUEST, error.to_string()))
}

/// Reads and drops up to `max_bytes` of a refused body. A client that is still sending would
/// otherwise see its connection reset, and not the answer.
async fn discard(mut body: BodyDataStream, mut max_bytes: usize) {
    while let Ok(Some(chunk)) = next_chunk(&mut body).await
        && let Some(left) = max_bytes.checked_sub(chunk.len())
    {
        max_bytes = left;
    }
}
