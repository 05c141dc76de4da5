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
}

impl Letters {
    pub(super) fn load(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            Stored::Letter(key) => self.stock.restore(key, value.map(open).transpose()?),
            Stored::Bulk(number) => {
                self.bulks.running.remove(&number);
                self.bulks.running.extend(value.map(open).transpose()?.map(|bulk| (number, bulk)));
            }
            Stored::Versions => self.versions = value.map(open).transpose()?.unwrap_or_default(),
        }
        Ok(())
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
