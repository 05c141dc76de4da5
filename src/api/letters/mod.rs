//! Dead letters as the API shows them. A dead letter, or letter, is a failed call, record or
//! payload that a service has handed over to Weir.

mod holds;
mod masking;
mod rows;
mod shard_view;

pub use holds::HoldView;
pub use masking::masked;
pub use rows::{LetterView, changed_rows, rows_from};
pub use shard_view::{BulkView, LetterGroup, LetterShardView};
