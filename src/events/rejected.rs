//! The record that reports a rejected input.

use serde::{Deserialize, Serialize};

use super::limits::REJECTED_VALUE_BYTES;
use super::text::ellipsize;
use super::time::Millis;

/// An input that Weir rejected, with its position and the cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rejected {
    /// The topic of the input record.
    pub topic: String,
    /// The partition of the input record.
    pub partition: i32,
    /// The offset of the input record.
    pub offset: i64,
    /// The number of events that this stands for, if several were aggregated before the rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The offsets among which those events lie.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<OffsetRange>,
    /// Why the input was rejected.
    pub error: String,
    /// The first 4 KB of the input, as text. It ends with `…` if the record has more.
    pub value: String,
    /// When the broker appended the input.
    pub at: Millis,
}

/// A range of offsets in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OffsetRange {
    /// The partition.
    pub partition: i32,
    /// The first offset.
    pub first: i64,
    /// The last offset, inclusive.
    pub last: i64,
}

impl Rejected {
    /// Returns the part of a rejected value that is published.
    pub(crate) fn excerpt(value: &[u8]) -> String {
        // Three more bytes complete a character that crosses the limit, and make `ellipsize` mark
        // the cut.
        let start = String::from_utf8_lossy(&value[..value.len().min(REJECTED_VALUE_BYTES + 3)]);
        ellipsize(start.into_owned(), REJECTED_VALUE_BYTES)
    }
}
