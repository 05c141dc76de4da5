//! Tables and figures for a terminal.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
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

/// A line for each label that has a value.
pub fn facts<'a>(all: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Option<String> {
    let all: Vec<_> = all.into_iter().filter_map(|(label, text)| Some((label, text?))).collect();
    let width = all.iter().map(|(label, _)| label.len()).max()?;
    let lines = all.iter().map(|(label, text)| format!("{label:width$}  {}", plain(text)));
    Some(Vec::from_iter(lines).join("\n"))
}

/// Prints the paragraphs that there are.
pub fn print(parts: impl IntoIterator<Item = Option<String>>) -> Result<()> {
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    Ok(writeln!(std::io::stdout(), "{}", parts.join("\n\n"))?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print([Some(json(value)?)])
}

/// JSON escapes only the lowest control characters. The others can stand only within its strings.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match c {
            '\u{7f}'.. if steers(c) => text += &format!("\\u{:04x}", u32::from(c)),
            '\n' | '\r' => text.push(' '),
            c => text.push(c),
        }
    }
    Ok(text)
}

/// A figure, or a dash where it is unknown.
pub fn known(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A count of waiting records, marked where there may be fewer.
pub fn lag(records: Option<u64>, is_upper_bound: bool) -> String {
    known(records.map(|count| format!("{}{count}", if is_upper_bound { "<=" } else { "" })))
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
