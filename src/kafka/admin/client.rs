//! The Kafka admin client, and how it keeps many requests in flight at once.
//!
//! librdkafka asks about one group in each request, and waiting for each response in turn would
//! cost one round trip for each group.

use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::bindings::*;

use super::main_thread;
use super::native::{AdminResult, Client, Owned, check_code};
use crate::kafka::cluster::Cluster;

/// A group's id, and the id of the broker that coordinates it if that is known.
pub type GroupAddress<'a> = (&'a str, Option<i32>);

/// The time allowed for a batch of requests. Each request in the batch adds 1/2,000 of this.
const TIMEOUT: Duration = Duration::from_secs(2);
const LONG_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest timeout that librdkafka accepts.
const MAX_TIMEOUT: Duration = Duration::from_secs(3_600);
/// How often a wait for responses checks whether it has been cancelled.
const CANCEL_CHECK_MS: i32 = 25;
/// Up to this many requests are sent, and their responses read, one by one.
const FEW: usize = 16;
/// How long the responses to more requests than that gather before they are read.
const GATHER_TIME: Duration = Duration::from_millis(5);
/// A large batch is sent in *waves* of at least this many requests, because librdkafka takes
/// several kilobytes for each one in flight.
const MIN_WAVE: usize = 128;
const MAX_WAVES: usize = 8;
/// The next wave goes out after this time even without answers, so that a broker that hangs does
/// not keep the requests to the others back.
const MAX_WAVE_WAIT: Duration = Duration::from_millis(50);
const UNANSWERED: &str = "the broker did not answer in time";

/// Sends admin and metadata requests. Threads may share one.
///
/// It has connections of its own, because on a reader's connection a request would wait behind the
/// long poll of a fetch. Each method blocks until it has every response or its time is up.
pub struct Admin<'a> {
    config: ClientConfig,
    /// `None` until it is needed, and after `find_coordinators` has had to discard it.
    client: Mutex<Option<Arc<Client>>>,
    cancelled: &'a (dyn Fn() -> bool + Sync),
    timeout: Duration,
}

/// The last three arguments of each of librdkafka's admin functions.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub client: *mut rd_kafka_t,
    pub options: *mut rd_kafka_AdminOptions_t,
    pub queue: *mut rd_kafka_queue_t,
}

/// Changes how long a batch of requests is waited for.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    /// Replaces the timeout that librdkafka is given for each request, but not the time that the
    /// call waits.
    pub request_timeout: Option<Duration>,
    /// Ends the call this long after the first successful answer.
    pub straggler_wait: Option<Duration>,
}

impl Admin<'static> {
    /// Makes a client for brokers, topics and their offsets. It must not be asked about consumer
    /// groups: see [`for_groups`](Self::for_groups).
    pub fn new(cluster: &Cluster) -> anyhow::Result<Self> {
        let mut config = cluster.config("weir-inspector", &[]);
        // Committed records can lie beyond the last stable offset, so ranges reach to the true end.
        config.set("isolation.level", "read_uncommitted").remove("group.id");
        let admin =
            Self { config, client: Mutex::new(None), cancelled: &|| false, timeout: TIMEOUT };
        admin.client().map_err(anyhow::Error::msg)?;
        Ok(admin)
    }
}

impl<'a> Admin<'a> {
    /// Makes a client that can also be asked about consumer groups. It connects on first use, and
    /// stops waiting for a batch of requests as soon as `cancelled` returns true.
    pub fn for_groups(
        cluster: &Cluster,
        client_id: &str,
        cancelled: &'a (dyn Fn() -> bool + Sync),
    ) -> Self {
        let mut config = cluster.config(client_id, &[]);
        // This group is never joined. Without one, librdkafka (as of 2.16) follows a null pointer
        // when a broker that is asked for commits answers that it is not the coordinator.
        config.set("group.id", client_id);
        Self { config, client: Mutex::new(None), cancelled, timeout: TIMEOUT }
    }

    /// Allows more time for each batch. This suits a caller that asks once, unlike a poller.
    pub fn with_long_timeout(self) -> Self {
        Self { timeout: LONG_TIMEOUT, ..self }
    }

