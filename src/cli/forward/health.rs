//! Judges from the calls of `weir forward` whether its *target*, the service that gets the records,
//! is well, and whether a failure is the record's or an *outage*. Only a record's own failures may
//! make it a dead letter.

use std::time::{Duration, Instant};

use crate::domain::delivery::CallResult;
use crate::events::DependencyStatus;

/// How long an outage speaks for the target if no call follows it. This is longer than the default
/// backoff, and it ends so that a queue that a rule has paused for the outage can resume.
const OUTAGE_MEMORY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Health {
    /// Whether the target has taken or refused a record since the last call of `take_status`.
    has_answered: bool,
    /// The last call's time and what it showed, unless the target took or refused that record.
    trouble: Option<(Instant, DependencyStatus)>,
    /// The first record that got no answer since the target last took or refused one.
    suspect: Option<String>,
    /// Why the last call to the health URL failed, if it did.
    check_problem: Option<String>,
}

impl Health {
    /// Notes the result of a call for the record that `place` names, and returns whether it is an
    /// outage.
    ///
    /// A call that gets no answer may have met a service that hangs, or a record that hangs or
    /// crashes it. Only the first such record is blamed, so an outage costs at most one letter.
    pub fn note(&mut self, result: &CallResult, place: impl Fn() -> String, now: Instant) -> bool {
        let (status, is_outage) = match result.status {
            _ if result.unsent => (DependencyStatus::Down, true),
            Some(429) => (DependencyStatus::Overloaded, true),
            Some(502 | 503) => (DependencyStatus::Down, true),
            None | Some(408 | 504) => {
                (DependencyStatus::Down, *self.suspect.get_or_insert_with(&place) != place())
            }
            Some(_) => {
                (self.has_answered, self.trouble, self.suspect) = (true, None, None);
                return false;
            }
        };
        self.trouble = Some((now, status));
        is_outage
    }

    /// Notes the result of a call to the health URL, and describes it if it differs from the last.
    /// The body is left out, because an error page may have the time in it.
    pub fn note_check(&mut self, result: &CallResult) -> Option<String> {
        let problem = (!result.ok).then(|| match result.status {
            Some(status) => format!("HTTP {status}"),
            None => result.error.clone().unwrap_or_default(),
        });
        if self.check_problem == problem {
            return None;
        }
        self.check_problem = problem;
        Some(match &self.check_problem {
            Some(cause) => format!("--health-url fails, so the service counts as down: {cause}"),
            None => "--health-url answers with 2xx, so the service counts as up".to_owned(),
        })
    }

    /// Returns what the recent calls say of the target, if there were any.
    pub fn take_status(&mut self, now: Instant) -> Option<DependencyStatus> {
        let trouble = self.trouble.filter(|(at, _)| now - *at < OUTAGE_MEMORY);
        let has_answered = std::mem::take(&mut self.has_answered);
        has_answered.then_some(DependencyStatus::Up).or(trouble.map(|(_, status)| status))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16) -> CallResult {
        CallResult { status: Some(status), ..CallResult::default() }
    }

    fn is_outage(health: &mut Health, record: &str, result: &CallResult) -> bool {
        health.note(result, || record.into(), Instant::now())
    }

    #[test]
    fn a_target_that_is_down_or_busy_is_never_a_records_fault() {
        let health = &mut Health::default();
        for result in [CallResult::unsent("refused"), answer(429), answer(502), answer(503)] {
            assert!(is_outage(health, "a", &result), "{result:?}");
        }
        for status in [301, 400, 404, 422, 500] {
            assert!(!is_outage(health, "a", &answer(status)), "{status}");
        }
    }

    #[test]
    fn only_one_record_is_blamed_for_silence_until_the_target_answers_again() {
        for silence in [CallResult::failure("no answer"), answer(408), answer(504)] {
            let health = &mut Health::default();
            let outages = ["a", "b", "a", "c"].map(|record| is_outage(health, record, &silence));
            assert_eq!(outages, [false, true, false, true]);
            is_outage(health, "d", &answer(204));
            assert!(!is_outage(health, "b", &silence));
        }
    }

    #[test]
    fn a_failing_health_url_is_named_once_for_each_change() {
        let health = &mut Health::default();
        let note = |health: &mut Health, it: CallResult| health.note_check(&it).unwrap_or_default();
        let missing = |page: &str| CallResult { status: Some(404), ..CallResult::failure(page) };
        assert_eq!(note(health, CallResult::success()), "");
        assert!(note(health, missing("at 12:00")).ends_with("down: HTTP 404"));
        // A record that the target takes says nothing about the health URL.
        is_outage(health, "a", &answer(200));
        assert_eq!(note(health, missing("at 12:01")), "");
        assert!(note(health, CallResult::failure("no answer")).ends_with("down: no answer"));
        assert!(note(health, CallResult::success()).ends_with("counts as up"));
    }

    #[test]
    fn any_answer_shows_it_up_and_an_outage_is_forgotten_when_no_call_follows() {
        let (mut health, now) = (Health::default(), Instant::now());
        assert_eq!(health.take_status(now), None);
        health.note(&answer(200), String::new, now);
        health.note(&answer(503), String::new, now);
        assert_eq!(health.take_status(now), Some(DependencyStatus::Up));
        assert_eq!(health.take_status(now), Some(DependencyStatus::Down));
        health.note(&answer(429), String::new, now);
        assert_eq!(health.take_status(now), Some(DependencyStatus::Overloaded));
        assert_eq!(health.take_status(now + OUTAGE_MEMORY), None);
    }
}
