//! The Rust client's driver for the conformance suite: a small service that reads commands on
//! stdin, and prints what happens on stdout. docs/reference/conformance.md defines both.

mod bench;
mod service;

use std::{env, io, thread};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

type DriverResult = Result<(), Box<dyn std::error::Error>>;

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

fn emit(event: Value) {
    println!("{event}");
}

/// The commands on stdin, one JSON object a line. They end with stdin, or at SIGTERM.
struct Commands {
    lines: mpsc::Receiver<String>,
    terminate: Signal,
}

impl Commands {
    fn new() -> io::Result<Self> {
        let (sender, lines) = mpsc::channel(16);
        thread::spawn(move || {
            io::stdin().lines().map_while(Result::ok).try_for_each(|l| sender.blocking_send(l))
        });
        Ok(Self { lines, terminate: signal(SignalKind::terminate())? })
    }

    async fn next<T: DeserializeOwned>(&mut self) -> serde_json::Result<Option<T>> {
        tokio::select! {
            line = self.lines.recv() => line.map(|line| serde_json::from_str(&line)).transpose(),
            _ = self.terminate.recv() => Ok(None),
        }
    }
}

#[tokio::main]
async fn main() -> DriverResult {
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).init();
    let commands = Commands::new()?;
    match setting("DRIVER_MODE").as_str() {
        "bench" => bench::run(commands).await,
        _ => service::run(commands).await,
    }
}
