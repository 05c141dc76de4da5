//! Tracks whether a server can be used. It logs one line when the server fails, and one when it is
//! back, however often the callers retry in between.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The outcome of the latest calls to one server.
pub struct ConnectionStatus {
    /// How the log names the server, such as "Kafka at 127.0.0.1:9092".
    server: String,
    state: Mutex<State>,
}

enum State {
    Untried,
    Up,
    /// Holds the first error of the outage.
    Down(String),
}

impl ConnectionStatus {
    pub fn new(server: String) -> Self {
        Self { server, state: Mutex::new(State::Untried) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records a failed call. Only the first failure of an outage is logged.
    pub fn failed(&self, cause: impl Display) {
        let line = format!("cannot use {}: {cause}", self.server);
        let mut state = self.state();
        if !matches!(*state, State::Down(_)) {
            tracing::warn!("{line}; retrying");
            *state = State::Down(line);
        }
    }

    /// Records a successful call, which ends any outage.
    pub fn worked(&self) {
        match std::mem::replace(&mut *self.state(), State::Up) {
            State::Untried => tracing::info!("connected to {}", self.server),
            State::Down(_) => tracing::info!("{} is back", self.server),
            State::Up => {}
        }
    }

    /// Fails with a sentence that says why, if the server cannot be used.
    pub fn check(&self) -> Result<(), String> {
        match &*self.state() {
            State::Up => Ok(()),
            State::Untried => Err(format!("not connected to {} yet", self.server)),
            State::Down(line) => Err(line.clone()),
        }
    }
}
