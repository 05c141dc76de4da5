//! Sends an override, and waits for Weir's answer or for the instances to confirm it.
//!
//! The *answer* is the decision that Weir publishes on reading the override.

use std::time::Duration;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use crate::api::override_status::{OverrideState, OverrideStatus};
use crate::api::wording::{override_label, target, timestamp};
use crate::cli::api_client::{ApiClient, Unconfirmed};
use crate::cli::exit::Exit;
use crate::cli::output::{fields, print, print_json, sanitize};
use crate::events::{Command, Decision, Input, Override, Span};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Attribution {
    /// The reason to record in the decision log
    #[arg(long)]
    reason: Option<String>,
    /// The name to record in the decision log; a Weir with tokens records the token's name instead
    #[arg(long, env = "USER")]
    by: Option<String>,
}

impl Attribution {
    /// Adds the reason, the name, and a new id by which the override's status can be read.
    pub fn apply(&self, request: Override) -> Override {
        let given = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(Into::into)
        };
        let now = jiff::Timestamp::now().as_microsecond();
        let id = Some(format!("cli-{now:x}-{:x}", std::process::id()));
        Override { reason: given(&self.reason), by: given(&self.by), id, ..request }
    }
}

/// Prints the override's id, for when its status is not known.
pub fn acknowledge(request: &Override, json: bool) -> Result<()> {
    let id = request.id.as_deref().unwrap_or_default();
    if json {
        return print_json(&serde_json::json!({"id": id, "override": request}));
    }
    print([Some(format!("Sent, with the overrideId {id}."))])
}

