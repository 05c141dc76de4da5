//! One rule, and its transitions between idle, firing and trying one consumer.
//!
//! A *try* interrupts a rule's pause and lets one consumer run, in case the pause has silenced the
//! very signal that would release the rule.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::wish::{Action, Wish};
use crate::domain::selector::{LabelPatterns, Patterns, ServiceSelector};
use crate::events::{
    DestinationName, Invalid, Labels, Millis, QueueName, ReceiverName, RuleName, Span, limits,
};

string_enum! {
    pub enum RuleAction as "action" {
        Pause = "pause",
        Scale = "scale",
        Throttle = "throttle",
        Alert = "alert",
    }
}

/// A rule, written as `[[rule]]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The name of the rule, unique among rules and policies.
    pub name: RuleName,
    /// The services that it acts on, each by itself: a name, a pattern with `*` and `?`, or a list.
    /// Required unless `labels` or `group` is given.
    pub service: Option<Patterns>,
    /// The queues that it acts on, each by itself, and that signals such as `lag` refer to. The
    /// default is the whole service.
    pub queue: Option<Patterns>,
    /// The consumer groups that it watches in place of services, for `alert` only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Patterns>,
    /// The services that it leaves out, or the groups if it has `group`.
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub except: Patterns,
    /// The labels that a service must have, such as `{ team = "payments" }`.
    #[serde(default, skip_serializing_if = "LabelPatterns::is_empty")]
    #[cfg_attr(test, schema(value_type = std::collections::BTreeMap<String, Patterns>))]
    pub labels: LabelPatterns,
    /// The condition: up to 2,000 bytes, and 10 levels of brackets or arithmetic.
    pub when: Condition,
    /// How long the condition must be true, without a break, before the rule fires.
    #[serde(default, rename = "for")]
    pub fire_after: Span,
    /// How long the condition must be false, without a break, before the rule releases.
    #[serde(default = "Rule::default_release_after", rename = "hold")]
    pub release_after: Span,
    /// What the rule does while it fires.
    pub action: RuleAction,
    /// Required for `scale`: the total of consumers over all instances, for the queue or for each
    /// queue.
    pub consumers: Option<u32>,
    /// Required for `throttle`: the most records a second over all instances, for each queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// For `alert`: a group of receivers to which the alert is also delivered as an alarm.
    pub destination_group: Option<DestinationName>,
    /// The receivers that are told when the rule fires and when it releases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<ReceiverName>,
    /// For `pause`: lets one consumer run after this long, in case the pause silences the rule's
    /// own signal. By default the rule never does.
    pub try_after: Option<Span>,
    /// How long that one consumer runs before the pause returns. The default is 30s.
    pub try_for: Option<Span>,
    /// Publishes the rule's decisions, and commands nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a firing rule, or a policy (a rule written in Rust), demands of one service. A claim is
/// stored, so it survives a restart, and it stays in force while the rule's signals have no data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The pauses, scales, throttles and alerts that it asks for.
    pub wishes: Vec<Wish>,
    pub reason: String,
    pub since: Millis,
    /// Whether one consumer runs in place of a pause.
    pub trying: bool,
    /// When `trying` last changed.
    pub phase_since: Millis,
    /// Whether Weir has alerted that the pause has lasted longer than `fleet.long_pause`.
    pub alerted: bool,
    /// The values that the condition read when the rule fired, by the signal's path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub signals: BTreeMap<String, serde_json::Value>,
}

/// The time since which a rule's condition has continuously called for firing or releasing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Streak(Option<Millis>);

/// A change in the state of a rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    /// The rule fires. This also happens when a firing rule is edited to demand something else.
    Fire,
    Release,
    /// One consumer starts to run in place of the pause.
    Try,
    /// The pause returns.
    EndTry,
}

impl Rule {
    const TRY_FOR: Span = Span::from_secs(30);

    fn default_release_after() -> Span {
        Span::from_secs(10)
    }

