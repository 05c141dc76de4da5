//! The JSON that the API returns for an override, which is an operator's manual command.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::events::{Millis, Override};

/// An override that is in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverrideView {
    /// The id that selects this override alone in `overrideId` or `pauseId`. It is the `id` that
    /// was sent, unless there was none or another override in force has the same.
    #[serde(default)]
    pub id: String,
    #[serde(rename = "override")]
    pub request: Override,
    /// The state that it puts its target in, in words, such as `scaled to 4 consumers`.
    #[serde(default)]
    pub effect: String,
    /// Who sent it, in words: its `by`, or else `an override`.
    #[serde(default)]
    pub actor: String,
    /// When the broker appended the override.
    pub at: Millis,
    pub expires_at: Option<Millis>,
}
