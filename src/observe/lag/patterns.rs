//! Decides which consumer groups the lag poller watches because of their names.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

use crate::domain::lag::LagTargets;

/// Kafka's console consumer makes up such a group and never commits, so it would count as stalled.
const CONSOLE_CONSUMERS: &str = "console-consumer-";

/// Returns a predicate for group names. `prefix` starts the names of Weir's own groups, and
/// `listed` has the groups of the cluster.
///
/// Some groups do no application's work, and match only a pattern that starts as their names do.
/// For `lag.groups` those are Weir's own. For the other patterns, they are also those of console
/// consumers and of other installations of Weir.
pub fn matcher<'a, I: Iterator<Item = &'a str>>(
    targets: &LagTargets,
    prefix: &str,
    listed: I,
) -> impl Fn(&str) -> bool + use<I> {
    // Every installation has these two groups.
    let listed = BTreeSet::from_iter(listed);
    let installations = (listed.iter().filter_map(|name| name.strip_suffix(".shards")))
        .filter(|other| listed.contains(format!("{other}.deliveries").as_str()));
    let own = format!("{prefix}.");
    let mut tools = Vec::from_iter(installations.map(|other| format!("{other}.")));
    tools.extend([own.clone(), CONSOLE_CONSUMERS.into()]);

    let compile = |text: &String, skipped: &[String]| {
        let skipped = skipped.iter().filter(|start| !text.starts_with(start.trim_end_matches('.')));
        (WildMatch::new(text), Vec::from_iter(skipped.cloned()))
    };
    let of_settings = targets.settings.patterns().iter();
    let patterns: Vec<_> = (of_settings.map(|text| compile(text, std::slice::from_ref(&own))))
        .chain(targets.extra_patterns.iter().map(|text| compile(text, &tools)))
        .collect();
    move |group| {
        patterns.iter().any(|(pattern, skipped)| {
            pattern.matches(group) && !skipped.iter().any(|start| group.starts_with(start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUPS: &str = "billing console-consumer-7 db.shards staging.deliveries staging.shards \
                          weir.client weir.shards weirdo";

    fn watched(groups: &[&str], extra_patterns: &[&str]) -> String {
        let owned = |all: &[&str]| Vec::from_iter(all.iter().map(ToString::to_string));
        let mut targets =
            LagTargets { extra_patterns: owned(extra_patterns), ..LagTargets::default() };
        targets.settings.groups = Some(owned(groups));
        let matches = matcher(&targets, "weir", GROUPS.split(' '));
        Vec::from_iter(GROUPS.split(' ').filter(|name| matches(name))).join(" ")
    }

    #[test]
    fn the_default_passes_over_the_groups_of_tools() {
        assert_eq!(watched(&[], &["*"]), "billing db.shards weirdo");
        assert_eq!(watched(&[], &["staging.s*"]), "staging.shards");
    }

    #[test]
    fn a_listed_pattern_passes_over_only_weirs_own_groups() {
        assert_eq!(watched(&["*"], &[]), GROUPS.replace("weir.client weir.shards ", ""));
        assert_eq!(watched(&["weir*"], &[]), "weir.client weir.shards weirdo");
        assert_eq!(watched(&[], &[]), "");
    }
}
