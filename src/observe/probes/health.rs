//! Probes a health URL, and combines its status code with what its page says.

use reqwest::StatusCode;
use url::Url;

use super::health_page::{HealthPage, meaning};
use super::http::{self, HttpClient};
use super::outcome::ProbeOutcome;
use crate::events::DependencyStatus::{self, Down, Up};

/// A body that is longer, once it is inflated, is ignored, and the status code decides.
pub const MAX_BODY_BYTES: usize = 256 * 1024;

/// Returns `Ok` if the target responded, even to say that it is down, and `Err` if the call failed.
pub async fn check(client: &HttpClient, url: &Url) -> Result<ProbeOutcome, ProbeOutcome> {
    let mut response = client.get(url, "application/json, */*;q=0.5").await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(http::failed)? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Ok(http::outcome_of_status(response.status()));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(interpret(response.status(), HealthPage::read(&body)))
}

/// The page can make a successful code worse, but not a failing one better.
pub fn interpret(code: StatusCode, page: HealthPage) -> ProbeOutcome {
    let word = page.word.as_deref().unwrap_or("up");
    // With a code such as 401 or 429, a word such as `error` is about the request. Only `DOWN` and
    // `OUT_OF_SERVICE` are about the application with any code.
    let is_outage = code.is_server_error() || matches!(word.parse::<DependencyStatus>(), Ok(Down));
    let outcome = match meaning(word) {
        Some(status) if (status != Up && code.is_success()) || (status == Down && is_outage) => {
            let causes = page.components.iter().filter(|(_, own)| **own == status);
            let causes = causes.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            let colon = if causes.is_empty() { "" } else { ": " };
            let said = if status == Down { "down".to_owned() } else { word.to_lowercase() };
            ProbeOutcome::with_detail(status, format!("reports {said}{colon}{causes}"))
        }
        None if code.is_success() => {
            ProbeOutcome::unknown(format!("reports {word:?}, a status that Weir does not know"))
        }
        _ => http::outcome_of_status(code),
    };
    ProbeOutcome { components: page.components, ..outcome }
}
