//! The wall clock, with which retry deadlines and record timestamps are compared.

use std::time::UNIX_EPOCH;

use crate::events::Millis;

pub(super) fn now() -> Millis {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}
