//! Enums that are written as one lower-case word, such as `up` or `disable-rule`.

use strum::{EnumMessage, VariantArray, VariantNames};

use super::invalid::Invalid;

/// Finds the variant that `text` names, ignoring case and surrounding space. An underscore or a
/// space counts as a hyphen, so `DISABLE_RULE` reads as `disable-rule`.
pub(crate) fn parse_word<T>(what: &str, text: &str) -> Result<T, Invalid>
where
    T: Copy + EnumMessage + VariantArray + VariantNames,
{
    let canonical = |byte: u8| match byte {
        b'_' | b' ' => b'-',
        other => other.to_ascii_lowercase(),
    };
    let spelling = text.trim().bytes().map(canonical);
    let is_named = |variant: &T| {
        variant.get_serializations().iter().any(|word| word.bytes().eq(spelling.clone()))
    };
    let found = <T as VariantArray>::VARIANTS.iter().copied().find(is_named);
    found.ok_or_else(|| Invalid::unknown(what, text, <T as VariantNames>::VARIANTS))
}

/// Declares an enum that is read with [`parse_word`] and rejects unknown words.
///
/// `$what` names the enum in error messages. Words after `|` are aliases, which are never written.
macro_rules! string_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident as $what:literal {
        $($(#[$doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(strum::Display, strum::EnumMessage, strum::VariantArray, strum::VariantNames)]
        #[non_exhaustive]
        $vis enum $name {
            $($(#[$doc])* #[strum(to_string = $word $(, serialize = $alias)*)] $variant,)+
        }

        impl $name {
            /// The canonical word of every variant, in the order of declaration.
            pub const WORDS: &'static [&'static str] = <Self as strum::VariantNames>::VARIANTS;

            /// Returns the canonical word.
            pub const fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::events::invalid::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::events::string_enum::parse_word($what, text)
            }
        }

        #[cfg(feature = "server")]
        impl utoipa::PartialSchema for $name {
            fn schema() -> $crate::events::schema::Schema {
                $crate::events::schema::text().enum_values(Some([$($word),+])).into()
            }
        }

        #[cfg(feature = "server")]
        impl utoipa::ToSchema for $name {}

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let word = <$crate::events::lenient::Text<'de> as serde::Deserialize>::deserialize(from)?;
                word.0.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Serializes an enum as its `Display` text, deserializes it with `From<&str>`, and compares it
/// with text.
///
/// The enum must have a variant `Other(String)`, so that an older reader can take what a later
/// Weir writes. The default is `Other("")`, which is what a record without the field reads as.
macro_rules! open_enum_text {
    ($name:ident) => {
        impl Default for $name {
            fn default() -> Self {
                Self::Other(String::new())
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, text: &&str) -> bool {
                let parsed = Self::from(*text);
                *self == parsed
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from).map(|text| Self::from(text.as_str()))
            }
        }
    };
}
