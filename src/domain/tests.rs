//! The house rules: this module is pure, and its tests do not depend on luck.

use std::fs;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub fn fixed(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// The roots of paths that reach I/O, clocks, threads, logging or randomness.
const CRATES: &str = "axum dashmap jiff log metrics rand rdkafka redis reqwest tokio tracing";
/// Words that do so under any path. A hashed map iterates in a random order.
const WORDS: &str = "fs io env process thread Instant SystemTime TcpStream TcpListener UdpSocket \
                     ToSocketAddrs Mutex RwLock mpsc HashMap HashSet RandomState println eprintln \
                     print eprint dbg unsafe";

fn impurities(source: &str) -> Vec<&str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let is_impure = |line: &&str| {
        let outside_quotes = line.split('"').step_by(2);
        let mut paths = outside_quotes
            .flat_map(|part| part.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
        paths.any(|path| match path.split("::").collect::<Vec<_>>()[..] {
            ["crate", module, ..] => !["domain", "events"].contains(&module),
            [root, _, ..] if CRATES.split(' ').any(|name| name == root) => true,
            ref steps => steps.iter().any(|step| WORDS.split(' ').any(|word| word == *step)),
        })
    };
    code.filter(is_impure).collect()
}

/// Gives the number of files that it read.
fn check(path: &Path) -> usize {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        return 0;
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| check(&entry.unwrap().path())).sum();
    }
    assert_eq!(impurities(&fs::read_to_string(path).unwrap()), [""; 0], "in {}", path.display());
    1
}

#[test]
fn the_domain_reaches_no_io_clock_thread_or_log() {
    assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/domain")) > 30);
}

#[test]
fn the_house_rule_finds_each_kind_of_impurity() {
    for line in [
        "use std::{fmt, fs};",
        "let now = std::time::Instant::now();",
        "std::thread::sleep(pause);",
        "tracing::info!(\"paused\");",
        "use crate::kafka::Reader;",
        "use crate::{events::Span, views::Board};",
        "println!(\"paused\");",
    ] {
        assert_eq!(impurities(line), [line]);
    }
    assert!(impurities("// no thread\nuse crate::events::Span;\nlet word = \"fs\";").is_empty());
}
