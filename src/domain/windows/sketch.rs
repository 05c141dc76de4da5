//! Mergeable distributions of the durations of business events: a DDSketch, which estimates
//! percentiles within a relative error, and its serialized form.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sketches_ddsketch::{Config, DDSketch};

use crate::events::Distribution;
use crate::events::lenient::Text;

/// The relative accuracy is a little under 1%, which leaves room for rounding. Sketches merge only
/// if their configurations are equal, and some are stored, so this must never change.
pub(super) static SKETCH_CONFIG: LazyLock<Config> =
    LazyLock::new(|| Config::new(0.009, 2_048, 1e-9));

/// A sketch that can be merged and queried.
#[derive(Clone)]
pub struct Sketch(DDSketch);

/// A serialized sketch, as it is stored and published. It takes at most a fifth of the memory of a
/// [`Sketch`].
#[derive(Clone, Debug, PartialEq)]
pub struct PackedSketch(pub(super) Arc<[u8]>);

impl Default for Sketch {
    fn default() -> Self {
        Self(DDSketch::new(*SKETCH_CONFIG))
    }
}

impl Sketch {
    pub fn merge(&mut self, other: &Self) {
        self.0
            .merge(&other.0)
            .expect("every sketch is made with one accuracy, or checked to have it");
    }

    pub fn pack(&self) -> PackedSketch {
        PackedSketch(self.0.to_java_bytes().into())
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let mut sketch = DDSketch::from_java_bytes(bytes).map_err(|error| error.to_string())?;
        // Merging an empty sketch fails if the bytes have another configuration.
        sketch.merge(&Self::default().0).map_err(|error| error.to_string())?;
        Ok(Self(sketch))
    }

    /// Returns the smallest value that `percent` percent of the values do not exceed. The library
    /// rounds the rank down, which would make the p99 of two values the lower one.
    fn percentile(&self, percent: u64, min: f64, max: f64) -> f64 {
        let count = self.0.count() as u64;
        let rank = (count * percent).div_ceil(100);
        if rank >= count {
            return max;
        }
        let estimate =
            self.0.quantile((rank as f64 - 0.5) / (count - 1) as f64).ok().flatten().unwrap_or(max);
        round_to_four_digits(estimate).max(min).min(max)
    }

    /// Returns the summary statistics, or `None` if the sketch is empty.
    pub fn to_distribution(&self, with_sketch: bool) -> Option<Distribution> {
        let (count, sum, min, max) =
            (self.0.count() as u64, self.0.sum()?, self.0.min()?, self.0.max()?);
        let [p50, p90, p95, p99] =
            [50, 90, 95, 99].map(|percent| self.percentile(percent, min, max));
        let sketch = with_sketch.then(|| STANDARD.encode(self.pack().0));
        Some(Distribution {
            count,
            sum,
            min,
            max,
            mean: sum / count as f64,
            p50,
            p90,
            p95,
            p99,
            sketch,
        })
    }
}

/// Rounds to four significant digits. More would suggest an accuracy that an estimate lacks.
fn round_to_four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

impl PackedSketch {
    pub fn unpack(&self) -> Sketch {
        Sketch::from_bytes(&self.0)
            .expect("packed bytes come from a sketch, or were checked when read")
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Serialize for PackedSketch {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for PackedSketch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(&*Text::deserialize(from)?.0).map_err(D::Error::custom)?;
        Sketch::from_bytes(&bytes).map_err(D::Error::custom)?;
        Ok(Self(bytes.into()))
    }
}
