//! The arguments of `weir pause` and its sibling commands, and the override that each stands for.
//! An override is a manual command, which takes precedence over rules and autoscalers.

use anyhow::Result;

use super::moves::{Seek, Skip};
use super::send::SendOptions;
use crate::cli::connection::Connection;
use crate::domain::rates::round_rate;
use crate::events::{self, GroupName, Override, QueueName, RuleName, ServiceName, Span, limits};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop a service, or one of its queues, from consuming
    #[command(after_help = help("weir pause orders --for 30m --reason 'db upgrade'
  weir pause orders --queue new-orders --wait"))]
    Pause {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        expiry: Expiry,
        #[command(flatten)]
        options: SendOptions,
    },
    /// End manual pauses; with --force, also override the rules that pause
    #[command(after_help = help("weir resume orders --wait
  weir resume orders --pause-id chg-7
  weir resume orders --force --for 10m
  weir resume orders --direct --config weir.toml"))]
    Resume {
        #[command(flatten)]
        target: Target,
        /// End only the pause with this id
        #[arg(long, value_name = "ID")]
        pause_id: Option<String>,
        /// Keep consuming even if a rule wants a pause, for the duration of --for
        #[arg(long, requires = "ttl")]
        force: bool,
        /// How long --force lasts, such as 10m
        #[arg(long = "for", visible_alias = "ttl", value_name = "DURATION", requires = "force")]
        ttl: Option<Span>,
        /// While Weir is down: lift every pause and total of 0 straight through Kafka, with the flags for Kafka below
        #[arg(long, conflicts_with_all = ["pause_id", "wait"])]
        direct: bool,
        #[command(flatten)]
        connection: Box<Connection>,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Set the total of a queue's consumers, or of each queue of a service
    #[command(after_help = help("weir scale orders 8 --queue new-orders --for 2h --wait"))]
    Scale {
        #[command(flatten)]
        target: Target,
        /// The total of consumers over all instances
        consumers: u32,
        #[command(flatten)]
        expiry: Expiry,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Limit the records a second of a queue, or of each queue of a service
    #[command(after_help = help("weir throttle orders 50 --queue new-orders --for 1h --wait
  weir throttle orders 600/m"))]
    Throttle {
        #[command(flatten)]
        target: Target,
        /// The most records over all instances: 50 or 50/s, 600/m, or 100/h
        #[arg(value_parser = parse_rate)]
        rate: f64,
        #[command(flatten)]
        expiry: Expiry,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Keep a consumer group's next record as a parked letter, and move the group past it
    #[command(after_help = help("weir skip orders --topic orders.new --partition 3
  weir skip orders --topic orders.new --partition 3 --offset 1042 --dry-run"))]
    Skip(Skip),
    /// Move a consumer group to a time, to an end, or to given offsets, while its service runs
    #[command(after_help = help("weir seek orders --ago 10m --dry-run
  weir seek orders --to 'yesterday 03:00' --topic orders.new
  weir seek orders --topic orders.new --partition 3 --offset 900
  weir seek orders --offsets orders.new:0:17,orders.new:3:900"))]
    Seek(Seek),
    /// Drop every override of a service or a queue, or just one; or call off a skip or a seek
    #[command(after_help = help("weir clear orders
  weir clear orders --override-id chg-7
  weir clear --group orders"))]
    Clear {
        /// The service's name
        #[arg(required_unless_present = "group")]
        service: Option<ServiceName>,
        /// Only this queue of the service
        #[arg(long)]
        queue: Option<QueueName>,
        /// Call off the skip or the seek of this consumer group
        #[arg(long, conflicts_with_all = ["service", "queue"])]
        group: Option<GroupName>,
        /// Drop only the override with this id, as weir status SERVICE shows it
        #[arg(long, value_name = "ID")]
        override_id: Option<String>,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Remove a service or a queue that has no live instance
    #[command(after_help = help("weir forget orders-v1
  weir forget orders --queue legacy"))]
    Forget {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Switch a rule or a schedule off, and release what it has paused or scaled
    #[command(after_help = help("weir disable-rule db-down --for 1h --reason 'the probe is wrong'
  weir disable-rule db-down --service orders"))]
    DisableRule {
        /// The rule, schedule or policy
        rule: RuleName,
        /// Switch it off for this service only [default: for all]
        #[arg(long)]
        service: Option<ServiceName>,
        #[command(flatten)]
        expiry: Expiry,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Switch a rule or a schedule on again
    #[command(after_help = help("weir enable-rule db-down"))]
    EnableRule {
        /// The rule, schedule or policy
        rule: RuleName,
        /// Undo a disable-rule that was for this service only
        #[arg(long)]
        service: Option<ServiceName>,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Let a new or edited rule pause a large share of the services
    #[command(after_help = help("weir confirm-rule db-down"))]
    ConfirmRule {
        /// The rule that waits for confirmation
        rule: RuleName,
        #[command(flatten)]
        options: SendOptions,
    },
    /// Keep rules, policies and autoscalers in their current state
    #[command(after_help = help("weir freeze --for 1h
  weir freeze orders"))]
    Freeze {
        /// Freeze only this service [default: the whole fleet]
        service: Option<ServiceName>,
        #[command(flatten)]
        expiry: Expiry,
        #[command(flatten)]
        options: SendOptions,
    },
    /// End a freeze
    #[command(after_help = help("weir unfreeze
  weir unfreeze orders"))]
    Unfreeze {
        /// End this service's freeze [default: the whole fleet's]
        service: Option<ServiceName>,
        #[command(flatten)]
        options: SendOptions,
    },
}

fn help(examples: &str) -> String {
    format!(
        "Examples:
  {examples}

Exit codes:
  0  done, or nothing had to change
  1  Weir could not be reached, or rejected the override
  2  the command line is wrong
  3  Weir accepted it, but its target is unknown or something else takes precedence
  4  it was sent, but Weir's answer or the instances' confirmation was not seen"
    )
}

#[derive(clap::Args)]
pub struct Target {
    /// The service's name
    service: ServiceName,
    /// Only this queue of the service
    #[arg(long)]
    queue: Option<QueueName>,
}

impl Target {
    fn request(self, command: events::Command) -> Override {
        Override { service: Some(self.service), queue: self.queue, ..Override::new(command) }
    }
}

#[derive(clap::Args)]
pub struct Expiry {
    /// How long the override lasts, such as 30m [default: until it is undone]
    #[arg(long = "for", visible_alias = "ttl", value_name = "DURATION")]
    ttl: Option<Span>,
}

/// Reads a rate such as `50`, `50/s` or `600/m`, and returns it in records a second.
fn parse_rate(text: &str) -> Result<f64, String> {
    let expected = || "write records a second, such as 50, 50/s, 600/m or 100/h".to_owned();
    let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
    let count: f64 = count.trim().parse().map_err(|_| expected())?;
    let rate = match unit.trim().to_lowercase().as_str() {
        "s" | "sec" | "second" => count,
        "m" | "min" | "minute" => round_rate(count / 60.0),
        "h" | "hour" => round_rate(count / 3_600.0),
        _ => return Err(expected()),
    };
    limits::rate(rate).map(|()| rate).map_err(|error| error.to_string())
}

pub async fn run(command: Command) -> Result<()> {
    let (request, options) = match command {
        Command::Pause { target, expiry: Expiry { ttl }, options } => {
            (Override { ttl, ..target.request(events::Command::Pause) }, options)
        }
        Command::Resume { target, pause_id, force, ttl, direct, connection, options } => {
            let force = force.then_some(true);
            let request =
                Override { pause_id, force, ttl, ..target.request(events::Command::Resume) };
            if direct {
                return options.send_direct(request, &connection);
            }
            (request, options)
        }
        Command::Skip(skip) => return skip.run().await,
        Command::Seek(seek) => return seek.run().await,
        Command::Scale { target, consumers, expiry: Expiry { ttl }, options } => {
            let consumers = Some(consumers);
            (Override { consumers, ttl, ..target.request(events::Command::Scale) }, options)
        }
        Command::Throttle { target, rate, expiry: Expiry { ttl }, options } => {
            let rate = Some(rate);
            (Override { rate, ttl, ..target.request(events::Command::Throttle) }, options)
        }
        Command::Clear { service, queue, group, override_id, options } => (
            Override {
                service,
                queue,
                group,
                override_id,
                ..Override::new(events::Command::Clear)
            },
            options,
        ),
        Command::Forget { target, options } => (target.request(events::Command::Forget), options),
        Command::DisableRule { rule, service, expiry: Expiry { ttl }, options } => (
            Override {
                rule: Some(rule),
                service,
                ttl,
                ..Override::new(events::Command::DisableRule)
            },
            options,
        ),
        Command::EnableRule { rule, service, options } => (
            Override { rule: Some(rule), service, ..Override::new(events::Command::EnableRule) },
            options,
        ),
        Command::ConfirmRule { rule, options } => {
            (Override { rule: Some(rule), ..Override::new(events::Command::ConfirmRule) }, options)
        }
        Command::Freeze { service, expiry: Expiry { ttl }, options } => {
            (Override { service, ttl, ..Override::new(events::Command::Freeze) }, options)
        }
        Command::Unfreeze { service, options } => {
            (Override { service, ..Override::new(events::Command::Unfreeze) }, options)
        }
    };
    options.send(request).await
}

#[cfg(test)]
mod tests {
    use super::parse_rate;

    #[test]
    fn a_rate_is_read_with_or_without_its_unit() {
        let read = ["50", "0.5/s", " 600 / MIN", "1/m", "1800/h"].map(|text| parse_rate(text).ok());
        assert_eq!(read, [50.0, 0.5, 10.0, 0.01667, 0.5].map(Some));
        for text in ["", "0", "-1", "nan", "inf", "50/d", "fast"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
