//! Runs one step of a *move*, which is a `skip` or a `seek`. Any step may be run again, also by a
//! node that has been replaced without knowing it yet.

use std::collections::BTreeMap;

use super::broker::{Broker, GroupState};
use super::plan::{letter, plan};
use crate::domain::delivery::cut;
use crate::domain::moves::Obstacle::{Permanent, Temporary};
use crate::domain::moves::{MoveAnswer, MoveJob, MoveStep, Obstacle};
use crate::events::OffsetChange;
use crate::kafka::admin::Commit;

/// An obstacle names at most this many members.
const MAX_NAMED: usize = 3;

pub fn run(job: &MoveJob, broker: &impl Broker) -> MoveAnswer {
    let result = broker.group(&job.group).and_then(|group| match job.step {
        MoveStep::Checking => plan(job, &group, broker),
        MoveStep::Stopping => require_empty(&group).and_then(|()| plan(job, &group, broker)),
        MoveStep::Keeping => keep(job, broker).map(|()| job.changes.clone()),
        MoveStep::Moving => alter(job, &group, broker),
    });
    MoveAnswer { id: job.id, step: job.step, result }
}

fn require_empty(group: &GroupState) -> Result<(), Obstacle> {
    let named = group.members.iter().take(MAX_NAMED).map(|member| cut(member, 300));
    let named = Vec::from_iter(named).join(", ");
    match group.members.len() {
        0 => Ok(()),
        1 => Err(Temporary(format!("the group still has the member {named}"))),
        count => Err(Temporary(format!("the group still has {count} members, such as {named}"))),
    }
}

/// Writes the record that lies just before a skip's new offset as a dead letter.
fn keep(job: &MoveJob, broker: &impl Broker) -> Result<(), Obstacle> {
    job.changes.iter().try_for_each(|change| {
        let (at, offset) = ((change.topic.clone(), change.partition), change.to - 1);
        let record = broker.first_record(&at, offset)?.filter(|it| it.offset == Some(offset));
        let gone = || Permanent(format!("the record at offset {offset} has been deleted"));
        broker.keep(&letter(job, record.ok_or_else(gone)?)?)
    })
}

/// Commits the new offsets, and returns the changes that then hold.
///
/// A partition is written only while its commit is still the old one. So a repeat finishes what an
/// earlier try has left, and does not undo what consumers have done since.
fn alter(
    job: &MoveJob,
    group: &GroupState,
    broker: &impl Broker,
) -> Result<Vec<OffsetChange>, Obstacle> {
    let commits = broker.commits(&job.group, true)?;
    let (mut holding, mut pending, mut has_begun) = (Vec::new(), BTreeMap::new(), false);
    for change in &job.changes {
        let at = (change.topic.clone(), change.partition);
        let commit = commits.get(&at);
        match commit.map(|commit| commit.offset) {
            now if now == Some(change.to) => has_begun |= now != change.from,
            now if now == change.from => {
                // Metadata describes progress, such as the stream time of Kafka Streams. It would
                // be wrong after a rewind.
                let kept = commit.filter(|commit| commit.offset < change.to);
                let metadata = kept.map(|commit| commit.metadata.clone()).unwrap_or_default();
                pending.insert(at, Commit { offset: change.to, metadata });
            }
            _ => continue,
        }
        holding.push(change.clone());
    }
    if holding.len() < job.changes.len() && !has_begun {
        return Err(Permanent("somebody else has committed since the group was seen empty".into()));
    }
    if !pending.is_empty() {
        require_empty(group)?;
        broker.alter(&job.group, &pending, job.valid_until)?;
    }
    Ok(holding)
}
