//! Orders the writes to two tables in Redis, each of which has a writer of its own.
//!
//! A *summary* counts or names the rows of another table, as the figures of a service's dead
//! letters do. Its writer waits for those rows, so that a reader who sees a count also finds what
//! it counts.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;

/// A summary waits at most this long, so that it stays current while a flood keeps the rows behind.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// How many of the changes to one table Redis has.
pub struct WriteProgress {
    /// The number of changes. Filling the table for the first time counts as one.
    changes: AtomicU64,
    written: watch::Sender<u64>,
}

impl Default for WriteProgress {
    fn default() -> Self {
        Self { changes: AtomicU64::new(1), written: watch::Sender::new(0) }
    }
}

impl WriteProgress {
    /// Counts a change that the table's writer can already see.
    pub(super) fn add_change(&self) {
        self.changes.fetch_add(1, Ordering::SeqCst);
    }

    /// Returns the number of changes so far. A writer reads it before it takes its rows.
    pub(super) fn changes(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }

    /// Records that Redis has the first `changes` changes.
    pub(super) fn set_written(&self, changes: u64) {
        self.written.send_replace(changes);
    }

    /// Waits until Redis has every change so far, or for [`MAX_WAIT`].
    pub(super) async fn catch_up(&self) {
        let (changes, mut written) = (self.changes(), self.written.subscribe());
        let is_written = async { written.wait_for(|count| *count >= changes).await.is_ok() };
        tokio::time::timeout(MAX_WAIT, is_written).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_summary_waits_for_the_earlier_changes_and_for_no_later_one() {
        let progress = WriteProgress::default();
        let first_fill = progress.changes();
        progress.add_change();
        let mut summary = pin!(progress.catch_up());
        progress.set_written(first_fill);
        assert!(summary.as_mut().now_or_never().is_none());

        let counted = progress.changes();
        progress.add_change();
        progress.set_written(counted);
        assert!(summary.now_or_never().is_some());
    }
}
