//! Many admin requests in flight at once. librdkafka asks about one group a request, and waiting
//! for each answer in turn would cost a round trip a group.

use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::bindings::*;

use super::native::{Client, Owned, check_code};
use crate::kafka::Cluster;

/// A result, or the cause in words.
pub type Answer<T> = Result<T, String>;

/// The time for a batch of requests: this, and `TIME_PER_REQUEST` for each.
const TIMEOUT: Duration = Duration::from_secs(2);
const TIME_PER_REQUEST: Duration = Duration::from_millis(1);
/// How often a wait looks whether it is still wanted.
const CANCEL_CHECK_MS: i32 = 25;

/// Makes the admin calls. Each blocks until all is answered, time is up, or `cancelled` says so.
pub struct Inspector<'a> {
    pub(super) client: Client,
    cancelled: &'a dyn Fn() -> bool,
}

/// The arguments that end every admin call.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub client: *mut rd_kafka_t,
    pub options: *mut rd_kafka_AdminOptions_t,
    pub queue: *mut rd_kafka_queue_t,
}

impl<'a> Inspector<'a> {
    pub fn new(cluster: &Cluster, id: &str, cancelled: &'a dyn Fn() -> bool) -> Answer<Self> {
        Ok(Self { client: Client::new(cluster.config(id, &[]))?, cancelled })
    }

    /// Sends a request for each item, and gives the answers in their order. `send` makes one call
    /// of the kind `operation`. `read` gets its result event, which holds no error and is live
    /// until `read` returns.
    pub(super) fn pipeline<I, T>(
        &self,
        operation: rd_kafka_admin_op_t,
        items: &[I],
        send: impl Fn(&I, Call) -> Answer<()>,
        read: impl Fn(&I, *mut rd_kafka_event_t) -> Answer<T>,
    ) -> Vec<Answer<T>> {
        if items.is_empty() || (self.cancelled)() {
            return items.iter().map(|_| Err("cancelled".to_owned())).collect();
        }
        self.client.serve();
        // A queue of its own, so that an answer that comes too late is never taken for another's.
        let queue = self.client.queue();
        let timeout = TIMEOUT + TIME_PER_REQUEST * items.len() as u32;
        let deadline = Instant::now() + timeout;
        let client = self.client.ptr();
        // SAFETY: the client is live, and the options are ours to destroy.
        let options = unsafe {
            Owned::new(rd_kafka_AdminOptions_new(client, operation), rd_kafka_AdminOptions_destroy)
        };
        let options = options.expect("the operation is one that librdkafka knows");
        let call = Call { client, options: options.ptr(), queue: queue.ptr() };

        let mut answers: Vec<Option<Answer<T>>> = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            // SAFETY: the options are live, and each call copies them. An empty error buffer is
            // not written to. The opaque pointer is only a number.
            unsafe {
                let ms = timeout.as_millis() as i32;
                rd_kafka_AdminOptions_set_request_timeout(call.options, ms, ptr::null_mut(), 0);
                rd_kafka_AdminOptions_set_opaque(call.options, ptr::without_provenance_mut(index));
            }
            answers.push(send(item, call).err().map(Err));
        }

        let mut open = answers.iter().filter(|answer| answer.is_none()).count();
        while open > 0 && Instant::now() < deadline && !(self.cancelled)() {
            // SAFETY: the queue is live, and a polled event is ours to destroy.
            let event = unsafe {
                Owned::new(rd_kafka_queue_poll(call.queue, CANCEL_CHECK_MS), rd_kafka_event_destroy)
            };
            let Some(event) = event else { continue };
            // SAFETY: the event is live, and only admin results come to this queue.
            let (index, code) = unsafe {
                (rd_kafka_event_opaque(event.ptr()).addr(), rd_kafka_event_error(event.ptr()))
            };
            if let Some(answer @ None) = answers.get_mut(index) {
                *answer = Some(check_code(code).and_then(|()| read(&items[index], event.ptr())));
                open -= 1;
            }
        }
        let late = || Err("the broker did not answer in time".to_owned());
        answers.into_iter().map(|answer| answer.unwrap_or_else(late)).collect()
    }
}

/// Spreads the answers for batches over their items.
pub(super) fn unbatch<I, T>(
    batches: &[&[I]],
    answers: Vec<Answer<Vec<Answer<T>>>>,
) -> Vec<Answer<T>> {
    let each = batches.iter().zip(answers).flat_map(|(batch, answer)| match answer {
        Ok(answers) if answers.len() == batch.len() => answers,
        Ok(_) => batch.iter().map(|_| Err("the broker's answer is incomplete".into())).collect(),
        Err(cause) => batch.iter().map(|_| Err(cause.clone())).collect(),
    });
    each.collect()
}
