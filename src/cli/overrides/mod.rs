//! `weir pause` and the other verbs, each of which orders one override.

mod follow;

use anyhow::Result;

use self::follow::Following;
use super::table::{print, print_json};
use crate::events::{Command, Override, QueueName, RuleName, ServiceName, Span};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Stop a service, or one of its queues, from consuming
    #[command(after_help = help("weir pause orders --for 30m --reason 'db upgrade'
  weir pause orders --queue new-orders --wait"))]
    Pause {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        term: Term,
        #[command(flatten)]
        following: Following,
    },
    /// End manual pauses; with --force, also overrule the rules that pause
    #[command(after_help = help("weir resume orders --wait
  weir resume orders --pause-id chg-7
  weir resume orders --force --for 10m"))]
    Resume {
        #[command(flatten)]
        target: Target,
        /// End only the pause with this id
        #[arg(long, value_name = "ID")]
        pause_id: Option<String>,
        /// Run whatever rules want, for the time of --for
        #[arg(long, requires = "ttl")]
        force: bool,
        /// How long --force stands, such as 10m
        #[arg(long = "for", visible_alias = "ttl", value_name = "DURATION", requires = "force")]
        ttl: Option<Span>,
        #[command(flatten)]
        following: Following,
    },
    /// Set the total of a queue's consumers, or of each queue of a service
    #[command(after_help = help("weir scale orders 8 --queue new-orders --for 2h --wait"))]
    Scale {
        #[command(flatten)]
        target: Target,
        /// The total over all instances
        consumers: u32,
        #[command(flatten)]
        term: Term,
        #[command(flatten)]
        following: Following,
    },
    /// Drop every override of a service or a queue, or just one
    #[command(after_help = help("weir clear orders
  weir clear orders --override-id chg-7"))]
    Clear {
        #[command(flatten)]
        target: Target,
        /// Drop only the override with this id, as weir status SERVICE shows it
        #[arg(long, value_name = "ID")]
        override_id: Option<String>,
        #[command(flatten)]
        following: Following,
    },
    /// Remove a service or a queue that has no live instance
    #[command(after_help = help("weir forget orders-v1
  weir forget orders --queue legacy"))]
    Forget {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        following: Following,
    },
    /// Switch a rule off, and release what it holds
    #[command(after_help = help("weir disable-rule db-down --for 1h --reason 'the probe is wrong'"))]
    DisableRule {
        /// The rule or policy
        rule: RuleName,
        #[command(flatten)]
        term: Term,
        #[command(flatten)]
        following: Following,
    },
    /// Switch a rule on again
    #[command(after_help = help("weir enable-rule db-down"))]
    EnableRule {
        /// The rule or policy
        rule: RuleName,
        #[command(flatten)]
        following: Following,
    },
    /// Hold rules, policies and autoscalers where they stand
    #[command(after_help = help("weir freeze --for 1h
  weir freeze orders"))]
    Freeze {
        /// Only this service's [default: the whole fleet's]
        service: Option<ServiceName>,
        #[command(flatten)]
        term: Term,
        #[command(flatten)]
        following: Following,
    },
    /// End a freeze
    #[command(after_help = help("weir unfreeze
  weir unfreeze orders"))]
    Unfreeze {
        /// That of this service [default: that of the whole fleet]
        service: Option<ServiceName>,
        #[command(flatten)]
        following: Following,
    },
}

fn help(examples: &str) -> String {
    format!(
        "Examples:
  {examples}

Exit codes:
  0  done, or it was so already
  1  Weir could not be reached, or refused it
  2  the command line is wrong
  3  Weir took it, but its target is unknown or something else prevails
  4  it was ordered, but Weir's answer or the instances' confirmation was not seen"
    )
}

#[derive(clap::Args)]
pub struct Target {
    /// The service
    service: ServiceName,
    /// Only this queue of it
    #[arg(long)]
    queue: Option<QueueName>,
}

impl Target {
    fn order(self, command: Command) -> Override {
        Override { service: Some(self.service), queue: self.queue, ..Override::new(command) }
    }
}

#[derive(clap::Args)]
pub struct Term {
    /// How long it stands, such as 30m [default: until it is undone]
    #[arg(long = "for", visible_alias = "ttl", value_name = "DURATION")]
    ttl: Option<Span>,
}

#[derive(clap::Args)]
pub struct Signature {
    /// Why, for the decision log
    #[arg(long)]
    reason: Option<String>,
    /// Who, for the decision log; a Weir with tokens records the token's name instead
    #[arg(long, env = "USER")]
    by: Option<String>,
}

impl Signature {
    /// With an id of its own, by which it is followed.
    pub fn sign(&self, order: Override) -> Override {
        let given = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(Into::into)
        };
        let now = jiff::Timestamp::now().as_microsecond();
        let id = Some(format!("cli-{now:x}-{:x}", std::process::id()));
        Override { reason: given(&self.reason), by: given(&self.by), id, ..order }
    }
}

/// What `--no-wait` prints.
pub fn acknowledge(order: &Override, json: bool) -> Result<()> {
    let id = order.id.as_deref().unwrap_or_default();
    if json {
        return print_json(&serde_json::json!({"id": id, "override": order}));
    }
    print([Some(format!("Ordered, with the overrideId {id}."))])
}

pub async fn run(verb: Verb) -> Result<()> {
    let (order, following) = match verb {
        Verb::Pause { target, term: Term { ttl }, following } => {
            (Override { ttl, ..target.order(Command::Pause) }, following)
        }
        Verb::Resume { target, pause_id, force, ttl, following } => {
            let force = force.then_some(true);
            (Override { pause_id, force, ttl, ..target.order(Command::Resume) }, following)
        }
        Verb::Scale { target, consumers, term: Term { ttl }, following } => {
            let consumers = Some(consumers);
            (Override { consumers, ttl, ..target.order(Command::Scale) }, following)
        }
        Verb::Clear { target, override_id, following } => {
            (Override { override_id, ..target.order(Command::Clear) }, following)
        }
        Verb::Forget { target, following } => (target.order(Command::Forget), following),
        Verb::DisableRule { rule, term: Term { ttl }, following } => {
            (Override { rule: Some(rule), ttl, ..Override::new(Command::DisableRule) }, following)
        }
        Verb::EnableRule { rule, following } => {
            (Override { rule: Some(rule), ..Override::new(Command::EnableRule) }, following)
        }
        Verb::Freeze { service, term: Term { ttl }, following } => {
            (Override { service, ttl, ..Override::new(Command::Freeze) }, following)
        }
        Verb::Unfreeze { service, following } => {
            (Override { service, ..Override::new(Command::Unfreeze) }, following)
        }
    };
    following.order(order).await
}
