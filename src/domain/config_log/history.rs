//! Telling a stale config file from a deliberate rollback.
//!
//! Each record of the config topic lists the digests of the configurations before it. A node that
//! starts with one of those is stale as long as another running node has the one in force.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::journal::{Unreadable, decode, encode, to_json};
use super::settings::Settings;
use crate::events::Millis;

/// The value of a tick from a node whose file holds the configuration in force.
pub const IN_FORCE: &[u8] = b"config-in-force";

/// How many earlier configurations are remembered.
const MAX_DIGESTS: usize = 1_000;

/// What the records of the config topic say.
#[derive(Default)]
pub struct ConfigLog {
    pub in_force: Arc<Settings>,
    /// The digests of all configurations so far, oldest first.
    digests: Vec<String>,
}

/// The field that a config record has beside the settings.
#[derive(Default, Deserialize)]
#[serde(default)]
struct History {
    superseded: Vec<String>,
}

impl ConfigLog {
    /// Takes in the next record. A garbled one changes nothing here, and ingest rejects it.
    pub fn read(&mut self, record: &[u8]) -> Result<(), Unreadable> {
        let settings: Settings = match decode(record) {
            Err(Unreadable::Garbled(_)) => return Ok(()),
            opened => opened?,
        };
        let History { superseded } = decode(record).unwrap_or_default();
        // Two nodes may write at once, so a record can lack a digest that an earlier one had.
        let listed = Vec::from_iter(superseded.into_iter().chain([digest(&settings)]));
        self.digests.retain(|known| !listed.contains(known));
        self.digests.extend(listed);
        self.digests.drain(..self.digests.len().saturating_sub(MAX_DIGESTS));
        self.in_force = Arc::new(settings);
        Ok(())
    }

    pub fn is_superseded(&self, settings: &Settings) -> bool {
        *settings != *self.in_force && self.digests.contains(&digest(settings))
    }

    /// The record that puts `settings` in force.
    pub fn record_for(&self, settings: &Settings) -> Vec<u8> {
        #[derive(Serialize)]
        struct Record<'a> {
            #[serde(flatten)]
            settings: &'a Settings,
            superseded: Vec<&'a String>,
        }
        // The defaults were in force before the first record, and a stale file may hold just those.
        let defaults = [digest(&Settings::default())];
        let earlier = if self.digests.is_empty() { &defaults[..] } else { &self.digests };
        let own = digest(settings);
        let superseded = earlier.iter().filter(|digest| **digest != own).collect();
        encode(&Record { settings, superseded })
    }
}

/// Leaves out nulls and defaults, so that a later version with more keys finds the same digest.
fn digest(settings: &Settings) -> String {
    fn strip(value: &mut Value, default: &Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, field| !field.is_null() && *field != default[key]);
                fields.iter_mut().for_each(|(key, field)| strip(field, &default[key]));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| strip(item, &Value::Null)),
            _ => {}
        }
    }
    let mut value = json!(settings);
    strip(&mut value, &json!(Settings::default()));
    BASE64_STANDARD_NO_PAD.encode(&Sha256::digest(to_json(&value))[..12])
}

/// Measures how long no node has ticked with the configuration in force.
#[derive(Default)]
pub struct RollbackTimer {
    last_tick: Option<Millis>,
    absent: Millis,
    has_seen_holder: bool,
}

impl RollbackTimer {
    /// The wait of a node that has found no such node since it started.
    const AT_START: Millis = 5_000;
    /// The wait after such a node has gone, which leaves it the time to restart.
    const AFTER_HOLDER: Millis = 20_000;
    /// A longer gap between ticks is an outage, in which the other node could not tick either.
    const MAX_GAP: Millis = 1_000;

    /// Takes in the tick of any node, with its append time.
    pub fn tick(&mut self, at: Millis, value: &[u8]) {
        let gap = self.last_tick.replace(at).map_or(0, |last| at - last);
        if value == IN_FORCE {
            (self.absent, self.has_seen_holder) = (0, true);
        } else {
            self.absent += gap.clamp(0, Self::MAX_GAP);
        }
    }

    pub fn is_due(&self) -> bool {
        self.absent >= if self.has_seen_holder { Self::AFTER_HOLDER } else { Self::AT_START }
    }
}
