//! A validated type for each kind of name, so that a queue's name cannot be passed as a service's.
//!
//! A name is any text of up to [`NAME_BYTES`] without control characters. Surrounding space is
//! dropped, except from a consumer group's id, which must match Kafka's exactly.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use super::invalid::Invalid;
use super::lenient::Text;
use super::limits::{GROUP_BYTES, NAME_BYTES, at_most};
use super::text::{is_printable_ascii, trim};

/// Returns the trimmed name, unless it is empty, is too long or has a control character.
#[inline]
pub(crate) fn checked(text: &str) -> Result<&str, Invalid> {
    let name = trim(text);
    at_most("bytes in a name", name.len(), NAME_BYTES)?;
    if name.is_empty() {
        return Err(Invalid::new("the name is empty"));
    }
    // Each business metric has several names, and nearly all are printable ASCII. The first test is
    // a fast path for those.
    if !is_printable_ascii(name) && name.contains(char::is_control) {
        return Err(Invalid::new(format!("the name {name:?} holds a control character")));
    }
    Ok(name)
}

/// Checks a group id without trimming it: to Kafka, `orders` and `orders ` are two groups. The only
/// character that is refused is NUL, which would end the C string that librdkafka gets.
fn checked_group(id: &str) -> Result<&str, Invalid> {
    at_most("bytes in a group id", id.len(), GROUP_BYTES)?;
    match id {
        "" => Err(Invalid::new("the name is empty")),
        _ if id.contains('\0') => Err(Invalid::new(format!("the group id {id:?} holds a NUL"))),
        _ => Ok(id),
    }
}

/// Declares name types that the function `$check` validates. `$bytes` is the maximum length that
/// their OpenAPI schema states.
macro_rules! names {
    ($check:ident, $bytes:ident; $($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Returns the name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;
            fn from_str(text: &str) -> Result<Self, Invalid> {
                $check(text).map(|name| Self(name.into()))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Text::deserialize(from)?.0.parse().map_err(serde::de::Error::custom)
            }
        }

        #[cfg(feature = "server")]
        impl utoipa::PartialSchema for $name {
            fn schema() -> super::schema::Schema {
                super::schema::text().min_length(Some(1)).max_length(Some($bytes)).into()
            }
        }

        #[cfg(feature = "server")]
        impl utoipa::ToSchema for $name {}

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    )+};
}

names! {
    checked_group, GROUP_BYTES;
    /// A Kafka consumer group.
    GroupName,
}

names! {
    checked, NAME_BYTES;
    /// A service, such as `orders`.
    ServiceName,
    /// One process of a service, unique within it.
    InstanceId,
    /// One pool of consumers in a service, unique within it.
    QueueName,
    /// Something that a service needs, such as a database.
    DependencyName,
    /// A number that an instance reports.
    GaugeName,
    /// A rule, whether it is in the config file or written in Rust.
    RuleName,
    /// A kind of business event, such as `Order.Ackn`.
    EventType,
    /// A sender's id for an alarm.
    MessageId,
    /// What an alarm reports, such as `FA`.
    SignalCode,
    /// A device that sends alarms.
    SenderId,
    /// A group of receivers, to which alarms are routed.
    DestinationName,
    /// A webhook or a topic that Weir delivers alarms to.
    ReceiverName,
    /// A dead letter, unique within its service.
    LetterId,
}
