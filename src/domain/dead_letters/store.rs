//! A letter shard's records on the state topic.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Letters;
use super::letter::Key;
use crate::domain::journal::{Unreadable, decode};
use crate::events::ServiceName;
use crate::runtime::batch::Batch;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stored {
    Letter(Key),
    Bulk(u64),
    Versions,
    /// It is there while the alert for `max_letters` stands.
    FullAlert,
    Revision,
    /// A retry command whose tombstone waits for its service's control topic.
    Tombstone(ServiceName, Box<str>),
}

impl Letters {
    pub(super) fn load(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            Stored::Letter(key) => self.stock.restore(key, value.map(decode).transpose()?),
            Stored::Bulk(number) => {
                self.bulks.running.remove(&number);
                self.bulks
                    .running
                    .extend(value.map(decode).transpose()?.map(|bulk| (number, bulk)));
            }
            Stored::Revision => {
                self.stock.revision = value.map(decode).transpose()?.unwrap_or_default()
            }
            Stored::FullAlert => self.shown.is_full = value.is_some(),
            Stored::Versions => self.versions = value.map(decode).transpose()?.unwrap_or_default(),
            Stored::Tombstone(service, id) => {
                self.control_topics.restore(&service, &id, value.is_some())
            }
        }
        Ok(())
    }

    /// Ends the present revision and gives its number. Letters that change from now on get a later one.
    pub(super) fn close_revision(&mut self, effects: &mut Batch) -> u64 {
        self.stock.revision += 1;
        effects.store(&Stored::Revision, Some(&self.stock.revision));
        self.stock.revision - 1
    }

    pub(super) fn store_alert(&self, effects: &mut Batch) {
        effects.store(&Stored::FullAlert, self.shown.is_full.then_some(&true));
    }

    pub(super) fn store(&mut self, changed: &BTreeSet<Key>, effects: &mut Batch) {
        for key in changed {
            effects.store(&Stored::Letter(*key), self.stock.letters.get(key));
        }
        for number in std::mem::take(&mut self.bulks.changed) {
            effects.store(&Stored::Bulk(number), self.bulks.running.get(&number));
        }
        for (service, id) in std::mem::take(&mut self.control_topics.changed) {
            let value = self.control_topics.is_pending(&service, &id).then_some(&true);
            effects.store(&Stored::Tombstone(service, id), value);
        }
        if std::mem::take(&mut self.versions_changed) {
            effects.store(&Stored::Versions, Some(&self.versions));
        }
    }
}
