//! Notices when the config file changes, or a file that it includes, or a secret or certificate that
//! one of them names.
//!
//! The watcher polls the files' metadata through any symbolic links. So it sees a write in place, a
//! rename, and the kubelet's swap of a `..data` link alike, on every kind of file system.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use toml::Value;

use super::load::Config;
use super::sources::{Source, Sources, folder_of};
use super::{cut_off, include};
use crate::events::RuleName;
use crate::text_file::read_text;

/// How many polls in a row must find no further change before the files are loaded.
const QUIET_POLLS: u32 = 2;

/// Loads the config file once it and the files that it names have changed and come to rest.
pub struct ConfigWatcher {
    path: PathBuf,
    /// The names of the rules that are compiled in, which the file may not reuse.
    policies: Vec<RuleName>,
    /// The texts that the node runs with.
    applied: Vec<Source>,
    /// The entries of `include`, as the config file had them when it last changed.
    patterns: Vec<String>,
    /// The config file, and the files that `patterns` match.
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    named_files: Vec<(PathBuf, Option<Stamp>)>,
    /// The files whose last change was a write into them, rather than a replacement.
    written_in_place: BTreeSet<PathBuf>,
    /// How many polls have passed since the last change, or `None` if that has been dealt with.
    quiet_polls: Option<u32>,
}

impl ConfigWatcher {
    /// How often to call [`Self::poll`].
    pub const INTERVAL: Duration = Duration::from_secs(1);

    /// Notes the state of the files. Call it before the node first loads them, so that no change
    /// falls between the two.
    pub fn new(path: &Path, policies: &[RuleName]) -> Self {
        let mut watcher = Self {
            path: path.into(),
            policies: policies.into(),
            applied: Vec::new(),
            patterns: Vec::new(),
            stamps: BTreeMap::new(),
            named_files: Vec::new(),
            written_in_place: BTreeSet::new(),
            quiet_polls: None,
        };
        watcher.look_for_change();
        let read = |path: &PathBuf| Source { path: path.clone(), text: text_of_regular_file(path) };
        Self { applied: watcher.stamps.keys().map(read).collect(), quiet_polls: None, ..watcher }
    }

    /// Loads the files as they are, because an operator has said that they are complete.
    pub fn load(&mut self) -> Result<Config> {
        self.look_for_change();
        self.quiet_polls = None;
        let sources = include::read(&self.path)?;
        let config = Config::from_sources(&sources, &self.policies)?;
        self.applied = sources.files;
        Ok(config)
    }

    /// Returns the new configuration or its error, once for each change.
    pub fn poll(&mut self) -> Option<Result<Config>> {
        if self.look_for_change() {
            return None;
        }
        let quiet_polls = self.quiet_polls? + 1;
        self.quiet_polls = (quiet_polls < QUIET_POLLS).then_some(quiet_polls);
        if self.quiet_polls.is_some() {
            return None;
        }
        let loaded = self.read_if_whole();
        // A writer may have started while the files were being read.
        if self.look_for_change() {
            return None;
        }
        Some(loaded.map(|(sources, config)| {
            self.applied = sources.files;
            config
        }))
    }

    fn read_if_whole(&self) -> Result<(Sources, Config)> {
        // Reading a pipe again could block for ever.
        ensure!(self.path.is_file(), "{} is missing, or is no regular file", self.path.display());
        let sources = include::read(&self.path)?;
        for Source { path, text } in &sources.files {
            let Some(old) = self.applied.iter().find(|old| old.path == *path) else { continue };
            let name = path.display();
            ensure!(
                !cut_off::is_empty(text) || cut_off::is_empty(&old.text),
                "{name} is empty; if that is meant, send SIGHUP"
            );
            ensure!(
                !(self.written_in_place.contains(path) && cut_off::lacks_end(&old.text, text)),
                "{name} has lost its last key, so it may be half written; if it is whole, send SIGHUP"
            );
        }
        let config = Config::from_sources(&sources, &self.policies)?;
        Ok((sources, config))
    }

    /// Returns whether any file has changed since the last look, and starts the wait anew if so.
    fn look_for_change(&mut self) -> bool {
        let stamps = self.current_stamps();
        let has_changed = stamps != self.stamps
            || self.named_files.iter().any(|(path, seen)| Stamp::of(path) != *seen);
        if has_changed {
            let is_written_in_place = |path: &&PathBuf| {
                let both = self.stamps.get(*path).copied().flatten().zip(stamps[*path]);
                both.is_some_and(|(old, new)| {
                    old.identity == new.identity
                        && (old.contents != new.contents || self.written_in_place.contains(*path))
                })
            };
            self.written_in_place = stamps.keys().filter(is_written_in_place).cloned().collect();
            self.named_files = stamps.keys().flat_map(|path| named_files(path)).collect();
            self.stamps = stamps;
            self.quiet_polls = Some(0);
        }
        has_changed
    }

