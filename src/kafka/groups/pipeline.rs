//! Many admin requests in flight at once. librdkafka asks about one group a request, and waiting
//! for each answer in turn would cost a round trip a group.

use std::cell::RefCell;
use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::bindings::*;

use super::native::{Client, Owned, check_code};
use crate::kafka::Cluster;

/// A result, or the cause in words.
pub type Answer<T> = Result<T, String>;

/// A group, and the broker that coordinates it if that is known.
pub type Address<'a> = (&'a str, Option<i32>);

/// The time for a batch of requests: this, and a two-thousandth of it for each.
const TIMEOUT: Duration = Duration::from_secs(2);
const PATIENT_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest timeout that librdkafka takes.
const NO_TIMEOUT: Duration = Duration::from_secs(3_600);
/// How often a wait looks whether it is still wanted.
const CANCEL_CHECK_MS: i32 = 25;
const UNANSWERED: &str = "the broker did not answer in time";

/// Makes the admin calls. Each blocks until all is answered, time is up, or `cancelled` says so.
pub struct Inspector<'a> {
    config: ClientConfig,
    /// Made when it is needed.
    client: RefCell<Option<Client>>,
    cancelled: &'a dyn Fn() -> bool,
    timeout: Duration,
}

/// The arguments that end every admin call.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub client: *mut rd_kafka_t,
    pub options: *mut rd_kafka_AdminOptions_t,
    pub queue: *mut rd_kafka_queue_t,
}

impl<'a> Inspector<'a> {
    pub fn new(cluster: &Cluster, id: &str, cancelled: &'a dyn Fn() -> bool) -> Self {
        let mut config = cluster.config(id, &[]);
        // This group is never joined. Without one, librdkafka (as of 2.16) follows a null pointer
        // when a broker that is asked for commits answers that it is not the coordinator.
        config.set("group.id", id);
        Self { config, client: RefCell::new(None), cancelled, timeout: TIMEOUT }
    }

    /// For a caller that asks once, where a poller would simply ask again.
    pub fn patient(self) -> Self {
        Self { timeout: PATIENT_TIMEOUT, ..self }
    }

    /// Makes one blocking call that is no admin request.
    pub(super) fn directly<T>(&self, call: impl Fn(&Client, Duration) -> Answer<T>) -> Answer<T> {
        if (self.cancelled)() {
            return Err("cancelled".into());
        }
        let mut slot = self.client.borrow_mut();
        let client = slot.take().map_or_else(|| Client::new(self.config.clone()), Ok)?;
        call(slot.insert(client), self.timeout)
    }

    /// Sends a request for each item, and gives the answers in their order. `send` makes one call
    /// of the kind `operation`. `read` gets its result event, which holds no error and is live
    /// until `read` returns. Requests to a group's coordinator must use `per_group` instead.
    pub(super) fn pipeline<I, T>(
        &self,
        operation: rd_kafka_admin_op_t,
        items: &[I],
        send: impl Fn(&I, Call) -> Answer<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> Answer<T>,
    ) -> Vec<Answer<T>> {
        self.exchange(operation, items, None, send, read)
    }

    /// Like `pipeline`, with each request sent to its group's coordinator.
    ///
    /// librdkafka remembers only ten coordinators and spends a request on finding any other, so a
    /// known one is addressed directly.
    pub(super) fn per_group<T>(
        &self,
        operation: rd_kafka_admin_op_t,
        groups: &[Address],
        send: impl Fn(&str, Call) -> Answer<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> Answer<T>,
    ) -> Vec<Answer<T>> {
        let known: Vec<_> = groups.iter().filter_map(|(name, at)| Some((*name, (*at)?))).collect();
        let unknown: Vec<_> = groups.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        let direct = |&(group, broker): &(&str, i32), call: Call| {
            // SAFETY: the options are live, and an empty error buffer is not written to.
            let set = unsafe {
                rd_kafka_AdminOptions_set_broker(call.options, broker, ptr::null_mut(), 0)
            };
            check_code(set).and_then(|()| send(group, call))
        };
        // Those that may keep us waiting go first, so that the other answers are fresh.
        let mut found = self.look_up(operation, &unknown, &send, &read).into_iter();
        let answers = self.pipeline(operation, &known, direct, &read);
        let failed = known.iter().zip(&answers).filter(|(_, answer)| answer.is_err());
        let moved: Vec<_> = failed.map(|((group, _), _)| *group).collect();
        let mut again = self.look_up(operation, &moved, &send, &read).into_iter();
        let mut answers =
            answers.into_iter().flat_map(|it| it.ok().map(Ok).or_else(|| again.next()));
        groups
            .iter()
            .flat_map(|(_, at)| if at.is_some() { answers.next() } else { found.next() })
            .collect()
    }

