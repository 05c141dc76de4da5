//! Tells what the selectors of a config file, such as `service = "billing-*"`, match in a running
//! Weir. `weir check` prints that, and warns of each that matches nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;

use super::api_client::ApiClient;
use crate::api::wording::{first_names, pluralize};
use crate::config::{Caller, Config};
use crate::domain::rules::{Field, Rule};
use crate::domain::scaling::Autoscale;
use crate::domain::selector::{Patterns, ServiceSelector};
use crate::domain::settings::Settings;
use crate::events::{DependencyName, DependencyStatus, GroupName, Labels, QueueName, ServiceName};

/// The most names to print for one selector.
const MAX_NAMED: usize = 100;

/// The names that a running Weir knows.
pub struct Inventory {
    services: BTreeMap<ServiceName, Service>,
    groups: Vec<GroupName>,
    /// `None` if Weir has not listed them, as for a token that is limited to some services.
    topics: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Service {
    name: ServiceName,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    dependencies: BTreeMap<DependencyName, DependencyStatus>,
    queues: Vec<Queue>,
}

#[derive(Deserialize)]
struct Queue {
    name: QueueName,
    group: Option<GroupName>,
}

/// What was found, as one sentence for each selector.
#[derive(Default)]
pub struct Report {
    pub matches: Vec<String>,
    pub warnings: Vec<String>,
}

impl Report {
    /// Notes the names that `subject` matches. `noun` says what one of them is, such as `queue`.
    fn add(&mut self, subject: &str, noun: &str, names: Vec<String>) {
        if names.is_empty() {
            return self.warnings.push(format!("{subject} matches no {noun}"));
        }
        let count = pluralize(names.len(), noun, &format!("{noun}s"));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let names = first_names(&names, MAX_NAMED, names.len());
        self.matches.push(format!("{subject} matches {count}: {names}"));
    }

    /// Warns of each entry of `except` that leaves out none of `names`, which are those that
    /// `subject` would match without it.
    fn check_except(&mut self, subject: &str, except: &Patterns, names: &[&str]) {
        let entries = except.texts().filter_map(|text| text.parse::<Patterns>().ok());
        // A selector that matches nothing has a warning of its own.
        let idle = entries
            .filter(|entry| !names.is_empty() && !names.iter().any(|name| entry.matches(name)));
        self.warnings.extend(
            idle.map(|entry| {
                format!("{subject} has \"{entry}\" in except, which excludes nothing")
            }),
        );
    }
}

impl Inventory {
    /// Asks Weir for its services, its groups and, if `settings` adopt any, the topics.
    pub async fn fetch(api: &ApiClient, settings: &Settings) -> Result<Self> {
        #[derive(Deserialize)]
        struct Group {
            group: GroupName,
        }
        let services = api.get(&["services"], &[]).await?;
        let groups: Vec<Group> = api.get(&["groups"], &[]).await?;
        let has_sources = !settings.letters.source.is_empty();
        let topics = if has_sources { api.get(&["topics"], &[]).await.ok() } else { None };
        Ok(Self::new(services, groups.into_iter().map(|it| it.group).collect(), topics, settings))
    }

    /// Adds the services that `settings` list, which Weir will know once they are in force.
    fn new(
        services: Vec<Service>,
        groups: Vec<GroupName>,
        topics: Option<Vec<String>>,
        settings: &Settings,
    ) -> Self {
        let mut services =
            BTreeMap::from_iter(services.into_iter().map(|it| (it.name.clone(), it)));
        for listed in &settings.services {
            let new = Service {
                name: listed.name.clone(),
                labels: Labels::new(),
                dependencies: BTreeMap::new(),
                queues: Vec::new(),
            };
            let Service { labels, dependencies, queues, .. } =
                services.entry(listed.name.clone()).or_insert(new);
            labels.extend(listed.labels.clone());
            dependencies.extend(
                listed.dependencies.iter().map(|name| (name.clone(), DependencyStatus::Unknown)),
            );
            for queue in &listed.queues {
                match queues.iter_mut().find(|known| known.name == queue.name) {
                    Some(known) => known.group = queue.group.clone().or(known.group.take()),
                    None => {
                        queues.push(Queue { name: queue.name.clone(), group: queue.group.clone() })
                    }
                }
            }
        }
        Self { services, groups, topics }
    }

