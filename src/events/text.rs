//! Shortens text, to a size limit or by the space around it, and tests its characters.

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

/// Returns whether every byte is from a space to `~`. It tests eight at a time.
#[inline]
pub(super) fn is_printable_ascii(text: &str) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let bytes = text.as_bytes();
    let Some(last) = bytes.last_chunk::<8>() else {
        return bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    };
    // The first byte of `word` that is out of range gets its high bit set.
    let flags = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        word | word.wrapping_add(ONES) | word.wrapping_sub(ONES * u64::from(b' '))
    };
    let (words, _) = bytes.as_chunks::<8>();
    words.iter().fold(flags(last), |all, word| all | flags(word)) & (ONES << 7) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_character_decides_whether_a_text_is_printable_wherever_it_stands() {
        for character in '\0'..='\u{100}' {
            for (before, after) in (0..100).map(|case| (case / 10, case % 10)) {
                let text = format!("{}{character}{}", "~".repeat(before), " ".repeat(after));
                assert_eq!(is_printable_ascii(&text), (' '..='~').contains(&character), "{text:?}");
            }
        }
    }
}
