//! Checks which events a bearer token with the role `service` may publish over HTTP: those of the
//! service that it is named after, and the business events and alarms that its `event_types` and
//! `senders` patterns match. A token with `services` may publish for those services only, whatever
//! its role is.

use wildmatch::WildMatch;

use super::scoped::{check_service, outside};
use crate::config::{Caller, Role};
use crate::events::{Alarm, AttemptResult, DeadLetter, Heartbeat, Metric, Override, Registration};
use crate::http::problem::Problem;

/// The field of an event that a token must have permission for.
pub enum Owner<'a> {
    Service(&'a str),
    EventType(&'a str),
    Sender(&'a str),
    /// Only an operator may publish an override. One without a service is for the whole fleet.
    Operators(&'a Override),
}

pub trait Owned {
    fn owner(&self) -> Owner<'_>;
}

/// Implements [`Owned`] for each `Event => Variant(field)`.
macro_rules! owned {
    ($($event:ty => $kind:ident($field:ident),)+) => {$(
        impl Owned for $event {
            fn owner(&self) -> Owner<'_> {
                Owner::$kind(&self.$field)
            }
        }
    )+};
}

owned! {
    Registration => Service(service),
    Heartbeat => Service(service),
    DeadLetter => Service(service),
    AttemptResult => Service(service),
    Metric<'_> => EventType(event_type),
    Alarm => Sender(sender_id),
}

impl Owned for Override {
    fn owner(&self) -> Owner<'_> {
        Owner::Operators(self)
    }
}

/// Fails if any one of the events belongs to somebody else.
pub fn check_owner(caller: &Caller, events: &[impl Owned]) -> Result<(), Problem> {
    let (scope, is_operator) = (&caller.scope, caller.role == Role::Operator);
    if is_operator && !scope.is_limited() {
        return Ok(());
    }
    let name = caller.name.as_deref().unwrap_or_default();
    let compiled = |patterns: &[String]| Vec::from_iter(patterns.iter().map(|p| WildMatch::new(p)));
    let (event_types, senders) = (compiled(&caller.event_types), compiled(&caller.senders));
    let lacks = |patterns: &[WildMatch], text| !patterns.iter().any(|one| one.matches(text));
    for (index, event) in events.iter().enumerate() {
        let violation = match event.owner() {
            Owner::Service(service) if scope.is_limited() => {
                check_service(scope, service)?;
                continue;
            }
            // Who has a group is known only from Redis, so the route for overrides checks that.
            Owner::Operators(Override { group: Some(_), .. }) if is_operator => continue,
            Owner::Operators(Override { service, command, .. }) if is_operator => {
                let is_fleet_wide = || {
                    outside(scope, &format!("{command} without a service acts on the whole fleet"))
                };
                check_service(scope, service.as_ref().ok_or_else(is_fleet_wide)?)?;
                continue;
            }
            Owner::Service(service) if service != name => {
                format!("publishes only for the service of that name, not for {service:?}")
            }
            Owner::EventType(kind) if lacks(&event_types, kind) => {
                format!("does not have {kind:?} among its event_types")
            }
            Owner::Sender(sender) if lacks(&senders, sender) => {
                format!("does not have {sender:?} among its senders")
            }
            Owner::Operators(_) => "may not send overrides".into(),
            _ => continue,
        };
        let position =
            if events.len() > 1 { format!("event {}: ", index + 1) } else { String::new() };
        return Err(Problem::forbidden(format!("{position}the token {name:?} {violation}")));
    }
    Ok(())
}
