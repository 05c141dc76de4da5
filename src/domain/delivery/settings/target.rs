//! The settings of one target, which is a system that dead letters failed to reach, and the rule
//! for which of its URLs Weir may call.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use url::Url;

use super::secret::Secret;
use super::validation::check_header_names;
use crate::domain::probe::http_url;
use crate::events::Invalid;

/// `[dead_letters.target.NAME]`: a dependency whose failed calls are retried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    /// For mode `http`: the base URL, with no user, password or query. Weir calls nothing outside
    /// it.
    pub url: Option<Secret>,
    /// Headers that Weir adds to each call, such as `Authorization`.
    pub headers: BTreeMap<String, Secret>,
    /// Another name for the header `Idempotency-Key`.
    pub idempotency_header: Option<String>,
    /// Replaces `dead_letters.rate` for this target, in any mode.
    #[cfg_attr(test, schema(value_type = Option<u32>))]
    pub rate: Option<NonZeroU32>,
    /// Replaces `dead_letters.concurrency` for this target, in any mode.
    #[cfg_attr(test, schema(value_type = Option<u32>))]
    pub concurrency: Option<NonZeroU32>,
}

impl Target {
    /// Returns a copy that is safe to store in Kafka: the URL is replaced by its digest, and the
    /// header values are blank.
    pub(super) fn without_secrets(&self) -> Self {
        Self {
            url: self.url.as_ref().map(Secret::digest),
            headers: self.headers.keys().map(|name| (name.clone(), Secret::default())).collect(),
            ..self.clone()
        }
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        check_header_names(self.headers.keys().chain(&self.idempotency_header))?;
        let url = self.url.as_ref().map(|url| http_url(url.text()));
        match url.transpose().map_err(|error| error.at("url"))? {
            Some(url)
                if !url.username().is_empty()
                    || url.password().is_some()
                    || url.query().is_some() =>
            {
                Err(Invalid::new("url takes no user, password or query; credentials go in headers"))
            }
            None if !self.headers.is_empty() => Err(Invalid::new("headers need a url")),
            _ => Ok(()),
        }
    }

    /// Returns the URL to call for a letter's absolute or relative URL. Fails unless the result
    /// lies under the target's `url`.
    pub fn resolve(&self, given: &str) -> Result<Url, Invalid> {
        let base = self.url.as_ref().ok_or_else(|| Invalid::new("the target has no url"))?;
        let base = http_url(base.text())?;
        let (given, root) = (given.trim(), base.path().trim_end_matches('/'));
        let url = Url::parse(given).or_else(|_| {
            format!("{}/{}", base.as_str().trim_end_matches('/'), given.trim_start_matches('/'))
                .parse()
        });
        let is_under = |url: &Url| {
            let rest = url
                .path()
                .strip_prefix(root)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'));
            // The parser has resolved dot segments, but a server may decode a slash and find more.
            let has_no_traversal = |rest: &str| {
                let rest = rest.to_ascii_lowercase().replace("%2e", ".");
                !["..%2f", "..%5c", "..;"].iter().any(|traversal| rest.contains(traversal))
            };
            url.origin() == base.origin() && rest.is_some_and(has_no_traversal)
        };
        url.ok()
            .filter(is_under)
            .ok_or_else(|| Invalid::new("the letter's URL is not under the target's url"))
    }
}
