//! Schedules, which pause, scale or mute during recurring spans of time, their *windows*. The code
//! that applies them to services is in `fleet`.

mod calendar;
mod settings;
#[cfg(test)]
mod tests;

pub use calendar::Window;
pub use settings::{Schedule, ScheduleAction};
