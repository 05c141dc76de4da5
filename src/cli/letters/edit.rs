//! `weir letters edit` replaces a dead letter with one that has other content, which Weir replays.

use std::io::{IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::common::open_input;
use crate::api::letters::{EditReceipt, EditRequest};
use crate::api::queries::LetterName;
use crate::api::responses::LetterPayload;
use crate::cli::api_client::ApiClient;
use crate::cli::exit::Exit;
use crate::cli::output::{print, print_json, sanitize};
use crate::cli::overrides::Attribution;
use crate::events::limits::LETTER_BYTES;
use crate::events::{Command, LetterId, Override, ServiceName};

pub const HELP: &str = "Examples:
  weir letters edit accounts pay-17
  weir letters edit accounts pay-17 --file fixed.json --reason 'wrong currency'
  echo '{\"amount\":12}' | weir letters edit accounts pay-17

The content is a record's value, a request's body or a plain payload. Without --file or a pipe it
opens in $VISUAL or $EDITOR. A credential shows as ***, and Weir puts the real one back. A value
in Avro is edited as JSON.

Exit codes:
  0  the letter is replaced
  1  Weir could not be reached, or refused the edit
  2  the command line is wrong
  4  it was sent, but Weir was not seen to take it; sending it again is safe";

#[derive(clap::Args)]
pub struct Args {
    /// The letter's service
    service: ServiceName,
    /// The letter's id
    id: LetterId,
    /// The file with the new content, or - for standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// Take the bytes as they are, even if their format differs from the original's
    #[arg(long)]
    raw: bool,
    /// Send a new idempotency key, even if the original may have taken effect
    #[arg(long)]
    new_key: bool,
    /// Send the original's idempotency key, even if the original had no effect
    #[arg(long, conflicts_with = "new_key")]
    keep_key: bool,
    #[command(flatten)]
    attribution: Attribution,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(args: Args) -> Result<()> {
    let is_terminal = std::io::stdin().is_terminal();
    if args.file.is_some() || !is_terminal {
        let content = read(args.file.as_deref())?;
        // A script may set an editor, and leave standard input empty.
        if args.file.is_some() || !content.is_empty() || editor().is_none() {
            return send(&args, content).await;
        }
    }
    let name = LetterName { service: args.service.clone(), id: args.id.clone() };
    let payload: LetterPayload = args.api.get_with(&["letter", "payload"], &name).await?;
    let text =
        payload.text.context("the content is not text, so give the new bytes with --file")?;
    let now = jiff::Timestamp::now().as_nanosecond();
    let draft = std::env::temp_dir().join(format!("weir-letter-{now:x}.txt"));
    let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", draft.display()))?;
    let sent = async {
        // The shell splits an editor such as `code --wait`, as it does for Git.
        let script = format!("{} \"$1\"", editor().unwrap_or_else(|| "vi".into()));
        let status =
            std::process::Command::new("sh").args(["-c", &script, "sh"]).arg(&draft).status()?;
        ensure!(status.success(), "the editor failed ({status}), so nothing is sent");
        send(&args, read(Some(&draft))?).await
    };
    let result = sent.await;
    if result.is_ok() || std::fs::read(&draft).is_ok_and(|saved| saved == text.as_bytes()) {
        std::fs::remove_file(&draft)?;
    } else {
        eprintln!("Your text is kept in {}, for --file.", draft.display());
    }
    result
}

fn editor() -> Option<String> {
    let mut set = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    set.find(|editor| !editor.trim().is_empty())
}

fn read(path: Option<&Path>) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    open_input(path)?.take(LETTER_BYTES as u64 + 1).read_to_end(&mut content)?;
    ensure!(content.len() <= LETTER_BYTES, "the content is over the limit of {LETTER_BYTES} bytes");
    Ok(content)
}

async fn send(args: &Args, content: Vec<u8>) -> Result<()> {
    let Override { by, reason, .. } = args.attribution.apply(Override::new(Command::Replay));
    let request = EditRequest {
        service: args.service.clone(),
        id: args.id.clone(),
        text: None,
        base64: Some(content),
        raw: args.raw,
        new_key: (args.new_key || args.keep_key).then_some(args.new_key),
        by,
        reason,
    };
    let receipt: EditReceipt = args.api.exchange(&["letter", "edit"], &request).await?;
    let detail = sanitize(&receipt.detail);
    if args.json {
        print_json(&receipt)?;
    } else if receipt.confirmed {
        print([Some(format!("{detail}."))])?;
    }
    ensure!(receipt.confirmed, Exit(Exit::UNCONFIRMED, detail));
    Ok(())
}
