//! One log line when a server goes away, and one when it is back.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Trouble {
    /// Such as "Kafka at 127.0.0.1:9092".
    server: String,
    state: Mutex<State>,
}

#[derive(Clone, PartialEq)]
enum State {
    Untried,
    Fine,
    Failing(String),
}

impl Trouble {
    pub fn new(server: String) -> Self {
        Self { server, state: Mutex::new(State::Untried) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn failed(&self, cause: impl Display) {
        let line = format!("cannot use {}: {cause}", self.server);
        let mut state = self.state();
        if !matches!(*state, State::Failing(_)) {
            tracing::warn!("{line}; retrying");
            *state = State::Failing(line);
        }
    }

    pub fn worked(&self) {
        match std::mem::replace(&mut *self.state(), State::Fine) {
            State::Untried => tracing::info!("connected to {}", self.server),
            State::Failing(_) => tracing::info!("{} is back", self.server),
            State::Fine => {}
        }
    }

    /// Why the server cannot be used, if it cannot.
    pub fn check(&self) -> Result<(), String> {
        match &*self.state() {
            State::Fine => Ok(()),
            State::Untried => Err(format!("not connected to {} yet", self.server)),
            State::Failing(line) => Err(line.clone()),
        }
    }
}
