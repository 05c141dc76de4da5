//! `weir letters replay` and `discard`: one override, followed to its end.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Filters, summary};
use crate::api::follow::Followed;
use crate::cli::Exit;
use crate::cli::api::Api;
use crate::cli::overrides::{Signature, acknowledge};
use crate::cli::table::{clock, plain, print, print_json};
use crate::cli::wording::staleness;
use crate::domain::dead_letters::{BulkView, Selection};
use crate::events::{Command, Input, LetterFilter, LetterId, Override, ServiceName};

const POLL: Duration = Duration::from_millis(200);
/// How long there may be no news of it. A takeover fits in.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Whose letters
    service: ServiceName,
    /// The letters by id, in place of filters or --all
    ids: Vec<LetterId>,
    #[command(flatten)]
    filters: Filters,
    /// All of the service's
    #[arg(long)]
    all: bool,
    /// Only say how many it would take, and which other consumer groups would see them again
    #[arg(long)]
    dry_run: bool,
    /// Take only the letters that the --dry-run with this token counted; repeat its ids or filters
    #[arg(long, value_name = "TOKEN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selection: Option<String>,
    /// At most so many letters a second
    #[arg(long)]
    rate: Option<NonZeroU32>,
    #[command(flatten)]
    signature: Signature,
    /// Return once Kafka has the order, which follows the count
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

pub fn help(verb: &str) -> String {
    format!(
        "Examples:
  weir letters {verb} accounts pay-17 pay-18
  weir letters {verb} accounts --status 503 --since 2h --dry-run
  weir letters {verb} accounts --all --rate 50 --reason 'incident 41'

The letters are first counted in a dry run, unless --selection gives the token of one. The order
takes only those, less any that have changed since.

Weir carries the order out, so interrupting this command does not stop it.

Exit codes:
  0  done
  1  Weir could not be reached, did not count the letters, or refused it
  2  the command line is wrong
  3  no letter was selected, or a named or confirmed one was left out
  4  it was ordered, but its end was not seen"
    )
}

pub async fn run(command: Command, args: Args) -> Result<()> {
    let now = jiff::Timestamp::now();
    let filter = args.filters.query().filter(now.as_millisecond()).map_err(Exit::usage)?;
    let mut ids = args.ids;
    ids.sort();
    ids.dedup();
    let named = ids.len() as u64;
    let mut order = args.signature.sign(Override {
        service: Some(args.service),
        letters: Some(ids).filter(|ids| !ids.is_empty()),
        filter: Some(filter).filter(|filter| *filter != LetterFilter::default()),
        all: args.all.then_some(true),
        rate: args.rate.map(u32::from),
        dry_run: args.dry_run.then_some(true),
        selection: args.selection.clone(),
        ..Override::new(command)
    });
    if u8::from(named > 0) + u8::from(order.filter.is_some()) + u8::from(args.all) != 1 {
        return Err(Exit::usage("choose the letters in one way: by ids, by filters, or --all"));
    }
    order.validate().map_err(Exit::usage)?;
    if !args.dry_run && order.selection.is_none() {
        order.selection = Some(count(&args.api, &order).await?);
    }
    args.api.post("overrides", &order).await?;
    if args.no_wait {
        return acknowledge(&order, args.json);
    }

    let bar = ProgressBar::no_length();
    bar.set_style(ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}  {eta} left")?);
    let ended = follow(&args.api, &order, &bar).await;
    bar.finish_and_clear();
    let ended = ended?.map_err(|cause| {
        let news = format!("the {command} is ordered, and may still run, but {cause}");
        let id = order.id.as_deref().unwrap_or_default();
        Exit(Exit::UNSEEN, format!("{news}; see weir decisions --id {id}"))
    })?;
    if args.json {
        print_json(&ended)?;
    } else {
        print([Some(plain(&ended.reason)), how_to_confirm(&ended)])?;
    }
    let confirmed = args.selection.as_deref().and_then(Selection::count_in).unwrap_or(named);
    match ended.selected {
        0 => Err(Exit(Exit::INCOMPLETE, "no letter was selected".into()).into()),
        selected if selected < named => {
            Err(Exit(Exit::INCOMPLETE, format!("only {selected} of {named} were selected")).into())
        }
        _ if !args.dry_run && ended.done < confirmed => {
            Err(Exit(Exit::INCOMPLETE, format!("only {} of {confirmed} were taken", ended.done))
                .into())
        }
        _ => Ok(()),
    }
}

