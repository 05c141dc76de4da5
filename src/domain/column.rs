//! Stores long lists of numbers in JSON so that they compress well, and without loss.
//!
//! A list is stored as *planes* in base64: the lowest byte of every number, then the second byte of
//! every number, and so on. Planes need no commas, and the high ones are nearly uniform.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Whole numbers. They are stored in as many planes as the greatest needs, and in at least one.
#[derive(Default)]
pub struct Column(pub Vec<u64>);

impl Serialize for Column {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let all_bits = self.0.iter().fold(1_u64, |all, number| all | number);
        to.collect_seq((0..=all_bits.ilog2() / 8).map(|place| {
            let plane = Vec::from_iter(self.0.iter().map(|number| (number >> (8 * place)) as u8));
            BASE64_STANDARD_NO_PAD.encode(plane)
        }))
    }
}

impl<'de> Deserialize<'de> for Column {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut numbers: Vec<u64> = Vec::new();
        for (place, text) in Vec::<String>::deserialize(from)?.into_iter().enumerate() {
            let plane = BASE64_STANDARD_NO_PAD.decode(text).map_err(D::Error::custom)?;
            if place == 0 {
                numbers.resize(plane.len(), 0);
            }
            if plane.len() != numbers.len() || place >= size_of::<u64>() {
                return Err(D::Error::custom("the planes of a column do not match"));
            }
            for (number, byte) in numbers.iter_mut().zip(plane) {
                *number |= u64::from(byte) << (8 * place);
            }
        }
        Ok(Self(numbers))
    }
}

/// Numbers that may have a fraction. They are stored in the shortest [`Form`] that holds them all.
#[derive(Default)]
pub struct Decimals(pub Vec<f64>);

/// How [`Decimals`] become whole numbers. The names are a stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Form {
    Whole,
    /// Weir's clients report milliseconds with three decimal places.
    Thousandths,
    /// The bits of the floating-point number, which hold any.
    Bits,
}

impl Form {
    fn encode(self, number: f64) -> u64 {
        match self {
            Self::Whole => number as u64,
            Self::Thousandths => (number * 1e3).round() as u64,
            Self::Bits => number.to_bits(),
        }
    }

    fn decode(self, stored: u64) -> f64 {
        match self {
            Self::Whole => stored as f64,
            Self::Thousandths => stored as f64 / 1e3,
            Self::Bits => f64::from_bits(stored),
        }
    }

    fn holds(self, number: f64) -> bool {
        self.decode(self.encode(number)).to_bits() == number.to_bits()
    }
}

impl Serialize for Decimals {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let holds_all = |form: &Form| self.0.iter().all(|number| form.holds(*number));
        let form = [Form::Whole, Form::Thousandths].into_iter().find(holds_all);
        let form = form.unwrap_or(Form::Bits);
        (form, Column(self.0.iter().map(|number| form.encode(*number)).collect())).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Decimals {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (form, column) = <(Form, Column)>::deserialize(from)?;
        Ok(Self(column.0.into_iter().map(|stored| form.decode(stored)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn numbers_of_every_width_come_back_from_the_fewest_planes() {
        for bits in 1..=64_usize {
            let greatest = u64::MAX >> (64 - bits);
            let numbers = vec![greatest / 3, 0, greatest, greatest / 2 + 1];
            let stored = json!(Column(numbers.clone()));
            assert_eq!(stored.as_array().unwrap().len(), bits.div_ceil(8));
            assert_eq!(from_value::<Column>(stored).unwrap().0, numbers);
        }
        for numbers in [vec![], vec![0, 0]] {
            assert_eq!(from_value::<Column>(json!(Column(numbers.clone()))).unwrap().0, numbers);
        }
    }

    #[test]
    fn damaged_planes_are_refused() {
        for planes in [vec!["AQ", "AQI"], vec!["AQI", "AQ"], vec!["AQ"; 9], vec!["?"]] {
            assert!(from_value::<Column>(json!(planes)).is_err(), "{planes:?}");
        }
    }

    #[test]
    fn decimals_come_back_bit_for_bit_from_the_shortest_form() {
        let bits = |numbers: &[f64]| Vec::from_iter(numbers.iter().map(|it| it.to_bits()));
        for (number, form) in [
            (0.0, "whole"),
            (4e15, "whole"),
            (1.001, "thousandths"),
            (39_999_999.999, "thousandths"),
            (0.1 + 0.2, "bits"),
            (-0.0, "bits"),
            (-1.0, "bits"),
            (1e300, "bits"),
        ] {
            let stored = json!(Decimals(vec![7.0, number]));
            assert_eq!(stored[0], form, "{number}");
            assert_eq!(bits(&from_value::<Decimals>(stored).unwrap().0), bits(&[7.0, number]));
        }
    }
}