    /// Has librdkafka find each coordinator, and steers around two of its faults (as of 2.16).
    ///
    /// A request that times out while its coordinator is sought is freed twice when that is found,
    /// which aborts the process. And a coordinator that has moved stays in the cache for as long as
    /// it is asked for. So these requests never time out, and in both cases the client is replaced.
    fn look_up<T>(
        &self,
        operation: rd_kafka_admin_op_t,
        groups: &[&str],
        send: impl Fn(&str, Call) -> Answer<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> Answer<T>,
    ) -> Vec<Answer<T>> {
        let answers =
            self.exchange(operation, groups, Some(NO_TIMEOUT), |it, call| send(it, call), read);
        let moved = check_code(rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NOT_COORDINATOR).unwrap_err();
        let mut causes = answers.iter().filter_map(|answer| answer.as_ref().err());
        if causes.any(|cause| cause == UNANSWERED || *cause == moved) {
            self.client.take();
        }
        answers
    }

    fn exchange<I, T>(
        &self,
        operation: rd_kafka_admin_op_t,
        items: &[I],
        request_timeout: Option<Duration>,
        send: impl Fn(&I, Call) -> Answer<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> Answer<T>,
    ) -> Vec<Answer<T>> {
        let fail = |cause: &str| items.iter().map(|_| Err(cause.to_owned())).collect();
        if items.is_empty() || (self.cancelled)() {
            return fail("cancelled");
        }
        let mut slot = self.client.borrow_mut();
        let client = match slot.take().map_or_else(|| Client::new(self.config.clone()), Ok) {
            Ok(client) => slot.insert(client),
            Err(cause) => return fail(&cause),
        };
        client.serve();
        // A queue of its own, so that an answer that comes too late is never taken for another's.
        let queue = client.queue();
        let timeout = self.timeout + self.timeout / 2_000 * items.len() as u32;
        let deadline = Instant::now() + timeout;

        let mut answers: Vec<Option<Answer<T>>> = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            let options = options(client, operation, request_timeout.unwrap_or(timeout), index);
            let call = Call { client: client.ptr(), options: options.ptr(), queue: queue.ptr() };
            answers.push(send(item, call).err().map(Err));
        }

        let mut open = answers.iter().filter(|answer| answer.is_none()).count();
        while open > 0 && Instant::now() < deadline && !(self.cancelled)() {
            // SAFETY: the queue is live, and a polled event is ours to destroy.
            let event = unsafe {
                Owned::new(
                    rd_kafka_queue_poll(queue.ptr(), CANCEL_CHECK_MS),
                    rd_kafka_event_destroy,
                )
            };
            let Some(event) = event else { continue };
            // SAFETY: the event is live, and only admin results come to this queue.
            let (index, code) = unsafe {
                (rd_kafka_event_opaque(event.ptr()).addr(), rd_kafka_event_error(event.ptr()))
            };
            if let Some(answer @ None) = answers.get_mut(index) {
                *answer = Some(check_code(code).and_then(|()| read(event.ptr())));
                open -= 1;
            }
        }
        answers.into_iter().map(|it| it.unwrap_or_else(|| Err(UNANSWERED.to_owned()))).collect()
    }
}

/// Options whose result carries `index`.
fn options(
    client: &Client,
    operation: rd_kafka_admin_op_t,
    timeout: Duration,
    index: usize,
) -> Owned<rd_kafka_AdminOptions_t> {
    // SAFETY: the client is live, and the options are ours to destroy. An empty error buffer is
    // not written to. The opaque pointer is only a number.
    unsafe {
        let options = rd_kafka_AdminOptions_new(client.ptr(), operation);
        let options = Owned::new(options, rd_kafka_AdminOptions_destroy);
        let options = options.expect("the operation is one that librdkafka knows");
        let ms = timeout.as_millis() as i32;
        rd_kafka_AdminOptions_set_request_timeout(options.ptr(), ms, ptr::null_mut(), 0);
        rd_kafka_AdminOptions_set_opaque(options.ptr(), ptr::without_provenance_mut(index));
        options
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
