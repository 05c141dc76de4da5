//! `[dead_letters]` and `[alarms]`: reading their secrets, and finding the line of a fault.

use anyhow::Result;
use toml::de::{DeTable, DeValue};

use super::{Source, read_text};
use crate::domain::delivery::{InvalidSetting, Secret};
use crate::events::Invalid;

/// Replaces the names of variables and files by what they hold.
pub fn read_secrets<'a>(
    secrets: impl Iterator<Item = ([String; 2], &'a mut Secret)>,
) -> Result<(), InvalidSetting> {
    for (path, secret) in secrets {
        *secret =
            Secret::Text(read_secret(secret).map_err(|cause| InvalidSetting(path.into(), cause))?);
    }
    Ok(())
}

/// Without the BOM and the space that an editor may have put around it.
pub fn read_secret(secret: &Secret) -> Result<String, Invalid> {
    let text = match secret {
        Secret::Text(text) => text.clone(),
        Secret::Variable { name } => std::env::var(name)
            .map_err(|_| Invalid::new(format!("the variable {name} is not set")))?,
        Secret::File { path } => {
            read_text(path.as_ref()).map_err(|error| Invalid::new(format!("{error:#}")))?
        }
        Secret::Digest { .. } => {
            return Err(Invalid::new(
                "a secret is text, { env = \"NAME\" } or { file = \"PATH\" }",
            ));
        }
    };
    match text.trim_start_matches('\u{feff}').trim() {
        text if text.is_empty() || text.contains(char::is_control) => {
            Err(Invalid::new("a secret is one line of text"))
        }
        text => Ok(text.to_owned()),
    }
}

impl Source<'_> {
    pub(super) fn fault_in(
        self,
        section: &str,
        InvalidSetting(path, cause): InvalidSetting,
    ) -> anyhow::Error {
        let document = DeTable::parse(self.0).map(|table| table.into_inner()).unwrap_or_default();
        let mut found = document.get(section);
        for step in &path {
            found = found.map(|value| {
                let inner = match value.get_ref() {
                    DeValue::Array(all) => {
                        step.parse().ok().and_then(|index: usize| all.get(index))
                    }
                    other => other.get(step.as_str()),
                };
                inner.unwrap_or(value)
            });
        }
        let named = path
            .iter()
            .filter(|step| step.parse::<usize>().is_err())
            .fold(section.to_owned(), |all, step| format!("{all}.{step}"));
        self.fault(found.map_or(0, |value| value.span().start), format!("{named}: {cause}"))
    }
}
