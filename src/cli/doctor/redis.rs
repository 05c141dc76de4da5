//! Whether Redis answers, is new enough, and would keep what Weir writes.

use redis::{InfoDict, RedisError};

use super::Finding;
use crate::store::RedisConnection;

const OLDEST: [u32; 2] = [6, 2];
/// Writes that find nothing to remove: they meet the ACL and a replica's refusal, and change nothing.
const TRIAL: &str = "redis.call('HDEL', KEYS[1], '') redis.call('ZREM', KEYS[1], '') \
                     return redis.call('XDEL', KEYS[1], '0-1')";

pub async fn check(url: &str, prefix: &str) -> Vec<Finding> {
    let mut link = match RedisConnection::new(url) {
        Ok(link) => link,
        Err(error) => return vec![Finding::fault(true, error.to_string(), "correct --redis-url")],
    };
    let (place, key) = (link.place(), format!("{prefix}:doctor"));
    // A script goes to the node that has its key, so a cluster answers as one server does.
    let script = |text: &str| redis::cmd("EVAL").arg(text).arg(1).arg(&key).clone();
    if let Err(error) = script(TRIAL).exec_async(&mut link).await {
        let found = format!("cannot use Redis at {place}: {error}");
        return vec![Finding::fault(true, found, mend(&error, prefix))];
    }
    let info = script("return redis.call('INFO')").query_async::<InfoDict>(&mut link).await;
    let Ok(info) = info else {
        let unknown = "its version and eviction policy: this user may not call INFO";
        return vec![Finding::ok(format!("{place} takes writes")), Finding::skipped(unknown)];
    };
    let field = |name| info.get::<String>(name).unwrap_or_default();
    let bytes = |name| field(name).parse::<u64>().unwrap_or(0);
    let (version, policy) = (field("redis_version"), field("maxmemory_policy"));
    let numbers = Vec::from_iter(version.split('.').map(|part| part.parse().unwrap_or(0)));
    vec![if numbers[..] < OLDEST[..] {
        Finding::fault(true, format!("{place} runs Redis {version}"), "upgrade it to 6.2 or later")
    } else if bytes("maxmemory") > 0 && policy != "noeviction" {
        let found = format!("{place} evicts keys when it is full, by {policy}");
        Finding::fault(false, found, "redis-cli CONFIG SET maxmemory-policy noeviction")
    } else if (1..=bytes("used_memory")).contains(&bytes("maxmemory")) {
        Finding::fault(true, format!("{place} is full"), "raise its maxmemory")
    } else {
        Finding::ok(format!("Redis {version} at {place} takes writes"))
    }]
}

/// A script wraps the errors of its commands, so their codes are only in the text.
fn mend(error: &RedisError, prefix: &str) -> String {
    let text = error.to_string().to_lowercase();
    let has = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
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
