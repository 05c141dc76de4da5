//! Deserializers that accept values as people type them: numbers in quotes, ids without quotes, and
//! `null` for an absent value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{
    Deserialize, Deserializer, Error, Expected, IgnoredAny, SeqAccess, Unexpected, Visitor,
};
use serde_json::Value;

use super::invalid::Invalid;
use super::time::parse_duration_millis;

/// A number with a decimal point and this size may have lost digits on its way.
const MIN_INEXACT: f64 = 1e15;

/// Text, or a whole number taken as its digits.
#[derive(Clone, Debug, PartialEq)]
pub struct Text<'a>(pub Cow<'a, str>);

impl<'a> Text<'a> {
    /// Returns the text without surrounding space. Borrowed text stays borrowed.
    pub fn trimmed(self) -> Cow<'a, str> {
        match self.0 {
            Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct AsText;
        impl<'de> Visitor<'de> for AsText {
            type Value = Cow<'de, str>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text")
            }
            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
                Ok(Cow::Borrowed(text))
            }
            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Cow::Owned(text.to_owned()))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
                Ok(Cow::Owned(number.to_string()))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
                Ok(Cow::Owned(number.to_string()))
            }
            fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
                if number.fract() == 0.0 && number.abs() < MIN_INEXACT {
                    return self.visit_i64(number as i64);
                }
                Err(E::custom(format!(
                    "{number:?} is neither text nor an exact whole number; put it in quotes"
                )))
            }
        }
        from.deserialize_any(AsText).map(Text)
    }
}

/// A number in quotes or not, which may be `"NaN"` or `"Infinity"`. If it `IS_MILLIS`, it may
/// also be a duration such as `"PT0.25S"`.
struct Float<const IS_MILLIS: bool>(f64);

impl<'de, const IS_MILLIS: bool> Deserialize<'de> for Float<IS_MILLIS> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct AsFloat {
            is_millis: bool,
        }
        impl Visitor<'_> for AsFloat {
            type Value = f64;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number")
            }
            fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
                Ok(number as f64)
            }
            fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
                Ok(number as f64)
            }
            fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
                Ok(number)
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<f64, E> {
                text.trim().parse().or_else(|_| {
                    match self.is_millis.then(|| parse_duration_millis(text)).flatten() {
                        Some(millis) => millis.map_err(E::custom),
                        None => Err(E::custom(format!("{text:?} is not a number"))),
                    }
                })
            }
        }
        from.deserialize_any(AsFloat { is_millis: IS_MILLIS }).map(Float)
    }
}

/// A finite number, in quotes or not. If it `IS_MILLIS`, it may also be a duration such as
/// `"PT0.25S"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number<const IS_MILLIS: bool = false>(pub f64);

impl<'de, const IS_MILLIS: bool> Deserialize<'de> for Number<IS_MILLIS> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Float::<IS_MILLIS>::deserialize(from)? {
            Float(number) if number.is_finite() => Ok(Self(number)),
            Float(number) => Err(D::Error::custom(format!("{number} is not a finite number"))),
        }
    }
}

/// Reads an optional count: `8`, `"8"` or `8.0`.
pub fn count<'de, D: Deserializer<'de>, T: TryFrom<u64>>(from: D) -> Result<Option<T>, D::Error> {
    whole(Option::<Number>::deserialize(from)?.map(|number| number.0))
}

/// Reads an optional whole number of milliseconds: `250`, `"250"` or `"PT0.25S"`.
pub fn whole_millis<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    whole(Option::<Number<true>>::deserialize(from)?.map(|number| number.0))
}

fn whole<T: TryFrom<u64>, E: Error>(number: Option<f64>) -> Result<Option<T>, E> {
    let Some(number) = number else { return Ok(None) };
    if number < 0.0 || number.fract() != 0.0 {
        return Err(E::custom(format!("{number} is not a whole number of zero or more")));
    }
    let count = u64::try_from(number as i128).ok().and_then(|count| T::try_from(count).ok());
    count.map(Some).ok_or_else(|| E::custom(format!("{number:e} is too large")))
}

/// Reads a count that may not be null.
pub fn required_count<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    count(from)?.ok_or_else(|| D::Error::custom("null is no number"))
}

