//! Tells the sender of a replay's dry run who else would be affected. A replay in mode `topic`
//! writes dead letters back to a topic, where every consumer group, or *reader*, sees them again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// A note names this many groups or letters, and counts the rest.
const MAX_NAMES: usize = 20;

/// The topics to which a replay would republish, each with the consumer groups in which the records
/// failed. `None` stands for records whose group is unknown.
pub type ReplayTopics = BTreeMap<String, BTreeSet<Option<String>>>;

/// The result of looking up the consumer groups of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicReaders {
    /// For each topic, the groups that have committed offsets on it.
    pub groups: BTreeMap<String, BTreeSet<String>>,
    /// Why the look-up failed, in whole or in part.
    pub fault: Option<String>,
}

impl TopicReaders {
    /// Returns one note for each topic.
    pub(super) fn notes(&self, topics: ReplayTopics) -> impl Iterator<Item = String> {
        topics.into_iter().map(|(topic, failed_in)| {
            // A group sees a record again if some record failed in a different group.
            let is_other =
                |group: &&String| failed_in.iter().any(|own| own.as_ref() != Some(group));
            let others: Vec<_> =
                self.groups.get(&topic).into_iter().flatten().filter(is_other).collect();
            match &self.fault {
                Some(fault) => format!("who else reads {topic} is not known: {fault}"),
                None if others.is_empty() => format!("no other group reads {topic}"),
                None => {
                    format!("these groups would also see it again on {topic}: {}", list(&others))
                }
            }
        })
    }
}

/// Joins names with commas, as in `a, b and 3 more`.
pub fn list(names: &[impl Display]) -> String {
    let shown: Vec<_> = names.iter().take(MAX_NAMES).map(ToString::to_string).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}
