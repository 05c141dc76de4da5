//! The compact form of heartbeats and registrations in the *journal*, the internal topic that puts
//! Weir's inputs into one order. In a large fleet they are nearly all of it.
//!
//! A *pack* is one journal record that holds many of them in columns. A *template* is an event
//! without its instance id and its *figures*, the numbers that change in every heartbeat. Instances
//! of a service mostly share one, so a pack has each template once, and for each event only what
//! differs. Nothing is lost, and a pack needs no other record, so a reader may start at any offset.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use serde::de::Error;
use serde::{Deserialize, Serialize};

use super::journal::{Entry, Event};
use super::machine::{Position, Unreadable, decode, encode};
use crate::events::{InstanceId, Millis, ServiceName, Topic};

/// An event is compared with this many of its service's latest templates, so that a service whose
/// events all differ costs no long search.
const TEMPLATES_TRIED: usize = 8;

/// A pack as it is stored. The names of its fields are a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Pack {
    templates: Vec<Event>,
    /// For each template, the start that the ids of its instances have in common.
    stems: Vec<String>,
    /// The index of each event's template. The next four columns also have a value for each event.
    template: Vec<usize>,
    /// The instance id after its stem.
    id: Vec<String>,
    /// The time since the event before.
    at: Vec<Millis>,
    partition: Vec<i32>,
    /// The distance from the event before in the same input partition.
    offset: Vec<i64>,
    /// The figures of all events that are whole numbers, in the order of [`visit_figures`].
    counts: Vec<u64>,
    /// The other figures.
    numbers: Vec<f64>,
}

/// Builds one pack.
#[derive(Default)]
pub struct Packer {
    pack: Pack,
    /// The whole id of each event, since a stem may still become shorter.
    ids: Vec<InstanceId>,
    templates_of: BTreeMap<ServiceName, Vec<usize>>,
    last_at: Millis,
    last_offsets: BTreeMap<(Topic, i32), i64>,
    /// Stands for the instance id in templates.
    no_id: Option<InstanceId>,
}

impl Packer {
    /// Adds an event that was read at `from`, and that the broker took at `at`.
    ///
    /// # Panics
    /// If the event is neither a heartbeat nor a registration.
    pub fn push(&mut self, at: Millis, from: Position, mut event: Event) {
        let Self { pack, ids, templates_of, last_at, last_offsets, no_id } = self;
        let (input, service, id) =
            sender(&mut event).expect("only an instance's events are packed");
        let no_id = no_id.get_or_insert_with(|| "*".parse().expect("a star is a valid name"));
        let id = replace(id, no_id.clone());
        let known = templates_of.entry(service.clone()).or_default();
        visit_figures(
            &mut event,
            |it| pack.counts.push(take(it)),
            |it| pack.numbers.push(take(it)),
        );

        let mut latest = known.iter().rev().take(TEMPLATES_TRIED).copied();
        let found = latest.find(|index| pack.templates[*index] == event);
        let index = found.unwrap_or(pack.templates.len());
        if found.is_none() {
            known.push(index);
            pack.templates.push(event);
            pack.stems.push(id.to_string());
        }
        let stem = &mut pack.stems[index];
        while !id.starts_with(stem.as_str()) {
            stem.pop();
        }
        let Position(_, partition, offset) = from;
        pack.template.push(index);
        ids.push(id);
        pack.at.push(at.wrapping_sub(replace(last_at, at)));
        pack.partition.push(partition);
        pack.offset.push(offset - last_offsets.insert((input, partition), offset).unwrap_or(0));
    }

    /// Returns the journal record, or `None` if no event was added.
    pub fn finish(self) -> Option<Vec<u8>> {
        let Self { mut pack, ids, .. } = self;
        let rows = ids.iter().zip(&pack.template);
        pack.id = rows.map(|(id, at)| id.as_str()[pack.stems[*at].len()..].to_owned()).collect();
        (!ids.is_empty()).then(|| encode(&pack))
    }
}

/// Returns the entries of a journal record, which is a pack or a plain list of entries.
pub fn decode_entries(record: &[u8]) -> Result<Vec<Entry>, Unreadable> {
    // A record's data follows its second colon, as in `{"v":2,"data":[…]}`.
    let data = record.splitn(3, |byte| *byte == b':').nth(2).unwrap_or_default();
    if !data.starts_with(b"{") {
        return decode(record);
    }
    let entries = unpack(decode(record)?);
    entries.ok_or_else(|| serde_json::Error::custom("the columns of a pack do not match").into())
}

fn unpack(pack: Pack) -> Option<Vec<Entry>> {
    let (mut counts, mut numbers) = (pack.counts.into_iter(), pack.numbers.into_iter());
    let (mut at, mut offsets): (Millis, BTreeMap<_, i64>) = (0, BTreeMap::new());
    let (mut entries, mut whole_id) = (Vec::with_capacity(pack.template.len()), String::new());
    let (mut lacks_count, mut lacks_number) = (false, false);
    for (row, index) in pack.template.into_iter().enumerate() {
        let mut event = pack.templates.get(index)?.clone();
        let (input, _, id) = sender(&mut event)?;
        whole_id.clone_from(pack.stems.get(index)?);
        whole_id.push_str(pack.id.get(row)?);
        *id = whole_id.parse().ok()?;
        visit_figures(
            &mut event,
            |it| lacks_count |= counts.next().map(|count| *it = count).is_none(),
            |it| lacks_number |= numbers.next().map(|number| *it = number).is_none(),
        );
        at = at.wrapping_add(*pack.at.get(row)?);
        let partition = *pack.partition.get(row)?;
        let offset = offsets.entry((input, partition)).or_default();
        *offset = offset.checked_add(*pack.offset.get(row)?)?;
        entries.push(Entry { at, from: Some(Position(input, partition, *offset)), event });
    }
    let is_exact = !lacks_count && !lacks_number && counts.len() + numbers.len() == 0;
    is_exact.then_some(entries)
}

