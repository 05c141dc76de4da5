//! A service's labels, such as `team = payments`, from its registrations and the config file.
//!
//! During a deploy, old and new instances repeat registrations with different labels. The service
//! takes the new set when its first instance registers, and does not go back to the old set while
//! an instance with the new one is live.

use serde::{Deserialize, Serialize};

use crate::events::{Labels, fnv1a};

/// Returns a hash by which an instance remembers the labels that it registered, or `None` if it
/// registered none.
pub fn labels_hash(labels: &Labels) -> Option<u32> {
    let text: String =
        labels.iter().flat_map(|(key, value)| [key.as_str(), "\n", value, "\n"]).collect();
    (!text.is_empty()).then(|| fnv1a(text.as_bytes()))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceLabels {
    registered: Labels,
    /// The labels in the service's entry in the config file.
    listed: Labels,
    /// Both sets together. For a key that is in both, the config file wins.
    merged: Labels,
}

impl ServiceLabels {
    pub fn get(&self) -> &Labels {
        &self.merged
    }

    pub fn is_empty(&self) -> bool {
        self.merged.is_empty()
    }

    /// Returns whether a registration's labels replace the registered ones. `is_live` says whether
    /// a live instance has labels with a given hash. It counts the sender with its earlier labels,
    /// and `others_live` does not count the sender at all.
    pub fn yields_to(
        &self,
        labels: &Labels,
        is_live: impl Fn(Option<u32>) -> bool,
        others_live: impl Fn(Option<u32>) -> bool,
    ) -> bool {
        *labels != self.registered
            && ((!labels.is_empty() && !is_live(labels_hash(labels)))
                || !others_live(labels_hash(&self.registered)))
    }

    pub fn set_registered(&mut self, labels: &Labels) {
        self.registered.clone_from(labels);
        self.merge();
    }

    pub fn set_listed(&mut self, labels: Labels) {
        self.listed = labels;
        self.merge();
    }

    fn merge(&mut self) {
        self.merged = self.registered.clone();
        self.merged.extend(self.listed.clone());
    }
}
