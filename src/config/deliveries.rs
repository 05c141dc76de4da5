//! `[dead_letters]` and `[alarms]`: reading their secrets, and finding the line of a fault.

use anyhow::Result;
use toml::de::{DeTable, DeValue};

use super::Source;
use crate::domain::delivery::{Fault, Secret};
use crate::events::Invalid;

/// Replaces the names of variables and files by what they hold.
pub fn read_secrets<'a>(
    secrets: impl Iterator<Item = ([String; 2], &'a mut Secret)>,
) -> Result<(), Fault> {
    for (path, secret) in secrets {
        let text = match &*secret {
            Secret::Text(text) => Ok(text.clone()),
            Secret::Variable { name } => {
                std::env::var(name).map_err(|_| format!("the variable {name} is not set"))
            }
            Secret::File { path } => std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read {path}: {error}")),
        };
        let text = text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned()).and_then(
            |text| match text {
                text if text.is_empty() || text.contains(char::is_control) => {
                    Err("a secret is one line of text".into())
                }
                text => Ok(text),
            },
        );
        *secret = Secret::Text(text.map_err(|cause| Fault(path.into(), Invalid::new(cause)))?);
    }
    Ok(())
}

pub fn blank<'a>(secrets: impl Iterator<Item = ([String; 2], &'a mut Secret)>) {
    secrets.for_each(|(_, secret)| *secret = Secret::default());
}

impl Source<'_> {
    pub(super) fn fault_in(self, section: &str, Fault(path, cause): Fault) -> anyhow::Error {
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
