//! The token by which a replay or a discard takes only the dead letters that its dry run counted.
//!
//! A shard has a revision, which each dry run raises, and each letter carries the revision in which
//! it last changed. The letters of a dry run are therefore those that match the request and have no
//! later revision. The revisions of the shard and of its letters are stored, so a token outlasts a
//! restart although Weir keeps no list of the counted letters.

use std::fmt;

use crate::domain::delivery::digest;
use crate::domain::machine::to_json;
use crate::events::{Invalid, Override};

/// What a dry run counted. As text it is `REVISION-COUNT-CHECKSUM`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selection {
    /// A letter with a later revision has arrived or changed since the dry run.
    pub revision: u64,
    pub count: u64,
    /// Ties the revision and the count to the command, the service and the choice of letters.
    checksum: u64,
}

impl Selection {
    pub fn new(request: &Override, revision: u64, count: u64) -> Self {
        let Override { command, service, letters, filter, .. } = request;
        let ids = letters.as_ref().map(std::collections::BTreeSet::from_iter);
        let [checksum, _] = digest(&[&to_json(&(command, service, ids, filter, revision, count))]);
        Self { revision, count, checksum }
    }

    /// Reads the token of a request, if it has one. `current` is the shard's revision.
    pub fn from_token(request: &Override, current: u64) -> Result<Option<Self>, Invalid> {
        let Some(token) = &request.selection else { return Ok(None) };
        let mut numbers = token.split('-').map(|part| part.parse().ok());
        let Some((revision, count)) = numbers.next().flatten().zip(numbers.next().flatten()) else {
            return Err(refusal("it is not the token of a dry run"));
        };
        match Self::new(request, revision, count) {
            selection if selection.to_string() != *token => {
                Err(refusal("its dry run had another command, service, list of letters or filter"))
            }
            _ if revision >= current => Err(refusal(OTHER_INSTALLATION)),
            selection => Ok(Some(selection)),
        }
    }

    /// Returns how many letters a token stands for.
    pub fn count_in(token: &str) -> Option<u64> {
        token.split('-').nth(1)?.parse().ok()
    }

    /// Fails if more letters match than were counted, which shows that the token is from another
    /// installation.
    pub fn check_count(self, matching: u64) -> Result<(), Invalid> {
        if matching > self.count { Err(refusal(OTHER_INSTALLATION)) } else { Ok(()) }
    }
}

const OTHER_INSTALLATION: &str = "its dry run was not made on this installation";

fn refusal(cause: &str) -> Invalid {
    Invalid::new(format!("selection: {cause}, so no letter is touched; make a new dry run"))
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:016x}", self.revision, self.count, self.checksum)
    }
}
