//! The stored *claims* on one service. A claim is what a firing rule demands, and a rule that fires
//! for several queues has one for each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::domain::rules::Claim;
use crate::events::RuleName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims(BTreeMap<RuleName, OfRule>);

/// The claims of one rule, of which there is at least one. A single one is stored without a list
/// around it, as storage format 1 has it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Stored")]
struct OfRule(Vec<Claim>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Several(Vec<Claim>),
    One(Claim),
}

impl From<Stored> for OfRule {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Several(all) => Self(all),
            Stored::One(one) => Self(vec![one]),
        }
    }
}

impl Serialize for OfRule {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [one] => one.serialize(to),
            all => all.serialize(to),
        }
    }
}

impl Claims {
    pub fn names(&self) -> impl Iterator<Item = &RuleName> {
        self.0.keys()
    }

    pub fn of(&self, rule: &RuleName) -> &[Claim] {
        self.0.get(rule).map_or(&[], |claims| &claims.0)
    }

    pub fn get_mut(&mut self, rule: &RuleName, position: usize) -> Option<&mut Claim> {
        self.0.get_mut(rule)?.0.get_mut(position)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&RuleName, &Claim)> {
        self.0.iter().flat_map(|(name, all)| all.0.iter().map(move |claim| (name, claim)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&RuleName, &mut Claim)> {
        self.0.iter_mut().flat_map(|(name, all)| all.0.iter_mut().map(move |claim| (name, claim)))
    }

    /// Removes the rule's claim at `position`, if one is given, and adds `new`.
    pub fn replace(&mut self, rule: &RuleName, position: Option<usize>, new: Option<Claim>) {
        let OfRule(all) = self.0.entry(rule.clone()).or_default();
        if let Some(position) = position {
            all.remove(position);
        }
        all.extend(new);
        if all.is_empty() {
            self.0.remove(rule);
        }
    }
}
