//! A window shard's records on the state topic.

use serde::{Deserialize, Serialize};

use super::{Changed, Windows};
use crate::domain::journal::{Unreadable, decode};
use crate::domain::windows::WindowId;
use crate::domain::windows::history::ClosedWindow;
use crate::domain::windows::open::Open;
use crate::runtime::batch::Batch;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Key {
    Settings,
    Forgotten,
    /// With whether these are its late events.
    OpenWindow(WindowId, bool),
    #[serde(rename = "keptWindow")]
    ClosedWindow(WindowId),
}

impl Windows {
    pub(super) fn load(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            Key::Settings => self.settings = decode(value)?,
            Key::Forgotten => self.history.forgotten = decode(value)?,
            Key::OpenWindow(id, late) => {
                let window: Open = decode(value)?;
                self.roster.update(&id.series, |member| member.gain(window.aggregate.count, None));
                self.put_open((id, late), window);
            }
            Key::ClosedWindow(id) => {
                let window: ClosedWindow = decode(value)?;
                let events = window.aggregate.as_ref().map_or(0, |aggregate| aggregate.count);
                self.roster.update(&id.series, |member| member.gain(events, None));
                self.history.insert(id, window);
            }
        }
        Ok(())
    }

    pub(super) fn store(&self, changed: &Changed, effects: &mut Batch) {
        if changed.settings {
            effects.store(&Key::Settings, Some(&self.settings));
        }
        for key in &changed.open {
            effects.store(&Key::OpenWindow(key.0.clone(), key.1), self.open.get(key));
        }
        for id in &changed.kept {
            effects.store(&Key::ClosedWindow(id.clone()), self.history.get(id));
        }
        if !changed.kept.is_empty() {
            effects.store(&Key::Forgotten, Some(&self.history.forgotten));
        }
    }
}
