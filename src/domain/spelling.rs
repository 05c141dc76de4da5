//! Finds the known name that a misspelt one probably stands for, so that an error can suggest it.

/// Returns the name nearest to `typed`, ignoring case, and how many edits away it is.
pub fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, usize)> {
    let typed = typed.to_lowercase();
    let distances =
        known.into_iter().map(|name| (name, strsim::osa_distance(&typed, &name.to_lowercase())));
    distances.min_by_key(|(_, edits)| *edits)
}
