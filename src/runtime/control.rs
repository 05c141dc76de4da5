//! The shards of the journal: the fleet with its observers, and the windows.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;

use super::observers::Observers;
use super::shard::{Family, Input, Shard, unreadable};
use super::task::Task;
use crate::api::view::Table;
use crate::domain::journal::FLEET;
use crate::events::Topic;
use crate::kafka::Reader;
use crate::runtime::batch::{Batch, ShardLogic};
use crate::runtime::drivers::fleet::FleetDriver;
use crate::runtime::drivers::windows::WindowsDriver;

const FAMILY: Family = Family { journal: Topic::Journal, state: Topic::State, name: "" };

pub fn run(task: &Task, shards: i32) -> Result<()> {
    let (context, started) = (&task.context, Instant::now());
    let (mut machine, tables): (Box<dyn ShardLogic>, &[Table]) = if task.number == FLEET {
        (
            Box::new(FleetDriver::new(context.policies.clone())),
            &[Table::Services, Table::Groups, Table::Fleet],
        )
    } else {
        super::priority::lower_thread_priority();
        // Its readers expect one format, and windows can wait.
        task.wait_until(|| context.registry.can_encode(Topic::MetricWindows));
        (
            Box::new(WindowsDriver::new(task.number, shards)),
            &[Table::Series, Table::Windows, Table::Shard, Table::Figures],
        )
    };
    let reader = task.reader(if task.number == FLEET {
        Reader::LOW_LATENCY
    } else {
        Reader::HIGH_THROUGHPUT
    })?;
    let mut stored = BTreeMap::new();
    let mut shard = Shard::take_over(task, FAMILY, shards, &reader, |key, value| {
        stored.insert(key.to_owned(), value.map(<[u8]>::to_vec));
        Ok(())
    })?;
    for (key, value) in stored.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        machine.restore(&key, &value).map_err(|error| unreadable(task, FAMILY, &key, error))?;
    }
    machine.start(shard.tick());
    shard.announce(started);

    let mut observers = None;
    while task.is_assigned() {
        let mut effects = Batch::default();
        shard.read(machine.next_timer(), &mut effects, |input, now, effects| {
            if let Input::Entry(entry) = input {
                machine.apply(entry, now, effects);
            }
            Ok(true)
        })?;
        machine.settle(shard.tick(), &mut effects);
        shard.commit(&mut effects, None)?;
        shard.show(tables, &mut effects);
        if let Some(targets) = effects.watch {
            let observers = match &observers {
                Some(observers) => observers,
                None => observers.insert(Observers::start(context)?),
            };
            observers.watch(targets);
        }
    }
    shard.hand_back();
    Ok(())
}
