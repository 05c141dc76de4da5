//! Values on their way into a sketch, at two bytes each.
//!
//! The bins of a thousand live sketches take megabytes, and nearly every value would miss the CPU's
//! cache. So a fold only lists the bin of each value, and counts them when it ends. The library
//! cannot be given bins with an exact sum and range, so their bytes are written here.

use super::sketch::{ACCURACY, Packed};

/// The tags of the fields in DataDog's binary form.
const COUNT: u8 = 0xa0;
const MIN: u8 = 0x88;
const MAX: u8 = 0x8c;
const SUM: u8 = 0x84;
const MAPPING: u8 = 0x02;
const ZEROS: u8 = 0x04;
const BINS: u8 = 0x05;

pub struct Intake {
    bins: Vec<i16>,
    zeros: usize,
    min: f64,
    max: f64,
    sum: f64,
}

impl Default for Intake {
    fn default() -> Self {
        Self { bins: Vec::new(), zeros: 0, min: f64::INFINITY, max: 0.0, sum: 0.0 }
    }
}

impl Intake {
    /// `value` is a valid duration, which puts its bin within 1,500 of zero.
    pub fn add(&mut self, value: f64) {
        let accuracy = &*ACCURACY;
        if value > accuracy.min_possible() {
            self.bins.push(accuracy.key(value) as i16);
        } else {
            self.zeros += 1;
        }
        (self.min, self.max, self.sum) =
            (self.min.min(value), self.max.max(value), self.sum + value);
    }

    /// It has had a value.
    pub fn pack(self) -> Packed {
        let mut bytes = vec![COUNT];
        put_count(&mut bytes, self.bins.len() + self.zeros);
        for (tag, value) in
            [(MIN, self.min), (MAX, self.max), (SUM, self.sum), (MAPPING, ACCURACY.gamma)]
        {
            if tag != SUM || value != 0.0 {
                bytes.push(tag);
                bytes.extend(value.to_le_bytes());
            }
        }
        // The mapping's offset.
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
                let step = bin - std::mem::replace(&mut previous, bin);
                put_varint(&mut bytes, if step < 0 { -2 * step - 1 } else { 2 * step } as u16);
                put_count(&mut bytes, *count);
            }
        }
        Packed(bytes.into())
    }
}

/// Seven bits to a byte, the low ones first. Two bytes are enough for the bins that there are.
fn put_varint(bytes: &mut Vec<u8>, number: u16) {
    match number {
        ..0x80 => bytes.push(number as u8),
        _ => bytes.extend([number as u8 | 0x80, (number >> 7) as u8]),
    }
}

/// A count is a float, arranged so that a small one ends in zeros. It goes seven bits to a byte,
/// the high ones first, until only those zeros are left.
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

    fn both(values: &[(f64, u64)]) -> (Packed, DDSketch) {
        let (mut ours, mut theirs) = (Intake::default(), DDSketch::new(*ACCURACY));
        for &(value, times) in values {
            for _ in 0..times {
                ours.add(value);
                theirs.add(value);
            }
        }
        (ours.pack(), theirs)
    }

    #[test]
    fn the_widest_range_of_durations_reads_back_as_the_library_has_it() {
        let (ours, theirs) = both(&[(0.0, 1), (2e-9, 1), (1.0, 70_000), (DURATION_MS, 1)]);
        assert_eq!(*ours.unpack().pack().0, theirs.to_java_bytes());
    }

    proptest! {
        #[test]
        fn its_bytes_are_the_librarys(
            values in prop::collection::vec((prop_oneof![1 => Just(0.0), 9 => (-4.0..11.0).prop_map(|power| 10_f64.powf(power))], 1..40_u64), 1..200),
        ) {
            let (ours, theirs) = both(&values);
            prop_assert_eq!(&*ours.0, theirs.to_java_bytes());
        }
    }
}
