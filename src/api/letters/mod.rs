//! Dead letters as the API shows them. A dead letter, or letter, is a failed call, record or
//! payload that a service has handed over to Weir.

mod edit;
mod holds;
mod masking;
mod rows;
mod shard_view;
mod transfer;

pub use edit::{EditReceipt, EditRequest, as_text, content, edited, is_in_doubt, new_content};
pub use holds::HoldView;
pub use masking::masked;
pub use rows::{LetterView, changed_rows, rows_from};
pub use shard_view::{BulkView, LetterGroup, LetterShardView};
pub use transfer::{ExportPage, ImportResult};
