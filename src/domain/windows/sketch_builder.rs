//! Builds a serialized DDSketch from the durations of single business events, which it buffers at
//! two bytes each. A DDSketch counts values in logarithmic *bins*, to estimate percentiles.
//!
//! The bins of a thousand live sketches take megabytes, so incrementing a bin would nearly always
//! miss the CPU cache. The builder appends the bin index of each value to a list instead, and
//! counts the bins at the end.

use std::sync::LazyLock;

use super::sketch::{PackedSketch, Sketch};
use super::sketch_format::{Histogram, SKETCH_CONFIG};

/// The bin of each whole number of milliseconds up to eight seconds, which saves most logarithms.
static BIN_OF_WHOLE: LazyLock<Vec<i16>> =
    LazyLock::new(|| (0..8_192).map(|ms: i32| SKETCH_CONFIG.key(ms.into()) as i16).collect());

pub struct SketchBuilder {
    bins: Vec<i16>,
    zeros: u64,
    min: f64,
    max: f64,
    sum: f64,
}

impl Default for SketchBuilder {
    fn default() -> Self {
        Self { bins: Vec::new(), zeros: 0, min: f64::INFINITY, max: 0.0, sum: 0.0 }
    }
}

impl SketchBuilder {
    /// Adds a value, which must be a valid duration.
    #[inline]
    pub fn add(&mut self, value: f64) {
        let whole = value as u32;
        match BIN_OF_WHOLE.get(whole as usize) {
            Some(bin) if whole > 0 && f64::from(whole) == value => self.bins.push(*bin),
            _ if value > SKETCH_CONFIG.min_possible() => {
                self.bins.push(SKETCH_CONFIG.key(value) as i16)
            }
            _ => self.zeros += 1,
        }
        (self.min, self.max, self.sum) =
            (self.min.min(value), self.max.max(value), self.sum + value);
    }

    pub fn pack(self) -> PackedSketch {
        let Self { bins: added, zeros, min, max, sum } = self;
        let mut histogram = Histogram { bins: Vec::new(), zeros, min, max, sum };
        if let (Some(low), Some(high)) = (added.iter().copied().min(), added.iter().copied().max())
        {
            let mut counts = vec![0; (high - low) as usize + 1];
            added.iter().for_each(|bin| counts[(bin - low) as usize] += 1);
            histogram.bins.reserve(counts.len().min(added.len()));
            histogram.bins.extend((low..).zip(counts).filter(|(_, count)| *count > 0));
        }
        histogram.collapse();
        Sketch(histogram).pack()
    }
}
