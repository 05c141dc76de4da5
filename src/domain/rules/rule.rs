//! One rule, and its life: quiet, firing, trying one consumer, released.

use serde::{Deserialize, Serialize};

use super::Condition;
use super::wish::{Action, Wish};
use crate::events::{
    Alarm, DestinationName, Invalid, Millis, QueueName, RuleName, ServiceName, Span, limits,
};

words! {
    pub enum RuleAction as "action" {
        Pause = "pause",
        Scale = "scale",
        Alert = "alert",
    }
}

/// `[[rule]]`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: RuleName,
    pub service: ServiceName,
    pub queue: Option<QueueName>,
    pub when: Condition,
    /// How long `when` must be true before the rule fires.
    #[serde(default, rename = "for")]
    pub fire_after: Span,
    /// How long `when` must be false before the rule lets go.
    #[serde(default = "Rule::default_release_after", rename = "hold")]
    pub release_after: Span,
    pub action: RuleAction,
    pub consumers: Option<u32>,
    /// The group of receivers that gets its alert as an alarm.
    pub destination_group: Option<DestinationName>,
    /// After so long a pause one consumer runs again, in case the pause starves the signal.
    pub try_after: Option<Span>,
    /// How long that consumer runs before the pause returns.
    pub try_for: Option<Span>,
    /// Whether it only publishes what it would do.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a firing rule or a policy wants of one service. It is stored, so it outlasts its signals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub wishes: Vec<Wish>,
    pub reason: String,
    pub since: Millis,
    /// Whether one consumer runs in place of a pause.
    pub trying: bool,
    /// When `trying` last changed.
    pub phase_since: Millis,
    /// Whether the alert for a long pause has been raised.
    pub alerted: bool,
}

/// Since when a rule's condition has said that the rule should change its state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Streak(Option<Millis>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    /// Also when a firing rule has been edited to want something else.
    Fire,
    Release,
    Try,
    EndTry,
}

impl Rule {
    const TRY_FOR: Span = Span::from_secs(30);

    fn default_release_after() -> Span {
        Span::from_secs(10)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        limits::consumers(self.consumers)?;
        let fault = match self.action {
            RuleAction::Scale if self.consumers.is_none() => "action = \"scale\" needs consumers",
            RuleAction::Pause | RuleAction::Alert if self.consumers.is_some() => {
                "consumers goes with action = \"scale\""
            }
            RuleAction::Scale | RuleAction::Alert if self.try_after.is_some() => {
                "try_after goes with action = \"pause\""
            }
            RuleAction::Pause | RuleAction::Scale if self.destination_group.is_some() => {
                "destination_group goes with action = \"alert\""
            }
            _ if self.try_for.is_some() && self.try_after.is_none() => "try_for needs try_after",
            _ => return Ok(()),
        };
        Err(Invalid::new(fault))
    }

    /// What its alert is delivered as, if it is.
    pub fn alarm(&self, when: &str, now: Millis) -> Option<Alarm> {
        let group = self.destination_group.clone().filter(|_| !self.dry_run)?;
        let text = format!("{}: {when}", self.service);
        Some(Alarm {
            destination_group: Some(group),
            text: Some(crate::domain::delivery::cut(&text, limits::TEXT_BYTES).to_owned()),
            ..Alarm::new(
                now.to_string().parse().ok()?,
                self.name.parse().ok()?,
                "weir".parse().ok()?,
            )
        })
    }

    pub fn wish(&self) -> Wish {
        let action = match self.action {
            RuleAction::Pause => Action::Pause,
            RuleAction::Scale => Action::Scale(self.consumers.unwrap_or(1)),
            RuleAction::Alert => Action::Alert,
        };
        Wish { queue: self.queue.clone(), action, dry_run: self.dry_run }
    }

    /// What to do, given what the condition comes to now. No data breaks a streak either way.
    ///
    /// Tries are timed from `resumed` at the earliest: one that Weir did not watch shows nothing.
    pub fn next_transition(
        &self,
        claim: Option<&Claim>,
        streak: &mut Streak,
        is_true: Option<bool>,
        resumed: Millis,
        now: Millis,
    ) -> Option<Transition> {
        let (needed, change) = if claim.is_some() {
            (self.release_after, Transition::Release)
        } else {
            (self.fire_after, Transition::Fire)
        };
        if is_true == Some(claim.is_none()) {
            let ripe = now - *streak.0.get_or_insert(now) >= needed.millis();
            return streak.0.take_if(|_| ripe).map(|_| change);
        }
        streak.0 = None;
        let claim = claim?;
        let lasted = |span: Span| now - claim.phase_since.max(resumed) >= span.millis();
        if is_true == Some(true) && claim.wishes != [self.wish()] {
            Some(Transition::Fire)
        } else if claim.trying {
            lasted(self.try_for.unwrap_or(Self::TRY_FOR)).then_some(Transition::EndTry)
        } else {
            (claim.pauses() && self.try_after.is_some_and(lasted)).then_some(Transition::Try)
        }
    }
}

impl Claim {
    pub fn new(wishes: Vec<Wish>, reason: String, now: Millis) -> Self {
        Self { wishes, reason, since: now, trying: false, phase_since: now, alerted: false }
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