    /// Returns a client with the same properties, connections of its own, and another timeout.
    pub(super) fn detached(&self, timeout: Duration) -> Admin<'static> {
        Admin {
            config: self.config.clone(),
            client: Mutex::new(None),
            cancelled: &|| false,
            timeout,
        }
    }

    pub(super) fn config(&self) -> &ClientConfig {
        &self.config
    }

    pub(super) fn client(&self) -> AdminResult<Arc<Client>> {
        let mut client = self.lock_client();
        match &*client {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(Arc::new(Client::new(self.config.clone())?)).clone()),
        }
    }

    fn lock_client(&self) -> MutexGuard<'_, Option<Arc<Client>>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes one blocking call that does not go through librdkafka's admin API.
    pub(super) fn blocking_call<T>(
        &self,
        call: impl Fn(&Client, Duration) -> AdminResult<T>,
    ) -> AdminResult<T> {
        if (self.cancelled)() {
            return Err("cancelled".into());
        }
        call(&*self.client()?, self.timeout)
    }

    /// Sends one request for each item, and returns the results in the items' order.
    ///
    /// `send` must make one call of the kind `operation`. `read` gets that call's result event,
    /// which holds no error and is live until `read` returns. Requests to a group's coordinator
    /// must use `per_group` instead.
    pub(super) fn pipeline<I, T>(
        &self,
        operation: rd_kafka_admin_op_t,
        items: &[I],
        send: impl Fn(&I, Call) -> AdminResult<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> AdminResult<T>,
    ) -> Vec<AdminResult<T>> {
        self.send_and_wait(operation, items, Wait::default(), send, read)
    }

    /// Like `pipeline`, with each request sent to its group's coordinator.
    ///
    /// librdkafka remembers only ten coordinators and spends a request on finding any other, so a
    /// known one is addressed directly.
    pub(super) fn per_group<T>(
        &self,
        operation: rd_kafka_admin_op_t,
        groups: &[GroupAddress],
        send: impl Fn(&str, Call) -> AdminResult<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> AdminResult<T>,
    ) -> Vec<AdminResult<T>> {
        let known: Vec<_> = groups.iter().filter_map(|(name, at)| Some((*name, (*at)?))).collect();
        let unknown: Vec<_> = groups.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        let send_direct = |&(group, broker): &(&str, i32), call: Call| {
            // SAFETY: the options are live, and an empty error buffer is not written to.
            let set = unsafe {
                rd_kafka_AdminOptions_set_broker(call.options, broker, ptr::null_mut(), 0)
            };
            check_code(set).and_then(|()| send(group, call))
        };
        // Groups whose coordinator is unknown may take long. They go first, so that the other
        // results are still fresh at the end.
        let mut found = self.find_coordinators(operation, &unknown, &send, &read).into_iter();
        let answers = self.pipeline(operation, &known, send_direct, &read);
        // A known coordinator may have moved, so each failed request is repeated with a lookup.
        let failed = known.iter().zip(&answers).filter(|(_, answer)| answer.is_err());
        let stale: Vec<_> = failed.map(|((group, _), _)| *group).collect();
        let mut retried = self.find_coordinators(operation, &stale, &send, &read).into_iter();
        let mut answers =
            answers.into_iter().flat_map(|it| it.ok().map(Ok).or_else(|| retried.next()));
        groups
            .iter()
            .flat_map(|(_, at)| if at.is_some() { answers.next() } else { found.next() })
            .collect()
    }

    /// Sends requests for which librdkafka must find each coordinator, and avoids two of its bugs
    /// (as of 2.16).
    ///
    /// A request that times out while its coordinator is sought is freed twice when that is found,
    /// which aborts the process. A coordinator that has moved stays in the cache for as long as it
    /// is asked for. So these requests never time out, and in both cases the client is replaced.
    fn find_coordinators<T>(
        &self,
        operation: rd_kafka_admin_op_t,
        groups: &[&str],
        send: impl Fn(&str, Call) -> AdminResult<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> AdminResult<T>,
    ) -> Vec<AdminResult<T>> {
        let answers = self.send_and_wait(
            operation,
            groups,
            Wait { request_timeout: Some(MAX_TIMEOUT), straggler_wait: None },
            |it, call| send(it, call),
            read,
        );
        let stale = check_code(rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NOT_COORDINATOR).unwrap_err();
        let mut causes = answers.iter().filter_map(|answer| answer.as_ref().err());
        if causes.any(|cause| cause == UNANSWERED || *cause == stale) {
            self.lock_client().take();
        }
        answers
    }

    /// Does the work of `pipeline`.
    pub(super) fn send_and_wait<I, T>(
        &self,
        operation: rd_kafka_admin_op_t,
        items: &[I],
        Wait { request_timeout, straggler_wait }: Wait,
        send: impl Fn(&I, Call) -> AdminResult<()>,
        read: impl Fn(*mut rd_kafka_event_t) -> AdminResult<T>,
    ) -> Vec<AdminResult<T>> {
        let fail = |cause: &str| items.iter().map(|_| Err(cause.to_owned())).collect();
        if items.is_empty() || (self.cancelled)() {
            return fail("cancelled");
        }
        let client = match self.client() {
            Ok(client) => client,
            Err(cause) => return fail(&cause),
        };
        // This drains the client's log lines and errors, which would otherwise pile up.
        client.serve();
        // Each batch has a queue of its own, so that a late response is never taken for another
        // batch's.
        let queue = client.queue();
        let timeout = self.timeout + self.timeout / 2_000 * items.len() as u32;
        let mut deadline = Instant::now() + timeout;

        // A request's `index` comes back as the opaque value of its result event.
        let send_one = |(index, item): (usize, &I)| {
            let options = client.options(operation, request_timeout.unwrap_or(timeout), index);
            let call = Call { client: client.ptr(), options: options.ptr(), queue: queue.ptr() };
            send(item, call).err().map(Err)
        };
        // `rd_kafka_ListOffsets` races with librdkafka's main thread and can crash, so that thread
        // is blocked while such requests are started. Blocked, it is also not woken for each request.
        let holds_main_thread =
            operation == rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS || items.len() > FEW;
        let wave = MIN_WAVE.max(items.len().div_ceil(MAX_WAVES));
        // `answers` has a place for each request that has been sent.
        let mut answers: Vec<Option<AdminResult<T>>> = Vec::with_capacity(items.len());
        let (mut in_flight, mut wave_due) = (0, Instant::now());
        while Instant::now() < deadline && !(self.cancelled)() {
            let sent = answers.len();
            if sent < items.len() && (in_flight < wave / 2 || Instant::now() >= wave_due) {
                let requests = items.iter().enumerate().skip(sent).take(wave);
                let send_wave = || answers.extend(requests.map(send_one));
                if holds_main_thread {
                    main_thread::while_held(&client, send_wave);
                } else {
                    send_wave();
                }
                in_flight += answers[sent..].iter().filter(|answer| answer.is_none()).count();
                wave_due = Instant::now() + MAX_WAVE_WAIT;
                continue;
            }
            if in_flight == 0 {
                break;
            }
            let Some(event) = next_result(&client, &queue, in_flight) else { continue };
            // SAFETY: the event is live, and only admin results come to this queue.
            let (index, code) = unsafe {
                (rd_kafka_event_opaque(event.ptr()).addr(), rd_kafka_event_error(event.ptr()))
            };
            if let Some(answer @ None) = answers.get_mut(index) {
                let result = answer.insert(check_code(code).and_then(|()| read(event.ptr())));
                if let Some(wait) = straggler_wait.filter(|_| result.is_ok()) {
                    deadline = deadline.min(Instant::now() + wait);
                }
                in_flight -= 1;
            }
        }
        answers.resize_with(items.len(), || None);
        answers.into_iter().map(|it| it.unwrap_or_else(|| Err(UNANSWERED.to_owned()))).collect()
    }
}

