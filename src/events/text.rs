//! Shortens text: to a size limit, or by the space around it.

/// Truncates a text to at most `bytes`. A truncated text ends with `…`.
pub(crate) fn ellipsize(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.replace_range(text.floor_char_boundary(bytes.saturating_sub("…".len())).., "…");
    }
    text
}

/// Does what [`str::trim`] does, and is quicker for text that has no space around it.
#[inline(always)]
pub(super) fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}
