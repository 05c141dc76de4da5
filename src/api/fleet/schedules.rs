//! The JSON that the API returns for a schedule. A *freeze* is an override that keeps rules,
//! schedules and autoscalers from changing anything.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::schedule::Window;
use crate::events::RuleName;

string_enum! {
    pub enum ScheduleState as "schedule state" {
        /// A window is open, and the schedule acts.
        Open = "open",
        Closed = "closed",
        /// `disable-rule` has switched the schedule off.
        Disabled = "disabled",
        /// A window is open, and a freeze has kept the schedule from acting on the service.
        Frozen = "frozen",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleView {
    pub name: RuleName,
    pub state: ScheduleState,
    /// What the schedule does, such as `scale billing-* to 2`.
    pub does: String,
    /// When it does that, such as `0 2 * * SUN in Europe/Prague, for 30m`.
    pub timing: String,
    pub dry_run: bool,
    /// The window that is open now.
    pub current: Option<Window>,
    /// The next window to open.
    pub next: Option<Window>,
}
