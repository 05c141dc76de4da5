//! Metrics URLs: the chosen series of a Prometheus text page, summed over their labels.
//!
//! The page is read as it arrives, and a line is parsed only if its name was chosen.

use std::collections::BTreeMap;

use url::Url;

use super::http::{self, Caller};
use super::outcome::Outcome;
use crate::events::GaugeName;

pub const PAGE_BYTES: usize = 16 * 1024 * 1024;
pub const LINE_BYTES: usize = 64 * 1024;

pub async fn scrape(caller: &Caller, url: &Url, names: &[GaugeName]) -> Result<Outcome, Outcome> {
    let mut response = caller.get(url, "text/plain;version=0.0.4, */*;q=0.1").await?;
    if !response.status().is_success() {
        return Ok(http::by_code(response.status()));
    }
    let mut sums = Sums { names, gauges: BTreeMap::new() };
    let (mut line, mut read) = (Vec::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(http::failed)? {
        // The sum over a part of the page would be a wrong number, so none is given.
        read += chunk.len();
        if read > PAGE_BYTES {
            return Ok(Outcome::unknown(format!("the page is over {PAGE_BYTES} bytes")));
        }
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if line.len() + piece.len() > LINE_BYTES {
                return Ok(Outcome::unknown(format!("a line is over {LINE_BYTES} bytes")));
            }
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                sums.add(&line);
                line.clear();
            }
        }
    }
    sums.add(&line);
    sums.gauges.retain(|_, sum| sum.is_finite());
    Ok(Outcome { gauges: sums.gauges, ..Outcome::up() })
}

struct Sums<'a> {
    names: &'a [GaugeName],
    gauges: BTreeMap<GaugeName, f64>,
}

impl Sums<'_> {
    fn add(&mut self, line: &[u8]) {
        let line = line.trim_ascii();
        let end = line.iter().position(|byte| *byte == b'{' || byte.is_ascii_whitespace());
        let (name, rest) = line.split_at(end.unwrap_or(line.len()));
        // Micrometer writes NaN for a gauge whose object is gone; the other samples still count.
        if let Some(name) = self.names.iter().find(|chosen| chosen.as_bytes() == name)
            && let Some(value) = value(&String::from_utf8_lossy(rest)).filter(|v| !v.is_nan())
        {
            *self.gauges.entry(name.clone()).or_default() += value;
        }
    }
}

/// The number after the labels, which may hold braces and quotes, as in `uri="/orders/{id}"`.
fn value(after_name: &str) -> Option<f64> {
    let mut rest = after_name.trim_start().chars();
    if rest.as_str().starts_with('{') {
        let mut is_quoted = false;
        loop {
            match rest.next()? {
                '\\' => _ = rest.next(),
                '"' => is_quoted = !is_quoted,
                '}' if !is_quoted => break,
                _ => {}
            }
        }
    }
    rest.as_str().split_ascii_whitespace().next()?.parse().ok()
}
