//! The check of `weir doctor` that Redis answers, is new enough, and would not evict Weir's keys.

use redis::{InfoDict, RedisError};

use super::finding::Finding;
use crate::store::RedisConnection;

const MIN_VERSION: [u32; 2] = [6, 2];
/// These writes delete nothing, but still fail on a replica or without the ACL's permission.
const NO_OP_WRITES: &str = "redis.call('HDEL', KEYS[1], '') redis.call('ZREM', KEYS[1], '') \
                     return redis.call('XDEL', KEYS[1], '0-1')";

pub async fn check(url: &str, prefix: &str) -> Vec<Finding> {
    let mut connection = match RedisConnection::new(url) {
        Ok(connection) => connection,
        Err(error) => {
            return vec![Finding::problem(true, error.to_string(), "correct --redis-url")];
        }
    };
    let (address, key) = (connection.host(), format!("{prefix}:doctor"));
    // A script is routed to the Redis server that has its key, so this also works with a cluster.
    let script = |text: &str| redis::cmd("EVAL").arg(text).arg(1).arg(&key).clone();
    if let Err(error) = script(NO_OP_WRITES).exec_async(&mut connection).await {
        let found = format!("cannot use Redis at {address}: {error}");
        return vec![Finding::problem(true, found, fix(&error, prefix))];
    }
    let info = script("return redis.call('INFO')").query_async::<InfoDict>(&mut connection).await;
    let Ok(info) = info else {
        let unknown = "its version and eviction policy: this user may not call INFO";
        return vec![Finding::ok(format!("{address} takes writes")), Finding::skipped(unknown)];
    };
    let field = |name| info.get::<String>(name).unwrap_or_default();
    let bytes = |name| field(name).parse::<u64>().unwrap_or(0);
    let (version, policy) = (field("redis_version"), field("maxmemory_policy"));
    let numbers = Vec::from_iter(version.split('.').map(|part| part.parse().unwrap_or(0)));
    // A `maxmemory` of 0 means that Redis has no limit.
    vec![if numbers[..] < MIN_VERSION[..] {
        Finding::problem(
            true,
            format!("{address} runs Redis {version}"),
            "upgrade it to 6.2 or later",
        )
    } else if bytes("maxmemory") > 0 && policy != "noeviction" {
        let found = format!("{address} evicts keys when it is full, by {policy}");
        Finding::problem(false, found, "redis-cli CONFIG SET maxmemory-policy noeviction")
    } else if (1..=bytes("used_memory")).contains(&bytes("maxmemory")) {
        Finding::problem(true, format!("{address} is full"), "raise its maxmemory")
    } else {
        Finding::ok(format!("Redis {version} at {address} takes writes"))
    }]
}

/// Suggests a fix by matching the error's text, since a script hides its commands' error codes.
fn fix(error: &RedisError, prefix: &str) -> String {
    let text = error.to_string().to_lowercase();
    let has = |markers: &[&str]| markers.iter().any(|marker| text.contains(marker));
    if has(&["noauth", "wrongpass", "authentication"]) {
        "give the right user and password: redis://USER:PASSWORD@HOST, percent-encoded".into()
    } else if has(&["readonly", "read only"]) {
        "it is a replica: name the master in --redis-url, or its sentinels".into()
    } else if has(&["noperm", "permission", "can't run this command", "acl"]) {
        format!("redis-cli ACL SETUSER USER '~{prefix}:*' +@all -@dangerous +info")
    } else {
        "start Redis, or name it with --redis-url or WEIR_REDIS_URL; rediss:// uses TLS".into()
    }
}
