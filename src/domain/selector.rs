//! Selects services, queues, groups or topics by name, as in `service = ["billing-*", "orders"]`,
//! and services by their labels too.
//!
//! Parsing accepts any name, because a stored configuration may hold one such as `a,b`. The checks
//! for likely mistakes are in `validate`, which is called when a config file is loaded.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::events::{Invalid, Labels, ServiceName, limits};

const MAX_PATTERNS: usize = 1_000;

/// A name, a pattern, or a list of them. In a pattern, `*` stands for any text and `?` for one
/// character. Case matters. The default is the empty list, which matches nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug, PartialEq)]
struct Pattern {
    text: String,
    /// `None` for a plain name.
    wildcard: Option<WildMatch>,
}

/// How narrowly something selects a name. The greater value is the more specific: a plain name,
/// then more labels, then more characters that are not wildcards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Specificity {
    is_name: bool,
    labels: usize,
    characters: usize,
}

/// The labels that a service must have, each with the values that it may take.
pub type LabelPatterns = BTreeMap<String, Patterns>;

/// The keys `service`, `except` and `labels` of a table in the config file. A service must pass all
/// three. Without `service`, any name passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServiceSelector<'a> {
    pub service: Option<&'a Patterns>,
    pub except: &'a Patterns,
    pub labels: &'a LabelPatterns,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, Invalid> {
        let text = text.parse::<ServiceName>()?.to_string();
        Ok(Self { wildcard: text.contains(['*', '?']).then(|| WildMatch::new(&text)), text })
    }

    fn matches(&self, name: &str) -> bool {
        self.wildcard.as_ref().map_or_else(|| self.text == name, |pattern| pattern.matches(name))
    }

    fn specificity(&self) -> Specificity {
        let characters = self.text.chars().filter(|it| !matches!(it, '*' | '?')).count();
        Specificity { is_name: self.wildcard.is_none(), labels: 0, characters }
    }

    fn validate(&self) -> Result<(), Invalid> {
        let text = &self.text;
        // `orders.*` is left alone: it is how one selects `orders.new` and `orders.paid`.
        let is_regex = text.starts_with('^')
            || text.starts_with(".*")
            || text.ends_with('$')
            || text.contains(['|', '\\', '[', '{'])
            || ["-.*", "_.*", ".+"].iter().any(|sign| text.contains(sign));
        let cause = if is_regex {
            "looks like a regular expression, but a pattern has only * for any text and ? for one \
             character, as in [\"billing-*\", \"orders\"]"
        } else if text.contains(',') {
            "has a comma: write several names as a list, as in [\"billing\", \"orders\"]"
        } else if text.starts_with('!') {
            "starts with !, which does not negate: leave names out with except"
        } else {
            return Ok(());
        };
        Err(Invalid::new(format!(
            "{text:?} {cause}. If a name does have such a character, write ? in its place"
        )))
    }
}

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// Like [`Self::matches`], but ignores letter case in a plain name and in a prefix such as `a-*`.
    pub fn matches_any_case(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| {
            let (text, part) = match pattern.text.strip_suffix('*') {
                Some(prefix) => (prefix, name.get(..prefix.len())),
                None => (pattern.text.as_str(), Some(name)),
            };
            part.is_some_and(|part| part.eq_ignore_ascii_case(text)) || pattern.matches(name)
        })
    }

    /// Returns the name, if this is one plain name and nothing else.
    pub fn exact(&self) -> Option<&str> {
        self.names().next().filter(|_| self.0.len() == 1)
    }

    /// Returns the entries that are plain names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|it| it.wildcard.is_none()).map(|it| it.text.as_str())
    }

    /// Returns all entries as they were written.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|it| it.text.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the specificity of the narrowest entry that matches, or `None` if none does.
    pub fn specificity(&self, name: &str) -> Option<Specificity> {
        self.0.iter().filter(|pattern| pattern.matches(name)).map(Pattern::specificity).max()
    }

    /// Refuses an empty list, and what was probably meant as a list or a regular expression. `key`
    /// is the key in the config file, with which the message starts.
    pub fn validate(&self, key: &str) -> Result<(), Invalid> {
        if self.is_empty() {
            let cause = "an empty list selects nothing: give a name, or \"*\" for all";
            return Err(Invalid::new(cause).at(key));
        }
        limits::at_most("names and patterns", self.0.len(), MAX_PATTERNS)
            .and_then(|()| self.0.iter().try_for_each(Pattern::validate))
            .map_err(|error| error.at(key))
    }
}

impl FromStr for Patterns {
    type Err = Invalid;

    /// Reads one name or one pattern.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self(vec![Pattern::new(text)?]))
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.texts()).join(", "))
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [one] => to.serialize_str(&one.text),
            _ => to.collect_seq(self.texts()),
        }
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // A label's value may be written as a number or a boolean.
        let pattern = |value: &Value| match value {
            Value::String(text) => Pattern::new(text),
            Value::Number(_) | Value::Bool(_) => Pattern::new(&value.to_string()),
            _ => Err(Invalid::new("expected a name, a pattern, or a list of them")),
        };
        let patterns = match Value::deserialize(from)? {
            Value::Array(all) => all.iter().map(pattern).collect(),
            one => pattern(&one).map(|one| vec![one]),
        };
        patterns.map(Self).map_err(D::Error::custom)
    }
}

