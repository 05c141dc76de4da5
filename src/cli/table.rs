//! Tables and figures for a terminal.

use std::fmt::Display;

use comfy_table::{Table, presets};

use crate::events::{Millis, Span};

/// Text that cannot steer the terminal.
pub fn plain(text: &str) -> String {
    text.replace(steers, " ")
}

/// Control characters, and those that turn the direction of what follows.
pub fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Nothing, if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<String> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    (!table.is_empty()).then(|| table.trim_fmt())
}

/// A figure, or a dash where it is unknown.
pub fn known(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A duration in whole seconds, or in whole minutes from an hour up.
pub fn rough(ms: Millis) -> Span {
    Span::from_millis(ms - ms % if ms >= 3_600_000 { 60_000 } else { 1_000 })
}

/// A time that something took, with about three digits.
pub fn millis(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.2} ms"),
        ..100.0 => format!("{ms:.1} ms"),
        ..10_000.0 => format!("{ms:.0} ms"),
        _ => format!("{:.1} s", ms / 1_000.0),
    }
}

/// An instant, in UTC.
pub fn clock(at: Millis) -> String {
    jiff::Timestamp::from_millisecond(at).map_or_else(|_| at.to_string(), |at| format!("{at:.3}"))
}
