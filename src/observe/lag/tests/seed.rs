//! Creates and removes many consumer groups for a test, which would take too long with one client
//! for each.

use rdkafka::admin::AdminOptions;

use crate::kafka::Cluster;
use crate::kafka::admin::Admin;
use weir_testkit::kafka::{admin, block_on, brokers};
use weir_testkit::wait_until;

/// Commits `offset` for each group on the first `partitions` partitions of its topic.
pub fn commit_all<'a>(
    groups: impl Iterator<Item = (&'a str, &'a str)>,
    partitions: i32,
    offset: i64,
) {
    let cluster = Cluster { brokers: brokers(), ..Cluster::default() };
    // The closure says that the requests are never cancelled.
    let admin = Admin::for_groups(&cluster, "seed", &|| false).with_long_timeout();
    for some in groups.collect::<Vec<_>>().chunks(200) {
        wait_until("the commits", || {
            admin.set_commits(some, partitions, offset).iter().all(Result::is_ok)
        });
    }
}

pub fn remove(topics: &[&str], groups: &[String]) {
    let groups: Vec<_> = groups.iter().map(String::as_str).collect();
    let admin = admin();
    block_on(admin.delete_groups(&groups, &AdminOptions::new())).unwrap();
    block_on(admin.delete_topics(topics, &AdminOptions::new())).unwrap();
}
