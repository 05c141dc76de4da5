//! Prints tables, fields and JSON, so that no text from outside can control the terminal.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};

/// Replaces the characters that could control the terminal with spaces.
pub fn sanitize(text: &str) -> String {
    text.replace(is_terminal_control, " ")
}

/// Returns whether a character is a control character, or changes the direction of text.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Formats a table, or returns `None` if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<String> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| sanitize(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    (!table.is_empty()).then(|| table.trim_fmt())
}

/// Formats one line for each label that has a value.
pub fn fields<'a>(all: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Option<String> {
    let all: Vec<_> = all.into_iter().filter_map(|(label, text)| Some((label, text?))).collect();
    let width = all.iter().map(|(label, _)| label.len()).max()?;
    let lines = all.iter().map(|(label, text)| format!("{label:width$}  {}", sanitize(text)));
    Some(Vec::from_iter(lines).join("\n"))
}

/// Prints the paragraphs that are present, with a blank line between them.
pub fn print(parts: impl IntoIterator<Item = Option<String>>) -> Result<()> {
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    Ok(writeln!(std::io::stdout(), "{}", parts.join("\n\n"))?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print([Some(json(value)?)])
}

/// Formats JSON on one line. It also escapes the control characters that JSON itself allows, which
/// can occur only inside strings.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match c {
            '\u{7f}'.. if is_terminal_control(c) => text += &format!("\\u{:04x}", u32::from(c)),
            '\n' | '\r' => text.push(' '),
            c => text.push(c),
        }
    }
    Ok(text)
}

/// Formats a value, or a dash if it is unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Formats a lag, with `<=` before it if it is only an upper bound.
pub fn lag(records: Option<u64>, is_upper_bound: bool) -> String {
    or_dash(records.map(|count| format!("{}{count}", if is_upper_bound { "<=" } else { "" })))
}

/// Formats a duration with about three significant digits.
pub fn millis(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.2} ms"),
        ..100.0 => format!("{ms:.1} ms"),
        ..10_000.0 => format!("{ms:.0} ms"),
        _ => format!("{:.1} s", ms / 1_000.0),
    }
}
