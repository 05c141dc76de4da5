//! `weir explain`: why a service is in its state, in sentences, and how to undo that.

mod sentences;
mod undo;

use anyhow::Result;
use serde::Serialize;

use self::sentences::Scene;
use self::undo::{Kcat, Undo};
use super::api::Api;
use super::table::{plain, print, print_json};
use super::wording::warning;
use crate::api::fleet::{FleetView, QueueView, RuleView, ServiceView};
use crate::events::{Millis, ServiceName};

#[derive(clap::Args)]
pub struct Args {
    /// The service
    service: ServiceName,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
    #[command(flatten)]
    kcat: Kcat,
}

#[derive(Serialize)]
struct Explanation<'a> {
    at: Millis,
    warning: Option<String>,
    service: Part<'a, ServiceView>,
    queues: Vec<Part<'a, QueueView>>,
    rules: Vec<Part<'a, RuleView>>,
    undo: Vec<Undo>,
}

/// What is said of one thing, headline first, and the view that it is said from.
#[derive(Serialize)]
struct Part<'a, T> {
    says: Vec<String>,
    view: &'a T,
}

pub async fn run(args: Args) -> Result<()> {
    let service = args.api.service(&args.service).await?;
    let fleet: FleetView = args.api.get(&["status"], &[]).await?;
    let scene = Scene { service: &service, fleet: &fleet };
    let explanation = Explanation {
        at: fleet.at,
        warning: warning(&fleet, jiff::Timestamp::now().as_millisecond()),
        service: Part { says: scene.service(), view: &service },
        queues: service.queues.iter().map(|view| Part { says: scene.queue(view), view }).collect(),
        rules: service.rules.iter().map(|view| Part { says: scene.rule(view), view }).collect(),
        undo: undo::choices(scene, &args.kcat),
    };
    if args.json { print_json(&explanation) } else { print([Some(explanation.text())]) }
}

impl Explanation<'_> {
    fn text(self) -> String {
        let undo = self.undo.into_iter().map(|undo| vec![format!("To {}:", undo.to), undo.kcat]);
        let paragraphs = (self.warning.into_iter().map(|warning| vec![warning]))
            .chain([self.service.says])
            .chain(self.queues.into_iter().map(|queue| queue.says))
            .chain(self.rules.into_iter().map(|rule| rule.says))
            .chain(undo);
        let paragraph = |lines: Vec<String>| {
            lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n  ")
        };
        paragraphs.map(paragraph).collect::<Vec<_>>().join("\n\n")
    }
}
