//! What a lag monitor (Weir, Burrow or `kafka_exporter`) says about a consumer group. The lag
//! benchmark parses each tool's own format into one type, so that the tools can be compared.

use std::fmt;

use serde_json::Value;

/// A tool's figures for one group. A figure that the tool lacks is `None`, and the default stands
/// for an unknown group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub lag: Option<i64>,
    pub status: Option<String>,
    /// How long the oldest waiting record has waited.
    pub age_ms: Option<i64>,
    /// The estimated time until the lag is cleared.
    pub drain_ms: Option<i64>,
    pub members: Option<i64>,
    /// Records that were deleted before the group read them.
    pub lost: Option<i64>,
    /// The part of the lag that is behind an open transaction.
    pub held: Option<i64>,
}

impl Answer {
    pub fn of_weir(group: &Value) -> Self {
        let number = |key: &str| group[key].as_i64();
        Self {
            lag: number("lag"),
            status: group["status"].as_str().map(str::to_owned),
            age_ms: number("ageMs"),
            drain_ms: number("drainMs"),
            members: number("members"),
            lost: number("lost").filter(|count| *count > 0),
            held: number("held").filter(|count| *count > 0),
        }
    }

    /// Parses Burrow's reply. Burrow calls the group `ERR`, so the status comes from a partition.
    pub fn of_burrow(reply: &Value) -> Self {
        let group = &reply["status"];
        let Some(overall) = group["status"].as_str().filter(|word| *word != "NOTFOUND") else {
            return Self::default();
        };
        let partitions = group["partitions"].as_array().into_iter().flatten();
        let cause = partitions.filter_map(|it| it["status"].as_str()).find(|word| *word != "OK");
        let status = Some(cause.unwrap_or(overall).to_owned());
        Self { lag: group["totallag"].as_i64(), status, ..Self::default() }
    }

    pub fn of_exporter(page: &str, group: &str) -> Self {
        let sum = |name: &str| {
            let start = format!("kafka_consumergroup_{name}{{consumergroup=\"{group}\"");
            values(page, &start).map(|value| value as i64).reduce(|sum, value| sum + value)
        };
        Self { lag: sum("lag_sum"), members: sum("members"), ..Self::default() }
    }

    /// Returns whether the status is one of `words`, or `None` if the tool gives no status. Weir's
    /// statuses are in lower case, and Burrow's in upper case.
    pub fn is(&self, words: &[&str]) -> Option<bool> {
        self.status.as_deref().map(|status| words.contains(&status))
    }

    pub fn is_ok(&self) -> Option<bool> {
        self.is(&["ok", "OK"])
    }

    pub fn is_stalled(&self) -> Option<bool> {
        self.is(&["stalled", "stopped", "STALL", "STOP"])
    }

    pub fn is_rewound(&self) -> Option<bool> {
        self.is(&["rewound", "REWIND"])
    }
}

/// Returns the values of the series on a Prometheus page whose lines begin with `start`.
pub fn values(page: &str, start: &str) -> impl Iterator<Item = f64> {
    let lines = page.lines().filter(move |line| line.starts_with(start));
    lines.filter_map(|line| line.rsplit_once(' ')?.1.parse().ok())
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = [
            ("lag", self.lag),
            ("age ms", self.age_ms),
            ("drain ms", self.drain_ms),
            ("members", self.members),
            ("lost", self.lost),
            ("held", self.held),
        ];
        let figures = figures.iter().filter_map(|(name, it)| Some(format!("{name} {}", (*it)?)));
        let words: Vec<_> = self.status.iter().cloned().chain(figures).collect();
        if words.is_empty() { f.write_str("no such group") } else { f.write_str(&words.join(", ")) }
    }
}