/// Has Weir count the letters of an order in a dry run, and gives the token for them.
async fn count(api: &Api, order: &Override) -> Result<String> {
    let id = order.id.as_ref().map(|id| format!("{id}-count"));
    let dry_run = Override { dry_run: Some(true), id, ..order.clone() };
    let nothing = "nothing is ordered, as Weir did not count the letters";
    api.post("overrides", &dry_run).await.map_err(|error| anyhow!("{nothing}: {error}"))?;
    // The decision log has the answer even while Redis is away.
    let deadline = Instant::now() + PATIENCE;
    loop {
        let cause = match answer(api, &dry_run).await {
            Ok(Followed { rejection: Some(rejected), .. }) => {
                bail!("{nothing}: {}", plain(&rejected.error))
            }
            Ok(Followed { answer: Some(answer), .. }) => {
                return answer
                    .selection
                    .with_context(|| format!("{nothing}: upgrade every copy of it"));
            }
            Ok(followed) => followed.detail,
            Err(error) => error.to_string(),
        };
        ensure!(Instant::now() < deadline, "{nothing}: {cause}");
        tokio::time::sleep(POLL).await;
    }
}

async fn answer(api: &Api, order: &Override) -> Result<Followed> {
    api.ask(&["override"], &[("id", &order.id)]).await
}

/// After a dry run, how to order just what it counted. A time such as `2h` would have moved by then.
fn how_to_confirm(ended: &BulkView) -> Option<String> {
    let token = ended.selection.as_ref().filter(|_| ended.selected > 0)?;
    let (since, until) =
        ended.order.filter.as_ref().map_or((None, None), |it| (it.since, it.until));
    let times = [("since", since), ("until", until)].into_iter();
    let times =
        String::from_iter(times.filter_map(|(flag, at)| Some(format!(" --{flag} {}", clock(at?)))));
    Some(format!(
        "To take just these letters, repeat it without --dry-run and with --selection {token}{times}"
    ))
}

/// Its view once it is over, or why that did not come. It fails if Weir has refused the order.
async fn follow(
    api: &Api,
    order: &Override,
    bar: &ProgressBar,
) -> Result<Result<BulkView, String>> {
    let mut heard_at = Instant::now();
    loop {
        tokio::time::sleep(POLL).await;
        let shown = summary(api, order.service.as_ref()).await.map_err(|error| error.to_string());
        let found = shown.and_then(|all| {
            let stale = staleness(all.at, jiff::Timestamp::now().as_millisecond());
            match all.orders.into_iter().find(|one| one.order.id == order.id) {
                Some(view) if view.over || stale.is_none() => Ok(view),
                _ if stale.is_some() => Err("no copy of Weir is working on letters".into()),
                _ => Err("Weir does not show it".into()),
            }
        });
        match found {
            Ok(view) if view.over => return Ok(Ok(view)),
            Ok(view) => {
                heard_at = Instant::now();
                bar.set_length(view.selected);
                bar.set_position(view.done);
            }
            Err(cause) if heard_at.elapsed() > PATIENCE => return Ok(Err(cause)),
            Err(_) => {
                if let Ok(Followed { rejection: Some(rejected), .. }) = answer(api, order).await {
                    bail!("Weir refused it: {}", plain(&rejected.error));
                }
            }
        }
    }
}
