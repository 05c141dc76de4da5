//! The flags that choose a part of a long list.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::table::plain;
use crate::http::MOST_ROWS;

#[derive(clap::Args)]
pub struct Paging {
    /// List at most so many
    #[arg(long, default_value = "50")]
    pub limit: NonZeroUsize,
    /// Go on where an earlier list, with the same filters, ended
    #[arg(long)]
    pub cursor: Option<String>,
}

impl Paging {
    /// Asks for pages, by their limit and cursor, until it has enough rows or there are no more.
    pub async fn gather<T>(
        self,
        page: impl AsyncFn(usize, Option<String>) -> Result<(Vec<T>, Option<String>)>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let (mut all, limit, mut cursor) = (Vec::new(), self.limit.get(), self.cursor);
        loop {
            let (rows, next) = page((limit - all.len()).min(MOST_ROWS), cursor).await?;
            all.extend(rows);
            if next.is_none() || all.len() >= limit {
                return Ok((all, next));
            }
            cursor = next;
        }
    }
}

pub fn more(cursor: String) -> String {
    format!("For more, raise --limit, or go on with --cursor {}", plain(&cursor))
}
