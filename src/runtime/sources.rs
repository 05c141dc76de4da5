//! The input partitions of one slot: where each stands, and how far in time all are read.

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::lease::Lease;
use super::ticker::Mark;
use super::{Context, bookmarks};
use crate::codec::SchemaKey;
use crate::events::{Millis, Topic};
use crate::kafka::Reader;

pub struct Source {
    pub topic: Topic,
    name: String,
    pub partition: i32,
    next: i64,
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
pub struct Sources(pub Vec<Source>);

impl Source {
    pub fn pass(&mut self, offset: i64, appended: Option<Millis>) {
        (self.next, self.is_rewound) = (offset + 1, false);
        self.through = self.through.max(appended.map(|at| at - 1));
    }

    /// Stops reading, to start again at `offset` once the registry has answered.
    pub fn hold(&mut self, offset: i64, schema: SchemaKey, reader: &Reader) -> Result<()> {
        (self.next, self.awaits, self.is_rewound) = (offset, Some(schema), true);
        reader.remove(&self.name, self.partition)
    }
}

impl Sources {
    /// `None` for a record that was fetched before its partition was held.
    pub fn of(&mut self, record: &BorrowedMessage) -> Option<&mut Source> {
        let partition = record.partition();
        let source = self
            .0
            .iter_mut()
            .find(|source| source.partition == partition && source.name == record.topic());
        source.filter(|source| source.awaits.is_none())
    }

    pub fn offsets(&self) -> Vec<(Topic, i32, i64)> {
        self.0.iter().map(|source| (source.topic, source.partition, source.next)).collect()
    }

    /// No record that was read is newer.
    pub fn latest(&self) -> Option<Millis> {
        self.0.iter().filter_map(|source| source.through).max().map(|through| through + 1)
    }

    pub fn release(&mut self, context: &Context, reader: &Reader) -> Result<()> {
        for source in &mut self.0 {
            if source.awaits.take_if(|schema| context.registry.has_answer(schema)).is_some() {
                reader.add(&source.name, source.partition, source.next)?;
            }
        }
        Ok(())
    }

    /// Starts on the partitions that are new, and gives the time up to which all have been read.
    pub fn compare(
        &mut self,
        lease: &Lease,
        reader: &Reader,
        mark: &Mark,
        is_ours: impl Fn(Topic, i32) -> bool,
    ) -> Result<Option<Millis>> {
        let positions = reader.positions()?;
        for (topic, partition, extent) in
            mark.extents.iter().filter(|(topic, partition, _)| is_ours(*topic, *partition))
        {
            let source = match self
                .0
                .iter()
                .position(|source| (source.topic, source.partition) == (*topic, *partition))
            {
                Some(index) => &mut self.0[index],
                None => {
                    let name = lease.context.topic(*topic);
                    let next = bookmarks::start(lease, reader, *topic, *partition, extent)?;
                    reader.add(&name, *partition, next)?;
                    let (topic, partition) = (*topic, *partition);
                    self.0.push_mut(Source {
                        topic,
                        name,
                        partition,
                        next,
                        through: None,
                        awaits: None,
                        is_rewound: false,
                        events: 0,
                    })
                }
            };
            // Only the reader knows of the transaction markers that it has passed.
            if let Some(position) =
                positions.get(&(source.name.clone(), *partition)).filter(|_| !source.is_rewound)
            {
                source.next = *position;
            }
            if source.next < extent.start && source.is_rewound {
                let (lost, name) = (extent.start - source.next, &source.name);
                tracing::error!(
                    "retention deleted {lost} records of {name} partition {partition} while they waited for the schema registry"
                );
            }
            source.next = source.next.max(extent.start);
            if source.next >= extent.end {
                source.through = source.through.max(Some(mark.at));
            }
        }
        // A slot may have no partition, if the input has fewer than there are slots.
        Ok(self.0.iter().map(|source| source.through).min().unwrap_or(Some(mark.at)))
    }
}
