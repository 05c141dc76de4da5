//! A service that sends business metrics, some of them late, and adds them up itself.
//!
//! Part 0 of a window has just the events that came in time, and its late parts have the others.
//! Durations are whole numbers, so sums are exact in any order.

use std::collections::{BTreeMap, BTreeSet};

use super::{Party, Plot, Scene};
use crate::events::{MetricWindow, Millis, Topic};
use crate::runtime::batch::Output;

const WINDOW: Millis = 5_000;
const GRACE: Millis = 1_000;

#[derive(Default)]
pub struct Shop {
    /// By event type and start.
    windows: BTreeMap<(String, Millis), Window>,
}

#[derive(Debug, Default)]
struct Window {
    /// The count and the sum of what is sent and not published: in time, and late.
    owed: [(i64, i64); 2],
    parts: BTreeSet<u32>,
}

impl Shop {
    fn take(&mut self, part: &MetricWindow) {
        let window = self.windows.entry((part.event_type.to_string(), part.start)).or_default();
        let name = format!("part {} of {} at {}", part.part, part.event_type, part.start);
        assert!(window.parts.insert(part.part), "{name} is published twice");
        let (count, sum) = &mut window.owed[usize::from(part.late)];
        *count -= part.count as i64;
        *sum -= part.duration.as_ref().map_or(0.0, |duration| duration.sum) as i64;
        assert!(*count >= 0 && *sum >= 0, "{name} counts events twice");
        assert!(part.late || (*count, *sum) == (0, 0), "{name} lacks events that came in time");
    }
}

impl Party for Shop {
    fn config(&self, _: Plot) -> String {
        format!(
            "[metrics]\nwindow = '{WINDOW}ms'\ngrace = '{GRACE}ms'\nkeep = '20s'\nslowest = 1\n"
        )
    }

    fn act(&mut self, scene: &mut Scene) {
        while scene.happens(0.3) {
            let (name, duration) = (scene.dice.pick(&["A", "B"]), scene.dice.within(90..=130));
            let oldest = scene.dice.pick(&[0, 0, 0, 2_000, 2_000, 30_000]);
            let at = scene.now - scene.dice.within(-200..=oldest);
            let event =
                format!(r#"{{"eventType":"{name}","timestamp":{at},"duration":{duration}}}"#);
            scene.send(Topic::Metrics, event);
            let start = at - at % WINDOW;
            let window = self.windows.entry((name.into(), start)).or_default();
            let (count, sum) = &mut window.owed[usize::from(scene.now >= start + WINDOW + GRACE)];
            (*count, *sum) = (*count + 1, *sum + duration);
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for output in outputs {
            if let Output::Window(part) = output {
                self.take(part);
                scene.count(if part.late { "late part" } else { "window" });
            }
        }
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        let (name, window) = self.windows.iter().find(|(_, window)| window.owed != [(0, 0); 2])?;
        Some(format!("{name:?} lacks events: {window:?}"))
    }

    fn needs(&self, key: &str) -> bool {
        key == "\"forgotten\""
    }
}
