//! Adds up what each *family* of services holds. A family is the names that look alike, such as
//! `job-1` and `job-2`, and it stands in for their sender, whom Weir does not know.
//!
//! Each limit on all services together has a *reserve* beyond it. Only a family that holds little
//! may use that, so a sender that fills a limit under many names locks nobody else out.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use crate::domain::limits::{Pool, name_family};

/// The most services that heartbeats and registrations may name, apart from the reserve. Overrides
/// may name as many more.
pub const MAX_SERVICES: usize = 10_000;
pub const MAX_SERVICES_WITH_RESERVE: usize = 12_000;

/// Finds a family without a lookup by name, which each heartbeat would otherwise cost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FamilyId(usize);

/// What the services of one family hold together.
#[derive(Clone, Copy, Default)]
pub struct Family {
    pub names: usize,
    pub instances: usize,
    pub bytes: u64,
}

impl Family {
    /// Returns whether the family may have one more name, while `taken` services hold a place each.
    ///
    /// It may use the reserve while it has fewer than four names for each free place. So a family
    /// that fills the limit gets none of the reserve, a second gets 1,600 places and a third 320.
    pub fn has_place(self, taken: usize) -> bool {
        taken < MAX_SERVICES || self.names < 4 * MAX_SERVICES_WITH_RESERVE.saturating_sub(taken)
    }
}

/// Returns whether a family that holds `held` may use the reserve of a pool of memory or instances.
/// That is a quarter of its capacity, and the family must hold less than half of what is left of it.
pub fn has_reserve_for(Pool { capacity, used }: Pool, held: u64) -> bool {
    held < (capacity / 4).saturating_sub(used.saturating_sub(capacity)) / 2
}

/// Returns whether a new name may use a pool's reserve. The last quarter of the reserve is for the
/// services that are in already, so that new names of any spelling stop none of their deployments.
pub fn is_open_to_new_names(Pool { capacity, used }: Pool) -> bool {
    used < capacity + capacity / 16 * 3
}

/// Returns whether a service that an operator has named, and that holds `held`, may use the
/// sixteenth of a pool's capacity that lies beyond the reserve. No other service can fill that.
pub fn has_room_beyond_reserve(Pool { capacity, used }: Pool, held: u64) -> bool {
    held < capacity / 16 && used < capacity + capacity / 16 * 5
}

#[derive(Default)]
pub struct Families {
    ids: BTreeMap<String, FamilyId>,
    families: Vec<Family>,
    /// The ids of the families that have lost their last name.
    unused: Vec<FamilyId>,
}

impl Families {
    /// Returns the family that a name is in or would join, if it has any member.
    pub fn find(&self, name: &str) -> Option<FamilyId> {
        self.ids.get(&name_family(name)).copied()
    }

    pub fn join(&mut self, name: &str) -> FamilyId {
        let id = *self.ids.entry(name_family(name)).or_insert_with(|| {
            self.unused.pop().unwrap_or_else(|| {
                self.families.push(Family::default());
                FamilyId(self.families.len() - 1)
            })
        });
        self[id].names += 1;
        id
    }

    /// Removes a name whose instances and bytes have been subtracted.
    pub fn leave(&mut self, name: &str, id: FamilyId) {
        self[id].names -= 1;
        if self[id].names == 0 {
            self.ids.remove(&name_family(name));
            self.unused.push(id);
        }
    }
}

impl Index<FamilyId> for Families {
    type Output = Family;

    fn index(&self, id: FamilyId) -> &Family {
        &self.families[id.0]
    }
}

impl IndexMut<FamilyId> for Families {
    fn index_mut(&mut self, id: FamilyId) -> &mut Family {
        &mut self.families[id.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flood_leaves_some_of_a_pools_reserve() {
        let mut pool = Pool { capacity: 1_200, used: 1_200 };
        let mut flood = || {
            let before = pool.used;
            while has_reserve_for(pool, pool.used - before) {
                pool.used += 1;
            }
            pool.used - before
        };
        assert_eq!([(); 3].map(|()| flood()), [100, 67, 44]);
    }

    #[test]
    fn a_family_that_has_lost_its_names_leaves_nothing_behind() {
        let mut families = Families::default();
        let [job, same] = ["job-1", "job-2"].map(|name| families.join(name));
        assert!(job == same && families[job].names == 2);
        families.leave("job-1", job);
        assert!(families.find("job-3") == Some(job));
        families.leave("job-2", job);
        assert!(families.find("job-3").is_none() && families.join("orders") == job);
    }
}
