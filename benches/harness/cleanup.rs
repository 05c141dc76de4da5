//! Deletes what a benchmark has left in Kafka and Redis, where it may take up memory.

use rdkafka::admin::AdminOptions;
use redis::Commands;

use weir_testkit::kafka::{admin, block_on};
use weir_testkit::weir::Setup;
use weir_testkit::{TIMEOUT, stack_variable, wait_until};

/// Deletes the groups, the Redis keys and the topics that stopped Weir nodes have left under the
/// setup's prefix, except for the topics that are `kept`.
pub fn remove_installation(setup: &Setup, kept: impl Fn(&str) -> bool) {
    let (own, admin) = (setup.topic(""), admin());
    let groups = admin.inner().fetch_group_list(None, TIMEOUT).unwrap();
    for group in groups.groups().iter().filter(|group| group.name().starts_with(&own)) {
        wait_until(&format!("{} to be empty", group.name()), || {
            block_on(admin.delete_groups(&[group.name()], &AdminOptions::new())).unwrap()[0].is_ok()
        });
    }
    remove_topics(|name| name.starts_with(&own) && !kept(name));
    let mut redis = redis::Client::open(stack_variable("WEIR_REDIS_URL")).unwrap();
    let keys: Vec<String> = redis.keys(format!("*{}[^0-9]*", setup.prefix)).unwrap();
    if !keys.is_empty() {
        let () = redis.del(keys).unwrap();
    }
}

/// Deletes the chosen topics, and waits until the broker no longer lists them.
pub fn remove_topics(chosen: impl Fn(&str) -> bool) {
    let admin = admin();
    wait_until("topics to be deleted", || {
        let metadata = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
        let names = metadata.topics().iter().map(|topic| topic.name());
        let left: Vec<_> = names.filter(|name| chosen(name)).collect();
        if !left.is_empty() {
            block_on(admin.delete_topics(&left, &AdminOptions::new())).unwrap();
        }
        left.is_empty()
    });
}

/// Deletes these topics and consumer groups.
pub fn remove_groups_and_topics(groups: &[String], topics: &[String]) {
    let [topics, groups] =
        [topics, groups].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
    let (admin, options) = (admin(), AdminOptions::new());
    block_on(admin.delete_groups(&groups, &options)).unwrap();
    if !topics.is_empty() {
        block_on(admin.delete_topics(&topics, &options)).unwrap();
    }
}
