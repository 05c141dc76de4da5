//! Somebody who sends broken records. Each is rejected once, and nothing else is.

use super::{Party, Scene};
use crate::domain::machine::Position;
use crate::events::Topic;
use crate::runtime::batch::Output;

pub struct Noise {
    inputs: &'static [Topic],
    unrejected: Vec<Position>,
}

impl Noise {
    pub fn on(inputs: &'static [Topic]) -> Self {
        Self { inputs, unrejected: Vec::new() }
    }
}

impl Party for Noise {
    fn act(&mut self, scene: &mut Scene) {
        if scene.happens(0.03) {
            let topic = scene.dice.pick(self.inputs);
            let text = scene.dice.pick(&["{\"service\":", "{}", "pause"]);
            self.unrejected.push(scene.send(topic, text.into()));
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for output in outputs {
            let from = match output {
                Output::Rejected { from, .. } => Some(from),
                Output::RejectedPartial { .. } => None,
                _ => continue,
            };
            let index = self.unrejected.iter().position(|sent| Some(sent) == from);
            let index = index.unwrap_or_else(|| panic!("rejected wrongly, or twice: {output:?}"));
            self.unrejected.remove(index);
            scene.count("rejected");
        }
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        self.unrejected.first().map(|from| format!("{from:?} is not rejected"))
    }
}
