//! Puts the file's name and the line number in front of each error in the configuration.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::sources::Sources;
use crate::domain::delivery::InvalidSetting;

#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub sources: &'a Sources,
    /// The settings of all files, each with its offset in `sources`.
    pub document: &'a DeTable<'a>,
}

impl Lines<'_> {
    /// Returns an error that names the file and the line in which `offset` is.
    pub fn error_at(self, offset: usize, cause: impl Display) -> Error {
        self.sources.error_at(offset, cause)
    }

    /// Returns an error for a setting that is given by its path within `section`. If the file lacks
    /// the end of that path, the error names the line of the nearest table.
    pub fn error_in(self, section: &str, InvalidSetting(path, cause): InvalidSetting) -> Error {
        let mut found = self.document.get(section);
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
        let keys = path.iter().filter(|step| step.parse::<usize>().is_err());
        let name = keys.fold(section.to_owned(), |name, key| format!("{name}.{key}"));
        self.error_at(found.map_or(0, |value| value.span().start), format!("{name}: {cause}"))
    }

    /// Checks each of the tables, such as all `[[rule]]`, and returns their contents.
    pub fn check_each<T, E: Display>(
        self,
        tables: impl IntoIterator<Item = Spanned<T>>,
        check: impl Fn(&T) -> Result<(), E>,
    ) -> Result<Vec<T>> {
        let checked = |table: Spanned<T>| match check(table.get_ref()) {
            Ok(()) => Ok(table.into_inner()),
            Err(cause) => {
                let (start, cause) = (table.span().start, cause.to_string());
                Err(self.error_at(self.offset_of_key(start, &cause).unwrap_or(start), cause))
            }
        };
        tables.into_iter().map(checked).collect()
    }

    /// Finds the key with which `cause` begins, as in `service: ...` or `labels.team: ...`, in the
    /// entry of a list such as `[[rule]]` whose offset is `start`.
    fn offset_of_key(self, start: usize, cause: &str) -> Option<usize> {
        let key = cause.split_once(": ")?.0.split('.').next()?;
        let lists = self.document.values().filter_map(|value| value.get_ref().as_array());
        let entry = lists.flat_map(|all| all.iter()).find(|entry| entry.span().start == start)?;
        Some(entry.get_ref().get(key)?.span().start)
    }

    /// Checks an optional section, such as `[fleet]`, and returns it or its defaults.
    pub fn check_section<T: Default, E: Display>(
        self,
        section: Option<Spanned<T>>,
        check: impl Fn(&T) -> Result<(), E>,
    ) -> Result<T> {
        Ok(self.check_each(section, check)?.pop().unwrap_or_default())
    }

    /// Fails if two tables have the same name, or if one has a name from `reserved`.
    pub fn check_unique<T, N: Ord + Clone + Display>(
        self,
        kind: &str,
        tables: &[Spanned<T>],
        name: impl Fn(&T) -> N,
        reserved: &[N],
    ) -> Result<()> {
        let mut seen = BTreeMap::new();
        for table in tables {
            let (name, offset) = (name(table.get_ref()), table.span().start);
            if reserved.contains(&name) {
                return Err(self.error_at(offset, format!("the {kind} name \"{name}\" is taken")));
            }
            if let Some(earlier) = seen.insert(name.clone(), offset) {
                return Err(self.sources.name_taken(kind, name, offset, earlier));
            }
        }
        Ok(())
    }
}
