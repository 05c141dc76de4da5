//! Shortens text that would exceed a size limit.

/// Truncates a text to at most `bytes`. A truncated text ends with `…`.
pub(crate) fn ellipsize(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.replace_range(text.floor_char_boundary(bytes.saturating_sub("…".len())).., "…");
    }
    text
}