    /// Returns what selects the rule's services, or `None` for a rule over consumer groups.
    pub fn selector(&self) -> Option<ServiceSelector<'_>> {
        let Self { service, except, labels, .. } = self;
        self.group.is_none().then_some(ServiceSelector {
            service: service.as_ref(),
            except,
            labels,
        })
    }

    /// Returns whether the rule, once it fires, has no data for `lagStatus` while a pause hides a
    /// stall. That keeps an alert open, since a pause is no evidence that the stall has ended.
    pub fn outlasts_pause(&self) -> bool {
        self.action == RuleAction::Alert && !self.when.has_text("paused")
    }

    /// Returns whether the rule watches this consumer group.
    pub fn selects_group(&self, group: &str) -> bool {
        self.group.as_ref().is_some_and(|it| it.matches(group)) && !self.except.matches(group)
    }

    fn validate_for_groups(&self, group: &Patterns) -> Result<(), Invalid> {
        group.validate("group")?;
        if !self.except.is_empty() {
            self.except.validate("except")?;
        }
        if self.service.is_some() || self.queue.is_some() || !self.labels.is_empty() {
            return Err(Invalid::new("group goes in place of service, queue and labels"));
        }
        if self.action != RuleAction::Alert {
            return Err(Invalid::new(
                "a rule with group can only alert: to act on consumers, give service in its place",
            ));
        }
        match self.when.paths().find(|(_, signal)| !signal.is_of_group()) {
            Some((path, _)) => Err(Invalid::new(format!(
                "a group has no signal {path}: it has lag, age, drain, lagStatus, partitions, \
                 consumers, paused and firing"
            ))),
            None => Ok(()),
        }
    }

    /// Returns the rule's service, if it gives exactly one by its name.
    pub fn only_service(&self) -> Option<&str> {
        self.selector()?.exact()
    }

    /// Words what the rule selects, apart from its queues.
    pub fn scope(&self) -> String {
        match (self.selector(), &self.group) {
            (Some(selector), _) => selector.to_string(),
            (None, group) => {
                let labels = &self.labels;
                let groups =
                    ServiceSelector { service: group.as_ref(), except: &self.except, labels };
                format!("groups {groups}")
            }
        }
    }

    /// Returns whether `queue` is a pattern or a list, so that each queue fires by itself.
    pub fn is_per_queue(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.exact().is_none())
    }

    /// Returns which of a service's queues the rule selects. `None` stands for the whole service.
    /// A rule that names one queue of one service selects it even before an instance has named it.
    pub fn selected<'a>(
        &self,
        service: &str,
        labels: &Labels,
        queues: impl Iterator<Item = &'a QueueName>,
    ) -> Vec<Option<QueueName>> {
        if !self.selector().is_some_and(|selector| selector.matches(service, labels)) {
            return Vec::new();
        }
        let Some(patterns) = &self.queue else { return vec![None] };
        match self.only_service().and(patterns.exact()) {
            Some(name) => name.parse::<QueueName>().into_iter().map(Some).collect(),
            None => queues.filter(|queue| patterns.matches(queue)).cloned().map(Some).collect(),
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.selector().map_or(Ok(()), |selector| selector.validate())?;
        self.queue.as_ref().map_or(Ok(()), |queue| queue.validate("queue"))?;
        self.group.as_ref().map_or(Ok(()), |group| self.validate_for_groups(group))?;
        limits::consumers(self.consumers)?;
        self.rate.map(limits::rate).transpose()?;
        let error = match self.action {
            RuleAction::Scale if self.consumers.is_none() => "action = \"scale\" needs consumers",
            RuleAction::Throttle if self.rate.is_none() => "action = \"throttle\" needs rate",
            action if action != RuleAction::Throttle && self.rate.is_some() => {
                "rate goes with action = \"throttle\""
            }
            action if action != RuleAction::Scale && self.consumers.is_some() => {
                "consumers goes with action = \"scale\""
            }
            action if action != RuleAction::Pause && self.try_after.is_some() => {
                "try_after goes with action = \"pause\""
            }
            action if action != RuleAction::Alert && self.destination_group.is_some() => {
                "destination_group goes with action = \"alert\""
            }
            _ if self.try_for.is_some() && self.try_after.is_none() => "try_for needs try_after",
            _ => return Ok(()),
        };
        Err(Invalid::new(error))
    }

    /// Returns what the rule asks for while it fires for a queue, or for the whole service.
    pub fn wish(&self, queue: Option<&QueueName>) -> Wish {
        let action = match self.action {
            RuleAction::Pause => Action::Pause,
            RuleAction::Scale => Action::Scale(self.consumers.unwrap_or(1)),
            RuleAction::Throttle => Action::Throttle(self.rate.unwrap_or(1.0)),
            RuleAction::Alert => Action::Alert,
        };
        Wish { queue: queue.cloned(), action, dry_run: self.dry_run }
    }

    /// Returns the transition that is due, given the current result of the condition. A result of
    /// `None` ends a streak in either direction.
    ///
    /// `continuous_since` is when Weir last came back from being down, behind or cut off from
    /// Kafka. Tries are timed from then at the earliest, because a try that Weir did not watch
    /// proves nothing.
    pub fn next_transition(
        &self,
        queue: Option<&QueueName>,
        claim: Option<&Claim>,
        streak: &mut Streak,
        is_true: Option<bool>,
        continuous_since: Millis,
        now: Millis,
    ) -> Option<Transition> {
        let (needed, change) = if claim.is_some() {
            (self.release_after, Transition::Release)
        } else {
            (self.fire_after, Transition::Fire)
        };
        // A streak runs while an idle rule's condition is true, or a firing rule's is false.
        if is_true == Some(claim.is_none()) {
            let has_lasted = now - *streak.0.get_or_insert(now) >= needed.millis();
            return streak.0.take_if(|_| has_lasted).map(|_| change);
        }
        streak.0 = None;
        let claim = claim?;
        let lasted = |span: Span| now - claim.phase_since.max(continuous_since) >= span.millis();
        if is_true == Some(true) && claim.wishes != [self.wish(queue)] {
            Some(Transition::Fire)
        } else if claim.trying {
            lasted(self.try_for.unwrap_or(Self::TRY_FOR)).then_some(Transition::EndTry)
        } else {
            (claim.pauses() && self.try_after.is_some_and(lasted)).then_some(Transition::Try)
        }
    }
}

impl Claim {
    pub fn new(
        wishes: Vec<Wish>,
        reason: String,
        signals: BTreeMap<String, serde_json::Value>,
        now: Millis,
    ) -> Self {
        Self {
            wishes,
            reason,
            since: now,
            trying: false,
            phase_since: now,
            alerted: false,
            signals,
        }
    }

    /// Returns the queue for which a rule of the config file has made the claim.
    pub fn queue(&self) -> Option<&QueueName> {
        self.wishes.first()?.queue.as_ref()
    }

    pub fn pauses(&self) -> bool {
        self.wishes.iter().any(|wish| wish.action == Action::Pause)
    }
}

impl Streak {
    pub fn is_running(self) -> bool {
        self.0.is_some()
    }
}
