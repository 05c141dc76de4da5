//! The id by which Weir and its receivers know an alarm.

use crate::domain::delivery::digest;
use crate::domain::machine::to_json;
use crate::events::Alarm;

/// Returns the message id, made safe for a header and a URL, followed by a digest of the fields
/// that identify the alarm, as in `a-1-9c54da1a3194`. Receivers store the id, so it must never
/// change.
pub fn alarm_id(alarm: &Alarm) -> String {
    let Alarm {
        message_id, signal_code, sender_id, criteria_index, destination_group, text, ..
    } = alarm;
    let [sum, _] = digest(&[&to_json(&(
        message_id,
        signal_code,
        sender_id,
        criteria_index,
        destination_group,
        text,
    ))]);
    let safe = message_id
        .chars()
        .take(100)
        .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
    format!("{}-{:012x}", safe.collect::<String>(), sum >> 16)
}