/// Reads an optional HTTP status. Some clients send 0 when there was no response.
pub fn status<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u16>, D::Error> {
    match count::<_, u16>(from)? {
        None | Some(0) => Ok(None),
        status @ Some(100..=599) => Ok(status),
        Some(other) => Err(D::Error::custom(format!("{other} is no HTTP status"))),
    }
}

/// Reads an optional name. Blank text counts as absent.
pub fn name<'de, D: Deserializer<'de>, T: std::str::FromStr<Err = Invalid>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    text(from)?.map(|text| text.parse()).transpose().map_err(D::Error::custom)
}

/// Reads an optional amount that may have a fraction, such as a rate.
pub fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    not_negative(Option::<Number>::deserialize(from)?.map(|number| number.0))
}

/// Reads optional milliseconds that may have a fraction: `250.5`, `"250.5"` or `"PT0.2505S"`.
pub fn millis<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    not_negative(Option::<Number<true>>::deserialize(from)?.map(|number| number.0))
}

fn not_negative<E: Error>(number: Option<f64>) -> Result<Option<f64>, E> {
    match number {
        Some(number) if number < 0.0 => Err(E::custom(format!("{number} is negative"))),
        number => Ok(number),
    }
}

/// Text, or any number taken as its digits, such as epoch seconds with a fraction.
pub struct TimeText(pub String);

impl<'de> Deserialize<'de> for TimeText {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => Ok(Self(text)),
            other => Ok(Self(other.to_string())),
        }
    }
}

/// Fails unless a list that stands in place of a map is empty, which is how PHP writes an empty map.
pub fn expect_empty<'de, A: SeqAccess<'de>>(
    mut items: A,
    expected: &dyn Expected,
) -> Result<(), A::Error> {
    match items.next_element::<IgnoredAny>()? {
        None => Ok(()),
        Some(_) => Err(A::Error::invalid_type(Unexpected::Seq, expected)),
    }
}

/// Reads optional text. Blank text counts as absent.
pub fn text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = Option::<Text>::deserialize(from)?;
    Ok(text.map(|text| text.0.trim().to_owned()).filter(|text| !text.is_empty()))
}

/// Reads optional text that is shown to people, and masks the credentials in it.
pub fn masked_text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(text(from)?.as_deref().map(super::mask::text))
}

/// Reads an optional `true` or `false`, in quotes or not.
pub fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        Value::Bool(flag) => Ok(Some(flag)),
        Value::String(word) if word.trim().eq_ignore_ascii_case("true") => Ok(Some(true)),
        Value::String(word) if word.trim().eq_ignore_ascii_case("false") => Ok(Some(false)),
        other => Err(D::Error::custom(format!("{other} is neither true nor false"))),
    }
}

/// Reads a flag that may not be null.
pub fn required_flag<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    flag(from)?.ok_or_else(|| D::Error::custom("null is neither true nor false"))
}

/// Reads one text or number, or a list of them.
pub fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(untagged, expecting = "expected text or a number, or a list of them")]
    enum Given<'a> {
        One(#[serde(borrow)] Text<'a>),
        Several(#[serde(borrow)] Vec<Text<'a>>),
    }
    let all = Option::<Given>::deserialize(from)?.map(|given| match given {
        Given::One(one) => vec![one],
        Given::Several(all) => all,
    });
    Ok(all.map(|all| all.iter().map(|Text(text)| text.trim().to_owned()).collect()))
}

/// Reads a value, and takes the default in place of `null`.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Reads a map, and drops its `null` values.
pub fn map<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord, V: Deserialize<'de>>(
    from: D,
) -> Result<BTreeMap<K, V>, D::Error> {
    let map: BTreeMap<K, Option<V>> = or_default(from)?;
    Ok(map.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// Reads a map of numbers, and drops those that are not finite. A gauge that computes 0/0 must not
/// get the whole heartbeat rejected.
pub fn numbers<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord>(
    from: D,
) -> Result<BTreeMap<K, f64>, D::Error> {
    let numbers =
        map::<_, K, Float<false>>(from)?.into_iter().map(|(key, Float(number))| (key, number));
    Ok(numbers.filter(|(_, number)| number.is_finite()).collect())
}

/// Reads a field that selects what a command acts on. It may be absent, but not `null`: an unset
/// variable in a script must not widen the command to everything.
pub fn selector<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let cause = "null selects nothing: give a value, or leave the field out to select everything";
    Option::deserialize(from)?.map(Some).ok_or_else(|| D::Error::custom(cause))
}
