//! The compact form of heartbeats and registrations in the *journal*, the internal topic that puts
//! Weir's inputs into one order. In a large fleet they are nearly all of it.
//!
//! A *pack* is one journal record that holds many of them in columns. A *template* is an event
//! without its service, its instance id and its *figures*, the numbers that change in every
//! heartbeat. A *cohort* is the events of one service that have the same template. A pack has each
//! template and cohort once, and for each event only what differs. Nothing is lost, and a pack
//! needs no other record, so a reader may start at any offset.
//!
//! Templates and cohorts are listed in the order of their first use. A *reference* to one is 0 for
//! that first use, and later counts back from the latest that has been used, which is 1.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use serde::de::Error;
use serde::{Deserialize, Serialize};

use super::column::{Column, Decimals};
use super::journal::{Entry, Event};
use super::machine::{Position, Unreadable, decode, encode};
use crate::events::{InstanceId, Millis, ServiceName, Topic};

/// An event is compared with this many of its service's latest templates, and then of the pack's,
/// so that events which all differ cost no long search.
const TEMPLATES_TRIED: usize = 8;

/// A pack as it is stored. The names of its fields are a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Pack {
    templates: Vec<Event>,
    /// A reference to each cohort's template. The next three columns also have a value for each
    /// cohort.
    template: Vec<u64>,
    services: Vec<ServiceName>,
    /// Whether the stem begins with the service's name, which `stems` then leaves out.
    prefixed: Vec<bool>,
    /// The *stem* is the start that the ids of the cohort's instances have in common.
    stems: Vec<String>,
    /// A reference to each event's cohort. The next four columns also have a value for each event.
    cohort: Column,
    /// The instance id after its stem.
    id: Vec<String>,
    /// The time since the event before.
    at: Vec<Millis>,
    partition: Vec<i32>,
    /// The distance from the event before in the same input partition.
    offset: Vec<i64>,
    /// The `backlog`, `processed` and `failed` of all queues that report them.
    counts: [Column; 3],
    /// The `busyMs` of all queues that report it.
    busy: Decimals,
    /// The values of all gauges.
    numbers: Vec<f64>,
}

struct Cohort {
    /// The index of the template.
    template: usize,
    service: ServiceName,
    stem: String,
}

/// Builds one pack.
#[derive(Default)]
pub struct Packer {
    pack: Pack,
    cohorts: Vec<Cohort>,
    /// The index of each event's cohort, and its whole id, since a stem may still become shorter.
    ids: Vec<(usize, InstanceId)>,
    cohorts_of: BTreeMap<ServiceName, Vec<usize>>,
    last_at: Millis,
    last_offsets: BTreeMap<(Topic, i32), i64>,
    /// Stands for the service and the instance id in templates.
    nobody: Option<(ServiceName, InstanceId)>,
}

impl Packer {
    /// Adds an event that was read at `from`, and that the broker took at `at`.
    ///
    /// # Panics
    /// If the event is neither a heartbeat nor a registration.
    pub fn push(&mut self, at: Millis, from: Position, mut event: Event) {
        let Self { pack, last_at, last_offsets, nobody, .. } = self;
        let (input, service, id) =
            sender(&mut event).expect("only an instance's events are packed");
        let (no_service, no_id) = nobody.get_or_insert_with(|| {
            "*".parse().ok().zip("*".parse().ok()).expect("a star is a valid name")
        });
        let (service, id) = (replace(service, no_service.clone()), replace(id, no_id.clone()));
        visit_figures(
            &mut event,
            |column, it| pack.counts[column].0.push(take(it)),
            |it| pack.busy.0.push(take(it)),
            |it| pack.numbers.push(take(it)),
        );
        let Position(_, partition, offset) = from;
        pack.at.push(at.wrapping_sub(replace(last_at, at)));
        pack.partition.push(partition);
        pack.offset.push(offset - last_offsets.insert((input, partition), offset).unwrap_or(0));
        self.join_cohort(service, id, event);
    }

    /// Adds an instance to the cohort of this service and template, which is begun if need be.
    fn join_cohort(&mut self, service: ServiceName, id: InstanceId, template: Event) {
        let Self { pack, cohorts, ids, cohorts_of, .. } = self;
        let known = cohorts_of.entry(service.clone()).or_default();
        let mut latest = known.iter().rev().take(TEMPLATES_TRIED).copied();
        let found = latest.find(|index| pack.templates[cohorts[*index].template] == template);
        let index = found.unwrap_or(cohorts.len());
        pack.cohort.0.push((cohorts.len() - index) as u64);
        if found.is_none() {
            known.push(index);
            let template = pack.refer_to(template);
            cohorts.push(Cohort { template, service, stem: id.to_string() });
        }
        let stem = &mut cohorts[index].stem;
        while !id.starts_with(stem.as_str()) {
            stem.pop();
        }
        ids.push((index, id));
    }

