//! The checks that the `[dead_letters]` and `[alarms]` sections share, and the error that says
//! where an invalid setting is.

use crate::events::{Invalid, Span, limits};

/// The path of keys to an invalid setting, and what is wrong with it.
#[derive(Debug)]
pub struct InvalidSetting(pub Vec<String>, pub Invalid);

impl InvalidSetting {
    /// Returns a function for `map_err` that adds `path` to an error.
    pub fn at(path: &[&dyn ToString]) -> impl FnOnce(Invalid) -> Self + use<> {
        let path = path.iter().map(|step| step.to_string()).collect();
        |cause| Self(path, cause)
    }
}

pub fn check_header_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Invalid> {
    let is_token = |name: &String| {
        !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
    };
    names
        .find(|name| !is_token(name))
        .map_or(Ok(()), |name| Err(Invalid::new(format!("{name:?} is no name of a header"))))
}

pub fn check_ttl(ttl: Option<Span>) -> Result<(), Invalid> {
    match ttl {
        Some(ttl) if !(1..=limits::ALARM_TTL_MS).contains(&(ttl.millis() as u64)) => {
            Err(Invalid::new("ttl is from 1ms to 24h"))
        }
        _ => Ok(()),
    }
}
