//! Looks up the last segment of a signal's path in a rule's condition, such as `live` in
//! `instances.live`, and suggests a name for a typing error.

use crate::domain::spelling::nearest;
use crate::events::Invalid;

/// Returns the choice that `path` names. The path must have exactly one segment left.
pub fn parse_leaf<T>(
    path: &[&str],
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> Result<T, Invalid> {
    let (names, mut values): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    let [name, rest @ ..] = path else {
        return Err(Invalid::new(format!("a field must follow: one of {}", names.join(", "))));
    };
    let index =
        names.iter().position(|known| known == name).ok_or_else(|| unknown(name, &names))?;
    match rest {
        [] => Ok(values.swap_remove(index)),
        [extra, ..] => Err(Invalid::new(format!("{name} is a value and has no field {extra:?}"))),
    }
}

/// Returns the error for an unknown signal, with a suggestion if a known name is close.
pub fn unknown(name: &str, known: &[&str]) -> Invalid {
    match nearest(name, known.iter().copied()) {
        // A known name is close if it is at most two edits away.
        Some((meant, ..=2)) => {
            Invalid::new(format!("unknown signal {name:?}: did you mean {meant:?}?"))
        }
        _ => Invalid::unknown("signal", name, known),
    }
}
