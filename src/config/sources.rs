//! The texts of a config file and of the files that it includes.
//!
//! An *offset* counts bytes through all of the texts in order, so one number says in which file and
//! on which line a setting is.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, anyhow};

/// The keys that belong to no table. TOML gives a key that is written below a table to that table.
const TOP_LEVEL_KEYS: [&str; 6] =
    ["include", "brokers", "redis_url", "redis_password", "listen", "prefix"];

pub struct Source {
    /// The path is empty for a text that comes from no file.
    pub path: PathBuf,
    pub text: String,
}

pub struct Sources {
    /// The main file, and then those that it includes.
    pub files: Vec<Source>,
    /// How many files each entry of `include` matches.
    pub match_counts: Vec<usize>,
}

/// Returns the folder against which the relative paths in a file are resolved. For a pipe, that is
/// the working directory.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|_| file.is_file()).unwrap_or(Path::new(""))
}

impl Sources {
    pub fn new(path: &Path, text: String) -> Self {
        Self { files: vec![Source { path: path.into(), text }], match_counts: Vec::new() }
    }

    /// Returns each file with the offset of its first byte.
    pub fn with_offsets(&self) -> impl Iterator<Item = (usize, &Source)> {
        // The end of one file and the start of the next are different offsets.
        self.files.iter().scan(0, |next, file| {
            Some((std::mem::replace(next, *next + file.text.len() + 1), file))
        })
    }

    /// Returns the file in which an offset is, and its text up to there.
    fn locate(&self, offset: usize) -> (&Source, &str) {
        let found = self.with_offsets().take_while(|(start, _)| *start <= offset).last();
        let (start, file) = found.unwrap_or((0, &self.files[0]));
        // The parser may point into the middle of a character.
        (file, &file.text[..file.text.floor_char_boundary(offset - start)])
    }

    /// Words an offset, as in `conf.d/billing.toml, line 3`.
    pub fn place(&self, offset: usize) -> String {
        let (file, before) = self.locate(offset);
        let separator = if file.path.as_os_str().is_empty() { "" } else { ", " };
        format!("{}{separator}line {}", file.path.display(), before.matches('\n').count() + 1)
    }

    pub fn error_at(&self, offset: usize, cause: impl Display) -> Error {
        anyhow!("{}: {cause}", self.place(offset))
    }

    /// Returns the error for a name at `offset` that the table at `earlier` has too.
    pub fn name_taken(
        &self,
        kind: &str,
        name: impl Display,
        offset: usize,
        earlier: usize,
    ) -> Error {
        let earlier = self.place(earlier);
        self.error_at(offset, format!("the {kind} name \"{name}\" is taken, at {earlier}"))
    }

    /// Rewords an error of the TOML parser, whose own message quotes the file's text. That text may
    /// hold a password. The parser has counted its positions from the offset `start`.
    pub fn parse_error(&self, start: usize, error: &toml::de::Error) -> Error {
        let misplaced = error.message().strip_prefix("invalid type: string ");
        let cause = match misplaced.and_then(|rest| rest.rsplit_once(", expected ")) {
            Some((_, "u16" | "u32" | "u64" | "usize" | "i16" | "i32" | "i64" | "f64")) => {
                "found text in quotes, expected a number without them".into()
            }
            Some((_, "a sequence")) => "found text in quotes, expected a list in [ ]".into(),
            Some((_, expected)) => format!("found text in quotes, expected {expected}"),
            None => error.message().to_owned(),
        };
        let offset = start + error.span().map_or(0, |span| span.start);
        let (file, before) = self.locate(offset);
        let before = before.trim_start_matches('\u{feff}');
        let line = file.text.split('\n').nth(before.matches('\n').count()).unwrap_or_default();
        let no_break = line.chars().find(|c| matches!(c, '\u{a0}' | '\u{2007}' | '\u{202f}'));
        let table = before.lines().map(str::trim).rfind(|line| line.starts_with('['));
        let unknown = cause.strip_prefix("unknown field `").and_then(|rest| rest.split('`').next());
        let top_level_key = unknown.filter(|key| TOP_LEVEL_KEYS.contains(key));
        let hint = match (no_break.map(u32::from), table) {
            (Some(code), _) => {
                format!("; the line has a no-break space (U+{code:04X}), as web pages do")
            }
            (_, Some(_)) if let Some(key) = top_level_key => {
                format!("; {key} must come before the first [table] of the main file")
            }
            // Providers hand out properties files, whose values have no quotes.
            (_, Some("[kafka]")) => {
                "; a property's text goes in quotes, as in sasl.mechanism = 'PLAIN'".into()
            }
            _ => String::new(),
        };
        self.error_at(offset, format!("{cause}{hint}"))
    }
}
