//! Formats the Markdown that all generated pages in `docs/reference` share.

/// Returns a doc comment on one line, ending in a full stop. Empty text stays empty.
pub fn sentences(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    if line.is_empty() || line.ends_with('.') { line } else { line + "." }
}

/// Returns the words as code, separated by commas.
pub fn code_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{word}`"))).join(", ")
}

/// Returns the list item of one key, flag or parameter, such as
/// ``- `hold` (duration; default `"10s"`): How long ...``.
pub fn definition(name: &str, facts: &[String], description: &str) -> String {
    let mut item = format!("- `{name}`");
    if !facts.is_empty() {
        item += &format!(" ({})", facts.join("; "));
    }
    if !description.is_empty() {
        item += &format!(": {}", sentences(description));
    }
    item
}