    /// Returns the journal record, or `None` if no event was added.
    pub fn finish(self) -> Option<Vec<u8>> {
        let Self { mut pack, cohorts, ids, .. } = self;
        let ends = ids.iter().map(|(index, id)| &id.as_str()[cohorts[*index].stem.len()..]);
        pack.id = ends.map(str::to_owned).collect();
        for Cohort { service, mut stem, .. } in cohorts {
            let is_prefixed = stem.starts_with(service.as_str());
            if is_prefixed {
                stem.replace_range(..service.len(), "");
            }
            pack.services.push(service);
            pack.prefixed.push(is_prefixed);
            pack.stems.push(stem);
        }
        (!ids.is_empty()).then(|| encode(&pack))
    }
}

impl Pack {
    /// Adds a new cohort's reference to its template, and returns the template's index.
    fn refer_to(&mut self, template: Event) -> usize {
        let count = self.templates.len();
        let mut latest = (0..count).rev().take(TEMPLATES_TRIED);
        let index = latest.find(|index| self.templates[*index] == template).unwrap_or(count);
        if index == count {
            self.templates.push(template);
        }
        self.template.push((count - index) as u64);
        index
    }

    /// Returns the cohorts with their whole stems, or `None` if their columns do not match.
    fn cohorts(&self) -> Option<Vec<Cohort>> {
        let (mut cohorts, mut used) = (Vec::with_capacity(self.services.len()), 0);
        for (row, service) in self.services.iter().enumerate() {
            let template = resolve(*self.template.get(row)?, &mut used)?;
            let prefix = if *self.prefixed.get(row)? { service.as_str() } else { "" };
            let stem = [prefix, self.stems.get(row)?.as_str()].concat();
            cohorts.push(Cohort { template, service: service.clone(), stem });
        }
        Some(cohorts)
    }
}

/// Returns the index that a reference stands for. `used` counts the first uses so far.
fn resolve(reference: u64, used: &mut usize) -> Option<usize> {
    let index = used.checked_sub(usize::try_from(reference).ok()?)?;
    *used += usize::from(reference == 0);
    Some(index)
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
    let (cohorts, mut used) = (pack.cohorts()?, 0);
    let mut counts = pack.counts.map(|column| column.0.into_iter());
    let (mut busy, mut numbers) = (pack.busy.0.into_iter(), pack.numbers.into_iter());
    let (mut at, mut offsets): (Millis, BTreeMap<_, i64>) = (0, BTreeMap::new());
    let (mut entries, mut whole_id) = (Vec::with_capacity(pack.id.len()), String::new());
    let (mut lacks_count, mut lacks_busy, mut lacks_number) = (false, false, false);
    for (row, reference) in pack.cohort.0.into_iter().enumerate() {
        let cohort = cohorts.get(resolve(reference, &mut used)?)?;
        let mut event = pack.templates.get(cohort.template)?.clone();
        let (input, service, id) = sender(&mut event)?;
        service.clone_from(&cohort.service);
        whole_id.clone_from(&cohort.stem);
        whole_id.push_str(pack.id.get(row)?);
        *id = whole_id.parse().ok()?;
        visit_figures(
            &mut event,
            |column, it| lacks_count |= counts[column].next().map(|count| *it = count).is_none(),
            |it| lacks_busy |= busy.next().map(|millis| *it = millis).is_none(),
            |it| lacks_number |= numbers.next().map(|number| *it = number).is_none(),
        );
        at = at.wrapping_add(*pack.at.get(row)?);
        let partition = *pack.partition.get(row)?;
        let offset = offsets.entry((input, partition)).or_default();
        *offset = offset.checked_add(*pack.offset.get(row)?)?;
        entries.push(Entry { at, from: Some(Position(input, partition, *offset)), event });
    }
    let counts_left: usize = counts.iter().map(ExactSizeIterator::len).sum();
    let has_more = counts_left + busy.len() + numbers.len() > 0 || pack.id.len() > entries.len();
    (!(lacks_count || lacks_busy || lacks_number || has_more)).then_some(entries)
}

/// Returns an event's input topic, service and instance, or `None` if it cannot be packed.
fn sender(event: &mut Event) -> Option<(Topic, &mut ServiceName, &mut InstanceId)> {
    match event {
        Event::Heartbeat(it) | Event::KeylessHeartbeat(it) => {
            Some((Topic::Heartbeats, &mut it.service, &mut it.instance))
        }
        Event::Registration(it) => Some((Topic::Registrations, &mut it.service, &mut it.instance)),
        _ => None,
    }
}

