//! What could not be applied.

use serde::{Deserialize, Serialize};

use super::Millis;
use super::limits::{REJECTED_VALUE_BYTES, ellipsize};

/// An input that Weir could not take, with its position and the cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rejected {
    /// The topic that held it.
    pub topic: String,
    /// The partition that held it.
    pub partition: i32,
    /// The offset of its record.
    pub offset: i64,
    /// How many events this stands for, where several were folded into one part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The offsets among which those events lie.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<OffsetRange>,
    /// What was wrong.
    pub error: String,
    /// Its first 4 KB, as text. It ends with `…` if the record has more.
    pub value: String,
    /// When the broker took it.
    pub at: Millis,
}

/// Some records of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OffsetRange {
    /// The partition.
    pub partition: i32,
    /// The offset of the first.
    pub first: i64,
    /// The offset of the last.
    pub last: i64,
}

impl Rejected {
    /// What is kept of a bad value.
    pub fn excerpt(value: &[u8]) -> String {
        let start = String::from_utf8_lossy(&value[..value.len().min(REJECTED_VALUE_BYTES + 3)]);
        ellipsize(start.into_owned(), REJECTED_VALUE_BYTES)
    }
}
