//! A letter shard's records on the state topic.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Letters;
use super::letter::Key;
use crate::domain::journal::{Unreadable, open};
use crate::domain::machine::Effects;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stored {
    Letter(Key),
    Bulk(u64),
    Versions,
    Revision,
}

impl Letters {
    pub(super) fn load(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            Stored::Letter(key) => self.stock.restore(key, value.map(open).transpose()?),
            Stored::Bulk(number) => {
                self.bulks.running.remove(&number);
                self.bulks.running.extend(value.map(open).transpose()?.map(|bulk| (number, bulk)));
            }
            Stored::Revision => {
                self.stock.revision = value.map(open).transpose()?.unwrap_or_default()
            }
            Stored::Versions => self.versions = value.map(open).transpose()?.unwrap_or_default(),
        }
        Ok(())
    }

    /// Ends the present revision and gives its number. Letters that change from now on get a later one.
    pub(super) fn close_revision(&mut self, effects: &mut Effects) -> u64 {
        self.stock.revision += 1;
        effects.store(&Stored::Revision, Some(&self.stock.revision));
        self.stock.revision - 1
    }

    pub(super) fn store(&mut self, changed: &BTreeSet<Key>, effects: &mut Effects) {
        for key in changed {
            effects.store(&Stored::Letter(*key), self.stock.letters.get(key));
        }
        for number in std::mem::take(&mut self.bulks.changed) {
            effects.store(&Stored::Bulk(number), self.bulks.running.get(&number));
        }
        if std::mem::take(&mut self.versions_changed) {
            effects.store(&Stored::Versions, Some(&self.versions));
        }
    }
}