/// Returns an event's input topic, service and instance, or `None` if it cannot be packed.
fn sender(event: &mut Event) -> Option<(Topic, &ServiceName, &mut InstanceId)> {
    match event {
        Event::Heartbeat(it) | Event::KeylessHeartbeat(it) => {
            Some((Topic::Heartbeats, &it.service, &mut it.instance))
        }
        Event::Registration(it) => Some((Topic::Registrations, &it.service, &mut it.instance)),
        _ => None,
    }
}

/// Passes each figure that the event has to `count` or `number`. The order is a stored format.
fn visit_figures(
    event: &mut Event,
    mut count: impl FnMut(&mut u64),
    mut number: impl FnMut(&mut f64),
) {
    let (Event::Heartbeat(beat) | Event::KeylessHeartbeat(beat)) = event else { return };
    for queue in &mut beat.queues {
        let counts = [&mut queue.backlog, &mut queue.processed, &mut queue.failed];
        counts.into_iter().flatten().for_each(&mut count);
        queue.busy_ms.iter_mut().for_each(&mut number);
    }
    beat.gauges.values_mut().for_each(number);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Format 2 stores [`sample`] like this.
    const STORED: &str = r#"{"v":2,"data":{"templates":[
        {"heartbeat":{"service":"a","instance":"*","status":"up","gauges":{"g":0.0},
            "queues":[{"name":"q","backlog":0,"processed":0,"failed":0,"busyMs":0.0}]}}],
        "stems":["a-"],"template":[0,0],"id":["é","è"],"at":[1000,-1],"partition":[3,3],
        "offset":[70,1],"counts":[1,2,3,11,12,13],"numbers":[4.5,-5.0,14.5,-15.0]}}"#;

    fn entry(at: Millis, partition: i32, offset: i64, event: Value) -> Entry {
        let mut event: Event = serde_json::from_value(event).unwrap();
        let (input, ..) = sender(&mut event).unwrap();
        Entry { at, from: Some(Position(input, partition, offset)), event }
    }

    fn beat(service: &str, instance: &str, base: i32) -> Value {
        let queue = json!({
            "name": "q", "backlog": base + 1, "processed": base + 2, "failed": base + 3,
            "busyMs": f64::from(base) + 4.5,
        });
        json!({"service": service, "instance": instance, "queues": [queue], "gauges": {"g": -base - 5}})
    }

    /// The two ids differ within a character of two bytes.
    fn sample() -> Vec<Entry> {
        vec![
            entry(1_000, 3, 70, json!({"heartbeat": beat("a", "a-é", 0)})),
            entry(999, 3, 71, json!({"heartbeat": beat("a", "a-è", 10)})),
        ]
    }

    fn pack(entries: &[Entry]) -> Vec<u8> {
        let mut packer = Packer::default();
        entries.iter().for_each(|it| packer.push(it.at, it.from.unwrap(), it.event.clone()));
        packer.finish().unwrap()
    }

    #[test]
    fn instances_share_a_template_in_the_stored_form() {
        let written: Value = serde_json::from_slice(&pack(&sample())).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(STORED).unwrap());
        assert_eq!(decode_entries(STORED.as_bytes()).unwrap(), sample());
        assert_eq!(Packer::default().finish(), None);
    }

    #[test]
    fn a_pack_and_a_list_give_the_same_entries_in_the_same_order() {
        let entries = Vec::from_iter((0..600).map(|n: i32| {
            let (service, id) = (format!("s{}", n % 7), ["x", "x y", "x z", "*", "pod-1"]);
            let mut body = beat(&service, id[n as usize % id.len()], n);
            match n % 11 {
                0 => body["queues"][0] = json!({"name": "other", "processed": 1_u64 << 52}),
                1 => body["problem"] = json!(format!("problem {n}")),
                2 => body = json!({"service": service, "instance": "bare"}),
                _ => {}
            }
            let kind = ["heartbeat", "keylessHeartbeat", "registration"][n as usize % 3];
            if kind == "registration" {
                body = json!({"service": service, "instance": body["instance"], "version": "1"});
            }
            entry(i64::from(n * 37 % 100), n % 4, i64::from(n * 13 % 50), json!({kind: body}))
        }));
        assert_eq!(decode_entries(&pack(&entries)).unwrap(), entries);
        assert_eq!(decode_entries(&encode(&entries)).unwrap(), entries);
    }

    #[test]
    fn a_damaged_pack_is_garbled_and_a_later_format_is_newer() {
        let read = |old, new| decode_entries(STORED.replace(old, new).as_bytes());
        for (old, new) in [
            ("[0,0]", "[0,1]"),
            ("[0,0]", "[0]"),
            ("[1000,-1]", "[1000]"),
            ("12,13]", "12]"),
            (",-15.0]", "]"),
            ("\"stems\"", "\"other\""),
        ] {
            assert!(matches!(read(old, new), Err(Unreadable::Garbled(_))), "{new}");
        }
        assert!(matches!(read("\"v\":2", "\"v\":99"), Err(Unreadable::Newer(99))));
    }
}
