//! Builds the entries of the decision log for a *move*, which is a `skip` or a `seek`.

use super::state::Move;
use crate::domain::fleet::reasons::{DRY_RUN, counted, with_note};
use crate::domain::moves::MoveStep;
use crate::domain::shell::group_command;
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, Millis, OffsetChange, OffsetUndo,
    PartitionOffset,
};

impl Move {
    /// Returns a decision about the move that has only a kind and a reason.
    pub(super) fn decision(&self, command: DecisionKind, reason: String, now: Millis) -> Decision {
        Decision {
            service: self.service.clone(),
            group: Some(self.group.clone()),
            command,
            source: DecisionSource::Override,
            reason,
            dry_run: self.is_dry_run(),
            override_id: self.request.id.clone(),
            by: self.request.by.clone(),
            at: now,
            ..Decision::default()
        }
    }

    /// Returns the decision that ends a dry run.
    pub(super) fn dry_run(&self, now: Millis) -> Decision {
        with_note(self.checked("would", now), DRY_RUN)
    }

    /// Returns the decision that the move goes ahead. `has_client` says whether Weir can stop any
    /// of the group's consumers.
    pub(super) fn accepted(&self, has_client: bool, now: Millis) -> Decision {
        let next = match has_client {
            true => "its consumers are stopped until then",
            false => "no live client has this group, so it waits until the group is empty",
        };
        let decision = with_note(self.checked("is to", now), next);
        Decision { changed: true, expires_at: Some(self.deadline), ..decision }
    }

    fn checked(&self, verb: &str, now: Millis) -> Decision {
        let command = self.request.command;
        let reason = self.request.reason.clone().unwrap_or_else(|| format!("{command} ordered"));
        let reason = format!("{reason}; it {verb} move {}", self.extent());
        Decision { offsets: self.changes.clone(), ..self.decision(command.into(), reason, now) }
    }

    /// Returns the decision that the group has been moved. `left` is the number of partitions that
    /// Weir left alone, because somebody else had committed to them.
    pub(super) fn applied(&self, left: usize, now: Millis) -> Decision {
        let reason = format!("the {} has moved {}", self.request.command, self.extent());
        let decision = self.with_result(self.decision(DecisionKind::Applied, reason, now));
        let uncommitted = self.changes.iter().filter(|change| change.from.is_none()).count();
        let notes = [
            (left, "had been committed to by somebody else, and stayed there"),
            (uncommitted, "had no commit, which the undo cannot bring back"),
        ];
        (notes.into_iter().filter(|(count, _)| *count > 0))
            .map(|(count, what)| format!("{} {what}", counted(count, "partition")))
            .fold(Decision { changed: true, ..decision }, with_note)
    }

    pub(super) fn refused(&self, cause: String, now: Millis) -> Decision {
        let decision = self.decision(DecisionKind::Refused, cause, now);
        if self.step < MoveStep::Moving {
            return with_note(decision, "nothing was moved");
        }
        let doubt = "Weir cannot tell how much was moved, so compare the commits with `offsets`";
        self.with_result(with_note(decision, doubt))
    }

    /// Adds the offsets, the way back to the old ones, and the letter of a skip.
    fn with_result(&self, mut decision: Decision) -> Decision {
        let old = self.changes.iter().filter_map(|change| {
            // The counts lead back to the old commit, or to the edge of the log if the commit lay
            // outside it. A seek to such a commit would be refused, for all its partitions.
            let old = change.to + change.repeated as i64 - change.passed as i64;
            let offset = (change.from.is_some() && old != change.to).then_some(old)?;
            Some(PartitionOffset {
                topic: change.topic.clone(),
                partition: change.partition,
                offset,
            })
        });
        let offsets = Vec::from_iter(old);
        if !offsets.is_empty() {
            let list = Vec::from_iter(offsets.iter().map(ToString::to_string)).join(",");
            // The command line would take a topic that starts with a dash for a flag.
            let separator = if list.starts_with('-') { '=' } else { ' ' };
            let flags = format!("--offsets{separator}{list}");
            decision.undo_command = Some(group_command("seek", &self.group, &flags));
            let group = self.group.clone();
            decision.undo = Some(OffsetUndo { command: Command::Seek, group, offsets });
        }
        decision.offsets.clone_from(&self.changes);
        let Some(letter) = self.letter() else { return decision };
        let note =
            format!("the record is parked as the letter {} of {}", letter.id, letter.service);
        with_note(Decision { letter: Some(letter.id), ..decision }, note)
    }

    /// Says what moves, as the object of the verb "move".
    fn extent(&self) -> String {
        let changes = &self.changes;
        if let (Command::Skip, [change]) = (self.request.command, changes.as_slice()) {
            let OffsetChange { topic, partition, to, .. } = change;
            return format!(
                "the group past the record at offset {} of {topic}/{partition}",
                to - 1
            );
        }
        let moved = changes.iter().filter(|change| change.from != Some(change.to)).count();
        let repeated: u64 = changes.iter().map(|change| change.repeated).sum();
        let passed: u64 = changes.iter().map(|change| change.passed).sum();
        format!(
            "{moved} of {}, with {} to repeat and {passed} to pass over",
            counted(changes.len(), "partition"),
            counted(repeated as usize, "record")
        )
    }
}
