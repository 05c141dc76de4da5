//! Tests that Weir's source keeps to its layers: each imports only those below it, and no modules
//! import each other in a circle, at any depth. Code that is compiled only for tests is exempt.
//!
//! `rules.rs` has the order of the layers. `domain` and `api` must also be *pure*: free of I/O,
//! clocks, threads and hash maps (whose order is random), so that a replay gives the same results.

mod imports;
mod purity;
mod rules;

use std::collections::BTreeMap;
use std::path::Path;

use self::imports::Crate;

/// Parses Weir's own source. The path is relative, because Cargo runs tests in the package's root.
fn parse_weir() -> Crate {
    Crate::parse(&|file| std::fs::read_to_string(Path::new("src").join(file)).ok())
}

/// Returns a crate with these files, whose `mod` declarations are added. A name with a `/` is a
/// child of the `mod.rs` in its folder.
fn sample(files: &[(&str, &str)]) -> Crate {
    let mut sources: BTreeMap<String, String> = BTreeMap::new();
    for (name, source) in files {
        *sources.entry(format!("{name}/mod.rs")).or_default() += source;
        let mut parent = "lib.rs".to_owned();
        for (depth, module) in name.split('/').enumerate() {
            let (declaration, text) =
                (format!("mod {module};"), sources.entry(parent).or_default());
            if !text.contains(&declaration) {
                *text += &declaration;
            }
            parent = name.split('/').take(depth + 1).collect::<Vec<_>>().join("/") + "/mod.rs";
        }
    }
    Crate::parse(&|file| sources.get(file).cloned())
}

fn assert_none(findings: Vec<String>) {
    assert!(findings.is_empty(), "{} findings:\n{}", findings.len(), findings.join("\n"));
}

#[test]
fn each_layer_imports_only_those_below_it() {
    let weir = parse_weir();
    assert!(weir.imports.len() > 500, "only {} imports were found", weir.imports.len());
    assert_none(rules::layer_violations(&weir));
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    assert_none(rules::circles(&parse_weir()));
}

#[test]
fn the_domain_and_the_api_reach_no_io_clock_thread_or_log() {
    let weir = parse_weir();
    assert!(weir.modules.keys().filter(|module| purity::must_be_pure(module)).count() > 30);
    assert_none(purity::impurities(&weir));
}

#[test]
fn an_import_from_a_higher_layer_is_found_however_it_is_written() {
    for source in [
        "use crate::runtime::Batch;",
        "use crate::{events::Span, runtime::{Batch as Effects}};",
        "pub use super::runtime::*;",
        "fn f() { use crate::runtime; }",
        "fn f(batch: &crate::runtime::Batch) {}",
        "fn f() { assert!(crate::runtime::is_up()); }",
        "macro_rules! m { () => { $crate::runtime::run() } }",
        "mod inner { use super::super::runtime::Batch; }",
        "#[cfg(not(test))] use crate::runtime::Batch;",
        "#[derive(Deserialize)] struct S(#[serde(with = \"crate::runtime::text\")] u8);",
    ] {
        let found = rules::layer_violations(&sample(&[
            ("domain", source),
            ("events", ""),
            ("runtime", ""),
        ]));
        assert!(
            matches!(&found[..], [one] if one.contains("imports runtime")),
            "{source}: {found:?}"
        );
    }
}

#[test]
fn tests_comments_and_texts_may_name_any_layer() {
    for source in [
        "#[cfg(test)] use crate::runtime::Batch;",
        "#[cfg(all(test, feature = \"server\"))] mod tests { use crate::runtime::Batch; }",
        "impl S { #[cfg(test)] fn f(_: crate::runtime::Batch) {} }",
        "/// See [`crate::runtime::Batch`].\nconst NAME: &str = \"crate::runtime\";",
    ] {
        assert_none(rules::layer_violations(&sample(&[("domain", source), ("runtime", "")])));
    }
}

#[test]
fn each_rule_of_the_layer_order_can_fail() {
    for (from, to, is_allowed) in [
        ("http", "store", true),
        ("store", "http", false),
        ("client", "kafka", true),
        ("client", "domain", false),
        ("runtime", "client", false),
        ("newcomer", "events", false),
        // Inside `domain`, the order is `machine`, libraries such as `rules`, state machines such
        // as `fleet` and `alarms`, and `journal`. No state machine may import another.
        ("domain/journal", "domain/fleet", true),
        ("domain/fleet", "domain/journal", false),
        ("domain/fleet", "domain/alarms", false),
        ("domain/fleet", "domain/rules", true),
        ("domain/rules", "domain/fleet", false),
        ("domain/machine", "domain/rules", false),
    ] {
        let source = format!("use crate::{}::Item;", to.replace('/', "::"));
        let found = rules::layer_violations(&sample(&[(from, &source), (to, "")]));
        assert_eq!(found.is_empty(), is_allowed, "{from} imports {to}: {found:?}");
    }
}

#[test]
fn a_circle_is_found_at_any_depth() {
    let circles = |files: &[(&str, &str)]| rules::circles(&sample(files)).len();
    let (a, b) = (("cli/x/a", "use super::b::B;"), ("cli/x/b", "use super::c::C;"));
    assert_eq!(circles(&[a, b, ("cli/x/c", "")]), 0);
    assert_eq!(circles(&[a, b, ("cli/x/c", "use super::a::A;")]), 3);
    // No file is in a circle here, but the two folders are.
    let (there, back) =
        (("cli/x/a", "use crate::cli::y::c::C;"), ("cli/y/d", "use crate::cli::x::b::B;"));
    assert_eq!(circles(&[there, back, ("cli/x/b", ""), ("cli/y/c", "")]), 2);
    // A parent declares its child, so the child closes a circle by importing from it.
    assert_eq!(circles(&[("cli", "pub struct Args;"), ("cli/a", "use super::Args;")]), 1);
    assert_eq!(circles(&[("cli", "pub use self::a::Args;"), ("cli/a", "pub struct Args;")]), 0);
}

#[test]
fn each_kind_of_impurity_is_found() {
    let impurities = |module, source| purity::impurities(&sample(&[(module, source)])).len();
    for source in [
        "use std::{fmt, fs};",
        "fn f() { let now = std::time::Instant::now(); }",
        "fn f() { let now = jiff::Timestamp::now(); }",
        "fn f() { let zone = jiff::tz::TimeZone::system(); }",
        "fn f() { std::thread::sleep(pause); }",
        "fn f() { tracing::info!(\"paused\"); }",
        "use tokio::{select};",
        "fn f() { println!(\"paused\"); }",
        "struct S(HashMap<u8, u8>);",
        "fn f() { unsafe {} }",
    ] {
        let found = ["domain", "api", "runtime"].map(|module| impurities(module, source));
        assert_eq!(found, [1, 1, 0], "{source}");
    }
    assert_eq!(
        impurities("domain", "// no thread\nuse crate::events::Span;\nconst W: &str = \"fs\";"),
        0
    );
}
