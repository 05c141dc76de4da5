//! Finds and reads the files that the key `include` of the main config file names.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use super::sources::{Source, Sources, folder_of};
use crate::text_file::{MAX_FILE_BYTES, read_text};

const MAX_FILES: usize = 1_000;

/// Reads a config file and those that it includes. Each file is read once, however often it matches.
pub fn read(path: &Path) -> Result<Sources> {
    let mut sources = Sources::new(path, read_text(path)?);
    let mut seen = BTreeSet::from_iter(path.canonicalize().ok());
    for pattern in patterns(&sources.files[0].text) {
        match add_files(&mut sources.files, &mut seen, folder_of(path), pattern.get_ref()) {
            Ok(count) => sources.match_counts.push(count),
            Err(cause) => {
                return Err(sources.error_at(pattern.span().start, format!("include: {cause}")));
            }
        }
    }
    Ok(sources)
}

/// Adds the files that match a pattern and have not been `seen`, and returns how many match.
fn add_files(
    files: &mut Vec<Source>,
    seen: &mut BTreeSet<PathBuf>,
    folder: &Path,
    pattern: &str,
) -> Result<usize> {
    let paths = expand(folder, pattern)?;
    for path in &paths {
        let name = path.display();
        if let Err(error) = path.try_exists() {
            bail!("cannot read {name}: {error}");
        }
        ensure!(
            !path.is_dir(),
            "{name} is a folder: to include its files, write \"{}/*.toml\"",
            pattern.trim().trim_end_matches('/')
        );
        // Reading a pipe could block for ever.
        ensure!(path.is_file(), "{name} is missing, or is no regular file");
        if seen.insert(path.canonicalize()?) {
            files.push(Source { path: path.clone(), text: read_text(path)? });
        }
        let bytes: usize = files.iter().map(|file| file.text.len()).sum();
        ensure!(
            files.len() <= MAX_FILES && bytes as u64 <= MAX_FILE_BYTES,
            "{name} passes the limit of {MAX_FILES} files, or of {MAX_FILE_BYTES} bytes in all"
        );
    }
    Ok(paths.len())
}

/// Returns the entries of `include`. A text that is not valid has none, and fails when it is parsed.
pub fn patterns(text: &str) -> Vec<Spanned<String>> {
    #[derive(Deserialize)]
    struct Head {
        include: Vec<Spanned<String>>,
    }
    toml::from_str(text).map(|head: Head| head.include).unwrap_or_default()
}

/// Returns the paths that a pattern matches, by name. A path without wildcards is returned whether
/// or not it exists.
///
/// As in a shell, a wildcard passes over names that start with a dot, such as an editor's lock and
/// the `..data` of a Kubernetes volume. A final `*` takes only `.toml` files, and so no backups.
pub fn expand(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let pattern = pattern.trim();
    ensure!(!pattern.contains("**"), "** is not supported: write one * for each folder");
    let mut paths = vec![folder.to_owned()];
    for part in Path::new(pattern) {
        let Some(wildcard) = part.to_str().filter(|part| part.contains(['*', '?'])) else {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let wildcard = WildMatch::new(wildcard);
        let is_match = |name: &str| !name.starts_with('.') && wildcard.matches(name);
        for parent in std::mem::take(&mut paths) {
            let entries = match Path::new(".").join(&parent).read_dir() {
                Ok(entries) => entries,
                Err(error) if is_absence(&error) => continue,
                Err(error) => bail!("cannot read {}: {error}", parent.display()),
            };
            for entry in entries {
                let name = entry?.file_name();
                paths.extend(is_match(&name.to_string_lossy()).then(|| parent.join(&name)));
            }
        }
    }
    if pattern.contains(['*', '?']) {
        let is_toml = |path: &Path| path.extension().is_some_and(|it| it == "toml");
        // A link that leads nowhere stays, and so does a path in a folder that Weir may not enter.
        // Each is then an error, so no file is dropped unnoticed.
        let is_present = |path: &Path| {
            !path.is_dir() && !path.symlink_metadata().is_err_and(|it| is_absence(&it))
        };
        paths.retain(|path| is_present(path) && (is_toml(path) || !pattern.ends_with('*')));
        paths.sort();
    }
    Ok(paths)
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
