//! What the settings of letters and alarms share: values that must not be journaled or printed,
//! and faults that know their place.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::events::Invalid;

/// What is wrong, with the keys that lead to its table.
#[derive(Debug)]
pub struct InvalidSetting(pub Vec<String>, pub Invalid);

impl InvalidSetting {
    pub fn at(path: &[&dyn ToString]) -> impl FnOnce(Invalid) -> Self + use<> {
        let path = path.iter().map(|step| step.to_string()).collect();
        |cause| Self(path, cause)
    }
}

pub fn check_header_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Invalid> {
    let is_token = |name: &String| {
        !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
    };
    names
        .find(|name| !is_token(name))
        .map_or(Ok(()), |name| Err(Invalid::new(format!("{name:?} is no name of a header"))))
}

/// A value from a node's own config file. It is written as empty text, or as its digest.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected text in quotes, { env = \"NAME\" } or { file = \"PATH\" }"
)]
pub enum Secret {
    Text(String),
    Variable {
        #[serde(rename = "env")]
        name: String,
    },
    File {
        #[serde(rename = "file")]
        path: String,
    },
    /// What is journaled of a URL, so that a node can tell whether its file has the one in force.
    Digest {
        sha256: String,
    },
}

impl Secret {
    /// Empty until a variable or a file has been read.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            _ => "",
        }
    }

    /// The form in which a URL is journaled.
    pub fn digest(&self) -> Self {
        match self {
            Self::Text(text) => {
                Self::Digest { sha256: BASE64_STANDARD.encode(Sha256::digest(text)) }
            }
            other => other.clone(),
        }
    }
}

impl Default for Secret {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Digest { sha256 } => to.collect_map([("sha256", sha256)]),
            _ => to.serialize_str(""),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
