//! What the registry has said about each schema, shared by all threads.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::SchemaKey;
use super::writer::Writer;
use crate::events::Invalid;

/// Answers that are kept, here and in each decoder.
pub const SCHEMAS: usize = 1_000;
/// Schemas that are being asked for at once.
pub const QUESTIONS: usize = 64;
const FIRST_WAIT: Duration = Duration::from_millis(100);
/// Short, because an unknown id may be the next that the registry gives out.
const REFUSAL: Duration = Duration::from_secs(2);
/// The record that asked must find its answer, even if its reader is slow to come back.
const UNREAD_REFUSAL: Duration = Duration::from_secs(30);

pub type Answer = Result<Writer, Invalid>;

#[derive(Default)]
pub struct Cache {
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    questions: Vec<SchemaKey>,
    answers: HashMap<SchemaKey, Kept>,
}

struct Kept {
    answer: Answer,
    at: Instant,
    is_read: bool,
}

impl State {
    fn read(&mut self, key: SchemaKey) -> Option<Answer> {
        let kept = self.answers.get_mut(&key)?;
        let life = if kept.is_read { REFUSAL } else { UNREAD_REFUSAL };
        if kept.answer.is_err() && kept.at.elapsed() > life {
            self.answers.remove(&key);
            return None;
        }
        kept.is_read = true;
        Some(kept.answer.clone())
    }

    fn may_ask(&self, key: &SchemaKey) -> bool {
        self.questions.len() < QUESTIONS && !self.questions.contains(key)
    }
}

impl Cache {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The answer, if there is one. Whoever is first to miss it calls `ask` and waits a moment.
    pub fn get(&self, key: SchemaKey, ask: impl FnOnce()) -> Option<Answer> {
        let mut state = self.state();
        let answer = state.read(key);
        if answer.is_some() || !state.may_ask(&key) {
            return answer;
        }
        state.questions.push(key);
        ask();
        let is_open = |state: &mut State| state.questions.contains(&key);
        let waited = self.answered.wait_timeout_while(state, FIRST_WAIT, is_open);
        waited.unwrap_or_else(PoisonError::into_inner).0.read(key)
    }

    /// Whether `get` would give an answer, or at least ask for one.
    pub fn is_worth_a_try(&self, key: &SchemaKey) -> bool {
        let state = self.state();
        state.answers.contains_key(key) || state.may_ask(key)
    }

    pub fn put(&self, key: SchemaKey, answer: Answer) {
        let mut state = self.state();
        if state.answers.len() >= SCHEMAS {
            // Refusals go first, so that a flood of bad ids pushes no schema out.
            let least = state.answers.iter().min_by_key(|(_, kept)| (kept.answer.is_ok(), kept.at));
            if let Some((&least, _)) = least {
                state.answers.remove(&least);
            }
        }
        state.questions.retain(|asked| *asked != key);
        state.answers.insert(key, Kept { answer, at: Instant::now(), is_read: false });
        self.answered.notify_all();
    }
}
