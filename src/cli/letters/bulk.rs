//! `weir letters replay` and `discard` send one override for dead letters, and wait until Weir has
//! carried it out.
//!
//! The letters are first counted in a dry run. That gives a *selection token*, which limits the
//! real override to the letters that were counted.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::common::{Filters, summary};
use crate::api::letters::BulkView;
use crate::api::override_status::OverrideStatus;
use crate::api::wording::{staleness, timestamp};
use crate::cli::api_client::ApiClient;
use crate::cli::exit::Exit;
use crate::cli::output::{print, print_json, sanitize};
use crate::cli::overrides::{Attribution, acknowledge, post_override};
use crate::domain::dead_letters::Selection;
use crate::events::{Command, Input, LetterFilter, LetterId, Override, ServiceName};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long to wait without any sign of the override. That leaves time for another node to take
/// over from one that has failed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The service that the letters belong to
    service: ServiceName,
    /// The letters by id, in place of filters or --all
    ids: Vec<LetterId>,
    #[command(flatten)]
    filters: Filters,
    /// Select all of the service's letters
    #[arg(long)]
    all: bool,
    /// Also select the letters that wait in Kafka for room, as they come in
    #[arg(long, conflicts_with = "ids")]
    overflow: bool,
    /// Replay Kafka records to their topic, for every consumer group, and not to the consumer that
    /// failed
    #[arg(long)]
    to_topic: bool,
    /// Only count the letters, and say which way they would go and who else would see them again
    #[arg(long)]
    dry_run: bool,
    /// Select only the letters that the --dry-run with this token counted; repeat its ids or
    /// filters
    #[arg(long, value_name = "TOKEN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selection: Option<String>,
    /// The most letters to process in a second
    #[arg(long)]
    rate: Option<NonZeroU32>,
    #[command(flatten)]
    attribution: Attribution,
    /// Return as soon as the letters are counted and Kafka has the override
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub fn help(command: &str) -> String {
    format!(
        "Examples:
  weir letters {command} accounts pay-17 pay-18
  weir letters {command} accounts --status 503 --since 2h --dry-run
  weir letters {command} accounts --all --rate 50 --reason 'incident 41'
  weir letters {command} accounts --all --overflow

The letters are first counted in a dry run, unless --selection gives the token of one. The override
affects only those, less any that have changed since.

Weir itself does the work, so interrupting this command does not stop it.

Exit codes:
  0  done
  1  Weir could not be reached, did not count the letters, or rejected the override
  2  the command line is wrong
  3  no letter was selected, or a named or confirmed one was left out
  4  it was sent, but its end was not seen"
    )
}

pub async fn run(command: Command, args: Args) -> Result<()> {
    let now = jiff::Timestamp::now();
    let filter = args.filters.query().filter(now.as_millisecond()).map_err(Exit::usage)?;
    let mut ids = args.ids;
    ids.sort();
    ids.dedup();
    let named = ids.len() as u64;
    let mut request = args.attribution.apply(Override {
        service: Some(args.service),
        letters: Some(ids).filter(|ids| !ids.is_empty()),
        filter: Some(filter).filter(|filter| *filter != LetterFilter::default()),
        all: args.all.then_some(true),
        overflow: args.overflow.then_some(true),
        to_topic: args.to_topic.then_some(true),
        rate: args.rate.map(|rate| rate.get().into()),
        dry_run: args.dry_run.then_some(true),
        selection: args.selection.clone(),
        ..Override::new(command)
    });
    if u8::from(named > 0) + u8::from(request.filter.is_some()) + u8::from(args.all) != 1 {
        return Err(Exit::usage("choose the letters in one way: by ids, by filters, or --all"));
    }
    request.validate().map_err(Exit::usage)?;
    if !args.dry_run && request.selection.is_none() {
        request.selection = Some(count(&args.api, &request).await?);
    }
    post_override(&args.api, &request, args.json).await?;
    if args.no_wait {
        return acknowledge(&request, args.json);
    }

    let bar = ProgressBar::no_length();
    bar.set_style(ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}  {eta} left")?);
    let ended = wait_for_end(&args.api, &request, &bar).await;
    bar.finish_and_clear();
    let ended = ended?.map_err(|cause| {
        let message = format!("the {command} was sent, and may still run, but {cause}");
        let id = request.id.as_deref().unwrap_or_default();
        Exit(Exit::UNCONFIRMED, format!("{message}; see weir decisions --id {id}"))
    })?;
    if args.json {
        print_json(&ended)?;
    } else {
        print([Some(sanitize(&ended.reason)), how_to_confirm(&ended)])?;
    }
    // The operator expects the letters that the given token counted, or else the named ones.
    let confirmed = args.selection.as_deref().and_then(Selection::count_in).unwrap_or(named);
    match ended.selected {
        0 => Err(Exit(Exit::INCOMPLETE, "no letter was selected".into()).into()),
        selected if selected < named => {
            Err(Exit(Exit::INCOMPLETE, format!("only {selected} of {named} were selected")).into())
        }
        // With `--overflow`, the count includes letters that Weir has not read from Kafka yet. Some
        // of those turn out not to match, or to be duplicates.
        _ if !args.dry_run && !args.overflow && ended.done < confirmed => Err(Exit(
            Exit::INCOMPLETE,
            format!("only {} of {confirmed} were processed", ended.done),
        )
        .into()),
        _ => Ok(()),
    }
}

