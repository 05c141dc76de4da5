//! Pages through lists, by offset or by cursor.
//!
//! A cursor encodes the sort key of the last row that was scanned. It is therefore valid on any
//! node, and stays valid after that row is deleted.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::api::queries::MAX_PAGE_ROWS;
use crate::events::Invalid;
use crate::store::{Store, Unavailable};

pub const DEFAULT_PAGE_ROWS: usize = 100;
/// How many rows one call to Redis reads.
const CHUNK_ROWS: usize = 250;
/// A request stops scanning at these limits, even if few rows have matched.
const MAX_SCAN_ROWS: usize = 10_000;
const MAX_SCAN_BYTES: usize = 16 << 20;

/// Validates a request's `limit` parameter, or returns the default.
pub fn limit(query: Option<usize>) -> Result<usize, Invalid> {
    let limit =
        Some(query.unwrap_or(DEFAULT_PAGE_ROWS)).filter(|rows| (1..=MAX_PAGE_ROWS).contains(rows));
    limit.ok_or_else(|| Invalid::new(format!("limit: choose from 1 to {MAX_PAGE_ROWS}")))
}

/// An offset and a limit, for a list that is read whole.
#[derive(Clone, Copy)]
pub struct OffsetPage {
    offset: usize,
    limit: usize,
}

impl OffsetPage {
    /// The default limit of a route that returns its whole list unless it is asked for less.
    pub const ALL: usize = usize::MAX;

    pub fn new(
        offset: Option<usize>,
        query: Option<usize>,
        default: usize,
    ) -> Result<Self, Invalid> {
        let limit = if query.is_some() { limit(query)? } else { default };
        Ok(Self { offset: offset.unwrap_or(0), limit })
    }

    pub fn first(limit: usize) -> Self {
        Self { offset: 0, limit }
    }

    pub fn select<T>(self, all: Vec<T>) -> Vec<T> {
        all.into_iter().skip(self.offset).take(self.limit).collect()
    }
}

/// The header with the length of the whole list, for a body that has no field for it.
pub type Total = [(&'static str, String); 1];

pub fn total(count: usize) -> Total {
    [("x-total-count", count.to_string())]
}

pub fn encode_cursor(key: String) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(key)
}

/// Returns the sort key in a cursor. It must start with one of `prefixes`.
pub fn decode_cursor(cursor: &str, prefixes: &[&str]) -> Result<String, Invalid> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor.trim()).ok();
    let key = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    let is_within = |key: &String| prefixes.iter().any(|prefix| key.starts_with(prefix));
    // Every sort key has several parts, with tabs between them.
    key.filter(|key| key.contains('\t') && is_within(key)).ok_or_else(bad_cursor)
}

pub fn bad_cursor() -> Invalid {
    Invalid::new("cursor: give the \"next\" of the previous page, with the same filters")
}

/// Scans the rows whose keys have one prefix, merging several sorted tables in Redis. Dead letters
/// and alarms are divided among shards, and each shard has such a table.
pub struct RowScan<'a> {
    pub store: &'a Store,
    pub shards: &'a [i32],
    pub prefix: &'a str,
    pub is_reversed: bool,
    /// Rows to merge in besides those of the tables, as JSON by sort key. The recently ended alarms
    /// are such rows, since the tables may have dropped them.
    pub extra: BTreeMap<String, String>,
}

impl RowScan<'_> {
    fn precedes(&self, one: &str, other: &str) -> bool {
        if self.is_reversed { one > other } else { one < other }
    }

    /// Returns up to `limit` wanted rows after the key `after`, and the key to continue from if
    /// there may be more. `skip_ahead` may advance a key past rows that cannot be wanted.
    pub async fn read<T: DeserializeOwned>(
        &self,
        mut after: String,
        limit: usize,
        is_wanted: impl Fn(&T) -> bool,
        skip_ahead: impl Fn(String) -> String,
    ) -> Result<(Vec<T>, Option<String>), Unavailable> {
        // One row beyond the limit shows whether there is a next page.
        let (mut found, mut count) = (Vec::new(), CHUNK_ROWS.min(limit + 1));
        let (mut read_rows, mut read_bytes) = (0, 0);
        while read_rows < MAX_SCAN_ROWS && read_bytes < MAX_SCAN_BYTES {
            let (rows, end) = self.next_chunk(&after, count).await?;
            (read_rows, count) = (read_rows + count * self.shards.len(), CHUNK_ROWS);
            for (key, json) in rows {
                read_bytes += json.len();
                let row = serde_json::from_str(&json)?;
                if is_wanted(&row) {
                    if found.len() == limit {
                        return Ok((found, Some(after)));
                    }
                    found.push(row);
                }
                after = key;
            }
            let Some(end) = end else { return Ok((found, None)) };
            after = skip_ahead(end);
        }
        Ok((found, Some(after)))
    }

    /// Returns the next rows up to the key that every shard has reached, and that key unless all
    /// shards are at their end.
    async fn next_chunk(
        &self,
        after: &str,
        count: usize,
    ) -> Result<(Vec<(String, String)>, Option<String>), Unavailable> {
        let mut reads = Vec::new();
        for shard in self.shards {
            reads.push(self.store.page(*shard, self.prefix, Some(after), self.is_reversed, count));
        }
        let (mut rows, mut end) = (self.extra.clone(), None::<String>);
        for (entries, last) in try_join_all(reads).await? {
            rows.extend(entries);
            let ends = end.into_iter().chain(last);
            end = if self.is_reversed { ends.max() } else { ends.min() };
        }
        rows.retain(|key, _| {
            self.precedes(after, key) && end.as_ref().is_none_or(|end| !self.precedes(end, key))
        });
        let mut rows = Vec::from_iter(rows);
        if self.is_reversed {
            rows.reverse();
        }
        Ok((rows, end))
    }
}
