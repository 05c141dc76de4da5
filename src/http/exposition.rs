//! Collects the samples of one scrape, and has `prometheus-client` encode them.
//!
//! A large fleet has about 100,000 series. They bypass the process's recorder, which would hash and
//! store each one, and would go on exporting those of a service that is gone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// The samples of one scrape.
#[derive(Default)]
pub struct Scrape(RefCell<Families>);

/// Samples grouped by their metric's name, as the text format requires.
#[derive(Debug, Default)]
struct Families(BTreeMap<&'static str, Family>);

#[derive(Debug)]
struct Family {
    kind: MetricType,
    help: &'static str,
    samples: Vec<(LabelList, f64)>,
}

/// A linked list, so that all series of a service share one copy of its labels.
#[derive(Clone, Debug, Default)]
struct LabelList(Option<Arc<(LabelList, &'static str, String)>>);

/// A set of labels, under which samples are added to a scrape.
#[derive(Clone)]
pub struct Labels<'a> {
    scrape: &'a Scrape,
    list: LabelList,
}

impl Scrape {
    pub fn unlabelled(&self) -> Labels<'_> {
        Labels { scrape: self, list: LabelList::default() }
    }

    /// Appends the samples to `page` in Prometheus's text format.
    pub fn encode(self, page: &mut String) {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.0.into_inner()));
        prometheus_text::encode(page, &registry).expect("writing to a string cannot fail");
    }
}

impl Labels<'_> {
    /// Returns these labels and one more.
    pub fn and(&self, key: &'static str, value: impl ToString) -> Self {
        let list = LabelList(Some(Arc::new((self.list.clone(), key, value.to_string()))));
        Self { list, ..*self }
    }

    fn add(&self, name: &'static str, kind: MetricType, value: Option<f64>, help: &'static str) {
        let Some(value) = value else { return };
        let families = &mut self.scrape.0.borrow_mut().0;
        let family = families.entry(name).or_insert(Family { kind, help, samples: Vec::new() });
        family.samples.push((self.list.clone(), value));
    }

    /// Adds a gauge. An unknown value gives no series, here and in the methods below.
    pub fn gauge(&self, name: &'static str, value: impl Into<Option<f64>>, help: &'static str) {
        self.add(name, MetricType::Gauge, value.into(), help);
    }

    pub fn counter(&self, name: &'static str, value: Option<u64>, help: &'static str) {
        self.fractional_counter(name, value.map(|value| value as f64), help);
    }

    pub fn fractional_counter(&self, name: &'static str, value: Option<f64>, help: &'static str) {
        // The encoder appends the suffix to every counter's name.
        self.add(name.trim_end_matches("_total"), MetricType::Counter, value, help);
    }

    /// Adds a gauge that is 1 or 0.
    pub fn flag(&self, name: &'static str, value: bool, help: &'static str) {
        self.gauge(name, f64::from(value), help);
    }

    /// Adds a gauge of 1 that has the status as a label.
    pub fn status(&self, name: &'static str, status: &str, help: &'static str) {
        self.and("status", status).flag(name, true, help);
    }
}

impl EncodeLabelSet for LabelList {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        let Some((earlier, key, value)) = self.0.as_deref() else { return Ok(()) };
        earlier.encode(encoder)?;
        (*key, value.as_str()).encode(encoder.encode_label())
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { kind, help, samples }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let mut series = family.encode_family(labels)?;
                // A whole number is written as `3`, where the encoder's float would be `3.0`.
                let whole = Some(*value as i64).filter(|whole| *whole as f64 == *value);
                match (kind, whole) {
                    (MetricType::Counter, Some(whole)) => {
                        series.encode_counter::<NoLabelSet, _, u64>(&whole.unsigned_abs(), None)
                    }
                    (MetricType::Counter, None) => {
                        series.encode_counter::<NoLabelSet, _, u64>(value, None)
                    }
                    (_, Some(whole)) => series.encode_gauge(&whole),
                    (_, None) => series.encode_gauge(value),
                }?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_grouped_by_name_with_escaped_labels_and_unknown_values_left_out() {
        let (scrape, mut page) = (Scrape::default(), String::new());
        let all = scrape.unlabelled();
        let service = all.and("service", "a\"b\\\n");
        service.gauge("lag", 3.0, "Lag.");
        all.counter("beats_total", Some(7), "Beats.");
        service.and("partition", 0).gauge("lag", -0.5, "Lag.");
        service.gauge("age", None, "Age.");
        scrape.encode(&mut page);
        let expected = r#"# HELP beats_total Beats.
# TYPE beats_total counter
beats_total 7
# HELP lag Lag.
# TYPE lag gauge
lag{service="a\"b\\\n"} 3
lag{service="a\"b\\\n",partition="0"} -0.5
"#;
        assert_eq!(page, expected);
    }
}
