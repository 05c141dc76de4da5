//! Tests `include`: which files are read, what they may hold, and which file an error names.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::Config;

const MAIN: &str = "include = ['conf.d/*.toml']\n";
const RECEIVER: &str = "[[alarms.receiver]]\nname = 'chat'\ntopic = 't'\n";

fn rule(name: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nservice = 's'\nwhen = 'alive'\naction = 'pause'\n")
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// Loads `weir.toml`. An error names files without the folder.
fn load(folder: &TempDir) -> Result<Config, String> {
    let prefix = format!("{}/", folder.path().display());
    let loaded = Config::load(&folder.path().join("weir.toml"), &[]);
    loaded.map_err(|error| format!("{error:#}").replace(&prefix, ""))
}

#[test]
fn included_files_mean_the_same_as_one_file_in_the_order_of_their_names() {
    let main = format!("{}[dead_letters]\nrate = 7\npolicy.a.retries = 1\n", rule("m"));
    let first = format!("{}{RECEIVER}", rule("z"));
    let second = format!("{}[dead_letters.policy.b]\nretries = 2\n", rule("a"));
    let folder = folder_with(&[
        (
            "weir.toml",
            &format!("include = ['conf.d/*', '*.toml', 'conf.d/1.toml', 'no/*']\n{main}"),
        ),
        ("conf.d/2.toml", &format!("\u{feff}{}", second.replace('\n', "\r\n"))),
        ("conf.d/..2026_01_01/1.toml", &first),
        ("conf.d/2.toml~", &second),
        ("conf.d/2.toml.bak", &second),
        ("conf.d/old.toml/2.toml", &second),
    ]);
    let links = [("..2026_01_01", "..data"), ("..data/1.toml", "1.toml"), ("me@pc.1", ".#2.toml")];
    for (target, name) in links {
        symlink(target, folder.path().join("conf.d").join(name)).unwrap();
    }
    let config = load(&folder).unwrap();
    let whole = Config::parse(&format!("{main}{first}{second}"), &[]).unwrap();
    assert_eq!(config.settings, whole.settings);
    assert_eq!(Vec::from_iter(config.includes.iter().map(|(_, count)| *count)), [2, 1, 1, 0]);
}

#[test]
fn an_error_names_its_own_file_and_line_and_a_duplicate_names_both() {
    let policy = "[dead_letters.policy.p]\nretries = 1\n";
    let autoscale = "[[autoscale]]\nservice = 's'\nqueue = 'q'\n";
    let earlier = format!("{}{RECEIVER}{policy}{autoscale}", rule("r"));
    let schedule = "[[schedule]]\nname = 'r'\ncron = '0 2 * * *'\nzone = 'UTC'\nfor = '1h'\n\
                    service = 's'\naction = 'pause'";
    for (text, line, cause) in [
        ("\n[[rule]\n", 2, "expected"),
        (&*format!("{}hodl = '1s'", rule("b")), 6, "unknown field `hodl`"),
        (&*format!("\n{}", rule("b").replace("pause", "scale")), 2, "needs consumers"),
        ("\n[[alarms.group]]\nname = 'g'\nreceivers = ['no']", 2, "no [[alarms.receiver]]"),
        ("[[service]]\nname =\u{a0}'s'", 2, "no-break space (U+00A0)"),
        (&*rule("r"), 1, "is taken, at conf.d/a.toml, line 1"),
        (schedule, 1, "is taken, at conf.d/a.toml, line 1"),
        (RECEIVER, 1, "is taken, at conf.d/a.toml, line 6"),
        (policy, 1, "is taken, at conf.d/a.toml, line 9"),
        (autoscale, 1, "conf.d/a.toml, line 11"),
        ("\nbrokers = 'other:9092'", 2, "cannot set \"brokers\""),
        ("[[access.token]]\nname = 'me'", 1, "cannot set \"access\""),
        ("[dead_letters]\nrate = 1", 2, "cannot set \"dead_letters.rate\""),
        ("include = ['../weir.toml']", 1, "cannot set \"include\""),
        ("[rule]\nname = 'b'", 1, "may hold only [[rule]]"),
    ] {
        let files = [("weir.toml", MAIN), ("conf.d/a.toml", &*earlier), ("conf.d/b.toml", text)];
        let error = load(&folder_with(&files)).unwrap_err();
        let is_placed = error.starts_with(&format!("conf.d/b.toml, line {line}: "));
        assert!(is_placed && error.contains(cause), "{text}\ngave: {error}");
    }
}

#[test]
fn a_file_that_is_named_and_missing_is_an_error() {
    let folder = folder_with(&[("weir.toml", "\ninclude = ['team.toml']")]);
    let error = load(&folder).unwrap_err();
    assert!(error.starts_with("weir.toml, line 2: include: team.toml is missing"), "{error}");

    let folder = folder_with(&[("weir.toml", MAIN), ("conf.d/a.toml", "")]);
    symlink("gone", folder.path().join("conf.d/b.toml")).unwrap();
    assert!(load(&folder).unwrap_err().contains("conf.d/b.toml is missing"));
}

#[test]
fn a_folder_that_cannot_be_entered_is_an_error_and_one_without_the_file_is_none() {
    let main = "include = ['teams/*/rules.toml']";
    let folder = folder_with(&[("weir.toml", main), ("teams/a/notes", ""), ("teams/README", "")]);
    assert_eq!(load(&folder).unwrap().includes[0].1, 0);
    // A link to itself stops even root, as a missing permission stops other users.
    symlink("b", folder.path().join("teams/b")).unwrap();
    assert!(load(&folder).unwrap_err().contains("cannot read teams/b/rules.toml"));
}

#[test]
fn the_error_for_a_folder_gives_the_pattern_for_its_files() {
    for main in ["include = ['conf.d']", "include = ['conf.d/']"] {
        let error = load(&folder_with(&[("weir.toml", main), ("conf.d/a.toml", "")])).unwrap_err();
        assert!(error.ends_with("write \"conf.d/*.toml\""), "{error}");
    }
}

#[test]
fn a_secrets_path_is_relative_to_the_file_that_names_it() {
    let team = "[[alarms.receiver]]\nname = 'chat'\nurl = { file = 'secret' }\n\
                [[service]]\nname = 's'\nlabels = { file = 'secret' }";
    let config = load(&folder_with(&[
        ("weir.toml", &format!("{MAIN}redis_password.file = 'secret'")),
        ("secret", "hunter2\n"),
        ("conf.d/team.toml", team),
        ("conf.d/secret", "http://127.0.0.1:9000/hook\n"),
    ]))
    .unwrap();
    assert_eq!(config.process.redis_password.unwrap(), "hunter2");
    assert_eq!(
        config.alarms.receiver[0].url.as_ref().unwrap().text(),
        "http://127.0.0.1:9000/hook"
    );
    assert_eq!(config.settings.services[0].labels["file"], "secret");
}
