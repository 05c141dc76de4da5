//! Holds the main thread of a librdkafka client still, which makes `rd_kafka_ListOffsets` safe.
//! A held thread is also not woken by each request and response, but takes them all at its release.
//!
//! In librdkafka (as of 2.16) that call looks up the partitions' leaders on the caller's thread. If
//! one is not cached, it asks to be run again at the next change of the metadata cache, and then
//! goes on using the request. Any metadata response in between makes the main thread finish and
//! free that request, and the process crashes. Only the main thread changes the cache and runs such
//! requests, so the two cannot meet while it is held.

use std::ffi::c_void;
use std::ptr;
use std::sync::Barrier;
use std::time::Duration;

use rdkafka::bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER;
use rdkafka::bindings::*;

use super::native::{Client, Owned};

/// Runs `work` while the client's main thread does nothing. `work` may start requests, and must not
/// wait for any.
pub fn while_held<T>(client: &Client, work: impl FnOnce() -> T) -> T {
    let (barrier, queue) = (Barrier::new(2), client.queue());
    // The main thread fails a request that has no time left without sending it. It then puts the
    // result on the queue, and so calls `wait_for_release`.
    let options = client.options(RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, Duration::ZERO, 0);
    // SAFETY: the client, the options and the queue are live. `Release` removes the callback before
    // the barrier is dropped.
    unsafe {
        let barrier = ptr::from_ref(&barrier).cast_mut().cast();
        rd_kafka_queue_cb_event_enable(queue.ptr(), Some(wait_for_release), barrier);
        rd_kafka_DescribeCluster(client.ptr(), options.ptr(), queue.ptr());
    }
    barrier.wait();
    let _release = Release { barrier: &barrier, queue: &queue };
    work()
}

/// Runs on the main thread, which holds no lock but the queue's own meanwhile.
unsafe extern "C" fn wait_for_release(_: *mut rd_kafka_t, barrier: *mut c_void) {
    // SAFETY: `while_held` keeps the barrier until this function has returned.
    let barrier = unsafe { &*barrier.cast::<Barrier>() };
    barrier.wait();
    barrier.wait();
}

/// Lets the main thread go on when it is dropped, also in a panic.
struct Release<'a> {
    barrier: &'a Barrier,
    queue: &'a Owned<rd_kafka_queue_t>,
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.barrier.wait();
        // SAFETY: the queue is live. This call takes its lock, and so waits for the callback's end.
        unsafe { rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use weir_testkit::TIMEOUT;
    use weir_testkit::kafka::config;

    use super::*;

    #[test]
    fn a_request_is_served_only_after_the_main_thread_is_released() {
        let client = Client::new(config()).unwrap();
        let queue = client.queue();
        let options = client.options(RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, Duration::ZERO, 0);
        let has_result = |timeout: Duration| {
            // SAFETY: the queue is live, and a polled event is ours to destroy.
            unsafe {
                let event = rd_kafka_queue_poll(queue.ptr(), timeout.as_millis() as i32);
                Owned::new(event, rd_kafka_event_destroy).is_some()
            }
        };
        while_held(&client, || {
            // SAFETY: the client, the options and the queue are live.
            unsafe { rd_kafka_DescribeCluster(client.ptr(), options.ptr(), queue.ptr()) };
            assert!(!has_result(Duration::from_millis(200)));
        });
        assert!(has_result(TIMEOUT));
    }
}
