//! The *noisy tenants*: the misbehaving users of Weir in the isolation tests. Each takes its size
//! as a parameter, except [`AllStores`].

mod alarm_flood;
mod all_stores;
mod avro_heartbeats;
mod backfill;
mod bad_heartbeats;
mod crash_loop;
mod dead_names;
mod letter_flood;
mod open_transactions;
mod random_names;
mod receiver;
mod steady_names;
mod uploads;

pub use alarm_flood::AlarmFlood;
pub use all_stores::AllStores;
pub use avro_heartbeats::AvroHeartbeats;
pub use backfill::Backfill;
pub use bad_heartbeats::BadHeartbeats;
pub use crash_loop::CrashLoop;
pub use dead_names::DeadNames;
pub use letter_flood::{ParkedLetters, PoisonRecords, TargetIds};
pub use open_transactions::OpenTransactions;
pub use random_names::RandomNames;
pub use steady_names::SteadyNames;
pub use uploads::Uploads;
