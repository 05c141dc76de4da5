//! The rows of the isolation benchmark: each is one way in which a user of Weir, the *tenant*,
//! misbehaves beside a well-behaved service, the *bystander*.

use clap::ValueEnum;

use weir_testkit::isolation::Tenant;
use weir_testkit::isolation::tenants::{
    AlarmFlood, AllStores, AvroHeartbeats, Backfill, BadHeartbeats, CrashLoop, DeadNames,
    OpenTransactions, ParkedLetters, PoisonRecords, RandomNames, SteadyNames, TargetIds, Uploads,
};

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Row {
    /// A transaction that stays open on the alarms topic
    OpenTransaction,
    /// An Avro heartbeat while the registry hangs
    HangingRegistry,
    /// 200,000 ordinary alarms for a receiver that fails
    Alarms,
    /// A new instance id each second
    CrashLoop,
    /// 200 poison records for a target of the bystander
    PoisonRecords,
    /// 10,000 letters, each with a target of its own
    TargetIds,
    /// A million parked letters
    ParkedLetters,
    /// 10,000 dead service names
    DeadNames,
    /// 10,000 service names that keep sending heartbeats
    SteadyNames,
    /// 30,000 service names and as many event types, with nothing in common
    RandomNames,
    /// A month of business events of 20 types
    Backfill,
    /// 100 arrays of 10,000 bad heartbeats
    BadHeartbeats,
    /// 100 letters of 15 MB, posted at once
    Uploads,
    /// Every store full at once; it has one size, whatever the factor
    AllStores,
}

impl Row {
    /// Returns how many alarms, letters, names or the like the row uses: `factor` times the usual.
    pub fn size(self, factor: f64) -> u64 {
        let usual = match self {
            Self::OpenTransaction | Self::HangingRegistry | Self::CrashLoop => 1,
            Self::AllStores => return 1,
            Self::BadHeartbeats | Self::Uploads => 100,
            Self::PoisonRecords => 200,
            Self::TargetIds | Self::DeadNames | Self::SteadyNames => 10_000,
            Self::RandomNames => 30_000,
            Self::Alarms => 200_000,
            Self::Backfill => 864_000,
            Self::ParkedLetters => 1_000_000,
        };
        (f64::from(usual) * factor).ceil() as u64
    }

    pub fn tenant(self, size: u64) -> Box<dyn Tenant> {
        match self {
            Self::OpenTransaction => Box::new(OpenTransactions::new(size)),
            Self::HangingRegistry => Box::new(AvroHeartbeats::new(size)),
            Self::Alarms => Box::new(AlarmFlood::new(size)),
            Self::CrashLoop => Box::new(CrashLoop::new(size)),
            Self::PoisonRecords => Box::new(PoisonRecords::new(size)),
            Self::TargetIds => Box::new(TargetIds(size)),
            Self::ParkedLetters => Box::new(ParkedLetters(size)),
            Self::DeadNames => Box::new(DeadNames(size)),
            Self::SteadyNames => Box::new(SteadyNames::new(size)),
            Self::RandomNames => Box::new(RandomNames::new(size)),
            Self::Backfill => Box::new(Backfill(size)),
            Self::BadHeartbeats => Box::new(BadHeartbeats(size)),
            Self::Uploads => Box::new(Uploads::new(size)),
            Self::AllStores => Box::new(AllStores::new()),
        }
    }

    /// Returns whether the tenant keeps an input from being read, as opposed to flooding it.
    pub fn blocks_an_input(self) -> bool {
        matches!(self, Self::OpenTransaction | Self::HangingRegistry)
    }
}
