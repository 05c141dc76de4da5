//! Shortens text to a number of bytes without splitting a character.

/// Returns at most `bytes` of a text that people read. A shortened text ends in `…`.
pub fn abbreviate(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…", cut(text, bytes - '…'.len_utf8()))
    }
}

/// Returns the longest prefix of `text` that has at most `bytes`.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