    /// Returns the state of the config file, and of the files that it includes at present.
    fn current_stamps(&mut self) -> BTreeMap<PathBuf, Option<Stamp>> {
        let main = Stamp::of(&self.path);
        if self.stamps.get(&self.path) != Some(&main) {
            let patterns = include::patterns(&text_of_regular_file(&self.path));
            self.patterns = patterns.into_iter().map(|it| it.into_inner()).collect();
        }
        let expand = |pattern: &String| include::expand(folder_of(&self.path), pattern).ok();
        let included = self.patterns.iter().filter_map(expand).flatten();
        let included = included.map(|path| (path.clone(), Stamp::of(&path)));
        included.chain([(self.path.clone(), main)]).collect()
    }
}

/// The metadata that changes when a file is replaced, written or made readable.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    /// The device, the inode, and the time of creation, since inodes are reused.
    identity: (u64, u64, Option<SystemTime>),
    /// The size and the time of the last write.
    contents: (u64, Option<SystemTime>),
    /// The mode, the owner and the group.
    permissions: (u32, u32, u32),
}

impl Stamp {
    /// Returns `None` unless `path` leads to a regular file.
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(Self {
            identity: (file.dev(), file.ino(), file.created().ok()),
            contents: (file.len(), file.modified().ok()),
            permissions: (file.mode(), file.uid(), file.gid()),
        })
    }
}

/// Returns empty text for a file that cannot be read, and for a pipe, which reading would drain.
fn text_of_regular_file(path: &Path) -> String {
    if path.is_file() { read_text(path).unwrap_or_default() } else { String::new() }
}

