//! Safe handles for librdkafka's objects, and helpers that read its strings and arrays.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::kafka::cluster::Logged;
use crate::kafka::sign_in::{CreateClient, KafkaClient};

/// The result of a request about one group, topic or partition. An error is its cause in words.
pub type AdminResult<T> = Result<T, String>;

/// A librdkafka consumer that subscribes to nothing, and so neither joins a group nor commits.
pub struct Client(KafkaClient<BaseConsumer<LastError>>);

/// Keeps the reason of the latest error event, such as a refused connection or a wrong password.
#[derive(Default)]
pub struct LastError(Mutex<Option<String>>);

impl ClientContext for LastError {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // "All brokers are down" follows the event that says why, and would hide it.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.to_owned());
        }
        Logged.error(error, reason);
    }
}

impl ConsumerContext for LastError {}

impl Client {
    pub fn new(mut config: ClientConfig) -> AdminResult<Self> {
        config.set("allow.auto.create.topics", "false").set("enable.auto.commit", "false");
        config.create_client(LastError::default()).map(Self).map_err(|it| it.to_string())
    }

    pub fn consumer(&self) -> &BaseConsumer<LastError> {
        &self.0
    }

    /// Blocks during the process's first attempt to get an OAuth token or a Kerberos ticket, and
    /// never afterwards.
    pub fn wait_for_sign_in(&self) {
        self.0.wait_for_sign_in();
    }

    /// Returns why the client has no token or ticket, or else the reason of the latest error event,
    /// if there has been one since the last call.
    pub fn take_last_error(&self) -> Option<String> {
        // A shorter poll can run out on a log line, before it has reached the error behind that.
        while self.0.poll(Duration::from_millis(50)).is_some() {}
        let event = self.0.context().0.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.0.sign_in_problem().or(event)
    }

    pub fn ptr(&self) -> *mut rd_kafka_t {
        self.0.client().native_ptr()
    }

    /// Returns every group of any type with its state, by librdkafka's older call for listing
    /// groups.
    pub fn group_states(&self, timeout: Duration) -> AdminResult<Vec<(String, String)>> {
        let mut list = ptr::null();
        // SAFETY: the client is live. A list, which a partial answer has too, is ours to destroy,
        // and holds `group_cnt` groups.
        unsafe {
            let ms = timeout.as_millis() as i32;
            let code = rd_kafka_list_groups(self.ptr(), ptr::null(), &mut list, ms);
            let Some(all) = list.as_ref() else { return check_code(code).map(|()| Vec::new()) };
            let groups = (0..all.group_cnt as usize).map(|index| &*all.groups.add(index));
            let states = groups.map(|it| (text(it.group).into(), text(it.state).into())).collect();
            rd_kafka_group_list_destroy(list);
            check_code(code).map(|()| states)
        }
    }

    /// Makes a queue for responses. It must be dropped before the client.
    pub fn queue(&self) -> Owned<rd_kafka_queue_t> {
        // SAFETY: the client is live, and a new queue is the caller's to destroy.
        unsafe { Owned::new(rd_kafka_queue_new(self.ptr()), rd_kafka_queue_destroy) }
            .expect("librdkafka aborts rather than return no queue")
    }

    /// Returns the options for one admin request. Its result event carries `index`.
    pub fn options(
        &self,
        operation: rd_kafka_admin_op_t,
        timeout: Duration,
        index: usize,
    ) -> Owned<rd_kafka_AdminOptions_t> {
        // SAFETY: the client is live, and the options are ours to destroy. An empty error buffer is
        // not written to. The opaque pointer is only a number.
        unsafe {
            let options = rd_kafka_AdminOptions_new(self.ptr(), operation);
            let options = Owned::new(options, rd_kafka_AdminOptions_destroy);
            let options = options.expect("the operation is one that librdkafka knows");
            let ms = timeout.as_millis() as i32;
            rd_kafka_AdminOptions_set_request_timeout(options.ptr(), ms, ptr::null_mut(), 0);
            rd_kafka_AdminOptions_set_opaque(options.ptr(), ptr::without_provenance_mut(index));
            options
        }
    }

    /// Serves the client's log lines and errors, which would otherwise pile up.
    pub fn serve(&self) {
        while self.0.has_events() {
            drop(self.0.poll(Duration::ZERO));
        }
    }
}

/// A librdkafka object that is destroyed when this is dropped.
pub struct Owned<T> {
    ptr: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `ptr` is null, or the caller owns it and `destroy` is its destructor.
    pub unsafe fn new(ptr: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(ptr).map(|ptr| Self { ptr, destroy })
    }

    pub fn ptr(&self) -> *mut T {
        self.ptr.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was given the ownership and the matching destructor.
        unsafe { (self.destroy)(self.ptr()) }
    }
}

pub fn c_name(name: &str) -> AdminResult<CString> {
    CString::new(name).map_err(|_| format!("the name {name:?} holds a NUL"))
}

/// Reads a C string. Null gives the empty string.
///
/// # Safety
/// `text` is null, or a C string that lives for `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: by the caller's promise.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// Returns the array of a C getter that returns its length through a pointer.
///
/// # Safety
/// `get` returns null, or an array of that length that lives for `'a`.
pub unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&raw mut count);
    // SAFETY: by the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Returns the entries of a topic-partition list.
///
/// # Safety
/// `list` is null, or lives for `'a`.
pub unsafe fn elements<'a>(
    list: *const rd_kafka_topic_partition_list_t,
) -> &'a [rd_kafka_topic_partition_t] {
    // SAFETY: by the caller's promise; a list holds `cnt` elements.
    unsafe {
        match list.as_ref() {
            Some(list) if list.cnt > 0 => std::slice::from_raw_parts(list.elems, list.cnt as usize),
            _ => &[],
        }
    }
}

/// # Safety
/// `error` is null or live.
pub unsafe fn check(error: *const rd_kafka_error_t) -> AdminResult<()> {
    // SAFETY: by the caller's promise. Null has the code for no error.
    check_code(unsafe { rd_kafka_error_code(error) })
}

/// Turns an error code into librdkafka's text for it. Callers recognize an error by that text.
pub fn check_code(code: rd_kafka_resp_err_t) -> AdminResult<()> {
    match code {
        rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        // SAFETY: the text is static or thread-local, and is copied at once.
        _ => Err(unsafe { text(rd_kafka_err2str(code)) }.into()),
    }
}

/// Returns whether the error of an [`AdminResult`] says that Weir lacks a right.
pub fn is_forbidden(cause: &str) -> bool {
    let codes = [
        rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
        rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED,
        rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
    ];
    codes.into_iter().any(|code| check_code(code).is_err_and(|text| text == cause))
}
