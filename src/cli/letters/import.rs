//! `weir letters import` sends the dead letters in a file of JSON Lines to Weir, in batches. A bad
//! line is reported, and does not keep the others out.

use std::io::{BufRead, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::common::open_input;
use crate::api::letters::ImportResult;
use crate::api::queries::MAX_PAGE_ROWS;
use crate::api::wording::pluralize;
use crate::cli::api_client::ApiClient;
use crate::cli::exit::Exit;
use crate::cli::output::{print, print_json, sanitize};
use crate::events::limits::LETTER_RECORD_BYTES;
use crate::events::{DeadLetter, Invalid, parse_event_within, record_text_within};

/// A batch is sent before it would outgrow this size.
const BATCH_BYTES: usize = 512 << 10;

pub const HELP: &str = "Examples:
  weir letters import letters.jsonl
  jq -c 'select(.target == \"gateway\")' letters.jsonl | weir letters import --replay

Letters arrive parked. One that Weir has already is left alone, and a discarded one comes back, so
an import can be repeated.

Exit codes:
  0  Weir has every letter
  1  Weir could not be reached, or refused the import
  2  the command line is wrong
  3  there was no letter, or a line was refused; the others are imported
  4  all were sent, but Weir was not seen to take some";

#[derive(clap::Args)]
pub struct Args {
    /// A file from `weir letters export` [default: standard input]
    file: Option<PathBuf>,
    /// Retry the imported letters at once
    #[arg(long)]
    replay: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

#[derive(Default, Serialize)]
struct Counts {
    imported: usize,
    known: usize,
    refused: usize,
    unconfirmed: usize,
}

impl Counts {
    fn add(&mut self, line: usize, result: ImportResult) {
        match result {
            ImportResult::Imported => self.imported += 1,
            ImportResult::Known => self.known += 1,
            ImportResult::Unconfirmed => self.unconfirmed += 1,
            ImportResult::Refused(cause) => {
                self.refused += 1;
                eprintln!("line {line}: {}", sanitize(&cause));
            }
        }
    }

    /// Sends a batch of letters, each of which has the number of its line.
    async fn send(&mut self, api: &ApiClient, batch: Vec<(usize, DeadLetter)>) -> Result<()> {
        let (lines, letters): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let Some(first) = lines.first() else { return Ok(()) };
        let results: Vec<ImportResult> = (api.exchange(&["letters", "import"], &letters).await)
            .with_context(|| format!("the import stopped at line {first}, and can be repeated"))?;
        lines.into_iter().zip(results).for_each(|(line, result)| self.add(line, result));
        Ok(())
    }
}

pub async fn run(Args { file, replay, json, api }: Args) -> Result<()> {
    let mut input = open_input(file.as_deref())?;
    let (mut counts, mut batch, mut bytes) = (Counts::default(), Vec::new(), 0);
    for number in 1.. {
        let mut line = Vec::new();
        if input.by_ref().take(LETTER_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let is_utf16 = number == 1 && matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        ensure!(!is_utf16, "the file is UTF-16, so save it as UTF-8");
        if line.len() > LETTER_RECORD_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        if line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii().is_empty() {
            continue;
        }
        if batch.len() == MAX_PAGE_ROWS || bytes + line.len() > BATCH_BYTES {
            counts.send(&api, std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
        bytes += line.len();
        match parse(&line, replay) {
            Ok(letter) => batch.push((number, letter)),
            Err(error) => counts.add(number, ImportResult::Refused(error.to_string())),
        }
    }
    counts.send(&api, batch).await?;

    let Counts { imported, known, refused, unconfirmed } = counts;
    if json {
        print_json(&counts)?;
    } else {
        let state = if replay { "to be retried" } else { "parked" };
        let letters = pluralize(imported, "letter", "letters");
        print([Some(format!("Imported {letters}, {state}. Weir already had {known}."))])?;
    }
    let unseen = format!(
        "Kafka has {unconfirmed} more that Weir was not seen to take: Weir is behind, has no room for them yet, or remembers their ids as settled"
    );
    if refused > 0 {
        let more = if unconfirmed > 0 { format!("; {unseen}") } else { String::new() };
        let lines = pluralize(refused, "line", "lines");
        let cause = format!("refused {lines}; fix the file, and import it again{more}");
        return Err(Exit(Exit::INCOMPLETE, cause).into());
    }
    ensure!(unconfirmed == 0, Exit(Exit::UNCONFIRMED, unseen));
    ensure!(imported + known > 0, Exit(Exit::INCOMPLETE, "the input has no letter".into()));
    Ok(())
}

fn parse(line: &[u8], replay: bool) -> Result<DeadLetter, Invalid> {
    let mut letter: DeadLetter =
        parse_event_within(record_text_within(line, LETTER_RECORD_BYTES)?, LETTER_RECORD_BYTES)?;
    letter.imported.get_or_insert_default().replay = replay.then_some(true);
    Ok(letter)
}