/// Takes a result from the queue, or else waits briefly.
///
/// Each response would wake librdkafka's main thread and then this one, which costs more than
/// reading it. While many are awaited, both threads therefore sleep and let them gather.
fn next_result(
    client: &Client,
    queue: &Owned<rd_kafka_queue_t>,
    in_flight: usize,
) -> Option<Owned<rd_kafka_event_t>> {
    // SAFETY: the queue is live.
    if in_flight > FEW && unsafe { rd_kafka_queue_length(queue.ptr()) } == 0 {
        main_thread::while_held(client, || std::thread::sleep(GATHER_TIME));
    }
    // SAFETY: the queue is live, and a polled event is ours to destroy.
    unsafe { Owned::new(rd_kafka_queue_poll(queue.ptr(), CANCEL_CHECK_MS), rd_kafka_event_destroy) }
}

/// Returns whether a request failed because its time was up, and not with an answer.
pub fn is_unanswered(cause: &str) -> bool {
    cause == UNANSWERED
}

/// Turns the results of batched requests into one result for each item.
pub(super) fn unbatch<I, T>(
    batches: &[&[I]],
    answers: Vec<AdminResult<Vec<AdminResult<T>>>>,
) -> Vec<AdminResult<T>> {
    let each = batches.iter().zip(answers).flat_map(|(batch, answer)| match answer {
        Ok(answers) if answers.len() == batch.len() => answers,
        Ok(_) => batch.iter().map(|_| Err("the broker's answer is incomplete".into())).collect(),
        Err(cause) => batch.iter().map(|_| Err(cause.clone())).collect(),
    });
    each.collect()
}