/// Counts an override's letters in a dry run, and returns the token that selects them.
async fn count(api: &ApiClient, request: &Override) -> Result<String> {
    let id = request.id.as_ref().map(|id| format!("{id}-count"));
    let dry_run = Override { dry_run: Some(true), id, ..request.clone() };
    let nothing = "nothing was sent, as Weir did not count the letters";
    api.post("overrides", &dry_run).await.map_err(|error| anyhow!("{nothing}: {error}"))?;
    // The decision log has the answer even while Redis is down.
    let deadline = Instant::now() + IDLE_TIMEOUT;
    loop {
        let cause = match read_status(api, &dry_run).await {
            Ok(OverrideStatus { rejection: Some(rejected), .. }) => {
                bail!("{nothing}: {}", sanitize(&rejected.error))
            }
            Ok(OverrideStatus { answer: Some(answer), .. }) => {
                // A node of an older version answers without a token.
                return answer.selection.with_context(|| format!("{nothing}: upgrade every node"));
            }
            Ok(status) => status.detail,
            Err(error) => error.to_string(),
        };
        ensure!(Instant::now() < deadline, "{nothing}: {cause}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn read_status(api: &ApiClient, request: &Override) -> Result<OverrideStatus> {
    api.get_with(&["override"], &[("id", &request.id)]).await
}

/// Says how to repeat a dry run for real. Times are made absolute, since `2h` would have moved on.
fn how_to_confirm(ended: &BulkView) -> Option<String> {
    let token = ended.selection.as_ref().filter(|_| ended.selected > 0)?;
    let (since, until) =
        ended.order.filter.as_ref().map_or((None, None), |it| (it.since, it.until));
    let times = [("since", since), ("until", until)].into_iter();
    let times = String::from_iter(
        times.filter_map(|(flag, at)| Some(format!(" --{flag} {}", timestamp(at?)))),
    );
    Some(format!(
        "To select just these letters, repeat it without --dry-run and with --selection {token}{times}"
    ))
}

/// Returns the override's progress report once it has finished, or the reason why that was not
/// seen. The outer error means that Weir rejected it.
async fn wait_for_end(
    api: &ApiClient,
    request: &Override,
    bar: &ProgressBar,
) -> Result<Result<BulkView, String>> {
    let mut seen_at = Instant::now();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let shown = summary(api, request.service.as_ref()).await.map_err(|error| error.to_string());
        let found = shown.and_then(|all| {
            // `all.orders` has the progress of each replay and discard. In each, `order` is the
            // override, and `over` means that it has ended.
            let stale = staleness(all.at, jiff::Timestamp::now().as_millisecond());
            match all.orders.into_iter().find(|one| one.order.id == request.id) {
                Some(view) if view.over || stale.is_none() => Ok(view),
                _ if stale.is_some() => Err("no node is working on letters".into()),
                _ => Err("Weir does not show it".into()),
            }
        });
        match found {
            Ok(view) if view.over => return Ok(Ok(view)),
            Ok(view) => {
                seen_at = Instant::now();
                bar.set_length(view.selected);
                bar.set_position(view.done);
            }
            Err(cause) if seen_at.elapsed() > IDLE_TIMEOUT => return Ok(Err(cause)),
            Err(_) => {
                if let Ok(OverrideStatus { rejection: Some(rejected), .. }) =
                    read_status(api, request).await
                {
                    bail!("Weir rejected it: {}", sanitize(&rejected.error));
                }
            }
        }
    }
}
