//! The input partitions of one slot: where each stands, and how far in time all are read.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::codec::SchemaKey;
use crate::events::{Millis, Topic};
use crate::kafka::Reader;
use crate::runtime::context::Context;
use crate::runtime::context::InputOffsets;
use crate::runtime::offsets;
use crate::runtime::task::Task;

pub struct Source {
    pub topic: Topic,
    name: String,
    pub partition: i32,
    next: i64,
    /// What it held at the last mark.
    extent: Range<i64>,
    /// The longest run of offsets that the reader has passed over, and when that was noticed. They
    /// were aborted records and markers, unless a later mark shows that retention took them.
    skipped: Option<(Range<i64>, Option<Millis>)>,
    /// Every record that the broker took up to this time has been read.
    through: Option<Millis>,
    /// The schema that the record at `next` waits for.
    awaits: Option<SchemaKey>,
    /// Whether the reader has gone past `next`, so that its position must not be committed.
    is_rewound: bool,
    /// Valid events since the last commit.
    pub events: u64,
}

#[derive(Default)]
pub struct Sources {
    pub open: Vec<Source>,
    /// Those whose topic was deleted or cut short, with the time of the mark that showed it.
    lost: BTreeMap<(Topic, i32), (Source, Millis)>,
}

impl Source {
    pub fn pass(&mut self, offset: i64, appended: Option<Millis>) {
        if offset - self.next > self.skipped.as_ref().map_or(0, |(run, _)| run.end - run.start) {
            self.skipped = Some((self.next..offset, None));
        }
        (self.next, self.is_rewound) = (offset + 1, false);
        self.through = self.through.max(appended.map(|at| at - 1));
    }

    /// Stops reading, to start again at `offset` once the registry has answered.
    pub fn hold(&mut self, offset: i64, schema: SchemaKey, reader: &Reader) -> Result<()> {
        (self.next, self.awaits, self.is_rewound) = (offset, Some(schema), true);
        reader.remove(&self.name, self.partition)
    }

    /// Takes in what its partition held at the time `at`.
    fn compare(&mut self, extent: &Range<i64>, at: Millis, now: Millis) {
        if let Some((run, _)) = self.skipped.take_if(|(_, since)| at > *since.get_or_insert(now)) {
            offsets::report_loss(&self.name, self.partition, run.start..run.end.min(extent.start));
        }
        if self.is_rewound {
            offsets::report_loss(&self.name, self.partition, self.next..extent.start);
            self.next = self.next.max(extent.start);
        }
        self.extent = extent.clone();
        if self.is_read() {
            self.through = self.through.max(Some(at));
        }
    }

    fn is_read(&self) -> bool {
        self.next.max(self.extent.start) >= self.extent.end
    }
}

impl Sources {
    /// `None` for a record that was fetched before its partition was held.
    pub fn of(&mut self, record: &BorrowedMessage) -> Option<&mut Source> {
        let partition = record.partition();
        let source = self
            .open
            .iter_mut()
            .find(|source| source.partition == partition && source.name == record.topic());
        source.filter(|source| source.awaits.is_none())
    }

    pub fn offsets(&self) -> Vec<(Topic, i32, i64)> {
        self.open.iter().map(|source| (source.topic, source.partition, source.next)).collect()
    }

    /// No record that was read is newer.
    pub fn latest(&self) -> Option<Millis> {
        self.open.iter().filter_map(|source| source.through).max().map(|through| through + 1)
    }

    /// Whether records that were there at the last mark are still to be read.
    pub fn have_backlog(&self) -> bool {
        self.open.iter().any(|source| !source.is_read() && source.awaits.is_none())
    }

    pub fn release(&mut self, context: &Context, reader: &Reader) -> Result<()> {
        for source in &mut self.open {
            if source.awaits.take_if(|schema| context.registry.has_answer(schema)).is_some() {
                reader.add(&source.name, source.partition, source.next)?;
            }
        }
        Ok(())
    }

    /// Follows the partitions that come and go, and gives the time up to which all have been read.
    pub fn compare(
        &mut self,
        task: &Task,
        reader: &Reader,
        mark: &InputOffsets,
        is_ours: impl Fn(Topic, i32) -> bool,
    ) -> Result<Option<Millis>> {
        let ours = mark.ranges.iter().filter(|(topic, partition, _)| is_ours(*topic, *partition));
        let ours: BTreeMap<_, _> =
            ours.map(|(topic, partition, extent)| ((*topic, *partition), extent)).collect();
        let is_lost = |source: &mut Source| {
            ours.get(&(source.topic, source.partition))
                .is_none_or(|now| now.end < source.extent.end)
        };
        for source in self.open.extract_if(.., is_lost) {
            if source.awaits.is_none() {
                reader.remove(&source.name, source.partition)?;
            }
            self.lost.insert((source.topic, source.partition), (source, mark.at));
        }

        let (positions, now) = (reader.positions()?, task.context.clock.now());
        let mut is_whole = !mark.missing.iter().any(|topic| is_ours(*topic, task.number));
        for (place, extent) in ours {
            let known = self.open.iter().position(|it| (it.topic, it.partition) == place);
            let source = match known {
                Some(index) => &mut self.open[index],
                // The reader takes a moment to forget its position.
                None if self.lost.get(&place).is_some_and(|(_, at)| *at == mark.at) => {
                    is_whole = false;
                    continue;
                }
                None => self.start(task, reader, place, extent)?,
            };
            // Only the reader knows of the transaction markers that it has passed.
            if let Some(position) =
                positions.get(&(source.name.clone(), place.1)).filter(|_| !source.is_rewound)
            {
                source.next = *position;
            }
            source.compare(extent, mark.at, now);
        }
        // A slot may have no partition, if the input has fewer than there are slots.
        let through = self.open.iter().map(|source| source.through).min().unwrap_or(Some(mark.at));
        Ok(through.filter(|_| is_whole))
    }

    fn start(
        &mut self,
        task: &Task,
        reader: &Reader,
        (topic, partition): (Topic, i32),
        extent: &Range<i64>,
    ) -> Result<&mut Source> {
        let name = task.context.topic(topic);
        let before = self.lost.remove(&(topic, partition));
        let next = match before.and_then(|(source, _)| Some((source.next, source.through? + 1))) {
            Some((next, at)) => offsets::resume_offset(task, &name, partition, next, at)?,
            None => offsets::start_offset(task, reader, topic, partition, extent)?,
        };
        reader.add(&name, partition, next)?;
        Ok(self.open.push_mut(Source {
            topic,
            name,
            partition,
            next,
            extent: extent.clone(),
            skipped: None,
            through: None,
            awaits: None,
            is_rewound: false,
            events: 0,
        }))
    }
}
