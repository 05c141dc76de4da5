//! Builds a serialized DDSketch from the durations of single business events. A DDSketch counts
//! values in logarithmic *bins*, to estimate percentiles.
//!
//! Incrementing a bin of one of a thousand live sketches would nearly always miss the CPU cache. The
//! builder appends the bin of each value to a short list instead, and counts a full list at once.

use std::iter::repeat_n;
use std::sync::LazyLock;

use super::sketch::{PackedSketch, Sketch};
use super::sketch_format::{Histogram, SKETCH_CONFIG};

/// The length of a full list.
const MAX_UNCOUNTED: usize = 128;

/// The bin of each whole number of milliseconds up to eight seconds, which saves most logarithms.
static BIN_OF_WHOLE: LazyLock<Vec<i16>> =
    LazyLock::new(|| (0..8_192).map(|ms: i32| SKETCH_CONFIG.key(ms.into()) as i16).collect());

pub struct SketchBuilder {
    /// The bins of the latest values.
    uncounted: Vec<i16>,
    counted: Option<Box<BinCounts>>,
    zeros: u64,
    min: f64,
    max: f64,
    sum: f64,
}

/// The counts of a range of bins, at two bytes each.
#[derive(Default)]
struct BinCounts {
    lowest: i16,
    counts: Vec<u16>,
    /// A bin is listed here once for each time that its count has wrapped around.
    wrapped: Vec<i16>,
}

impl Default for SketchBuilder {
    fn default() -> Self {
        let (min, max) = (f64::INFINITY, 0.0);
        Self { uncounted: Vec::new(), counted: None, zeros: 0, min, max, sum: 0.0 }
    }
}

impl SketchBuilder {
    /// Adds a value, which must be a valid duration. Returns how many bytes the counts have grown.
    #[inline(always)]
    pub fn add(&mut self, value: f64) -> usize {
        let whole = value as u32;
        match BIN_OF_WHOLE.get(whole as usize) {
            Some(bin) if whole > 0 && f64::from(whole) == value => self.uncounted.push(*bin),
            _ if value > SKETCH_CONFIG.min_possible() => {
                self.uncounted.push(SKETCH_CONFIG.key(value) as i16)
            }
            _ => self.zeros += 1,
        }
        (self.min, self.max, self.sum) =
            (self.min.min(value), self.max.max(value), self.sum + value);
        if self.uncounted.len() < MAX_UNCOUNTED { 0 } else { self.count_list() }
    }

    #[cold]
    fn count_list(&mut self) -> usize {
        let counted = self.counted.get_or_insert_default();
        let before = counted.counts.capacity();
        counted.add(&self.uncounted);
        self.uncounted.clear();
        (counted.counts.capacity() - before) * size_of::<u16>()
    }

    pub fn pack(self) -> PackedSketch {
        let Self { uncounted, counted, zeros, min, max, sum } = self;
        let mut counted = counted.map_or_else(BinCounts::default, |counted| *counted);
        counted.add(&uncounted);
        let mut histogram = Histogram { bins: counted.into_bins(), zeros, min, max, sum };
        histogram.collapse();
        Sketch(histogram).pack()
    }
}

impl BinCounts {
    fn add(&mut self, bins: &[i16]) {
        let (low, high) = (bins.iter().copied().min(), bins.iter().copied().max());
        let Some((low, high)) = low.zip(high) else { return };
        self.widen(low, high);
        for &bin in bins {
            let count = &mut self.counts[(bin - self.lowest) as usize];
            *count = count.wrapping_add(1);
            if *count == 0 {
                self.wrapped.push(bin);
            }
        }
    }

    /// Makes the range include the bins from `low` to `high`.
    fn widen(&mut self, low: i16, high: i16) {
        if self.counts.is_empty() {
            self.lowest = low;
        }
        let below = (self.lowest - low).max(0) as usize;
        self.lowest = self.lowest.min(low);
        let length = (self.counts.len() + below).max((high - self.lowest) as usize + 1);
        self.counts.reserve_exact(length - self.counts.len());
        self.counts.splice(..0, repeat_n(0, below));
        self.counts.resize(length, 0);
    }

    /// Returns the bins that have values, in ascending order, each with its count.
    fn into_bins(self) -> Vec<(i16, u64)> {
        let wraps = |bin: i16| self.wrapped.iter().filter(|it| **it == bin).count() as u64;
        let mut bins = Vec::with_capacity(self.counts.len());
        let all = (self.lowest..).zip(&self.counts);
        let all = all.map(|(bin, count)| (bin, (wraps(bin) << u16::BITS) + u64::from(*count)));
        bins.extend(all.filter(|(_, count)| *count > 0));
        bins
    }
}
