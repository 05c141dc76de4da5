//! Reads and writes a DDSketch in the binary form of DataDog's `DDSketchWithExactSummaryStatistics`,
//! as it is stored and published. A DDSketch counts values in logarithmic *bins*.
//!
//! The `sketches_ddsketch` library keeps every bin of a range, in a kilobyte or more even for one
//! value, and cannot be built from bins with an exact sum. So Weir keeps only the bins that have
//! values, and uses the library for the mapping to bins and as the reference in tests.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use sketches_ddsketch::Config;

/// The relative accuracy is a little under 1%, which leaves room for rounding. Sketches merge only
/// if their configurations are equal, and some are stored, so this must never change.
pub static SKETCH_CONFIG: LazyLock<Config> = LazyLock::new(|| Config::new(0.009, 2_048, 1e-9));

/// The bins of all valid durations.
pub const BINS: RangeInclusive<i16> = -1_200..=1_500;

// These are the field tags of DataDog's binary encoding.
const COUNT: u8 = 0xa0;
const MIN: u8 = 0x88;
const MAX: u8 = 0x8c;
const SUM: u8 = 0x84;
const MAPPING: u8 = 0x02;
const ZEROS: u8 = 0x04;
const STORE: u8 = 0x05;

/// All that a sketch knows of its values.
#[derive(Clone, Debug)]
pub struct Histogram {
    /// The bins that have values, in ascending order, each with its count.
    pub bins: Vec<(i16, u64)>,
    /// The count of the values that are too small for any bin.
    pub zeros: u64,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { bins: Vec::new(), zeros: 0, min: f64::INFINITY, max: 0.0, sum: 0.0 }
    }
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.zeros + self.bins.iter().map(|(_, count)| count).sum::<u64>()
    }

    /// Joins the lowest bins into one, if the range is wider than the configuration allows.
    pub fn collapse(&mut self) {
        let Some(&(highest, _)) = self.bins.last() else { return };
        let lowest = highest - (SKETCH_CONFIG.max_num_bins - 1) as i16;
        if self.bins[0].0 < lowest {
            let end = self.bins.partition_point(|(bin, _)| *bin <= lowest);
            let count = self.bins.drain(..end).map(|(_, count)| count).sum();
            self.bins.insert(0, (lowest, count));
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64 + 4 * self.bins.len());
        let put_float = |bytes: &mut Vec<u8>, tag: u8, value: f64| {
            bytes.push(tag);
            bytes.extend_from_slice(&value.to_le_bytes());
        };
        if let count @ 1.. = self.count() {
            bytes.push(COUNT);
            put_count(&mut bytes, count);
            put_float(&mut bytes, MIN, self.min);
            put_float(&mut bytes, MAX, self.max);
        }
        if self.sum != 0.0 {
            put_float(&mut bytes, SUM, self.sum);
        }
        put_float(&mut bytes, MAPPING, SKETCH_CONFIG.gamma);
        // The mapping's index offset follows its gamma, and is always zero.
        bytes.extend_from_slice(&0_f64.to_le_bytes());
        if self.zeros > 0 {
            bytes.push(ZEROS);
            put_count(&mut bytes, self.zeros);
        }
        if !self.bins.is_empty() {
            bytes.push(STORE);
            put_varint(&mut bytes, self.bins.len() as u16);
        }
        let mut previous = 0;
        for &(bin, count) in &self.bins {
            let delta = bin - std::mem::replace(&mut previous, bin);
            // The difference from the previous bin's index is written in zigzag encoding.
            put_varint(&mut bytes, ((delta << 1) ^ (delta >> 15)) as u16);
            put_count(&mut bytes, count);
        }
        bytes
    }

    /// Returns `None` unless `bytes` are a sketch of durations with Weir's accuracy.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let (mut histogram, mut mapping, from) = (Self::default(), None, &mut bytes);
        while let Some(tag) = from.split_off_first() {
            match *tag {
                COUNT => _ = take_count(from)?,
                MIN => histogram.min = take_float(from)?,
                MAX => histogram.max = take_float(from)?,
                SUM => histogram.sum = take_float(from)?,
                MAPPING => mapping = Some((take_float(from)?, take_float(from)?)),
                ZEROS => histogram.zeros = take_count(from)?,
                STORE => histogram.bins = take_bins(from)?,
                _ => return None,
            }
        }
        histogram.collapse();
        (mapping == Some((SKETCH_CONFIG.gamma, 0.0))).then_some(histogram)
    }
}

fn take_bins(from: &mut &[u8]) -> Option<Vec<(i16, u64)>> {
    let length = usize::from(take_varint(from)?);
    let (mut bins, mut bin) = (Vec::with_capacity(length), 0_i16);
    while bins.len() < length {
        let zigzag = take_varint(from)? as i16;
        let delta = (zigzag >> 1) ^ -(zigzag & 1);
        bin += delta;
        if !BINS.contains(&bin) || (delta <= 0 && !bins.is_empty()) {
            return None;
        }
        bins.push((bin, take_count(from)?));
    }
    Some(bins)
}

fn take_float(from: &mut &[u8]) -> Option<f64> {
    Some(f64::from_le_bytes(from.split_off(..8)?.try_into().ok()?))
}

/// Writes seven bits to a byte, low bits first. Two bytes are enough for every possible bin.
fn put_varint(bytes: &mut Vec<u8>, number: u16) {
    match number {
        ..0x80 => bytes.push(number as u8),
        _ => bytes.extend([number as u8 | 0x80, (number >> 7) as u8]),
    }
}

fn take_varint(from: &mut &[u8]) -> Option<u16> {
    match u16::from(*from.split_off_first()?) {
        low @ ..0x80 => Some(low),
        low => Some((low & 0x7f) | (u16::from(*from.split_off_first()? & 0x7f) << 7)),
    }
}

/// Writes a count as a variable-length float. Its bits are shifted so that a small count ends in
/// zeros, and written seven to a byte, high bits first, until only those zeros are left.
fn put_count(bytes: &mut Vec<u8>, count: u64) {
    let mut rest = (((count + 1) as f64).to_bits() - 1_f64.to_bits()) << 6;
    while rest != 0 {
        let high = (rest >> 57) as u8;
        rest <<= 7;
        bytes.push(if rest == 0 { high } else { high | 0x80 });
    }
}

/// Eight bytes hold any count up to 2^50.
fn take_count(from: &mut &[u8]) -> Option<u64> {
    let mut bits = 0;
    for place in 0..8 {
        let byte = *from.split_off_first()?;
        bits |= u64::from(byte & 0x7f) << (51 - 7 * place);
        if byte < 0x80 {
            return Some(f64::from_bits(bits + 1_f64.to_bits()) as u64 - 1);
        }
    }
    None
}
