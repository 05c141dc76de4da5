//! Joins a config file and those that it includes into one TOML document.
//!
//! An included file may only add entries, such as rules. It sets no key of the main file or of
//! another, so nothing depends on which file wins.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::sources::{Sources, folder_of};

/// The lists of tables to which an included file may add, each with the key that names an entry.
const LISTS: [(&str, Option<&str>); 11] = [
    ("rule", Some("name")),
    ("autoscale", None),
    ("schedule", Some("name")),
    ("service", Some("name")),
    ("dependency", Some("name")),
    ("connect", None),
    ("metrics.objective", Some("event_type")),
    ("dead_letters.source", Some("topic")),
    ("alarms.receiver", Some("name")),
    ("alarms.group", Some("name")),
    ("alarms.route", None),
];
/// The tables to which an included file may add named tables.
const MAPS: [&str; 2] = ["dead_letters.policy", "dead_letters.target"];

/// Parses and joins the files. Each position in the result is an offset within `sources`.
pub fn merge(sources: &Sources) -> Result<DeTable<'_>> {
    let mut root = DeTable::new();
    for (start, file) in sources.with_offsets() {
        let table = DeTable::parse(&file.text).map_err(|it| sources.parse_error(start, &it))?;
        let table = Origin { start, folder: folder_of(&file.path) }.table(table.into_inner(), "");
        if start == 0 {
            root = table;
        } else {
            add(&mut root, table, "", sources)?;
        }
    }
    Ok(root)
}

fn dotted(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.into() } else { format!("{parent}.{key}") }
}

/// Adds an included file's table to that of the earlier files. Both have the dotted name `parent`.
fn add<'a>(to: &mut DeTable<'a>, from: DeTable<'a>, parent: &str, sources: &Sources) -> Result<()> {
    for (key, value) in from {
        let (path, span) = (dotted(parent, key.get_ref()), value.span());
        if MAPS.contains(&parent) {
            if let Some(earlier) = to.get(&key) {
                let earlier = earlier.span().start;
                return Err(sources.name_taken(parent, key.get_ref(), span.start, earlier));
            }
            to.insert(key, value);
            continue;
        }
        let list = LISTS.iter().find(|(name, _)| *name == path);
        let mut allowed = LISTS.iter().map(|(name, _)| *name).chain(MAPS);
        let is_on_the_way =
            MAPS.contains(&&*path) || allowed.any(|name| name.starts_with(&format!("{path}.")));
        // If the main file has a value of another type here, parsing the result fails at that.
        match (value.into_inner(), list) {
            (DeValue::Array(entries), Some((_, name_key))) => {
                let empty = Spanned::new(span, DeValue::Array(DeArray::new()));
                if let DeValue::Array(all) = to.entry(key).or_insert(empty).get_mut() {
                    append(all, entries, &path, *name_key, sources)?;
                }
            }
            (DeValue::Table(table), None) if is_on_the_way => {
                let empty = Spanned::new(span, DeValue::Table(DeTable::new()));
                if let DeValue::Table(all) = to.entry(key).or_insert(empty).get_mut() {
                    add(all, table, &path, sources)?;
                }
            }
            _ => return Err(sources.error_at(key.span().start, refusal(&path))),
        }
    }
    Ok(())
}

fn append<'a>(
    all: &mut DeArray<'a>,
    entries: DeArray<'a>,
    kind: &str,
    name_key: Option<&str>,
    sources: &Sources,
) -> Result<()> {
    fn name_of<'e>(entry: &'e Spanned<DeValue<'_>>, key: Option<&str>) -> Option<&'e str> {
        entry.get_ref().as_table()?.get(key?)?.get_ref().as_str().map(str::trim)
    }
    for entry in entries {
        if let Some(name) = name_of(&entry, name_key)
            && let Some(earlier) = all.iter().find(|it| name_of(it, name_key) == Some(name))
        {
            return Err(sources.name_taken(kind, name, entry.span().start, earlier.span().start));
        }
        all.push(entry);
    }
    Ok(())
}

fn refusal(path: &str) -> String {
    let lists = LISTS.iter().map(|(name, _)| format!("[[{name}]]"));
    let allowed = Vec::from_iter(lists.chain(MAPS.map(|name| format!("[{name}.NAME]"))));
    format!(
        "an included file cannot set {path:?}. It may hold only {}; all else goes into the main file",
        allowed.join(", ")
    )
}

/// Returns whether a key of the table with this dotted name holds the path of a file.
fn is_path(table: &str, key: &str) -> bool {
    table == "access.tls" || (table == "connect" && matches!(key, "ca" | "certificate" | "key"))
}

/// Where a parsed file comes from. Its methods rewrite the file's positions as offsets, and its
/// relative paths as paths from the working directory.
#[derive(Clone, Copy)]
struct Origin<'f> {
    /// The offset of the file's first byte.
    start: usize,
    folder: &'f Path,
}

impl Origin<'_> {
    fn span(self, span: Range<usize>) -> Range<usize> {
        self.start + span.start..self.start + span.end
    }

    fn table<'a>(self, table: DeTable<'a>, path: &str) -> DeTable<'a> {
        // A secret is `{ file = "PATH" }`, but a label or a header may be called "file" too.
        let is_secret =
            table.len() == 1 && !path.ends_with(".labels") && !path.ends_with(".headers");
        let entries = table.into_iter().map(|(key, mut value)| {
            if let DeValue::String(text) = value.get_mut()
                && (is_path(path, key.get_ref()) || (is_secret && key.get_ref() == "file"))
            {
                *text = self.folder.join(&**text).to_string_lossy().into_owned().into();
            }
            let value = self.value(value, &dotted(path, key.get_ref()));
            (Spanned::new(self.span(key.span()), key.into_inner()), value)
        });
        entries.collect()
    }

    fn value<'a>(self, value: Spanned<DeValue<'a>>, path: &str) -> Spanned<DeValue<'a>> {
        let span = self.span(value.span());
        let inner = match value.into_inner() {
            DeValue::Table(table) => DeValue::Table(self.table(table, path)),
            DeValue::Array(all) => {
                DeValue::Array(all.into_iter().map(|item| self.value(item, path)).collect())
            }
            other => other,
        };
        Spanned::new(span, inner)
    }
}
