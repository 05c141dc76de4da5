//! Reads the real error of letters that were stored with only its signature, as format 1 stored them.
//!
//! The payload has that text. Until it is read, a filter for `order 4711` does not select the letter.

use super::Letters;
use super::letter::{Key, Letter, State};
use crate::domain::delivery::CallResult;
use crate::events::{DeadLetter, Payload};

/// Payloads in one fetch. An attempt that comes due meanwhile waits for them all.
const MAX_BATCH: usize = 128;
/// Letters that one call looks at.
const MAX_SCAN: usize = 10_000;

fn lacks_error(letter: &Letter) -> bool {
    letter.failure.is_none()
        && letter.kind.error.is_some()
        && !matches!(letter.state, State::Settled(..))
}

impl Letters {
    /// The next payloads to give to [`backfill_error`](Self::backfill_error). An owner passes over
    /// its letters once.
    pub fn letters_to_backfill(&mut self) -> Vec<Key> {
        let mut keys = Vec::new();
        for (key, letter) in self.stock.letters.range(self.backfill_from..).take(MAX_SCAN) {
            keys.extend(lacks_error(letter).then_some(*key));
            self.backfill_from = key + 1;
            if keys.len() == MAX_BATCH {
                break;
            }
        }
        keys
    }

    pub fn backfill_error(&mut self, key: Key, payload: Option<Payload>) {
        let Some(letter) = self.stock.letters.get(&key).filter(|letter| lacks_error(letter)) else {
            return;
        };
        let whole = payload.and_then(|json| serde_json::from_str::<DeadLetter>(json.json()).ok());
        let Some(mut whole) = whole.filter(|whole| letter.kind.describes(whole.error.as_deref()))
        else {
            return;
        };
        whole.strip_credentials(&[]);
        let DeadLetter { status, exception, error, .. } = whole;
        let failure = self.stock.answers.share(&CallResult {
            status,
            exception,
            error,
            ..CallResult::default()
        });
        if let Some(mut letter) = self.stock.take(key) {
            letter.failure = Some(failure);
            self.stock.put(key, letter);
        }
    }
}
