//! The two fields by which an operator sends a dead letter: as the edit of another letter, or as an
//! import. A *parked* letter is not retried until somebody replays it.

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::names::LetterId;
use super::{lenient, limits};

/// Marks a letter as the edit of another. Weir discards that one, and retries this one at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Replaces {
    /// The id of the original, which is a parked or waiting letter of the same service.
    pub id: LetterId,
    /// Who made the edit.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Why it was made.
    #[serde(
        default,
        deserialize_with = "lenient::masked_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub reason: Option<String>,
}

/// Marks a letter as imported. It arrives parked, and takes the place of a discarded letter with
/// its id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Imported {
    /// Whether to retry the letter at once.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub replay: Option<bool>,
    /// Whether the letter first came from another framework's dead-letter topic.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub adopted: Option<bool>,
    /// The fields in which the export masked a credential. A letter that lists any is rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked: Option<Vec<String>>,
}

impl Replaces {
    pub(super) fn validate(&self, own_id: &LetterId) -> Result<(), Invalid> {
        if self.id == *own_id {
            return Err(Invalid::new("replaces: an edit is a new letter, and needs a new id"));
        }
        limits::texts(&[("replaces.by", &self.by), ("replaces.reason", &self.reason)])
    }
}

impl Imported {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        match self.masked.as_deref() {
            None | Some([]) => Ok(()),
            Some(fields) => Err(Invalid::new(format!(
                "the export masked a credential in {}; put the real value there or take it out, and delete imported.masked",
                fields.join(", ")
            ))),
        }
    }
}