impl utoipa::PartialSchema for Patterns {
    fn schema() -> crate::events::schema::Schema {
        use crate::events::schema::text;
        use utoipa::openapi::{ArrayBuilder, OneOfBuilder};
        OneOfBuilder::new().item(text()).item(ArrayBuilder::new().items(text())).into()
    }
}

impl utoipa::ToSchema for Patterns {}

impl<'a> ServiceSelector<'a> {
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.specificity(name, labels).is_some()
    }

    /// Returns how narrowly this selects the service, or `None` if it does not select it.
    pub fn specificity(&self, name: &str, labels: &Labels) -> Option<Specificity> {
        let by_name =
            self.service.map_or(Some(Specificity::default()), |it| it.specificity(name))?;
        let has_labels = (self.labels.iter())
            .all(|(key, values)| labels.get(key).is_some_and(|value| values.matches(value)));
        (has_labels && !self.except.matches(name))
            .then_some(Specificity { labels: self.labels.len(), ..by_name })
    }

    /// Returns the service's name, if `service` is one plain name.
    pub fn exact(&self) -> Option<&'a str> {
        self.service?.exact()
    }

    /// Returns the services that `service` gives by their plain names.
    pub fn names(self) -> impl Iterator<Item = ServiceName> {
        self.service.into_iter().flat_map(Patterns::names).filter_map(|name| name.parse().ok())
    }

    /// Checks the patterns, and that `service` or `labels` is given: a forgotten key must not
    /// select the whole fleet.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.service.is_none() && self.labels.is_empty() {
            return Err(Invalid::new(
                "service is missing: give a name, a pattern such as \"*\", or labels",
            ));
        }
        self.validate_patterns()
    }

    /// Checks the patterns alone, for a table in which all three keys may be left out.
    pub fn validate_patterns(&self) -> Result<(), Invalid> {
        self.service.map_or(Ok(()), |service| service.validate("service"))?;
        if !self.except.is_empty() {
            self.except.validate("except")?;
        }
        self.labels.iter().try_for_each(|(key, values)| values.validate(&format!("labels.{key}")))
    }
}

/// Words the selector for a person, as in `billing-* with team=payments except billing-old`.
impl fmt::Display for ServiceSelector<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.service.map_or_else(|| "*".into(), Patterns::to_string);
        for (index, (key, values)) in self.labels.iter().enumerate() {
            text += &format!(" {} {key}={values}", if index == 0 { "with" } else { "and" });
        }
        if !self.except.is_empty() {
            text += &format!(" except {}", self.except);
        }
        f.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patterns(value: Value) -> Patterns {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_pattern_matches_whole_names_and_minds_case() {
        let list = patterns(json!([" billing-* ", "shard-?", "orders"]));
        for name in ["billing-", "billing-eu", "shard-1", "orders"] {
            assert!(list.matches(name), "{name}");
        }
        for name in ["billing", "old-billing-eu", "shard-12", "orders-2", "Orders"] {
            assert!(!list.matches(name), "{name}");
        }
        assert_eq!((list.exact(), Vec::from_iter(list.names())), (None, vec!["orders"]));
    }

    #[test]
    fn one_name_is_stored_as_plain_text_whatever_its_characters() {
        for stored in [json!("orders"), json!("a,b[1]"), json!(["a", "b*"])] {
            assert_eq!(serde_json::to_value(patterns(stored.clone())).unwrap(), stored);
        }
        assert_eq!(patterns(json!(["orders"])).exact(), Some("orders"));
    }

    #[test]
    fn a_likely_mistake_is_named() {
        for (typed, cause) in [
            (json!([]), "an empty list"),
            (json!("a, b"), "as a list"),
            (json!(["a,b"]), "as a list"),
            (json!("!batch-*"), "except"),
            (json!(".*"), "regular expression"),
            (json!("billing-.*"), "regular expression"),
            (json!("^billing"), "regular expression"),
            (json!("a|b"), "regular expression"),
            (json!("shard-[0-9]"), "regular expression"),
            (json!("{a,b}"), "regular expression"),
        ] {
            let error = patterns(typed).validate("service").unwrap_err().to_string();
            assert!(error.starts_with("service: ") && error.contains(cause), "{error}");
        }
        assert_eq!(patterns(json!(["orders.*", "a?b", "My Service (EU)"])).validate("x"), Ok(()));
    }

    #[test]
    fn a_name_is_more_specific_than_labels_and_labels_than_a_pattern() {
        let labels = BTreeMap::from([("team".to_owned(), "payments".to_owned())]);
        let rank = |service: &str, except: Value, wanted: Value| {
            let (service, except) = (patterns(json!(service)), patterns(except));
            let wanted = serde_json::from_value(wanted).unwrap();
            ServiceSelector { service: Some(&service), except: &except, labels: &wanted }
                .specificity("billing-eu", &labels)
        };
        let ranks = [
            rank("*", json!("*-eu"), json!({})),
            rank("*", json!([]), json!({})),
            rank("b*", json!([]), json!({})),
            rank("billing-*", json!([]), json!({})),
            rank("*", json!([]), json!({"team": ["pay*", "risk"]})),
            rank("billing-eu", json!([]), json!({})),
        ];
        assert!(ranks[0].is_none() && ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
        assert_eq!(rank("*", json!([]), json!({"team": "risk"})), None);
        assert_eq!(rank("*", json!([]), json!({"tier": "*"})), None);
    }
}