    /// Adds what each selector of `config` matches to a report.
    pub fn add_to(&self, report: &mut Report, Config { settings, access, .. }: &Config) {
        for rule in &settings.rules {
            let subject = format!("rule {:?}", rule.name);
            match rule.selector() {
                Some(selector) => self.add_services(report, &subject, selector, &rule.queue),
                None => self.add_groups(report, &subject, |group| rule.selects_group(group)),
            }
            let names = self.candidates(rule.selector(), rule.group.as_ref());
            report.check_except(&subject, &rule.except, &names);
            report.warnings.extend(self.unused_dependencies(rule, settings).into_iter().map(|name| {
                format!("{subject} reads the dependency {name:?}, which counts as up: none of its services lists or reports it")
            }));
        }
        for index in 0..settings.autoscalers.len() {
            self.add_autoscaler(report, &settings.autoscalers, index);
        }
        for schedule in &settings.schedules {
            let subject = format!("schedule {:?}", schedule.name);
            if let Some(selector) = schedule.selector() {
                self.add_services(report, &subject, selector, &schedule.queue);
            }
            if let Some(groups) = &schedule.group {
                let selects =
                    |group: &str| groups.matches(group) && !schedule.except.matches(group);
                self.add_groups(report, &subject, selects);
            }
            let names = self.candidates(schedule.selector(), schedule.group.as_ref());
            report.check_except(&subject, &schedule.except, &names);
        }
        for (name, policy) in &settings.letters.policy {
            if policy.service.is_some() || !policy.labels.is_empty() || !policy.except.is_empty() {
                let subject = format!("retry policy {name:?}");
                self.add_services(report, &subject, policy.selector(), &None);
                let names = self.candidates(Some(policy.selector()), None);
                report.check_except(&subject, &policy.except, &names);
            }
        }
        for source in &settings.letters.source {
            let adopts = |topic: &&String| settings.letters.source_of(topic) == Some(source);
            let subject = format!("the source \"{}\"", source.topic);
            match &self.topics {
                Some(all) => {
                    report.add(&subject, "topic", all.iter().filter(adopts).cloned().collect());
                    let names = all.iter().map(String::as_str);
                    let names = Vec::from_iter(names.filter(|name| source.topic.matches(name)));
                    report.check_except(&subject, &source.except, &names);
                }
                None => report
                    .matches
                    .push(format!("{subject} is not checked: Weir did not list its topics")),
            }
        }
        let no_exception = Patterns::default();
        for Caller { name, scope, .. } in access.tokens.iter().map(|token| &token.caller) {
            let Some(services) = scope.patterns() else { continue };
            let subject = format!("token {:?}", name.as_deref().unwrap_or_default());
            let (except, labels) = (&no_exception, &BTreeMap::new());
            let selector = ServiceSelector { service: Some(services), except, labels };
            self.add_services(report, &subject, selector, &None);
        }
    }

    /// Returns the services and the groups that would be selected if there were no `except`.
    fn candidates(
        &self,
        services: Option<ServiceSelector>,
        groups: Option<&Patterns>,
    ) -> Vec<&str> {
        let except = &Patterns::default();
        let selects = |one: &&Service| {
            services.is_some_and(|it| {
                let (service, labels) = (it.service, it.labels);
                ServiceSelector { service, except, labels }.matches(&one.name, &one.labels)
            })
        };
        let services = self.services.values().filter(selects).map(|one| one.name.as_str());
        let known = self.groups.iter().map(|group| group.as_str());
        services.chain(known.filter(|name| groups.is_some_and(|it| it.matches(name)))).collect()
    }

