//! The names by which the isolation tests tell the records of a misbehaving user of Weir (the
//! *noisy tenant*) from those of a well-behaved service (the *bystander*).

/// The service, sender and group of receivers of a noisy tenant. Its other names begin with this.
pub const NOISY: &str = "noisy";
/// The bystander's service, and the sender of its alarms.
pub const BYSTANDER: &str = "bystander";
/// The start of the names of the bystander's instances.
pub const STEADY: &str = "steady";
/// The bystander's only queue.
pub const QUEUE: &str = "work";
/// The type of the bystander's business events.
pub const EVENT_TYPE: &str = "Checkout";
/// A real type of business events that first appears during a flood.
pub const NEW_EVENT_TYPE: &str = "Refund";
/// A downstream system that the dead letters of both the bystander and a noisy tenant name.
pub const SHARED_TARGET: &str = "db";
