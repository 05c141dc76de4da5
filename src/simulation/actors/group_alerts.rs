//! An actor of the simulation that plays the lag poller for a consumer group without a service, and
//! checks a rule's alerts about that group.
//!
//! The group falls behind, catches up and is deleted at random. Alerts and resolutions must
//! alternate, whichever node decides, and in the end they must agree with the group.

use serde_json::json;

use super::{Actor, Env, Mode};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::events::{Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::STEP;

const GROUP: &str = "reports";
const CONFIG: &str = "[[rule]]
name = 'behind'
group = 'rep*'
when = 'lag > 100'
hold = '0s'
action = 'alert'
";

#[derive(Default)]
pub struct GroupAlertChecker {
    is_behind: bool,
    is_deleted: bool,
    next_sample_at: Millis,
    is_firing: bool,
}

impl Actor for GroupAlertChecker {
    fn config(&self, _: Mode) -> String {
        CONFIG.into()
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() || !env.is_weir_up() || env.now < self.next_sample_at {
            return;
        }
        // An actor has one turn in each `STEP`. Being due half a step early, it never misses one.
        self.next_sample_at = env.now + 1_000 - STEP / 2;
        self.is_behind ^= env.sometimes(0.15);
        self.is_deleted ^= env.sometimes(if self.is_deleted { 0.3 } else { 0.05 });
        // The keys are the partition, and its start, committed and end offsets.
        let partitions =
            json!([{"p": 0, "s": 0, "c": 0, "e": if self.is_behind { 500 } else { 0 }}]);
        let topics = json!([{"topic": GROUP, "partitions": partitions}]);
        let sample = match self.is_deleted {
            true => json!({"at": env.now, "gone": [GROUP]}),
            false => {
                json!({"at": env.now, "groups": [{"group": GROUP, "members": 1, "topics": topics}]})
            }
        };
        let sample = serde_json::from_value(sample).expect("it is a sample");
        env.send_to_shard((Topic::Journal, FLEET), Entry::observed(env.now, Event::Lag(sample)));
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for output in outputs {
            let Output::Decision(decision) = output else { continue };
            if decision.group.as_deref() == Some(GROUP) {
                let fires = decision.command == "alert";
                assert_ne!(self.is_firing, fires, "a group's alert has fired or resolved twice");
                self.is_firing = fires;
                env.count(if fires { "group alert fired" } else { "group alert resolved" });
            }
        }
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        (self.is_firing != (self.is_behind && !self.is_deleted))
            .then(|| "a group's alert disagrees with its lag".into())
    }

    /// A group that is behind when the run ends keeps its alert and its status.
    fn may_keep(&self, key: &str) -> bool {
        self.is_firing && key.contains(GROUP)
    }
}
