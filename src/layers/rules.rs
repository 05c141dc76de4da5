//! The order of the layers of Weir's source, and the search for import circles.

use std::collections::{BTreeMap, BTreeSet};

use super::imports::{Crate, Import};

/// The top-level modules, lowest first. Those in one row may import each other, but not in a
/// circle.
const LAYERS: &[&[&str]] = &[
    &["events", "text_file"],
    &["domain"],
    &["api"],
    &["connection_status", "tls_files"],
    &["store", "kafka", "codec"],
    &["observe", "dispatch"],
    &["config"],
    &["runtime"],
    &["http"],
    &["cli"],
];
/// The client library is outside the layers. It builds without the server, so it imports only
/// these.
const CLIENT_IMPORTS: &[&str] = &["events", "kafka", "text_file"];

/// The modules of `domain` that each hold one state machine.
const MACHINES: &[&str] = &["fleet", "windows", "dead_letters", "alarms"];
/// The modules of `domain` that may import the machines.
const ABOVE_MACHINES: &[&str] = &["journal", "pack", "routing"];

/// The layers inside `domain`, lowest first.
#[derive(PartialEq, PartialOrd)]
enum DomainLayer {
    MachineTrait,
    Library,
    Machine,
    Journal,
}

fn domain_layer(module: &str) -> DomainLayer {
    match module {
        "machine" => DomainLayer::MachineTrait,
        _ if MACHINES.contains(&module) => DomainLayer::Machine,
        _ if ABOVE_MACHINES.contains(&module) => DomainLayer::Journal,
        _ => DomainLayer::Library,
    }
}

/// Returns the rule that an import breaks, if it breaks one.
fn broken_rule(from: &[&str], to: &[&str]) -> Option<&'static str> {
    let layer = |module| LAYERS.iter().position(|row| row.contains(module));
    match (from, to) {
        (["domain", from, ..], ["domain", to, ..]) if from != to => {
            match (domain_layer(from), domain_layer(to)) {
                (DomainLayer::Machine, DomainLayer::Machine) => Some("no machine imports another"),
                (from, to) => (to > from).then_some("that is a higher layer of the domain"),
            }
        }
        ([from, ..], [to, ..]) if from == to => None,
        // `weir forward` is a service built on the client.
        (["cli", "forward", ..], ["client", ..]) => None,
        (["client", ..], [to, ..]) => (!CLIENT_IMPORTS.contains(to))
            .then_some("the client imports only events, kafka and text_file"),
        ([from, ..], [to, ..]) => match (layer(from), layer(to)) {
            (Some(from), Some(to)) => (to > from).then_some("that is a higher layer"),
            _ => Some("one of the two is not in LAYERS"),
        },
        _ => None,
    }
}

pub fn layer_violations(source: &Crate) -> Vec<String> {
    let violations = source.imports.iter().filter_map(|import| {
        let [from, to] =
            [&import.from, &import.to].map(|path| Vec::from_iter(path.iter().map(String::as_str)));
        Some(describe(import, broken_rule(&from, &to)?))
    });
    BTreeSet::from_iter(violations).into_iter().collect()
}

/// Returns each import that is part of a circle.
///
/// An import from `a::x::p` to `a::y::q` makes `a::x` depend on its sibling `a::y`, so two folders
/// can form a circle although no files do. A module depends on its children, so a child that
/// imports from an ancestor always closes a circle.
pub fn circles(source: &Crate) -> Vec<String> {
    let mut found = BTreeSet::new();
    let mut between_siblings = Vec::new();
    for import @ Import { from, to, .. } in &source.imports {
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        if shared == from.len() {
            continue;
        } else if shared == to.len() {
            found.insert(describe(
                import,
                "that is its ancestor; name the module that defines the item",
            ));
        } else {
            between_siblings.push((&from[..=shared], &to[..=shared], import));
        }
    }
    let mut dependencies = Dependencies::new();
    for (from, to, _) in &between_siblings {
        dependencies.entry(from).or_default().insert(to);
    }
    for (from, to, import) in between_siblings {
        if reaches(&dependencies, to, from) {
            found.insert(describe(
                import,
                &format!("{} depends on {}", to.join("::"), from.join("::")),
            ));
        }
    }
    found.into_iter().collect()
}

type Dependencies<'a> = BTreeMap<&'a [String], BTreeSet<&'a [String]>>;

fn reaches<'a>(dependencies: &Dependencies<'a>, start: &'a [String], goal: &[String]) -> bool {
    let (mut seen, mut unvisited) = (BTreeSet::new(), vec![start]);
    while let Some(module) = unvisited.pop() {
        let next = dependencies.get(module).into_iter().flatten().copied();
        unvisited.extend(next.filter(|module| seen.insert(*module)));
    }
    seen.contains(goal)
}

fn describe(import: &Import, objection: &str) -> String {
    let to = if import.to.is_empty() { "crate".into() } else { import.to.join("::") };
    format!("src/{} imports {to}, but {objection}", import.file)
}