/// Passes each figure that the event has to the function for its kind. A count comes with the index
/// of its column. The order is a stored format.
fn visit_figures(
    event: &mut Event,
    mut count: impl FnMut(usize, &mut u64),
    mut busy: impl FnMut(&mut f64),
    gauge: impl FnMut(&mut f64),
) {
    let (Event::Heartbeat(beat) | Event::KeylessHeartbeat(beat)) = event else { return };
    for queue in &mut beat.queues {
        let counts = [&mut queue.backlog, &mut queue.processed, &mut queue.failed];
        for (column, figure) in counts.into_iter().enumerate() {
            if let Some(figure) = figure {
                count(column, figure);
            }
        }
        queue.busy_ms.iter_mut().for_each(&mut busy);
    }
    beat.gauges.values_mut().for_each(gauge);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Format 2 stores [`sample`] like this.
    const STORED: &str = r#"{"v":2,"data":{"templates":[
        {"heartbeat":{"service":"*","instance":"*","status":"up","gauges":{"g":0.0},
            "queues":[{"name":"q","backlog":0,"processed":0,"failed":0,"busyMs":0.0}]}}],
        "template":[0,1],"services":["a","b"],"prefixed":[true,false],"stems":["-","x"],
        "cohort":["AAEA"],"id":["é","è",""],"at":[1000,-1,0],"partition":[3,3,3],
        "offset":[70,1,1],"counts":[["AQsV"],["AgwW"],["Aw0X"]],
        "busy":["thousandths",["lKS0","EThf"]],"numbers":[-5.0,-15.0,-25.0]}}"#;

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

    /// The first two ids differ within a character of two bytes.
    fn sample() -> Vec<Entry> {
        vec![
            entry(1_000, 3, 70, json!({"heartbeat": beat("a", "a-é", 0)})),
            entry(999, 3, 71, json!({"heartbeat": beat("a", "a-è", 10)})),
            entry(999, 3, 72, json!({"heartbeat": beat("b", "x", 20)})),
        ]
    }

    fn pack(entries: &[Entry]) -> Vec<u8> {
        let mut packer = Packer::default();
        entries.iter().for_each(|it| packer.push(it.at, it.from.unwrap(), it.event.clone()));
        packer.finish().unwrap()
    }

    #[test]
    fn services_share_a_template_in_the_stored_form() {
        let written: Value = serde_json::from_slice(&pack(&sample())).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(STORED).unwrap());
        assert_eq!(decode_entries(STORED.as_bytes()).unwrap(), sample());
        assert_eq!(Packer::default().finish(), None);
    }

    #[test]
    fn a_pack_and_a_list_give_the_same_entries_in_the_same_order() {
        let entries = Vec::from_iter((0..600).map(|n: i32| {
            let (service, id) =
                (format!("s{}", n % 7), ["x", "x y", "x z", "*", "s1", "s1-a", "s2-a", "s2-b"]);
            let mut body = beat(&service, id[n as usize % id.len()], n);
            match n % 11 {
                0 => body["queues"][0] = json!({"name": "other", "processed": 1_u64 << 52}),
                1 => body["problem"] = json!(format!("problem {n}")),
                2 => body["queues"] = json!([{"name": "a", "failed": n}, body["queues"][0]]),
                3 => body = json!({"service": service, "instance": "bare"}),
                _ => {}
            }
            let kind = ["heartbeat", "keylessHeartbeat", "registration"][n as usize % 3];
            if kind == "registration" {
                body = json!({"service": service, "instance": body["instance"], "version": "1"});
            }
            entry(i64::from(n * 37 % 100), n % 4, i64::from(n * 13 % 50), json!({kind: body}))
        }));
        for size in [1, 2, 9, 50, 600] {
            for part in entries.chunks(size) {
                assert_eq!(decode_entries(&pack(part)).unwrap(), part);
            }
        }
        assert_eq!(decode_entries(&encode(&entries)).unwrap(), entries);
    }

    #[test]
    fn a_damaged_pack_is_garbled_and_a_later_format_is_newer() {
        let read = |old, new| decode_entries(STORED.replace(old, new).as_bytes());
        for (old, new) in [
            ("[0,1]", "[0,0]"),
            ("[0,1]", "[0,2]"),
            ("[0,1]", "[0]"),
            ("[true,false]", "[true]"),
            ("AAEA", "AAAA"),
            ("AAEA", "AAIA"),
            ("AAEA", "AAE"),
            ("[1000,-1,0]", "[1000,-1]"),
            ("Aw0X", "Aw0"),
            ("Aw0X", "Aw0XIQ"),
            (r#"["lKS0","EThf"]"#, "[]"),
            (",-25.0]", "]"),
            ("\"stems\"", "\"other\""),
        ] {
            assert!(matches!(read(old, new), Err(Unreadable::Garbled(_))), "{new}");
        }
        assert!(matches!(read("\"v\":2", "\"v\":99"), Err(Unreadable::Newer(99))));
    }
}
