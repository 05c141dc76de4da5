//! Builds a serialized DDSketch from the durations of single business events, which it buffers at
//! two bytes each. A DDSketch counts values in logarithmic *bins*, to estimate percentiles.
//!
//! The bins of a thousand live sketches take megabytes, so incrementing a bin would nearly always
//! miss the CPU cache. The builder appends the bin index of each value to a list instead, and
//! counts the bins at the end. The `sketches_ddsketch` library cannot build a sketch from bins with
//! an exact sum and range, so this module writes the serialized form itself.

use super::sketch::{PackedSketch, SKETCH_CONFIG};

// These are the field tags of DataDog's binary encoding.
const COUNT: u8 = 0xa0;
const MIN: u8 = 0x88;
const MAX: u8 = 0x8c;
const SUM: u8 = 0x84;
const MAPPING: u8 = 0x02;
const ZEROS: u8 = 0x04;
const BINS: u8 = 0x05;

pub struct SketchBuilder {
    bins: Vec<i16>,
    zeros: usize,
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
    /// Adds a value. It must be a valid duration, whose bin index is within 1,500 of zero.
    pub fn add(&mut self, value: f64) {
        let config = &*SKETCH_CONFIG;
        if value > config.min_possible() {
            self.bins.push(config.key(value) as i16);
        } else {
            self.zeros += 1;
        }
        (self.min, self.max, self.sum) =
            (self.min.min(value), self.max.max(value), self.sum + value);
    }

    /// Serializes the sketch. At least one value must have been added.
    pub fn pack(self) -> PackedSketch {
        let mut bytes = vec![COUNT];
        put_count(&mut bytes, self.bins.len() + self.zeros);
        for (tag, value) in
            [(MIN, self.min), (MAX, self.max), (SUM, self.sum), (MAPPING, SKETCH_CONFIG.gamma)]
        {
            if tag != SUM || value != 0.0 {
                bytes.push(tag);
                bytes.extend(value.to_le_bytes());
            }
        }
        // The mapping's index offset follows its gamma, and is always zero.
        bytes.extend(0_f64.to_le_bytes());
        if self.zeros > 0 {
            bytes.push(ZEROS);
            put_count(&mut bytes, self.zeros);
        }
        if let (Some(&low), Some(&high)) = (self.bins.iter().min(), self.bins.iter().max()) {
            let mut counts = vec![0; (high - low) as usize + 1];
            self.bins.iter().for_each(|bin| counts[(bin - low) as usize] += 1);
            let filled = || (low..).zip(&counts).filter(|(_, count)| **count > 0);
            bytes.push(BINS);
            put_varint(&mut bytes, filled().count() as u16);
            let mut previous = 0;
            for (bin, count) in filled() {
                let delta = bin - std::mem::replace(&mut previous, bin);
                // The difference from the previous bin's index is written in zigzag encoding.
                put_varint(&mut bytes, if delta < 0 { -2 * delta - 1 } else { 2 * delta } as u16);
                put_count(&mut bytes, *count);
            }
        }
        PackedSketch(bytes.into())
    }
}

/// Writes seven bits to a byte, low bits first. Two bytes are enough for every possible bin.
fn put_varint(bytes: &mut Vec<u8>, number: u16) {
    match number {
        ..0x80 => bytes.push(number as u8),
        _ => bytes.extend([number as u8 | 0x80, (number >> 7) as u8]),
    }
}

/// Writes a count as a variable-length float. Its bits are shifted so that a small count ends in
/// zeros, and written seven to a byte, high bits first, until only those zeros are left.
fn put_count(bytes: &mut Vec<u8>, count: usize) {
    let mut rest = (((count + 1) as f64).to_bits() - 1_f64.to_bits()) << 6;
    while rest != 0 {
        let high = (rest >> 57) as u8;
        rest <<= 7;
        bytes.push(if rest == 0 { high } else { high | 0x80 });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sketches_ddsketch::DDSketch;

    use super::*;
    use crate::events::limits::DURATION_MS;

    fn build_both_ways(values: &[(f64, u64)]) -> (PackedSketch, DDSketch) {
        let (mut ours, mut theirs) = (SketchBuilder::default(), DDSketch::new(*SKETCH_CONFIG));
        for &(value, times) in values {
            for _ in 0..times {
                ours.add(value);
                theirs.add(value);
            }
        }
        (ours.pack(), theirs)
    }

    #[test]
    fn the_widest_range_of_durations_round_trips_to_the_bytes_of_the_library() {
        let (ours, theirs) =
            build_both_ways(&[(0.0, 1), (2e-9, 1), (1.0, 70_000), (DURATION_MS, 1)]);
        assert_eq!(*ours.unpack().pack().0, theirs.to_java_bytes());
    }

    proptest! {
        #[test]
        fn the_builder_writes_the_same_bytes_as_the_library(
            values in prop::collection::vec((prop_oneof![1 => Just(0.0), 9 => (-4.0..11.0).prop_map(|power| 10_f64.powf(power))], 1..40_u64), 1..200),
        ) {
            let (ours, theirs) = build_both_ways(&values);
            prop_assert_eq!(&*ours.0, theirs.to_java_bytes());
        }
    }
}
