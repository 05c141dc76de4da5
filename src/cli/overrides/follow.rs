//! Ordering an override, and waiting for Weir's answer or for the instances.

use std::time::Duration;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use super::{Signature, acknowledge};
use crate::api::follow::{FollowState, Followed};
use crate::cli::Exit;
use crate::cli::api::{Api, Unconfirmed};
use crate::cli::table::{clock, facts, plain, print, print_json};
use crate::cli::wording::{command, target};
use crate::events::{Command, Decision, Input, Override, Span};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Following {
    #[command(flatten)]
    signature: Signature,
    /// Return once every live instance has confirmed it, not at Weir's answer
    #[arg(long)]
    wait: bool,
    /// Return once Kafka has the order
    #[arg(long, conflicts_with_all = ["wait", "timeout"])]
    no_wait: bool,
    /// Stop waiting after so long; the order stands all the same
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    timeout: Span,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

impl Following {
    pub async fn order(self, order: Override) -> Result<()> {
        let order = self.signature.sign(order);
        order.validate().map_err(Exit::usage)?;
        match self.api.post("overrides", &order).await {
            Err(error) if error.is::<Unconfirmed>() => {
                acknowledge(&order, self.json).ok();
                let id = order.id.as_deref().unwrap_or_default();
                return Err(
                    Exit(Exit::UNSEEN, format!("{error}; see weir decisions --id {id}")).into()
                );
            }
            posted => posted?,
        }
        if self.no_wait {
            return acknowledge(&order, self.json);
        }
        let (mut news, mut trouble) = (None, None);
        let spinner = ProgressBar::new_spinner();
        let asking = async {
            let id = [("id", order.id.clone().unwrap_or_default())];
            loop {
                match self.api.get::<Followed>(&["override"], &id).await {
                    Ok(followed) => (news, trouble) = (Some(followed), None),
                    Err(error) => trouble = Some(format!("{error:#}")),
                }
                match &news {
                    Some(news) if self.ending(&order, news).is_some() => return,
                    Some(news) => spinner.set_message(plain(&news.detail)),
                    None => spinner.tick(),
                }
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::time::timeout(self.timeout.duration(), asking).await.ok();
        spinner.finish_and_clear();
        let shown = match &news {
            Some(news) if self.json => print_json(news),
            Some(news) => print([report(&order, news)]),
            None => acknowledge(&order, self.json),
        };
        let ending = news.as_ref().and_then(|news| self.ending(&order, news));
        // A closed pipe must not hide a failure.
        ending
            .unwrap_or_else(|| Err(self.unseen(&order, trouble.or(news.map(|one| one.detail)))))?;
        shown
    }

    /// How the command ends, or `None` while there is more to wait for.
    fn ending(&self, order: &Override, news: &Followed) -> Option<Result<()>> {
        if let Some(rejection) = &news.rejection {
            return Some(Err(anyhow!("Weir rejected it: {}", plain(&rejection.error))));
        }
        if let Some(note) = shortfall(order, news.answer.as_ref()?) {
            return Some(Err(Exit(Exit::INCOMPLETE, plain(note)).into()));
        }
        match news.state {
            FollowState::NoInstances if self.wait => {
                let news = "it stands, but no live instance is there to confirm it";
                Some(Err(Exit(Exit::UNSEEN, news.into()).into()))
            }
            FollowState::Superseded if self.wait => {
                Some(Err(Exit(Exit::INCOMPLETE, plain(&news.detail)).into()))
            }
            FollowState::Applied | FollowState::Done => Some(Ok(())),
            _ => (!self.wait).then_some(Ok(())),
        }
    }

    fn unseen(&self, order: &Override, cause: Option<String>) -> anyhow::Error {
        let (id, timeout) = (order.id.as_deref().unwrap_or_default(), self.timeout);
        let cause = plain(cause.as_deref().unwrap_or("Weir has not answered"));
        let news = format!("the {} is ordered, but after {timeout}: {cause}", order.command);
        Exit(Exit::UNSEEN, format!("{news}; see weir decisions --id {id}")).into()
    }
}

/// Weir's notes, if they say that things are not as ordered. That they were so already is no fault.
fn shortfall<'a>(order: &Override, answer: &'a Decision) -> Option<&'a str> {
    let own = order.reason.clone().unwrap_or_else(|| format!("{} ordered", order.command));
    let notes = answer.reason.strip_prefix(&own).unwrap_or(&answer.reason).trim_start_matches("; ");
    let signs: &[&str] = match order.command {
        Command::Pause => &["a forced resume stands"],
        Command::Resume => &["still paused by", "paused again by", "no pause there has the id"],
        Command::Scale => &["the service has no known queue"],
        Command::Clear => &["no override there has the id"],
        Command::Forget => &["no effect"],
        Command::Unfreeze => &["the whole fleet is still frozen"],
        _ => &[],
    };
    let mut signs = signs.iter().chain(&["\" is unknown", "its time ran out"]);
    signs.any(|sign| notes.contains(sign)).then_some(notes)
}

fn report(order: &Override, news: &Followed) -> Option<String> {
    let answer = news.answer.as_ref();
    let of = target(order.service.as_deref(), order.queue.as_deref(), order.rule.as_deref());
    let waiting = news.instances.as_ref().map(|all| &all.waiting).filter(|all| !all.is_empty());
    facts([
        ("Order", Some(format!("{} {of}", command(order)))),
        ("Id", order.id.clone()),
        ("Answer", answer.map(|answer| answer.reason.clone())),
        ("Ends", answer.and_then(|answer| answer.expires_at).map(clock)),
        ("State", Some(format!("{}: {}", news.state, news.detail))),
        (
            "Waiting for",
            waiting.map(|all| all.iter().map(|id| &**id).collect::<Vec<_>>().join(", ")),
        ),
    ])
}
