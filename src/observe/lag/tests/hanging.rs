//! Tests that a group whose coordinator does not answer holds up only one *sweep*, or pass of the
//! lag poller over all groups.

use std::sync::atomic::{AtomicBool, Ordering};

use super::super::groups::WatchedGroups;
use super::super::hanging::HangingGroups;
use super::super::pace::Moment;
use super::fixture::Queue;
use crate::kafka::Cluster;
use crate::kafka::admin::Admin;
use weir_testkit::kafka::brokers;
use weir_testkit::wait_until;

#[test]
fn a_group_that_got_no_answer_is_not_waited_for_until_its_coordinator_answers() {
    // This is a topic with one partition, and a group for it.
    let queue = Queue::new(1);
    // Nobody accepts connections here, so each request runs out of time.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = |brokers| Cluster { brokers, ..Cluster::default() };
    // The client checks for cancellation whenever it sends a request or waits for one.
    let has_waited = AtomicBool::new(false);
    let cancelled = || {
        has_waited.store(true, Ordering::Relaxed);
        false
    };
    let address = silent.local_addr().unwrap().to_string();
    let admin = Admin::for_groups(&cluster(address), "test", &cancelled);
    let mut watched = WatchedGroups::default();
    // The last two arguments are Weir's prefix and the number of the sweep.
    watched.choose(&admin, &queue.targets(), "weir", 1).unwrap();
    let waits = [1, 2].map(|sweep| {
        // This asks for the members. The `""` stands for the client id of Weir's own ones.
        let now = Moment { sweep, at: 0 };
        watched.describe(&admin, &queue.targets(), "", now);
        assert!(watched.read_commits(&admin, now).is_err());
        has_waited.swap(false, Ordering::Relaxed)
    });
    assert_eq!(waits, [true, false]);

    let mut hanging = HangingGroups::new(&cluster(brokers()), "test".into());
    wait_until("an answer of the real coordinator", || {
        hanging.update(&mut watched);
        !watched.groups[&queue.group].is_hanging
    });
}
