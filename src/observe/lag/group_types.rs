//! Tells Streams groups (KIP-1071) and share groups (KIP-932) from groups that do not exist.
//!
//! librdkafka describes all three as *absent*, with no members. Two other facts tell them apart. A
//! separate list names the groups of both types, without saying which is which. And only a Streams
//! group has commits that can be read.
//!
//! Time is counted in *sweeps*, each of which is one pass of the lag poller over all groups.

use std::collections::BTreeSet;

use tracing::warn;

use super::schedule::SLOW_REFRESH_SWEEPS;
use crate::events::GroupType;
use crate::kafka::admin::Admin;

/// The number of sweeps after which the list is read again. Reading it makes the brokers describe
/// every group.
const REFRESH_SWEEPS: u64 = 60;
/// The number of sweeps after which the list is read again while a watched group seems not to
/// exist.
const MISSING_REFRESH_SWEEPS: u64 = 2 * SLOW_REFRESH_SWEEPS;

/// What is known of an absent group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absence {
    /// Whether Weir has tried to read the list since the group became absent.
    pub is_checked: bool,
    /// Whether the list has the group, or `None` if it could not be read since then.
    pub is_listed: Option<bool>,
    /// Whether the group had commits before it was last described.
    pub had_commits: bool,
}

impl Absence {
    /// Returns the group's type, if it is known to exist. Commits prove a Streams group only if
    /// they are older than the description, since a consumer group may have been created after it.
    pub fn group_type(self, has_commits: bool) -> Option<GroupType> {
        let exists = self.is_listed == Some(true) || (has_commits && self.had_commits);
        exists.then_some(if has_commits { GroupType::Streams } else { GroupType::ShareOrStreams })
    }

    /// Returns whether the group is known not to exist, and so to have no members.
    pub fn is_certain(self, has_commits: bool) -> bool {
        self.is_listed == Some(false) && !has_commits
    }
}

/// The list of the cluster's share groups and Streams groups.
#[derive(Default)]
pub struct ShareAndStreamsGroups {
    pub names: BTreeSet<String>,
    /// The sweep in which Weir last tried to read the list.
    tried_in: Option<u64>,
    is_failing: bool,
}

impl ShareAndStreamsGroups {
    /// Reads the list if that is due, and notes the result for each `absent` group. Returns whether
    /// the list has changed. `has_patterns` says whether groups are selected by their names, in
    /// which case the list may reveal new ones to watch.
    pub fn refresh(
        &mut self,
        admin: &Admin,
        absent: Vec<(&str, &mut Absence)>,
        has_patterns: bool,
        sweep: u64,
    ) -> bool {
        let every = if absent.iter().any(|(_, absence)| absence.is_listed != Some(true)) {
            Some(MISSING_REFRESH_SWEEPS)
        } else {
            (has_patterns || !absent.is_empty()).then_some(REFRESH_SWEEPS)
        };
        let is_due = absent.iter().any(|(_, absence)| !absence.is_checked)
            || every.is_some_and(|every| self.tried_in.is_none_or(|at| sweep >= at + every));
        if !is_due {
            return false;
        }
        let listed = admin.list_share_and_streams_groups();
        if let (Err(cause), false) = (&listed, self.is_failing) {
            warn!("cannot look for Streams groups and share groups, and will try again: {cause}");
        }
        (self.tried_in, self.is_failing) = (Some(sweep), listed.is_err());
        for (name, absence) in absent {
            let is_listed = listed.as_ref().ok().map(|names| names.contains(name));
            (absence.is_checked, absence.is_listed) = (true, is_listed.or(absence.is_listed));
        }
        listed.is_ok_and(|names| std::mem::replace(&mut self.names, names) != self.names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_group_has_no_members_only_if_it_is_known_not_to_exist() {
        use GroupType::{ShareOrStreams, Streams};
        // The facts are: in the list, commits before the description, and commits after it.
        for (facts, expected) in [
            ((Some(false), false, false), (None, true)),
            ((Some(false), true, false), (None, true)),
            ((None, false, false), (None, false)),
            ((Some(false), false, true), (None, false)),
            ((Some(false), true, true), (Some(Streams), false)),
            ((None, true, true), (Some(Streams), false)),
            ((Some(true), false, true), (Some(Streams), false)),
            ((Some(true), false, false), (Some(ShareOrStreams), false)),
        ] {
            let (is_listed, had_commits, has_commits) = facts;
            let absence = Absence { is_checked: true, is_listed, had_commits };
            let found = (absence.group_type(has_commits), absence.is_certain(has_commits));
            assert_eq!(found, expected, "{facts:?}");
        }
    }
}
