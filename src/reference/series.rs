//! Generates the manual's list of Prometheus series, from the catalog that also gives `/metrics`
//! its HELP text.

use super::markdown::code_list;
use crate::http::series::CATALOG;

const TABLE_HEADER: &str = "| Series | Type | Labels | Value |\n|---|---|---|---|";

pub fn render() -> Vec<String> {
    let mut paragraphs = Vec::new();
    for (title, metrics) in CATALOG {
        let rows = metrics.iter().map(|metric| {
            let labels = code_list(metric.labels.iter().copied());
            format!("| `{}` | {} | {labels} | {} |", metric.name, metric.kind.as_str(), metric.help)
        });
        paragraphs.push(format!("## {title}"));
        paragraphs.push(format!("{TABLE_HEADER}\n{}", Vec::from_iter(rows).join("\n")));
    }
    paragraphs
}