#[derive(clap::Args)]
pub struct SendOptions {
    #[command(flatten)]
    attribution: Attribution,
    /// Wait until every live instance has confirmed it, not just for Weir's answer
    #[arg(long)]
    wait: bool,
    /// Return as soon as Kafka has the override
    #[arg(long, conflicts_with_all = ["wait", "timeout"])]
    no_wait: bool,
    /// Stop waiting after this long; the override stays in effect
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    timeout: Span,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

/// Sends an override. If Weir may have taken it without saying so, this prints it as sent, and fails
/// with the exit code for that and the command that tells what became of it.
pub async fn post_override(api: &ApiClient, request: &Override, json: bool) -> Result<()> {
    match api.post("overrides", request).await {
        Err(error) if error.is::<Unconfirmed>() => {
            acknowledge(request, json).ok();
            let id = request.id.as_deref().unwrap_or_default();
            Err(Exit(Exit::UNCONFIRMED, format!("{error}; see weir decisions --id {id}")).into())
        }
        posted => posted,
    }
}

impl SendOptions {
    pub async fn send(self, request: Override) -> Result<()> {
        let request = self.attribution.apply(request);
        request.validate().map_err(Exit::usage)?;
        post_override(&self.api, &request, self.json).await?;
        if self.no_wait {
            return acknowledge(&request, self.json);
        }
        let (mut status, mut last_error) = (None, None);
        let spinner = ProgressBar::new_spinner();
        let polling = async {
            let id = [("id", request.id.clone().unwrap_or_default())];
            loop {
                match self.api.get::<OverrideStatus>(&["override"], &id).await {
                    Ok(latest) => (status, last_error) = (Some(latest), None),
                    Err(error) => last_error = Some(format!("{error:#}")),
                }
                match &status {
                    Some(status) if self.outcome(&request, status).is_some() => return,
                    Some(status) => spinner.set_message(sanitize(&status.detail)),
                    None => spinner.tick(),
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::time::timeout(self.timeout.duration(), polling).await.ok();
        spinner.finish_and_clear();
        let shown = match &status {
            Some(status) if self.json => print_json(status),
            Some(status) => print([report(&request, status)]),
            None => acknowledge(&request, self.json),
        };
        let outcome = status.as_ref().and_then(|status| self.outcome(&request, status));
        // A closed pipe must not hide a failure.
        outcome.unwrap_or_else(|| {
            Err(self.unconfirmed(&request, last_error.or(status.map(|one| one.detail))))
        })?;
        shown
    }

    /// Returns the command's result, or `None` while there is more to wait for.
    fn outcome(&self, request: &Override, status: &OverrideStatus) -> Option<Result<()>> {
        if let Some(rejection) = &status.rejection {
            return Some(Err(anyhow!("Weir rejected it: {}", sanitize(&rejection.error))));
        }
        if let Some(note) = shortfall(request, status.answer.as_ref()?) {
            return Some(Err(Exit(Exit::INCOMPLETE, sanitize(note)).into()));
        }
        match status.state {
            OverrideState::NoInstances if self.wait => {
                let message = "it is active, but no instance is live to confirm it";
                Some(Err(Exit(Exit::UNCONFIRMED, message.into()).into()))
            }
            // A later command undid the override before every instance had applied it.
            OverrideState::Superseded if self.wait => {
                Some(Err(Exit(Exit::INCOMPLETE, sanitize(&status.detail)).into()))
            }
            // `Done` means that the instances have nothing to confirm.
            OverrideState::Applied | OverrideState::Done => Some(Ok(())),
            _ => (!self.wait).then_some(Ok(())),
        }
    }

    fn unconfirmed(&self, request: &Override, cause: Option<String>) -> anyhow::Error {
        let (id, timeout) = (request.id.as_deref().unwrap_or_default(), self.timeout);
        let cause = sanitize(cause.as_deref().unwrap_or("Weir has not answered"));
        let message = format!("the {} was sent, but after {timeout}: {cause}", request.command);
        Exit(Exit::UNCONFIRMED, format!("{message}; see weir decisions --id {id}")).into()
    }
}

/// Returns Weir's notes if they say that the override did not have its full effect. A note that
/// nothing had to change is not an error.
fn shortfall<'a>(request: &Override, answer: &'a Decision) -> Option<&'a str> {
    // The answer's reason is the operator's reason, or a default one, followed by Weir's notes.
    let own = request.reason.clone().unwrap_or_else(|| format!("{} ordered", request.command));
    let notes = answer.reason.strip_prefix(&own).unwrap_or(&answer.reason).trim_start_matches("; ");
    // These phrases must match the notes that the server writes, in `domain::fleet`.
    let markers: &[&str] = match request.command {
        Command::Pause => &["a forced resume stands"],
        Command::Resume => &["still paused by", "paused again by", "no pause there has the id"],
        Command::Scale | Command::Throttle => &["the service has no known queue"],
        Command::Clear => &["no override there has the id"],
        Command::Forget => &["no effect"],
        Command::Unfreeze => &["the whole fleet is still frozen"],
        Command::DisableRule => &["does not select this service"],
        Command::EnableRule => &["still disabled for all services"],
        _ => &[],
    };
    // Any command can name something that Weir does not know, or expire before Weir reads it.
    let mut markers = markers.iter().chain(&["\" is unknown", "its time ran out"]);
    markers.any(|marker| notes.contains(marker)).then_some(notes)
}

fn report(request: &Override, status: &OverrideStatus) -> Option<String> {
    let answer = status.answer.as_ref();
    let of = target(request.service.as_deref(), request.queue.as_deref(), request.rule.as_deref());
    let waiting = status.instances.as_ref().map(|all| &all.waiting).filter(|all| !all.is_empty());
    fields([
        ("Override", Some(format!("{} {of}", override_label(request)))),
        ("Id", request.id.clone()),
        ("Answer", answer.map(|answer| answer.reason.clone())),
        ("Ends", answer.and_then(|answer| answer.expires_at).map(timestamp)),
        ("State", Some(format!("{}: {}", status.state, status.detail))),
        (
            "Waiting for",
            waiting.map(|all| all.iter().map(|id| &**id).collect::<Vec<_>>().join(", ")),
        ),
    ])
}
