//! Describes the skips and seeks, or *moves*, that are under way.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::fleet::Move;
use crate::domain::moves::MoveStep;
use crate::events::{GroupName, Millis, Override};

/// A skip or a seek that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveView {
    pub group: GroupName,
    #[serde(rename = "override")]
    pub request: Override,
    pub step: MoveStep,
    /// The step, and what it waits for, in words.
    pub detail: String,
    /// Who sent it, in words: its `by`, or else `an override`.
    pub actor: String,
    /// When the broker appended the override.
    pub at: Millis,
    /// When Weir gives up on the step.
    pub expires_at: Millis,
    /// Whether a `clear` can still call it off.
    pub cancellable: bool,
}

impl MoveView {
    pub fn new(one: &Move, actor: String) -> Self {
        let step = match one.step {
            MoveStep::Checking => "checking the group's offsets",
            MoveStep::Stopping => "waiting for the consumers to stop",
            MoveStep::Keeping => "keeping the record as a letter",
            MoveStep::Moving => "committing the new offsets",
        };
        Self {
            group: one.group.clone(),
            request: one.request.clone(),
            step: one.step,
            detail: one
                .obstacle
                .as_ref()
                .map_or_else(|| step.into(), |why| format!("{step}: {why}")),
            actor,
            at: one.at,
            expires_at: one.deadline,
            cancellable: one.is_cancellable(),
        }
    }
}
