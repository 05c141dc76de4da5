//! Handing a failed call, record or payload over to Weir.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::courier::Courier;
use super::{Client, Failure, SendError};
use crate::events::{
    Auth, DeadLetter, Invalid, KafkaRecord, LetterId, Origin, Payload, Request, Verdict,
};

/// A dead letter that has yet to be [sent](Self::send).
///
/// ```no_run
/// use weir::client::{Client, Failure, SendError};
/// use weir::events::{Request, Verdict};
///
/// # async fn pay(client: &Client, call: Request) -> Result<(), SendError> {
/// let letter = client.failed_call("pay-17", call, Failure::status(503, "gateway busy"));
/// match letter.target("payment-gateway").idempotency_key("pay-17").send().await? {
///     Verdict::Return => println!("The payment was refused."),
///     _ => println!("The payment is on its way."),
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "Weir hears of a letter only once it is sent"]
pub struct Letter {
    courier: Arc<Courier>,
    /// The first fault is kept for `send`.
    draft: Result<DeadLetter, Invalid>,
}

impl Client {
    /// A letter for an HTTP call. `id` is unique within the service: the same call under the same
    /// id is one letter.
    pub fn failed_call(&self, id: &str, call: Request, failure: Failure) -> Letter {
        self.draft(id, failure).set(|letter| letter.request = Some(call))
    }

    /// A letter for a record that the service read with a consumer of its own.
    pub fn failed_record(&self, id: &str, record: KafkaRecord, failure: Failure) -> Letter {
        self.draft(id, failure).set(|letter| letter.record = Some(record))
    }

    /// A letter for any work that the service's retry handler can do again from its JSON.
    pub fn failed_payload(&self, id: &str, payload: &impl Serialize, failure: Failure) -> Letter {
        let payload = Payload::new(payload).map_err(|error| Invalid::new(error.to_string()));
        self.draft(id, failure).try_set("payload", payload, |letter| &mut letter.payload)
    }

    /// A letter that is filled in already.
    pub fn letter(&self, letter: DeadLetter) -> Letter {
        Letter { courier: self.courier().clone(), draft: Ok(letter) }
    }

    fn draft(&self, id: &str, failure: Failure) -> Letter {
        let courier = self.courier().clone();
        let id = id.parse().map_err(|invalid: Invalid| invalid.at("id"));
        Letter { draft: id.map(|id| courier.draft(id, failure)), courier }
    }
}

impl Courier {
    /// A letter that has yet to be given its content.
    pub(super) fn draft(&self, id: LetterId, failure: Failure) -> DeadLetter {
        let Failure { error, status, sent, exception, retry_after_ms } = failure;
        let blank = DeadLetter::new(self.service.clone(), id);
        DeadLetter { error: Some(error), status, sent, exception, retry_after_ms, ..blank }
    }
}

impl Letter {
    /// What was called. While Weir sees a dependency of this name down, the letter waits.
    pub fn target(self, name: &str) -> Self {
        self.try_set("target", name.parse(), |letter| &mut letter.target)
    }

    /// Says that the target is somebody else's, whose refusal stands.
    pub fn external(self) -> Self {
        self.set(|letter| letter.origin = Origin::External)
    }

    /// Says that the call carried a user's credentials, and not the service's.
    pub fn user_credentials(self) -> Self {
        self.set(|letter| letter.auth = Auth::User)
    }

    /// The key that the call carried, if not as its header `Idempotency-Key`.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        let key = Some(key.into()).filter(|key| !key.trim().is_empty());
        self.set(|letter| letter.idempotency_key = key)
    }

    /// What comes back in the outcome.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.set(|letter| letter.correlation_id = Some(id.into()))
    }

    /// Where a policy keeps order, letters with one key are retried one after another.
    pub fn order_key(self, key: impl Into<String>) -> Self {
        self.set(|letter| letter.order_key = Some(key.into()))
    }

    /// A policy of Weir's to apply, beside those that match.
    pub fn policy(self, name: impl Into<String>) -> Self {
        self.set(|letter| letter.policy = Some(name.into()))
    }

    /// What [`send`](Self::send) will answer, without sending.
    pub fn verdict(&self) -> Verdict {
        self.draft.as_ref().map_or(Verdict::Return, DeadLetter::verdict)
    }

    /// Strips the call's credentials, and waits until Kafka has the letter, or for 10 s.
    ///
    /// [`Verdict::Return`] means that the failure is the caller's to see, and then no policy
    /// retries the letter. After [`SendError::Unconfirmed`] Weir may have it and retry it: send it
    /// again under the same id, or tell the caller that it is pending, and never that it failed.
    pub async fn send(self) -> Result<Verdict, SendError> {
        let (verdict, delivery) = self.courier.send_letter(&self.draft?)?;
        delivery.await?;
        Ok(verdict)
    }

    fn set(mut self, change: impl FnOnce(&mut DeadLetter)) -> Self {
        if let Ok(letter) = &mut self.draft {
            change(letter);
        }
        self
    }

    fn try_set<T>(
        self,
        name: &str,
        value: Result<T, Invalid>,
        field: fn(&mut DeadLetter) -> &mut Option<T>,
    ) -> Self {
        match value {
            Ok(value) => self.set(|letter| *field(letter) = Some(value)),
            Err(invalid) => Self { draft: self.draft.and(Err(invalid.at(name))), ..self },
        }
    }
}

impl fmt::Debug for Letter {
    /// The call still has its credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Letter({:?})", self.draft.as_ref().map(|letter| &letter.id))
    }
}