    /// Returns the dependencies that a rule reads and that none of its services uses. Only a rule
    /// that gives a service's plain name reads those all the same.
    fn unused_dependencies<'a>(
        &self,
        rule: &'a Rule,
        settings: &Settings,
    ) -> BTreeSet<&'a DependencyName> {
        let selector = rule.selector().filter(|it| it.names().next().is_none());
        let selects =
            |one: &&Service| selector.is_some_and(|it| it.matches(&one.name, &one.labels));
        let selected = Vec::from_iter(self.services.values().filter(selects));
        let own = rule.when.signals().filter(|it| it.service.is_none() && !selected.is_empty());
        let names = own.filter_map(|signal| match &signal.field {
            Field::DependencyStatus(name) | Field::DependencyLatencyMs(name) => Some(name),
            _ => None,
        });
        let is_probed =
            |name: &DependencyName| settings.dependencies.iter().any(|it| it.name == *name);
        let uses = |Service { dependencies, .. }: &Service, name: &DependencyName| {
            dependencies.contains_key(name) || (dependencies.is_empty() && is_probed(name))
        };
        names.filter(|name| !selected.iter().any(|one| uses(one, name))).collect()
    }

    fn add_services(
        &self,
        report: &mut Report,
        subject: &str,
        selector: ServiceSelector,
        queues: &Option<Patterns>,
    ) {
        let subject = format!("{subject} ({selector})");
        let selected = self.services.values().filter(|it| selector.matches(&it.name, &it.labels));
        // The other entries of a list would hide one that is misspelt.
        if let Some(list) = selector.service.filter(|_| selected.clone().next().is_some()) {
            let is_unknown = |entry: &Patterns| !self.services.keys().any(|it| entry.matches(it));
            let unknown = list.texts().filter_map(|text| text.parse().ok()).filter(is_unknown);
            let warning = |entry| format!("{subject} lists \"{entry}\", which matches no service");
            report.warnings.extend(unknown.map(warning));
        }
        let Some(patterns) = queues else {
            return report.add(
                &subject,
                "service",
                selected.map(|it| it.name.to_string()).collect(),
            );
        };
        let names = selected.flat_map(|service| {
            let queues = service.queues.iter().filter(|queue| patterns.matches(&queue.name));
            queues.map(move |queue| format!("{}/{}", service.name, queue.name))
        });
        report.add(&subject, "queue", names.collect());
    }

    fn add_groups(&self, report: &mut Report, subject: &str, selects: impl Fn(&str) -> bool) {
        let names = self.groups.iter().filter(|group| selects(group)).map(ToString::to_string);
        report.add(subject, "watched group", names.collect());
    }

    /// Notes the queues for which one of the entries is the most specific, or the first of several.
    fn add_autoscaler(&self, report: &mut Report, all: &[Autoscale], index: usize) {
        let (mut won, mut is_outranked) = (Vec::new(), false);
        for Service { name, labels, queues, .. } in self.services.values() {
            for queue in queues {
                let rank = |entry: &Autoscale| {
                    entry.specificity(name, labels, &queue.name, queue.group.is_some())
                };
                let Some(own) = rank(&all[index]) else { continue };
                if all[..index].iter().filter_map(rank).all(|other| other < own)
                    && all[index..].iter().filter_map(rank).all(|other| other <= own)
                {
                    won.push(format!("{name}/{}", queue.name));
                } else {
                    is_outranked = true;
                }
            }
        }
        let subject = format!("the autoscaler ({}/{})", all[index].selector(), all[index].queue);
        let selector = all[index].selector();
        report.check_except(&subject, selector.except, &self.candidates(Some(selector), None));
        if won.is_empty() && is_outranked {
            report.warnings.push(format!("{subject} matches only queues that other entries take"));
        } else {
            report.add(&subject, "queue", won);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const CONFIG: &str = r#"
        service = [{ name = "legacy", labels = { team = "pay" } }]
        rule = [
          { name = "pay", labels = { team = "pay" }, when = "!alive", action = "alert" },
          { name = "list", service = ["shop", "bilin*"], queue = "*", when = "lag > 1", action = "alert" },
          { name = "none", service = "*", except = ["*"], when = "!alive", action = "alert" },
          { name = "groups", group = "*", except = "old", when = "lag > 1", action = "alert" },
        ]
        autoscale = [
          { service = "*", queue = "*" },
          { service = "shop", queue = "*" },
          { service = "sh*", queue = "*" },
        ]
        schedule = [
          { name = "night", cron = "0 2 * * *", zone = "UTC", for = "1h", service = "b*", action = "pause" },
        ]
        dead_letters.policy.slow = { service = "batch-*", retries = 1 }
        dead_letters.source = [{ topic = "*-dlt" }, { topic = "*.DLT" }]
        [[access.token]]
        name = "team"
        role = "operator"
        services = ["sh*"]
        secret = "0123456789abcdef"
    "#;

    #[test]
    fn a_pattern_rule_on_a_dependency_that_none_of_its_services_uses_is_warned_of() {
        for (service, expected) in [("*", 0), ("sh*", 1), ("shop", 0)] {
            let text = format!(
                "[[rule]]\nname = 'r'\nservice = '{service}'\naction = 'pause'\n\
                 when = 'dependencies.db.status == \"down\"'"
            );
            let config = Config::parse(&text, &[]).unwrap();
            let services = json!([{"name": "billing", "dependencies": {"db": "up"}, "queues": []},
                                  {"name": "shop", "queues": []}]);
            let known =
                Inventory::new(from_value(services).unwrap(), Vec::new(), None, &config.settings);
            let mut report = Report::default();
            known.add_to(&mut report, &config);
            assert_eq!(report.warnings.len(), expected, "{service}: {:?}", report.warnings);
        }
    }

    #[test]
    fn an_exception_that_excludes_nothing_is_warned_of() {
        let text = r#"
            service = [{ name = "batch-1" }, { name = "shop" }]
            rule = [
              { name = "a", service = "*", except = ["batch", "batch-*"], when = "!alive", action = "alert" },
              { name = "b", group = "*", except = "shop", when = "lag > 1", action = "alert" },
            ]
            schedule = [
              { name = "c", cron = "0 2 * * *", for = "1h", service = "*", group = "*", except = ["shop", "old"], action = "mute" },
            ]
        "#;
        let config = Config::parse(text, &[]).unwrap();
        let groups = ["g", "old"].map(|name| name.parse().unwrap()).into();
        let mut report = Report::default();
        Inventory::new(Vec::new(), groups, None, &config.settings).add_to(&mut report, &config);
        assert_eq!(
            report.warnings,
            [
                r#"rule "a" has "batch" in except, which excludes nothing"#,
                r#"rule "b" has "shop" in except, which excludes nothing"#,
            ]
        );
    }

    #[test]
    fn each_selector_is_reported_with_its_matches_or_as_a_warning() {
        let config = Config::parse(CONFIG, &[]).unwrap();
        let services = json!([
            {"name": "billing", "labels": {"team": "pay"}, "queues": [{"name": "due", "group": "g"}]},
            {"name": "shop", "queues": [{"name": "new", "group": "h"}, {"name": "local"}]},
        ]);
        let groups = ["g", "old"].map(|name| name.parse().unwrap()).into();
        let topics = Some(vec!["due".into(), "due-dlt".into()]);
        let known = Inventory::new(from_value(services).unwrap(), groups, topics, &config.settings);
        let mut report = Report::default();
        known.add_to(&mut report, &config);
        assert_eq!(
            report.matches,
            [
                r#"rule "pay" (* with team=pay) matches 2 services: billing, legacy"#,
                r#"rule "list" (shop, bilin*) matches 2 queues: shop/new, shop/local"#,
                r#"rule "groups" matches 1 watched group: g"#,
                "the autoscaler (*/*) matches 1 queue: billing/due",
                "the autoscaler (shop/*) matches 1 queue: shop/new",
                r#"schedule "night" (b*) matches 1 service: billing"#,
                r#"the source "*-dlt" matches 1 topic: due-dlt"#,
                r#"token "team" (sh*) matches 1 service: shop"#,
            ]
        );
        assert_eq!(
            report.warnings,
            [
                r#"rule "list" (shop, bilin*) lists "bilin*", which matches no service"#,
                r#"rule "none" (* except *) matches no service"#,
                "the autoscaler (sh*/*) matches only queues that other entries take",
                r#"retry policy "slow" (batch-*) matches no service"#,
                r#"the source "*.DLT" matches no topic"#,
            ]
        );
    }
}
