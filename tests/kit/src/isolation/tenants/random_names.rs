//! A misbehaving user of Weir that sends a random word as the service of each heartbeat, and as the
//! type of each business event. Nothing in their spelling sets these names apart from those of the
//! real service and the real event type that first appear in the midst of the flood.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::instances::send_heartbeat;
use crate::isolation::deadline::{Verdict, require};
use crate::isolation::flood::flood;
use crate::isolation::names::{NEW_EVENT_TYPE, NOISY};
use crate::isolation::repeat::Repeat;
use crate::isolation::scene::Scene;
use crate::isolation::tenant::Tenant;

/// The flood comes in this many waves, and the newcomers arrive in the second half of them.
const WAVES: u64 = 10;
const WAVE_INTERVAL: Duration = Duration::from_secs(1);
const NEW_SERVICE: &str = "refunds";

pub struct RandomNames {
    per_wave: u64,
    new_service: Option<Repeat>,
}

impl RandomNames {
    pub fn new(count: u64) -> Self {
        Self { per_wave: count.div_ceil(WAVES), new_service: None }
    }
}

/// Returns twelve random letters, followed by the mark of the tenant's own names.
fn word(id: u64) -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(id);
    let letters = (0..12).map(|place| char::from(b'a' + (hash / 26_u64.pow(place) % 26) as u8));
    letters.chain(NOISY.chars()).collect()
}

impl Tenant for RandomNames {
    fn start(&mut self, scene: &Scene) -> Verdict {
        let setup = &scene.weir.setup;
        for wave in 0..WAVES {
            let (started, first) = (Instant::now(), wave * self.per_wave);
            flood(&setup.topic("heartbeats"), self.per_wave, |value, id| {
                write!(value, r#"{{"service":"{}","instance":"job"}}"#, word(first + id))
            });
            flood(&setup.topic("metrics"), self.per_wave, |value, id| {
                write!(value, r#"{{"eventType":"{}","duration":5}}"#, word(first + id))
            });
            if wave == WAVES / 2 {
                let registration =
                    json!({"service": NEW_SERVICE, "instance": "first", "version": "7"});
                setup.send("registrations", registration);
                let setup = setup.clone();
                self.new_service = Some(Repeat::every(WAVE_INTERVAL, move || {
                    send_heartbeat(&setup, NEW_SERVICE, "first", json!({}));
                }));
            }
            if wave >= WAVES / 2 {
                setup.send("metrics", json!({"eventType": NEW_EVENT_TYPE, "duration": 5}));
            }
            std::thread::sleep(WAVE_INTERVAL.saturating_sub(started.elapsed()));
        }
        Ok(())
    }

    /// The new service must be in with its registration, without the help of an override. Every
    /// business event, of the new type or of the flood, must be in a window.
    fn account(&self, scene: &Scene) -> Verdict<String> {
        scene.wait_for_page(&format!("/api/v1/services/{NEW_SERVICE}"), |service| {
            let instance = &service["instances"][0];
            let is_in = instance["alive"] == true && instance["version"] == "7";
            require(is_in, || format!("the new service is {service}"))
        })?;
        let sent = (WAVES / 2, WAVES * self.per_wave);
        scene.deadline.wait(|| {
            let windows = scene.outputs.windows.summary();
            let published = (windows.new_events, windows.noisy_events);
            require(published == sent, || format!("{published:?} of {sent:?} events are published"))
        })?;
        Ok(format!("a new service got in, and a new type's events are among {} others", sent.1))
    }
}
