//! Divides the records of a transaction into *rounds*, each of which the broker acknowledges before
//! the next is given to librdkafka.
//!
//! librdkafka's idempotent producer sends a partition no further batch while five of its records
//! are in flight. If a further batch is ready, its broker thread spins until the answer comes (as
//! of 2.16). Rounds of one batch for each partition take the same round trips, and no CPU between.

use std::collections::BTreeMap;

/// The `batch.size` of a transactional producer. Reading one dead letter back fetches its whole
/// batch, so batches are kept small.
pub const BATCH_BYTES: usize = 131_072;
/// At least what a record takes in a batch beside its key and its value, with Weir's one header.
const RECORD_OVERHEAD: usize = 64;
/// This many records of one partition go out at once, whatever their size.
const MAX_IN_FLIGHT: usize = 5;

/// Where a record goes, and the bytes of its key and its value.
pub struct Placement<T> {
    pub topic: T,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
    pub bytes: usize,
}

/// Returns at least one round. The records of each partition keep their order.
pub fn rounds<'a, R, T: Ord>(
    records: &'a [R],
    place: impl Fn(&'a R) -> Placement<T>,
) -> Vec<Vec<&'a R>> {
    let mut rounds = vec![Vec::new()];
    // This has each partition's latest round, with the count and the size of its records there.
    let mut latest = BTreeMap::<_, (usize, usize, usize)>::new();
    for record in records {
        let Placement { topic, partition, bytes } = place(record);
        // The partitioner spreads records over several partitions, though seldom evenly.
        let limit = if partition.is_some() { BATCH_BYTES } else { 2 * BATCH_BYTES };
        let (round, count, size) = latest.entry((topic, partition)).or_default();
        if *count >= MAX_IN_FLIGHT && *size + bytes + RECORD_OVERHEAD > limit {
            (*round, *count, *size) = (*round + 1, 0, 0);
        }
        (*count, *size) = (*count + 1, *size + bytes + RECORD_OVERHEAD);
        if *round == rounds.len() {
            rounds.push(Vec::new());
        }
        rounds[*round].push(record);
    }
    rounds
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the indexes in each round, for records that are a partition and a size.
    fn indexes(records: &[(i32, usize)]) -> Vec<Vec<usize>> {
        let numbered = Vec::from_iter(records.iter().copied().enumerate());
        let all = rounds(&numbered, |&(_, (partition, bytes))| Placement {
            topic: "t",
            partition: Some(partition),
            bytes,
        });
        all.into_iter().map(|round| round.into_iter().map(|it| it.0).collect()).collect()
    }

    #[test]
    fn a_round_has_one_batch_of_each_partition_or_five_records() {
        assert_eq!(indexes(&[]), [Vec::<usize>::new()]);
        assert_eq!(indexes(&[(0, 100); 500]).len(), 1);
        let two_partitions = [[(0, 20_000); 7], [(1, 20_000); 7]].concat();
        assert_eq!(
            indexes(&two_partitions),
            [vec![0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12], vec![6, 13]]
        );
        assert_eq!(indexes(&[(0, 1_000_000); 6]), [vec![0, 1, 2, 3, 4], vec![5]]);
    }
}
