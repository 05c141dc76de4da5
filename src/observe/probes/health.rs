//! Health URLs: a Spring actuator body where there is one, and otherwise the status code.

use std::collections::{BTreeMap, VecDeque};

use reqwest::StatusCode;
use serde_json::Value;
use url::Url;

use super::http::{self, Caller};
use super::outcome::Outcome;
use crate::events::DependencyStatus::{self, Down, Up};
use crate::events::{DependencyName, limits};

/// A longer body is not read, and the status code decides.
pub const BODY_BYTES: usize = 256 * 1024;
/// Components that describe the application itself.
const NO_DEPENDENCIES: [&str; 4] = ["ping", "livenessState", "readinessState", "refreshScope"];

pub async fn check(caller: &Caller, url: &Url) -> Result<Outcome, Outcome> {
    let mut response = caller.get(url, "application/json, */*;q=0.5").await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(http::failed)? {
        if body.len() + chunk.len() > BODY_BYTES {
            return Ok(http::by_code(response.status()));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(judge(response.status(), &serde_json::from_slice(&body).unwrap_or_default()))
}

fn judge(code: StatusCode, body: &Value) -> Outcome {
    let components = components(body);
    let outcome = match status_of(body) {
        // The body can make a good code worse, but not a bad code better.
        Some(status) if status == Down || (status != Up && code.is_success()) => {
            let down = components.iter().filter(|(_, status)| **status == Down);
            let down = down.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            let colon = if down.is_empty() { "" } else { ": " };
            Outcome::because(status, format!("reports {status}{colon}{down}"))
        }
        _ => http::by_code(code),
    };
    Outcome { components, ..outcome }
}

fn status_of(node: &Value) -> Option<DependencyStatus> {
    node["status"].as_str()?.parse().ok()
}

/// Breadth first, so that the limit cuts the deepest ones.
fn components(body: &Value) -> BTreeMap<DependencyName, DependencyStatus> {
    let mut found = BTreeMap::new();
    let mut parents = VecDeque::from([(String::new(), body)]);
    while let Some((prefix, parent)) = parents.pop_front() {
        for (key, node) in parent["components"].as_object().into_iter().flatten() {
            if found.len() == limits::DEPENDENCIES {
                return found;
            }
            if !NO_DEPENDENCIES.contains(&key.as_str())
                && let Ok(name) = format!("{prefix}{key}").parse::<DependencyName>()
            {
                parents.push_back((format!("{name}/"), node));
                found.insert(name, status_of(node).unwrap_or_default());
            }
        }
    }
    found
}
