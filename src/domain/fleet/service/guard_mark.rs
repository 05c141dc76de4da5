//! What the *guard* has found out about one service. The guard keeps a rule that a config change
//! has added or edited from pausing much of the fleet without confirmation.

use serde::{Deserialize, Serialize};

/// A mark is stored, so that a restart neither lets a wrong rule through nor holds back an outage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GuardMark {
    /// The change does not pause the service, so the rule acts on it as usual.
    Exempt,
    /// The rule's condition has been true ever since it first had data after the change.
    Suspect,
    /// The service is one of too many suspects, so the rule may not fire for it.
    Held,
}
