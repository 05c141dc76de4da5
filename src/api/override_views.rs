//! Builds the JSON that the API returns for the overrides in force. An override is an operator's
//! manual command.

use super::fleet::OverrideView;
use super::wording::{actor, override_effect};
use crate::domain::fleet::{ActiveOverride, Overrides};
use crate::events::DecisionSource;

pub fn override_views(overrides: &Overrides) -> Vec<OverrideView> {
    overrides.iter().map(|active| override_view(overrides, active)).collect()
}

pub fn override_view(overrides: &Overrides, active: &ActiveOverride) -> OverrideView {
    OverrideView {
        id: overrides.unique_id(active),
        request: active.request.clone(),
        effect: override_effect(&active.request),
        actor: actor(&DecisionSource::Override, active.request.by.as_deref()),
        at: active.at,
        expires_at: active.expires_at(),
    }
}
