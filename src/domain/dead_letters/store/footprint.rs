//! Estimates the heap memory of a dead letter, with its entries in the store's indexes.

use std::sync::Arc;

use crate::domain::dead_letters::letter::{Discard, Edit, Kind, Letter, State};
use crate::domain::delivery::CallResult;

/// One entry of an index. The nodes of a B-tree are little more than half full.
const INDEX_ENTRY_BYTES: u64 = 40;
/// What the store keeps for each [`Kind`] of letter: its counts, its retry policy and the id of the
/// queue in which its letters wait.
const KIND_ENTRY_BYTES: u64 = 700;
/// The two reference counts in front of the value of an `Arc`.
const ARC_HEADER_BYTES: usize = 16;

/// Returns the memory that belongs to this letter alone.
pub fn own_bytes(letter: &Letter) -> u64 {
    // Every letter is indexed by its offset and by its id. It may also be indexed to keep it in
    // order with others, and to recognise its record if that fails again. A letter that is being
    // retried is indexed by its next time and by its age, and a settled one by when it settled.
    let indexes = 2
        + u64::from(letter.order_key.is_some())
        + u64::from(letter.record_digest.is_some())
        + match letter.state {
            State::Waiting(_) | State::Running(_) => 2,
            State::Settled(..) => 1,
            State::Parked(..) => 0,
        };
    let instances = letter.history.iter().map(|attempt| attempt.instance.as_deref());
    let edit = letter.edit.as_deref().map_or(0, |Edit { of, by, reason, .. }| {
        allocation(size_of::<Edit>()) + texts([Some(of.as_str()), by.as_deref(), reason.as_deref()])
    });
    allocation(size_of::<Letter>())
        + edit
        + allocation(size_of_val(&*letter.history))
        + texts([Some(&*letter.id), letter.correlation_id.as_deref()].into_iter().chain(instances))
        + indexes * INDEX_ENTRY_BYTES
}

/// Returns the address and the memory of each value that the letter may share with others. The
/// caller counts each address once.
pub fn shared_parts(letter: &Letter) -> impl Iterator<Item = (usize, u64)> {
    let results = letter.history.iter().filter_map(|attempt| attempt.result.as_ref());
    let results = results.chain(&letter.failure).map(|result| shared(result, result_bytes(result)));
    let discard = letter.discarded.as_ref().map(|discard| shared(discard, discard_bytes(discard)));
    results.chain(discard).chain([shared(&letter.kind, kind_bytes(&letter.kind))])
}

fn shared<T>(value: &Arc<T>, content_bytes: u64) -> (usize, u64) {
    let bytes = allocation(ARC_HEADER_BYTES + size_of::<T>()) + INDEX_ENTRY_BYTES + content_bytes;
    (Arc::as_ptr(value).addr(), bytes)
}

fn result_bytes(result: &CallResult) -> u64 {
    texts([result.exception.as_deref(), result.error.as_deref()])
}

fn discard_bytes(Discard { by, reason, override_id, replaced_by }: &Discard) -> u64 {
    texts([by, reason, override_id, replaced_by].map(Option::as_deref))
}

fn kind_bytes(kind: &Kind) -> u64 {
    let Kind { service, target, queue, policy, topic, group, exception, error, .. } = kind;
    KIND_ENTRY_BYTES
        + texts([Some(service.as_str()), target.as_deref(), queue.as_deref()])
        + texts([policy, topic, group, exception, error].map(Option::as_deref))
}

fn texts<'a>(texts: impl IntoIterator<Item = Option<&'a str>>) -> u64 {
    texts.into_iter().flatten().map(|text| allocation(text.len())).sum()
}

/// Returns what glibc's allocator takes for a block of this size.
fn allocation(bytes: usize) -> u64 {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) as u64 }
}
