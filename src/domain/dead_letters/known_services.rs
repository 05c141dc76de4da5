//! Keeps the dead letters of real services apart from a flood of made-up service names.
//!
//! A service is *known* if Weir hears its heartbeats, or the configuration names it. The *fleet
//! shard*, which tracks all services, lists those when it is asked. Letters that have no room wait
//! in Kafka as the *overflow*, behind a *cursor* that many names may share.

use std::collections::BTreeSet;

use super::store::LetterStore;
use crate::domain::delivery::{Overflow, Standing};
use crate::events::{Millis, ServiceName};

/// Returns whether the fleet shard must be asked for its list. It must when some names share a
/// cursor, or when the `store` of waiting and parked letters is *crowded*: it holds letters of more
/// than `MANY_NAMES` (20) services, and is over half full by count or by bytes.
pub fn are_needed(store: &LetterStore, overflow: &Overflow) -> bool {
    store.unsettled().is_crowded() || overflow.has_shared()
}

/// Takes in the fleet shard's list, if it has sent one, and frees the known services from the
/// shared cursors.
pub fn apply(
    listed: Option<&BTreeSet<ServiceName>>,
    store: &mut LetterStore,
    overflow: &mut Overflow,
    now: Millis,
) {
    let mut known = listed.cloned().unwrap_or_default();
    // A source is an adopted dead-letter topic in the config file.
    known.extend(store.settings().source.iter().filter_map(|source| source.service.clone()));
    known.iter().for_each(|service| overflow.separate(service, now));
    store.set_known(known);
}

/// Classifies a service, to decide whether its overflow gets a cursor of its own. A name is *in a
/// flood* if it is one of many similar unknown ones, such as `job-17` and `job-18`.
pub fn standing(service: &str, store: &LetterStore) -> Standing {
    let usage = store.unsettled();
    if usage.is_known(service) {
        Standing::Known
    } else if usage.is_in_flood(service) && !usage.has_room(service) {
        Standing::InFlood
    } else {
        Standing::Unknown
    }
}
