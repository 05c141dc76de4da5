//! Sends an override, and waits for Weir's answer or for the instances to confirm it.
//!
//! The *answer* is the decision that Weir publishes on reading the override.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::direct;
use super::progress::Progress;
use crate::api::override_status::{OverrideState, OverrideStatus};
use crate::api::wording::{override_label, target, timestamp};
use crate::cli::api_client::{ApiClient, Unconfirmed, Unreachable};
use crate::cli::connection::Connection;
use crate::cli::exit::Exit;
use crate::cli::output::{fields, or_dash, print, print_json, sanitize, table};
use crate::domain::shell::quoted;
use crate::events::{Command, Input, Override, Span};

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
    /// Wait until every live instance has confirmed it and a paused group has stopped committing, not just for Weir's answer; a skip or a seek always does
    #[arg(long)]
    wait: bool,
    /// Return as soon as Kafka has the override
    #[arg(long, conflicts_with_all = ["wait", "timeout"])]
    no_wait: bool,
    /// Stop waiting after this long; the override stays in effect [default: 1m; 3m for a skip or a seek]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub(super) api: ApiClient,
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
        Err(error) if error.is::<Unreachable>() && request.command == Command::Resume => {
            Err(anyhow!("{error}; if Weir is down, add --direct to write straight to Kafka"))
        }
        posted => posted,
    }
}

impl SendOptions {
    /// Writes a resume straight to Kafka, for when Weir is down.
    pub fn send_direct(self, request: Override, connection: &Connection) -> Result<()> {
        let request = self.attribution.apply(Override { direct: Some(true), ..request });
        request.validate().map_err(Exit::usage)?;
        direct::resume(&request, connection, self.json)
    }

    fn timeout(&self, request: &Override) -> Span {
        // A skip or a seek may wait for two minutes for its group to be empty.
        self.timeout.unwrap_or(Span::from_secs(if request.command.moves_offsets() {
            180
        } else {
            60
        }))
    }

    pub async fn send(self, request: Override) -> Result<()> {
        let request = self.attribution.apply(request);
        request.validate().map_err(Exit::usage)?;
        post_override(&self.api, &request, self.json).await?;
        if self.no_wait {
            return acknowledge(&request, self.json);
        }
        let (status, last_error) = self.follow(&request).await;
        let shown = match &status {
            Some(status) if self.json => print_json(status),
            Some(status) if request.command.moves_offsets() => print(move_report(status)),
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

    /// Returns how many records a seek would pass over, by a dry run of it.
    pub async fn count_passed(&self, seek: &Override) -> Result<u64> {
        let dry_run = self.attribution.apply(Override { dry_run: Some(true), ..seek.clone() });
        dry_run.validate().map_err(Exit::usage)?;
        self.api.post("overrides", &dry_run).await?;
        let status = self.follow(&dry_run).await.0;
        let outcome = status.as_ref().and_then(|status| self.outcome(&dry_run, status));
        outcome.context("Weir did not answer a dry run of the seek; nothing was moved")??;
        let last = status.as_ref().and_then(|status| status.decisions.last());
        Ok(last.iter().flat_map(|last| &last.offsets).map(|one| one.passed).sum())
    }

    /// Polls until the override has an outcome or the time is up. Returns its last status, and the
    /// error of the last poll if that failed.
    async fn follow(&self, request: &Override) -> (Option<OverrideStatus>, Option<String>) {
        let (mut status, mut last_error) = (None, None);
        let mut progress = Progress::start(self.wait && !self.json);
        let polling = async {
            let id = [("id", request.id.clone().unwrap_or_default())];
            loop {
                match self.api.get::<OverrideStatus>(&["override"], &id).await {
                    Ok(latest) => (status, last_error) = (Some(latest), None),
                    Err(error) => last_error = Some(format!("{error:#}")),
                }
                match &status {
                    Some(status) if self.outcome(request, status).is_some() => return,
                    Some(status) => progress.show(Some(&status.detail)),
                    None => progress.show(None),
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::time::timeout(self.timeout(request).duration(), polling).await.ok();
        progress.finish();
        (status, last_error)
    }

    /// Returns the command's result, or `None` while there is more to wait for.
    fn outcome(&self, request: &Override, status: &OverrideStatus) -> Option<Result<()>> {
        if status.state == OverrideState::Rejected {
            return Some(Err(anyhow!("Weir rejected it: {}", sanitize(&status.detail))));
        }
        let wait = self.wait || request.command.moves_offsets();
        let answer = status.answer.as_ref()?;
        if answer.incomplete {
            return Some(Err(Exit(Exit::INCOMPLETE, sanitize(&answer.reason)).into()));
        }
        match status.state {
            OverrideState::NoInstances if wait => {
                let message = "it is active, but no instance is live to confirm it";
                Some(Err(Exit(Exit::UNCONFIRMED, message.into()).into()))
            }
            // A later command undid the override before every instance had applied it.
            OverrideState::Superseded if wait => {
                Some(Err(Exit(Exit::INCOMPLETE, sanitize(&status.detail)).into()))
            }
            // `Done` means that the instances have nothing to confirm.
            OverrideState::Applied | OverrideState::Done => Some(Ok(())),
            _ => (!wait).then_some(Ok(())),
        }
    }

    fn unconfirmed(&self, request: &Override, cause: Option<String>) -> anyhow::Error {
        let (id, timeout) = (request.id.as_deref().unwrap_or_default(), self.timeout(request));
        let cause = sanitize(cause.as_deref().unwrap_or("Weir has not answered"));
        let message = format!("the {} was sent, but after {timeout}: {cause}", request.command);
        Exit(Exit::UNCONFIRMED, format!("{message}; see weir decisions --id {id}")).into()
    }
}

/// Describes a skip or a seek by its last decision: the offsets, the letter, and the way back.
fn move_report(status: &OverrideStatus) -> [Option<String>; 2] {
    let last = status.decisions.last();
    let rows = last.iter().flat_map(|last| &last.offsets).map(|one| {
        let (repeated, passed) = (one.repeated.to_string(), one.passed.to_string());
        [
            one.topic.clone(),
            one.partition.to_string(),
            or_dash(one.from),
            one.to.to_string(),
            repeated,
            passed,
        ]
    });
    let letter = last.and_then(|last| {
        // A group that no service has keeps its letters under its own name.
        let service = last.service.as_deref().or(last.group.as_deref())?;
        Some(format!("weir letters show {} {}", quoted(service), quoted(last.letter.as_ref()?)))
    });
    [
        table(["TOPIC", "PARTITION", "FROM", "TO", "REPEATED", "PASSED OVER"], rows),
        fields([
            ("Id", Some(status.id.clone())),
            ("State", Some(format!("{}: {}", status.state, status.detail))),
            ("Letter", letter),
            ("To undo", last.and_then(|last| last.undo_command.clone())),
        ]),
    ]
}

fn report(request: &Override, status: &OverrideStatus) -> Option<String> {
    let answer = status.answer.as_ref();
    let of = target(request.service.as_deref(), request.queue.as_deref(), request.rule.as_deref());
    let of = request.group.as_ref().map_or(of, |group| format!("group {group}"));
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
