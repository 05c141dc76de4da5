//! Reading a stretch of a topic once, with a progress bar. It joins no group and commits nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::connection::Resolved;
use crate::kafka::Reader;

/// How long the broker or the registry may be silent.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Gives `read` each committed record within the offsets of each partition.
pub fn scan(
    to: &Resolved,
    topic: &str,
    extents: impl IntoIterator<Item = (i32, Range<i64>)>,
    mut read: impl FnMut(&BorrowedMessage) -> Result<()>,
) -> Result<()> {
    let mut left: BTreeMap<_, _> =
        extents.into_iter().filter(|(_, extent)| !extent.is_empty()).collect();
    let reader = Reader::new(&to.cluster, &format!("{}.trace", to.prefix), &[])?;
    left.iter().try_for_each(|(partition, extent)| reader.add(topic, *partition, extent.start))?;
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} records, {eta} left")?;
    let bar =
        ProgressBar::new(left.values().map(|extent| (extent.end - extent.start) as u64).sum())
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
    let mut moved_at = Instant::now();
    while !left.is_empty() {
        let positions = match reader.poll(Duration::from_millis(100))? {
            Some(record) => {
                if left.get(&record.partition()).is_some_and(|left| left.contains(&record.offset()))
                {
                    read(&record)?;
                }
                vec![(record.partition(), record.offset() + 1)]
            }
            None => reader
                .positions()?
                .into_iter()
                .map(|((_, partition), next)| (partition, next))
                .collect(),
        };
        for (partition, next) in positions {
            let Some(extent) = left.get_mut(&partition).filter(|extent| next > extent.start) else {
                continue;
            };
            bar.inc((next.min(extent.end) - extent.start) as u64);
            (extent.start, moved_at) = (next, Instant::now());
            if extent.is_empty() {
                left.remove(&partition);
                reader.remove(topic, partition)?;
            }
        }
        if moved_at.elapsed() > PATIENCE {
            bail!(
                "nothing came for {PATIENCE:?}: the broker is away, or a sender's transaction is open"
            );
        }
    }
    Ok(())
}
