//! Mergeable distributions of the durations of business events: a DDSketch, which estimates
//! percentiles within a relative error, and its serialized form.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sketch_format::{BINS, Histogram, SKETCH_CONFIG};
use crate::events::Distribution;
use crate::events::lenient::Text;

/// The estimate for the values in each bin, from the lowest on. It has four significant digits,
/// since more would suggest an accuracy that it lacks.
static ESTIMATES: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let round = |value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    BINS.map(|bin| round(SKETCH_CONFIG.value(bin.into()))).collect()
});

/// A sketch that can be merged and queried.
#[derive(Clone, Default)]
pub struct Sketch(pub(super) Histogram);

/// A serialized sketch, as it is stored and published. A bin takes about an eighth of its memory in
/// a [`Sketch`].
#[derive(Clone, Debug, PartialEq)]
pub struct PackedSketch(Arc<[u8]>);

impl Sketch {
    pub fn merge(&mut self, Self(other): &Self) {
        let own = &mut self.0;
        let mut bins = Vec::with_capacity(own.bins.len() + other.bins.len());
        let (mut ours, mut theirs) = (&own.bins[..], &other.bins[..]);
        while let (Some(&(one, first)), Some(&(another, second))) = (ours.first(), theirs.first()) {
            let (is_ours, is_theirs) = (one <= another, another <= one);
            bins.push((
                one.min(another),
                first * u64::from(is_ours) + second * u64::from(is_theirs),
            ));
            (ours, theirs) = (&ours[usize::from(is_ours)..], &theirs[usize::from(is_theirs)..]);
        }
        bins.extend_from_slice(ours);
        bins.extend_from_slice(theirs);
        *own = Histogram {
            bins,
            zeros: own.zeros + other.zeros,
            min: own.min.min(other.min),
            max: own.max.max(other.max),
            sum: own.sum + other.sum,
        };
        own.collapse();
    }

    pub fn pack(&self) -> PackedSketch {
        PackedSketch(self.0.encode().into())
    }

    /// Returns the smallest of the `count` values that `percent` percent of them do not exceed.
    fn percentile(&self, percent: u64, count: u64) -> f64 {
        let Histogram { bins, zeros, min, max, .. } = &self.0;
        let (rank, mut passed) = ((count * percent).div_ceil(100), *zeros);
        if rank >= count {
            return *max;
        }
        if rank <= passed {
            return *min;
        }
        let found = bins.iter().find(|(_, count)| {
            passed += count;
            passed >= rank
        });
        let estimate = found.map_or(*max, |(bin, _)| ESTIMATES[(bin - BINS.start()) as usize]);
        estimate.max(*min).min(*max)
    }

    /// Returns the summary statistics, or `None` if the sketch is empty.
    pub fn to_distribution(&self, with_sketch: bool) -> Option<Distribution> {
        let count = Some(self.0.count()).filter(|count| *count > 0)?;
        let Histogram { min, max, sum, .. } = self.0;
        let [p50, p90, p95, p99] = [50, 90, 95, 99].map(|percent| self.percentile(percent, count));
        let (mean, sketch) =
            (sum / count as f64, with_sketch.then(|| STANDARD.encode(self.0.encode())));
        Some(Distribution { count, sum, min, max, mean, p50, p90, p95, p99, sketch })
    }
}

impl PackedSketch {
    pub fn unpack(&self) -> Sketch {
        let histogram = Histogram::decode(&self.0);
        Sketch(histogram.expect("packed bytes come from a sketch, or were checked when read"))
    }

    /// Returns the summary statistics together with the sketch, or `None` if that is empty.
    pub fn to_distribution(&self) -> Option<Distribution> {
        let figures = self.unpack().to_distribution(false)?;
        Some(Distribution { sketch: Some(STANDARD.encode(&self.0)), ..figures })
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
        Histogram::decode(&bytes).ok_or_else(|| D::Error::custom("this is no sketch of Weir's"))?;
        Ok(Self(bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sketches_ddsketch::DDSketch;

    use super::*;
    use crate::domain::tests::fixed;
    use crate::domain::windows::sketch_builder::SketchBuilder;
    use crate::events::limits::DURATION_MS;

    /// Builds a sketch of each value, as many times as given, by Weir's code and by the library.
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

    fn values() -> impl Strategy<Value = Vec<(f64, u64)>> {
        let value = prop_oneof![
            1 => Just(0.0),
            4 => (0..10_000_i32).prop_map(f64::from),
            5 => (-10.0..11.0).prop_map(|power| 10_f64.powf(power)),
        ];
        prop::collection::vec((value, 1..40_u64), 1..100)
    }

    #[test]
    fn the_widest_range_of_durations_round_trips_to_the_bytes_of_the_library() {
        let (ours, theirs) =
            build_both_ways(&[(0.0, 1), (2e-9, 1), (1.0, 70_000), (DURATION_MS, 1)]);
        assert_eq!(*ours.unpack().pack().0, theirs.to_java_bytes());
    }

    #[test]
    fn counts_of_more_than_two_bytes_are_exact() {
        let (ours, theirs) = build_both_ways(&[(50.0, 1 << 16), (2.0, 200_000), (900.0, 65_535)]);
        assert_eq!(*ours.0, theirs.to_java_bytes());
    }

    #[test]
    fn a_damaged_sketch_or_one_of_another_accuracy_is_refused() {
        let bytes = build_both_ways(&[(1.0, 1), (250.0, 300)]).0.0;
        assert!(Histogram::decode(&bytes).is_some());
        assert!(Histogram::decode(&bytes[..bytes.len() - 1]).is_none());
        assert!(Histogram::decode(&DDSketch::default().to_java_bytes()).is_none());
    }

    proptest! {
        #![proptest_config(fixed(256))]

        #[test]
        fn building_merging_and_percentiles_agree_with_the_library(
            one in values(),
            other in values(),
        ) {
            let ((first, mut theirs), (second, more)) =
                (build_both_ways(&one), build_both_ways(&other));
            prop_assert_eq!(&*first.0, theirs.to_java_bytes());
            let mut ours = first.unpack();
            ours.merge(&second.unpack());
            theirs.merge(&more).unwrap();
            prop_assert_eq!(ours.pack().0.to_vec(), theirs.to_java_bytes());

            let times = ours.to_distribution(false).unwrap();
            // The library rounds a rank down, so it is asked for the middle of the median's.
            let middle = (times.count.div_ceil(2) as f64 - 0.5) / (times.count - 1) as f64;
            let estimate = theirs.quantile(middle).unwrap().unwrap();
            let rounded: f64 = format!("{estimate:.3e}").parse().unwrap();
            prop_assert_eq!(times.p50, rounded.clamp(times.min, times.max));
        }
    }
}