/// Returns the files that a config file names in `[access.tls]` and in each `{ file = "PATH" }`, also
/// those that are missing.
fn named_files(file: &Path) -> Vec<(PathBuf, Option<Stamp>)> {
    let root = Value::Table(text_of_regular_file(file).parse().unwrap_or_default());
    let tls = root.get("access").and_then(|access| access.get("tls")?.as_table());
    let mut paths = Vec::from_iter(tls.into_iter().flat_map(|files| files.values()));
    let mut unvisited = vec![&root];
    while let Some(value) = unvisited.pop() {
        paths.extend(value.get("file"));
        unvisited.extend(value.as_table().into_iter().flat_map(|table| table.values()));
        unvisited.extend(value.as_array().into_iter().flatten());
    }
    let paths = paths.into_iter().filter_map(Value::as_str).map(|it| folder_of(file).join(it));
    paths.map(|path| (path.clone(), Stamp::of(&path))).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;
    use weir_testkit::volume::Volume;

    use super::*;

    fn rules(names: &[&str]) -> String {
        let rule = |name: &&str| {
            format!("[[rule]]\nname = '{name}'\nservice = 's'\nwhen = 'alive'\naction = 'pause'\n")
        };
        names.iter().map(rule).collect()
    }

    fn watching(text: &str) -> (TempDir, PathBuf, ConfigWatcher) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weir.toml");
        fs::write(&path, text).unwrap();
        let watcher = ConfigWatcher::new(&path, &[]);
        (folder, path, watcher)
    }

    /// Polls for far longer than a change takes, and returns the only thing that was reported.
    #[track_caller]
    fn one_report(watcher: &mut ConfigWatcher) -> Result<Config> {
        let mut reports = Vec::from_iter((0..10).filter_map(|_| watcher.poll()));
        assert_eq!(reports.len(), 1);
        reports.remove(0)
    }

    #[track_caller]
    fn rule_count(watcher: &mut ConfigWatcher) -> usize {
        one_report(watcher).unwrap().settings.rules.len()
    }

    #[track_caller]
    fn assert_refused(watcher: &mut ConfigWatcher, cause: &str) {
        let error = format!("{:#}", one_report(watcher).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }

    #[test]
    fn a_write_in_place_and_a_rename_are_each_loaded_once() {
        let (folder, path, mut watcher) = watching(&rules(&["a"]));
        assert!((0..10).all(|_| watcher.poll().is_none()));
        fs::write(&path, rules(&["a", "b"])).unwrap();
        assert_eq!(rule_count(&mut watcher), 2);

        let draft = folder.path().join("draft");
        fs::write(&draft, rules(&["a"])).unwrap();
        fs::rename(&draft, &path).unwrap();
        assert_eq!(rule_count(&mut watcher), 1);
    }

    #[test]
    fn a_config_map_is_followed_there_and_back_but_not_when_it_is_empty() {
        let volume = Volume::new("weir.toml", &rules(&["a"]));
        let mut watcher = ConfigWatcher::new(&volume.file(), &[]);
        for names in [&["a", "b"][..], &["a"]] {
            volume.update(&rules(names));
            assert_eq!(rule_count(&mut watcher), names.len());
        }
        volume.update("# nothing yet\n");
        assert_refused(&mut watcher, "is empty");
    }

    #[test]
    fn an_included_file_is_noticed_when_it_is_added_changed_or_removed() {
        let (folder, _, mut watcher) = watching("include = ['conf.d/*.toml']");
        let [team, backup, hook] =
            ["a.toml", "a.toml~", "hook"].map(|name| folder.path().join("conf.d").join(name));
        fs::create_dir(team.parent().unwrap()).unwrap();
        fs::write(backup, rules(&["a"])).unwrap();
        assert!((0..10).all(|_| watcher.poll().is_none()));
        fs::write(&team, rules(&["a", "b"])).unwrap();
        assert_eq!(rule_count(&mut watcher), 2);

        fs::write(&team, rules(&["a"])).unwrap();
        assert_refused(&mut watcher, "a.toml has lost its last key");
        assert_eq!(watcher.load().unwrap().settings.rules.len(), 1);
        let receiver = "[[alarms.receiver]]\nname = 'chat'\nurl.file = 'hook'";
        fs::write(&team, rules(&["a"]) + receiver).unwrap();
        assert_refused(&mut watcher, "cannot read");
        fs::write(hook, "http://127.0.0.1:9000").unwrap();
        assert_eq!(rule_count(&mut watcher), 1);
        fs::remove_file(&team).unwrap();
        assert_eq!(rule_count(&mut watcher), 0);
    }

    #[test]
    fn a_file_that_still_grows_is_not_loaded() {
        let (_folder, path, mut watcher) = watching("");
        let names = ["a", "b", "c", "d"];
        for count in 1..=names.len() {
            fs::write(&path, rules(&names[..count])).unwrap();
            assert!((0..QUIET_POLLS).all(|_| watcher.poll().is_none()));
        }
        assert_eq!(rule_count(&mut watcher), 4);
    }

    #[test]
    fn an_empty_or_half_written_file_is_loaded_only_on_request() {
        let (_folder, path, mut watcher) = watching(&rules(&["a", "b"]));
        fs::write(&path, "").unwrap();
        assert_refused(&mut watcher, "is empty");
        fs::write(&path, rules(&["new", "a"])).unwrap();
        assert_refused(&mut watcher, "half written");

        fs::write(&path, rules(&["a"])).unwrap();
        assert_eq!(watcher.load().unwrap().settings.rules.len(), 1);
        assert!((0..10).all(|_| watcher.poll().is_none()));
        fs::write(&path, rules(&["a", "c"])).unwrap();
        assert_eq!(rule_count(&mut watcher), 2);
    }

    #[test]
    fn a_broken_or_missing_file_is_reported_once_and_loaded_when_it_is_mended() {
        let (_folder, path, mut watcher) = watching(&rules(&["a"]));
        fs::write(&path, rules(&["a"]) + "[").unwrap();
        assert_refused(&mut watcher, "weir.toml, line 6");
        fs::remove_file(&path).unwrap();
        assert_refused(&mut watcher, "is missing");
        fs::write(&path, rules(&["a", "b"])).unwrap();
        assert_eq!(rule_count(&mut watcher), 2);
    }

    #[test]
    fn a_named_file_is_noticed_when_it_appears_and_when_it_changes() {
        let (folder, path, mut watcher) = watching("");
        let token = folder.path().join("token");
        let entry = "[[access.token]]\nname = 'a'\nrole = 'viewer'";
        fs::write(&path, format!("{entry}\nsecret.file = '{}'", token.display())).unwrap();
        assert_refused(&mut watcher, "cannot read");
        for secret in ["the-first-long-token", "the-second-long-token"] {
            fs::write(&token, secret).unwrap();
            let access = one_report(&mut watcher).unwrap().access;
            assert!(access.identify(secret.as_bytes()).is_some());
        }

        let key = folder.path().join("key.pem");
        let tls = format!("[access.tls]\ncertificate = '{0}'\nkey = '{0}'", key.display());
        fs::write(&path, fs::read_to_string(&path).unwrap() + "\n" + &tls).unwrap();
        assert_refused(&mut watcher, "cannot read");
        fs::write(&key, "not PEM").unwrap();
        assert_refused(&mut watcher, "holds no certificate");
    }
}
