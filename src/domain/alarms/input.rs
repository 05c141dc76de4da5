//! The journal entries that an alarm shard applies.

use crate::domain::delivery::{AlarmSettings, CallResult};
use crate::events::Alarm;

#[derive(Debug)]
pub enum Input {
    /// A sender has raised an alarm, or has sent it again.
    Alarm(Box<Alarm>),
    /// A dispatcher reports how a call to a receiver went.
    Report {
        alarm_id: Box<str>,
        attempt: u32,
        result: CallResult,
    },
    /// Every alarm that the broker took up to the entry's time has been journaled.
    Watermark,
    Configure(Box<AlarmSettings>),
}
