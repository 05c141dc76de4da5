//! Series in Prometheus's text format, for one scrape.
//!
//! A large fleet has some 100,000. A recorder would hash and store each of them, only to be dropped.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};

/// The lines of each name, which the format wants together.
#[derive(Default)]
pub struct Families(RefCell<BTreeMap<&'static str, String>>);

/// Labels, to which series are added.
#[derive(Clone)]
pub struct Labels<'a> {
    families: &'a Families,
    /// Each pair with a comma before it.
    pairs: String,
}

impl Families {
    pub fn unlabelled(&self) -> Labels<'_> {
        Labels { families: self, pairs: String::new() }
    }

    pub fn write(self, page: &mut String) {
        page.extend(self.0.into_inner().into_values());
    }
}

pub fn escaped(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Labels<'_> {
    pub fn and(&self, key: &'static str, value: &str) -> Self {
        Self { pairs: [&self.pairs, ",", key, "=\"", &escaped(value), "\""].concat(), ..*self }
    }

    fn add(&self, name: &'static str, kind: &str, value: impl Display, help: &str) {
        let mut families = self.families.0.borrow_mut();
        let head = || format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        let lines = families.entry(name).or_insert_with(head);
        let written = match self.pairs.strip_prefix(',') {
            Some(pairs) => writeln!(lines, "{name}{{{pairs}}} {value}"),
            None => writeln!(lines, "{name} {value}"),
        };
        written.expect("a string takes text");
    }

    pub fn gauge(&self, name: &'static str, value: impl Into<Option<f64>>, help: &str) {
        if let Some(value) = value.into() {
            self.add(name, "gauge", value, help);
        }
    }

    pub fn counter(&self, name: &'static str, value: Option<u64>, help: &str) {
        if let Some(value) = value {
            self.add(name, "counter", value, help);
        }
    }

    pub fn flag(&self, name: &'static str, value: bool, help: &str) {
        self.add(name, "gauge", u8::from(value), help);
    }

    pub fn status(&self, name: &'static str, status: &str, help: &str) {
        self.and("status", status).flag(name, true, help);
    }
}
