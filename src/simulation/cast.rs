//! Who takes part in a run. Shards that never talk to each other run apart, which keeps a seed cheap
//! and its trace short.

use super::kafka::Kafka;
use super::parties::{
    Callers, Claimant, Load, Noise, Operator, Pager, Panels, Party, Selector, Services, Shop,
};
use super::{Plot, SHARDS};
use crate::events::Topic;
use crate::runtime::shard::ShardId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cast {
    Control,
    Scaling,
    Letters,
    Alarms,
    Metrics,
    /// What Weir claims: confirmations and alerts.
    Claims,
    /// Replays and discards by token. It has a test of its own, so it is not in `ALL`.
    Selections,
}

impl Cast {
    pub const ALL: [Self; 6] =
        [Self::Control, Self::Scaling, Self::Letters, Self::Alarms, Self::Metrics, Self::Claims];

    pub fn shards(self) -> impl Iterator<Item = ShardId> {
        let [fleet, windows] = [0, 1].map(|partition| ShardId::control(partition, SHARDS));
        let [letters, alarms] = [0, 1].map(|partition| ShardId::delivery(partition, SHARDS));
        let shards = match self {
            Self::Control | Self::Scaling | Self::Claims => vec![fleet],
            Self::Letters | Self::Selections => vec![fleet, letters],
            Self::Alarms => vec![alarms],
            Self::Metrics => vec![windows],
        };
        shards.into_iter()
    }

    pub fn inputs(self) -> &'static [Topic] {
        use Topic::{Alarms, DeadLetters, Heartbeats, Metrics, Overrides, Registrations, Results};
        match self {
            Self::Control => &[Overrides, Registrations, Heartbeats],
            Self::Scaling => &[Registrations, Heartbeats],
            Self::Letters | Self::Selections => {
                &[Overrides, Registrations, Heartbeats, Results, DeadLetters]
            }
            Self::Alarms => &[Alarms],
            Self::Metrics => &[Metrics],
            Self::Claims => &[Overrides, Heartbeats],
        }
    }

    pub fn parties(self) -> Vec<Box<dyn Party>> {
        let mut parties: Vec<Box<dyn Party>> = match self {
            Self::Control => {
                vec![Box::new(Services::new(3, true)), Box::new(Operator::acting(0.2))]
            }
            Self::Scaling => vec![Box::<Load>::default()],
            Self::Letters => vec![
                Box::new(Services::new(1, false)),
                Box::new(Operator::acting(0.05)),
                Box::<Callers>::default(),
            ],
            Self::Selections => vec![Box::new(Services::new(1, false)), Box::<Selector>::default()],
            Self::Alarms => vec![Box::<Panels>::default()],
            Self::Metrics => vec![Box::<Shop>::default()],
            Self::Claims => vec![Box::<Pager>::default(), Box::<Claimant>::default()],
        };
        parties.push(Box::new(Noise::on(self.inputs())));
        parties
    }

    /// The text of a config file.
    pub fn config(self, plot: Plot) -> String {
        self.parties().iter().map(|party| party.config(plot)).collect()
    }

    pub fn kafka(self) -> Kafka {
        Kafka::with(self.inputs(), self.shards().map(|id| (id.journal(), id.partition)))
    }
}
