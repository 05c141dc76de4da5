//! What dead letters and alarms share: attempts with a deadline, backoff, breakers and pacing, and
//! the jobs that dispatchers carry out.
//!
//! Both live in shards of the delivery journal. Its even partitions hold letters, and its odd ones
//! alarms, so that restoring a million letters delays no alarm.

mod alarm_figures;
mod backoff;
mod breaker;
mod job;
mod letter_messages;
mod minute_mean;
mod rate_limiter;
pub(super) mod settings;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

pub use alarm_figures::{AlarmFigures, ReceiverStatus, ReceiverView};
pub use backoff::Backoff;
pub use breaker::Breaker;
pub use job::{AlarmHash, Call, CallResult, Job, Report, Subject, Work, WorkStream};
pub use letter_messages::{Conditions, Interests, LetterFigures, LetterReading, ServiceConditions};
pub use minute_mean::MinuteMean;
pub use rate_limiter::RateLimiter;
pub use settings::alarms::{AlarmSettings, Receiver};
pub use settings::letters::{LetterSettings, Source, Target};
pub use settings::secret::{InvalidSetting, Secret, check_header_names};

use super::journal::Unreadable;
use super::watermark::Watermark;
use crate::events::Millis;
use crate::runtime::batch::ShardLogic;

/// How long a job may wait for a dispatcher. Its deadline is this much after its timeout.
pub const QUEUE_WAIT: Millis = 10_000;
/// After a break in progress, nobody may have been able to answer. They get this long.
const GRACE: Millis = 5_000;

/// A machine whose entities are too many to hold twice, and whose attempts go through Redis.
pub trait Deliveries: ShardLogic {
    /// Like `restore`, for a tombstone. Here a key may be restored more than once.
    fn forget(&mut self, key: &str) -> Result<(), Unreadable>;

    /// Whether the work queue takes jobs. Each time that it is up anew, it may have lost any.
    fn follow_queue(&mut self, is_up: bool, now: Millis);

    /// Up to `count` rows of the ledger from a cursor that starts at zero, and the next cursor.
    fn rows(&self, from: i64, count: usize) -> (Vec<Row>, Option<i64>);
}

/// One entity in a ledger, which is a table that can be read in order, a page at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// `GROUP\tID`
    pub name: String,
    /// `GROUP\t…\tID`, by which it is sorted, and its JSON. `None` when it is gone.
    pub content: Option<(String, Vec<u8>)>,
}

/// The shard that holds a service's letters. State is stored by it, so this must never change.
pub fn letter_shard(service: &str, shards: i32) -> i32 {
    2 * (digest(&[service.as_bytes()])[0] % (shards as u64 / 2)) as i32
}

pub fn letter_shards(shards: i32) -> impl Iterator<Item = i32> {
    (0..shards).step_by(2)
}

pub fn holds_letters(shard: i32) -> bool {
    shard % 2 == 0
}

/// As with [`letter_shard`], this must never change.
pub fn alarm_shard(alarm_id: &str, shards: i32) -> i32 {
    letter_shard(alarm_id, shards) + 1
}

pub fn alarm_shards(shards: i32) -> impl Iterator<Item = i32> {
    (1..shards).step_by(2)
}

/// The first half of the SHA-256 of some parts, each with its length.
pub fn digest(parts: &[&[u8]]) -> [u64; 2] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    let hash = hasher.finalize();
    let (words, _) = hash.as_chunks();
    [words[0], words[1]].map(u64::from_be_bytes)
}

/// The latest deadline of which it is certain that no answer came in time.
pub fn silent_through(progress: &Watermark, now: Millis) -> Option<Millis> {
    progress.time().filter(|through| {
        progress.is_current(now) && *through >= progress.continuous_since() + GRACE
    })
}

/// At most `bytes` of a text that people read. It ends in `…` if it is cut.
pub fn abbreviate(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…", cut(text, bytes - '…'.len_utf8()))
    }
}

/// At most `bytes` of a text.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
