//! Counting the letters that a replay or a discard selects, and what its sender should know of them.

use std::collections::{BTreeMap, BTreeSet};

use super::Letters;
use super::bulk::Bulk;
use super::letter::{Cause, Kind, State};
use crate::domain::delivery::settings::retry_policy::Mode;
use crate::events::{Command, Override};

/// The consumer groups of each topic, or why they are not known.
#[derive(Clone, Debug, Default)]
pub struct TopicReaders {
    pub groups: BTreeMap<String, BTreeSet<String>>,
    pub fault: Option<String>,
}

fn some_of<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    let rest = names.len().saturating_sub(20);
    names[..names.len() - rest].join(", ")
        + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}

impl Letters {
    /// Whether a dry run of this order would want [`Letters::readers`].
    pub fn may_republish(&self, order: &Override) -> bool {
        let is_republished = |(kind, tally): (&std::sync::Arc<Kind>, &super::stock::Tally)| {
            order.service.as_ref() == Some(&kind.service) && tally.plan.mode == Mode::Topic
        };
        order.command == Command::Replay
            && order.dry_run == Some(true)
            && self.stock.kinds.iter().any(is_republished)
    }

    /// How many letters it selects, and what its sender should know.
    pub(super) fn survey(&self, bulk: &Bulk) -> (u64, Vec<String>) {
        let (stock, order, test) = (&self.stock, &bulk.order, bulk.test(&self.stock));
        let (mut selected, mut doubtful, mut kinds) = (0, 0, BTreeSet::new());
        for (_, letter) in bulk.candidates(stock).filter(|(_, letter)| test(letter)) {
            selected += 1;
            doubtful += u64::from(matches!(letter.state, State::Parked(_, Cause::Unrepeatable)));
            kinds.insert((&letter.kind, letter.state.word()));
        }
        let mut left_out: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for id in order.letters.iter().flatten() {
            let letter = stock
                .find(order.service.as_deref().unwrap_or_default(), id)
                .map(|key| &stock.letters[&key]);
            let why = match letter.map(|letter| (letter, letter.state)) {
                None => "unknown",
                Some((letter, _)) if test(letter) => continue,
                Some((_, State::Settled(..))) => "settled already",
                Some((letter, _)) if bulk.revision.is_some_and(|last| letter.revision > last) => {
                    "new or changed since the dry run"
                }
                Some((_, State::Parked(..))) => "too large to carry, so only to be discarded",
                Some(_) => "in the middle of an attempt",
            };
            left_out.entry(why).or_default().push(id);
        }
        let mut notes: Vec<_> =
            left_out.into_iter().map(|(why, ids)| format!("{why}: {}", some_of(ids))).collect();
        if order.command == Command::Replay && doubtful > 0 {
            notes.push(format!(
                "{doubtful} of them had no idempotency key, and may have taken effect"
            ));
        }
        let running = stock
            .running
            .iter()
            .filter(|(_, key)| order.service.as_ref() == Some(&stock.letters[key].kind.service));
        if order.command == Command::Discard
            && order.letters.is_none()
            && order.selection.is_none()
            && let count @ 1.. = running.count()
        {
            notes.push(format!("{count} are in the middle of an attempt, and are left out"));
        }
        if self.may_republish(order) {
            let mut others: BTreeMap<String, BTreeSet<&String>> = BTreeMap::new();
            for (kind, _) in kinds {
                let plan = stock.plan(kind);
                let Some(topic) =
                    plan.topic.clone().or(kind.topic.clone()).filter(|_| plan.mode == Mode::Topic)
                else {
                    continue;
                };
                let groups = self.readers.groups.get(&topic).into_iter().flatten();
                others
                    .entry(topic)
                    .or_default()
                    .extend(groups.filter(|group| Some(*group) != kind.group.as_ref()));
            }
            notes.extend(others.into_iter().map(|(topic, groups)| match &self.readers.fault {
                Some(fault) => format!("who else reads {topic} is not known: {fault}"),
                None if groups.is_empty() => format!("no other group reads {topic}"),
                None => {
                    format!("these groups would also see it again on {topic}: {}", some_of(groups))
                }
            }));
        }
        (selected, notes)
    }
}
