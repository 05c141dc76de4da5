//! Scrapes the chosen series from a page of Prometheus text, and sums each over its labels.
//!
//! The page is read as it arrives, and a line is parsed only if its name was chosen. The parsing
//! crates do not fit: `prometheus-parse` cannot read a `:` in a name or a `}` in a label, and the
//! others take the whole page as one string.

use std::collections::BTreeMap;

use url::Url;

use super::http::{self, HttpClient};
use super::outcome::ProbeOutcome;
use crate::events::GaugeName;

pub const MAX_PAGE_BYTES: usize = 16 * 1024 * 1024;
pub const MAX_LINE_BYTES: usize = 64 * 1024;

const NOT_PROMETHEUS: &str = "not Prometheus text such as that of /actuator/prometheus";

/// Returns `Ok` if the target responded, whatever the outcome, and `Err` if the request failed.
pub async fn scrape(
    client: &HttpClient,
    url: &Url,
    names: &[GaugeName],
) -> Result<ProbeOutcome, ProbeOutcome> {
    let mut response = client.get(url, "text/plain;version=0.0.4, */*;q=0.1").await?;
    if !response.status().is_success() {
        return Ok(http::outcome_of_status(response.status()));
    }
    let mut sums = Sums { names, gauges: BTreeMap::new(), is_prometheus: false };
    let (mut line, mut read) = (Vec::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(http::failed)? {
        if read == 0
            && let Some(format) = other_format(&chunk)
        {
            return Ok(ProbeOutcome::unknown(format!("the page is {format}, {NOT_PROMETHEUS}")));
        }
        // A sum over part of the page would be wrong, so none is reported.
        read += chunk.len();
        if read > MAX_PAGE_BYTES {
            return Ok(ProbeOutcome::unknown(format!("the page is over {MAX_PAGE_BYTES} bytes")));
        }
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if line.len() + piece.len() > MAX_LINE_BYTES {
                return Ok(ProbeOutcome::unknown(format!("a line is over {MAX_LINE_BYTES} bytes")));
            }
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                sums.add(&line);
                line.clear();
            }
        }
    }
    sums.add(&line);
    if !sums.is_prometheus {
        return Ok(ProbeOutcome::unknown(format!(
            "the page has no series, so it is {NOT_PROMETHEUS}"
        )));
    }
    sums.gauges.retain(|_, sum| sum.is_finite());
    Ok(ProbeOutcome { gauges: sums.gauges, ..ProbeOutcome::up() })
}

/// Names the format of a page whose first bytes show that it is not Prometheus text.
fn other_format(start: &[u8]) -> Option<&'static str> {
    match trimmed(start).first()? {
        b'{' | b'[' => Some("JSON"),
        b'<' => Some("HTML"),
        _ => None,
    }
}

/// Removes a byte order mark, and the white space at both ends.
fn trimmed(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii()
}

struct Sums<'a> {
    names: &'a [GaugeName],
    gauges: BTreeMap<GaugeName, f64>,
    /// Whether any line so far was a sample or declared a series, chosen or not.
    is_prometheus: bool,
}

impl Sums<'_> {
    fn add(&mut self, line: &[u8]) {
        let line = trimmed(line);
        let end = line.iter().position(|byte| *byte == b'{' || byte.is_ascii_whitespace());
        let (name, rest) = line.split_at(end.unwrap_or(line.len()));
        self.is_prometheus = self.is_prometheus
            || line.starts_with(b"# TYPE ")
            || value(&String::from_utf8_lossy(rest)).is_some();
        // Micrometer writes NaN for a gauge whose object is gone; the other samples still count.
        if let Some(name) = self.names.iter().find(|chosen| chosen.as_bytes() == name)
            && let Some(value) = value(&String::from_utf8_lossy(rest)).filter(|v| !v.is_nan())
        {
            *self.gauges.entry(name.clone()).or_default() += value;
        }
    }
}

/// Returns the number after the labels. Labels may contain braces and quotes, as in
/// `uri="/orders/{id}"`.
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
