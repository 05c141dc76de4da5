//! Chooses the shards and the actors of a run of the simulation. A *shard* is one of Weir's state
//! machines, and an *actor* plays a part of the world around Weir. Shards that never talk to each
//! other run in separate scenarios, which keeps a seed cheap and its trace short.

use super::actors::{
    Actor, AlarmPanels, AlertChecker, AutoscaledQueue, BadRecordSender, BudgetedServices,
    BulkOperator, GroupAlertChecker, Instances, LetterSender, LyingInstance, Maintenance,
    MetricSender, MovedGroup, NoisyAlarms, NoisyBackfill, NoisyFleet, NoisyLetters,
    NotificationChecker, NotificationReceiver, Operator, ReplayedRecords, StuckPartition,
};
use super::kafka::Kafka;
use super::{Mode, SHARDS};
use crate::events::Topic;
use crate::runtime::shard::ShardId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// Checks overrides, a rule and the status of instances.
    Control,
    Scaling,
    Letters,
    Alarms,
    Metrics,
    /// Checks what Weir claims to be true, in its confirmations and its alerts.
    Claims,
    /// Checks that a replay or a discard of dead letters takes only what its dry run counted. It
    /// has a test of its own, so it is not in `ALL`.
    Selections,
    /// Checks a schedule, and the confirmation of a new rule. It has a test of its own too.
    Maintenance,
    /// Checks the shares of a dependency's budget. It has a test of its own too.
    Budgets,
    /// Checks skips and seeks. It has a test of its own too.
    Moves,
    /// Checks which way replayed Kafka records go. It has a test of its own too.
    Replays,
}

impl Scenario {
    pub const ALL: [Self; 6] =
        [Self::Control, Self::Scaling, Self::Letters, Self::Alarms, Self::Metrics, Self::Claims];

    pub fn shards(self) -> impl Iterator<Item = ShardId> {
        // Each of Weir's two journals has `SHARDS` partitions, and each partition is a shard. The
        // shard `windows` aggregates business metrics.
        let [fleet, windows] = [0, 1].map(|partition| ShardId::control(partition, SHARDS));
        let [letters, alarms] = [0, 1].map(|partition| ShardId::delivery(partition, SHARDS));
        let shards = match self {
            Self::Control | Self::Scaling | Self::Claims | Self::Maintenance => vec![fleet],
            Self::Letters | Self::Selections | Self::Replays => vec![fleet, letters],
            Self::Moves | Self::Budgets => vec![fleet],
            Self::Alarms => vec![alarms],
            Self::Metrics => vec![windows],
        };
        shards.into_iter()
    }

    /// Returns the topics that Weir reads. On `Results`, services report how their retries went.
    pub fn inputs(self) -> &'static [Topic] {
        use Topic::{Alarms, DeadLetters, Heartbeats, Metrics, Overrides, Registrations, Results};
        match self {
            Self::Control => &[Overrides, Registrations, Heartbeats],
            Self::Scaling | Self::Budgets => &[Registrations, Heartbeats],
            Self::Letters | Self::Selections | Self::Replays => {
                &[Overrides, Registrations, Heartbeats, Results, DeadLetters]
            }
            Self::Alarms => &[Alarms, Topic::UrgentAlarms],
            Self::Metrics => &[Metrics],
            Self::Moves => &[Overrides, Registrations, Heartbeats],
            Self::Claims | Self::Maintenance => &[Overrides, Heartbeats],
        }
    }

    /// An actor that floods Weir comes first, so that it answers the calls for its own letters and
    /// alarms.
    pub fn actors(self, mode: Mode) -> Vec<Box<dyn Actor>> {
        let mut actors = if mode == Mode::NoisyTenant { self.noisy_actors() } else { Vec::new() };
        actors.extend(self.usual_actors(mode));
        // That actor lets nothing but its own records be rejected, and a wrong skip is too.
        if self != Self::Moves {
            actors.push(Box::new(BadRecordSender::new(self.inputs())));
        }
        actors
    }

    /// Returns an actor that floods Weir, and one that blocks a partition of one of the `blocked`
    /// inputs with an open transaction.
    fn noisy_actors(self) -> Vec<Box<dyn Actor>> {
        use Topic::{Alarms, DeadLetters, Heartbeats, Metrics, Registrations};
        let (tenant, blocked): (Box<dyn Actor>, &'static [Topic]) = match self {
            Self::Control => (Box::<NoisyFleet>::default(), &[Heartbeats, Registrations]),
            Self::Letters => (Box::<NoisyLetters>::default(), &[Heartbeats, DeadLetters]),
            Self::Alarms => (Box::<NoisyAlarms>::default(), &[Alarms]),
            Self::Metrics => (Box::<NoisyBackfill>::default(), &[Metrics]),
            _ => panic!("{self:?} has no noisy tenant"),
        };
        vec![tenant, Box::new(StuckPartition(blocked))]
    }

    /// `Instances::new` takes the number of instances, and whether a rule watches their service.
    /// `Operator::new` takes the chance of sending an override in each step of the simulation.
    fn usual_actors(self, mode: Mode) -> Vec<Box<dyn Actor>> {
        match self {
            Self::Control => {
                // No instance may die while a partition is blocked: Weir could not know that it
                // had.
                let count = if mode == Mode::NoisyTenant { 1 } else { 3 };
                vec![Box::new(Instances::new(count, true)), Box::new(Operator::new(0.2))]
            }
            Self::Scaling => vec![Box::<AutoscaledQueue>::default()],
            Self::Letters => vec![
                Box::new(Instances::new(1, false)),
                Box::new(Operator::new(0.05)),
                Box::<LetterSender>::default(),
            ],
            Self::Selections => {
                vec![Box::new(Instances::new(1, false)), Box::<BulkOperator>::default()]
            }
            Self::Replays => vec![Box::<ReplayedRecords>::default()],
            Self::Budgets => vec![Box::<BudgetedServices>::default()],
            Self::Maintenance => vec![Box::<Maintenance>::default()],
            Self::Alarms => {
                vec![Box::<AlarmPanels>::default(), Box::<NotificationReceiver>::default()]
            }
            Self::Metrics => vec![Box::<MetricSender>::default()],
            Self::Moves => vec![Box::<MovedGroup>::default()],
            Self::Claims => vec![
                Box::<AlertChecker>::default(),
                Box::<NotificationChecker>::default(),
                Box::<GroupAlertChecker>::default(),
                Box::<LyingInstance>::default(),
            ],
        }
    }

    /// Returns the text of the run's config file.
    pub fn config(self, mode: Mode) -> String {
        self.actors(mode).iter().map(|actor| actor.config(mode)).collect()
    }

    pub fn kafka(self) -> Kafka {
        Kafka::with(self.inputs(), self.shards().map(|id| (id.journal(), id.partition)))
    }
}
