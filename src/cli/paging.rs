//! The flags that page through a long list.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::output::sanitize;
use crate::api::queries::MAX_PAGE_ROWS;

#[derive(clap::Args)]
pub struct Paging {
    /// The most rows to list
    #[arg(long, default_value = "50")]
    pub limit: NonZeroUsize,
    /// Continue an earlier list that had the same filters
    #[arg(long)]
    pub cursor: Option<String>,
}

impl Paging {
    /// Calls `page` with a limit and a cursor until there are enough rows, or no more.
    pub async fn collect<T>(
        self,
        page: impl AsyncFn(usize, Option<String>) -> Result<(Vec<T>, Option<String>)>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let (mut all, limit, mut cursor) = (Vec::new(), self.limit.get(), self.cursor);
        loop {
            let (rows, next) = page((limit - all.len()).min(MAX_PAGE_ROWS), cursor).await?;
            all.extend(rows);
            if next.is_none() || all.len() >= limit {
                return Ok((all, next));
            }
            cursor = next;
        }
    }
}

/// Returns the sentence that tells the user how to get the next rows.
pub fn more(cursor: String) -> String {
    format!("For more, raise --limit, or continue with --cursor {}", sanitize(&cursor))
}
