//! Splits a record of an input topic into its events.

use std::borrow::Cow;
use std::ops::ControlFlow;

use crate::codec::{Datum, Frame, SchemaKey};
use crate::events::{Invalid, record_text_within, split_text};

/// One event that has not been parsed yet.
pub enum Payload<'a> {
    Json(&'a str),
    Avro(&'a Datum<'a>),
}

impl<'a> Payload<'a> {
    pub fn json(self) -> Result<Cow<'a, str>, Invalid> {
        match self {
            Self::Json(text) => Ok(text.into()),
            Self::Avro(datum) => datum.json().map(Into::into),
        }
    }
}

/// An event's place in a record that is an array.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    /// How many events follow it.
    pub left: usize,
}

/// Calls `visit` with each event of the record `value`, the event's own bytes and its place, until
/// `visit` breaks. A record that cannot be split, or is JSON of over `max_bytes`, counts as one bad
/// event. `frame` says whether `value` is JSON or Avro. The error names an Avro schema that the
/// registry has not supplied yet, so the record has to be read again later.
pub fn for_each_event(
    frame: Frame,
    value: &[u8],
    max_bytes: usize,
    mut visit: impl FnMut(Result<Payload, Invalid>, &[u8], Option<Place>) -> ControlFlow<()>,
) -> Result<(), SchemaKey> {
    let _ = match frame {
        Frame::Pending(schema) => return Err(schema),
        Frame::Invalid(error) => visit(Err(error), value, None),
        Frame::Avro(datum) => visit(Ok(Payload::Avro(&datum)), value, None),
        Frame::Json(value) => match record_text_within(value, max_bytes) {
            Ok(text) if text.starts_with('[') => match split_text(text) {
                Ok(events) => events.iter().enumerate().try_for_each(|(index, event)| {
                    let place = Place { index, left: events.len() - index - 1 };
                    visit(Ok(Payload::Json(event)), event.as_bytes(), Some(place))
                }),
                Err(error) => visit(Err(error), value, None),
            },
            text => visit(text.map(Payload::Json), value, None),
        },
    };
    Ok(())
}
