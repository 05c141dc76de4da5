//! Lists a page at a time: slices of what is read whole, and the ledgers of several shards as one.
//!
//! A cursor is the place of the last row that was looked at, so it is good on any copy and stays
//! good when that row is gone.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::events::Invalid;
use crate::store::{Store, Unavailable};

pub const MOST_ROWS: usize = 1_000;
pub const USUAL_ROWS: usize = 100;
/// Rows in one call to Redis.
const CHUNK: usize = 250;
/// A request stops once it has read so much, however little of it matched.
const SCAN_ROWS: usize = 10_000;
const SCAN_BYTES: usize = 16 << 20;

pub fn limit(asked: Option<usize>) -> Result<usize, Invalid> {
    let limit = Some(asked.unwrap_or(USUAL_ROWS)).filter(|rows| (1..=MOST_ROWS).contains(rows));
    limit.ok_or_else(|| Invalid::new(format!("limit: choose from 1 to {MOST_ROWS}")))
}

/// A stretch of a list.
#[derive(Clone, Copy)]
pub struct Slice {
    offset: usize,
    limit: usize,
}

impl Slice {
    pub const ALL: usize = usize::MAX;

    pub fn new(offset: Option<usize>, asked: Option<usize>, usual: usize) -> Result<Self, Invalid> {
        let limit = if asked.is_some() { limit(asked)? } else { usual };
        Ok(Self { offset: offset.unwrap_or(0), limit })
    }

    pub fn of<T>(self, all: Vec<T>) -> Vec<T> {
        all.into_iter().skip(self.offset).take(self.limit).collect()
    }
}

/// The header that says how long a sliced list is, where the body has no place for it.
pub type Total = [(&'static str, String); 1];

pub fn total(count: usize) -> Total {
    [("x-total-count", count.to_string())]
}

pub fn cursor(place: String) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(place)
}

/// The place of a cursor, which must lie within one of `parts`.
pub fn place(cursor: &str, parts: &[&str]) -> Result<String, Invalid> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor.trim()).ok();
    let place = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    let is_within = |place: &String| parts.iter().any(|part| place.starts_with(part));
    place.filter(|place| place.contains('\t') && is_within(place)).ok_or_else(bad_cursor)
}

pub fn bad_cursor() -> Invalid {
    Invalid::new("cursor: give the \"next\" of the page before, with the same filters")
}

/// The rows whose places begin alike.
pub struct Walk<'a> {
    pub views: &'a Store,
    pub shards: &'a [i32],
    pub within: &'a str,
    pub is_reversed: bool,
    /// The JSON of rows that the ledgers may no longer have, by their place.
    pub extra: BTreeMap<String, String>,
}

impl Walk<'_> {
    fn precedes(&self, one: &str, other: &str) -> bool {
        if self.is_reversed { one > other } else { one < other }
    }

    /// Up to `want` rows from after the place `after`, and the place to go on from unless there are
    /// no more. `leap` may move a place on, past rows of which none `is_wanted`.
    pub async fn read<T: DeserializeOwned>(
        &self,
        mut after: String,
        want: usize,
        is_wanted: impl Fn(&T) -> bool,
        leap: impl Fn(String) -> String,
    ) -> Result<(Vec<T>, Option<String>), Unavailable> {
        let (mut found, mut count) = (Vec::new(), CHUNK.min(want + 1));
        let (mut read_rows, mut read_bytes) = (0, 0);
        while read_rows < SCAN_ROWS && read_bytes < SCAN_BYTES {
            let (rows, end) = self.stretch(&after, count).await?;
            (read_rows, count) = (read_rows + count * self.shards.len(), CHUNK);
            for (place, json) in rows {
                read_bytes += json.len();
                let row = serde_json::from_str(&json)?;
                if is_wanted(&row) {
                    if found.len() == want {
                        return Ok((found, Some(after)));
                    }
                    found.push(row);
                }
                after = place;
            }
            let Some(end) = end else { return Ok((found, None)) };
            after = leap(end);
        }
        Ok((found, Some(after)))
    }

    /// The next rows, as far as every shard has been read, and that place unless it is the end.
    async fn stretch(
        &self,
        after: &str,
        count: usize,
    ) -> Result<(Vec<(String, String)>, Option<String>), Unavailable> {
        let mut reads = Vec::new();
        for shard in self.shards {
            reads.push(self.views.page(*shard, self.within, Some(after), self.is_reversed, count));
        }
        let (mut rows, mut end) = (self.extra.clone(), None::<String>);
        for (entries, last) in try_join_all(reads).await? {
            rows.extend(entries);
            let ends = end.into_iter().chain(last);
            end = if self.is_reversed { ends.max() } else { ends.min() };
        }
        rows.retain(|place, _| {
            self.precedes(after, place) && end.as_ref().is_none_or(|end| !self.precedes(end, place))
        });
        let mut rows = Vec::from_iter(rows);
        if self.is_reversed {
            rows.reverse();
        }
        Ok((rows, end))
    }
}
