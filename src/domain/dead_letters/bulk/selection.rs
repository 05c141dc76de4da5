//! The token by which a replay or a discard takes only the dead letters that its dry run counted.
//!
//! A *shard*, which holds the letters of some services, has a counter called its *revision*. Each
//! dry run raises it, and each letter carries the revision in which it last changed. The letters of
//! a dry run are therefore those that match the request and have no later revision. The revisions
//! of the shard and of its letters are stored, so a token outlasts a restart although Weir keeps no
//! list of the counted letters.
//!
//! A request may include the service's *overflow*, the letters that wait in Kafka for room. The
//! token then also has their range of offsets.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::domain::dead_letters::letter::Key;
use crate::domain::delivery::{Cursor, digest};
use crate::domain::machine::to_json;
use crate::events::{Invalid, Override};

/// What a dry run counted. As text it is `REVISION-COUNT-CHECKSUM`. Before the checksum come
/// `to_topic` unless it is 0, and the three numbers of the overflow if the request includes that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selection {
    /// A letter with a later revision has arrived or changed since the dry run.
    pub revision: u64,
    /// All counted letters, including those of the overflow.
    pub count: u64,
    /// How many of the letters a replay would write to a topic.
    pub to_topic: u64,
    pub overflow: Option<SelectedOverflow>,
    /// Ties the numbers to the command, the service and the choice of letters.
    checksum: u64,
}

/// The letters of a service that waited in Kafka for room at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SelectedOverflow {
    start: Key,
    end: Key,
    pub count: u64,
}

impl SelectedOverflow {
    /// `cursor` has the offsets and the size of the service's overflow, if it has one.
    pub fn new(cursor: Option<&Cursor>) -> Self {
        let selected = |it: &Cursor| Self { start: it.next, end: it.last + 1, count: it.count };
        cursor.map(selected).unwrap_or_default()
    }

    /// Returns the offsets on `weir.payloads` between which the letters lie.
    pub fn keys(self) -> Range<Key> {
        self.start..self.end
    }
}

impl Selection {
    pub fn new(
        request: &Override,
        revision: u64,
        (count, to_topic): (u64, u64),
        overflow: Option<SelectedOverflow>,
    ) -> Self {
        let Override { command, service, letters, filter, .. } = request;
        let ids = letters.as_ref().map(std::collections::BTreeSet::from_iter);
        let mut text = to_json(&(command, service, ids, filter, revision, count));
        text.extend(overflow.iter().flat_map(to_json));
        if to_topic > 0 || request.asks_for_topic() {
            text.extend(to_json(&(to_topic, request.asks_for_topic())));
        }
        Self { revision, count, to_topic, overflow, checksum: digest(&[&text])[0] }
    }

    /// Reads the token of a request, if it has one. `current` is the shard's revision.
    pub fn from_token(request: &Override, current: u64) -> Result<Option<Self>, Invalid> {
        let Some(token) = &request.selection else { return Ok(None) };
        let numbers = token.rsplit_once('-').map_or("", |(numbers, _)| numbers).split('-');
        let mut numbers: Option<Vec<u64>> = numbers.map(|number| number.parse().ok()).collect();
        let with_topic = numbers.as_mut().filter(|numbers| matches!(numbers.len(), 3 | 6));
        let to_topic = with_topic.map_or(0, |numbers| numbers.remove(2));
        let (revision, count, overflow) = match numbers.as_deref() {
            Some(&[revision, count]) => (revision, count, None),
            Some(&[revision, count, start, end, waiting]) => {
                let (start, end) = (start as Key, end as Key);
                (revision, count, Some(SelectedOverflow { start, end, count: waiting }))
            }
            _ => return Err(refusal("it is not the token of a dry run")),
        };
        match Self::new(request, revision, (count, to_topic), overflow) {
            selection if selection.to_string() != *token => Err(refusal(
                "its dry run had another command, service, list of letters or filter, or another \"toTopic\"",
            )),
            _ if overflow.is_some() != request.includes_overflow() => {
                Err(refusal("its dry run had another value of \"overflow\""))
            }
            _ if revision >= current => Err(refusal(OTHER_INSTALLATION)),
            selection => Ok(Some(selection)),
        }
    }

    /// Returns how many letters a token stands for.
    pub fn count_in(token: &str) -> Option<u64> {
        token.split('-').nth(1)?.parse().ok()
    }
}

/// Fails if more letters match than a token's dry run counted, which shows that the token is from
/// another installation.
pub fn check_count(counted: u64, matching: u64) -> Result<(), Invalid> {
    if matching > counted { Err(refusal(OTHER_INSTALLATION)) } else { Ok(()) }
}

/// Fails if a letter would not go the way that a token's dry run said. Each pair is a count of
/// letters, and how many of those go to a topic.
pub fn check_routes(counted: (u64, u64), matching: (u64, u64)) -> Result<(), Invalid> {
    let others = |(all, to_topic): (u64, u64)| all.saturating_sub(to_topic);
    if matching.1 > counted.1 || others(matching) > others(counted) {
        return Err(refusal(&format!(
            "its dry run had {} going to the topic, and now {} would",
            counted.1, matching.1
        )));
    }
    Ok(())
}

const OTHER_INSTALLATION: &str = "its dry run was not made on this installation";

fn refusal(cause: &str) -> Invalid {
    Invalid::new(format!("selection: {cause}, so no letter is touched; make a new dry run"))
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-", self.revision, self.count)?;
        if self.to_topic > 0 {
            write!(f, "{}-", self.to_topic)?;
        }
        if let Some(SelectedOverflow { start, end, count }) = self.overflow {
            write!(f, "{start}-{end}-{count}-")?;
        }
        write!(f, "{:016x}", self.checksum)
    }
}
