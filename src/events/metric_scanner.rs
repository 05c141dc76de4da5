//! Parses the JSON of a business metric, which is most of what Weir reads. A scanner of its own
//! reads the common form.
//!
//! The scanner gives up on anything unusual, such as an escape, a key in another case, a number in
//! quotes or a fault. The Serde parser then reads the event. A property test holds the two equal.

use std::borrow::Cow;

use super::invalid::Invalid;
use super::json::parse_object;
use super::limits::EVENT_BYTES;
use super::metric::Metric;
use super::text::trim;
use super::time::{Millis, from_epoch, parse_event_time};

/// A decimal number of this many digits is exact as a float, and so is its power of ten.
const EXACT_DIGITS: usize = 15;

/// The keys that only the Serde parser may pass over, without their underscores. They are the
/// fields of a metric in another spelling, and the mark of a CloudEvent.
const MEANINGFUL_KEYS: [&str; 11] = [
    "id",
    "eventType",
    "timestamp",
    "duration",
    "durationMs",
    "metrics",
    "ownerId",
    "ownerType",
    "correlationId",
    "userId",
    "specversion",
];

impl<'a> Metric<'a> {
    /// Reads and validates one event.
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        let mut metric = Self::default();
        if scan(text, &mut metric).is_none() {
            metric = parse_object(text)?;
        }
        metric.finish()?;
        Ok(metric)
    }
}

/// Fills the empty `metric` from `text`, without validating it. After `None`, it is partly filled.
fn scan<'a>(text: &'a str, metric: &mut Metric<'a>) -> Option<()> {
    const EVENT_TYPE: u16 = 1;
    if text.len() > EVENT_BYTES || !text.starts_with('{') {
        return None;
    }
    let (mut json, mut seen) = (Scanner { text, at: 0 }, 0);
    json.object(Scanner::field, |json, key| {
        // Each field has a bit, by which a repeated key is noticed.
        let bit = match key {
            "eventType" | "event_type" => {
                metric.event_type = trim(json.string()?).into();
                EVENT_TYPE
            }
            "id" => json.text(&mut metric.id).map(|()| 2)?,
            "timestamp" => json.optional(&mut metric.timestamp, Scanner::time).map(|()| 4)?,
            "duration" => json.optional(&mut metric.duration, Scanner::number).map(|()| 8)?,
            "metrics" => json.steps(&mut metric.steps).map(|()| 16)?,
            "ownerId" | "owner_id" => json.text(&mut metric.owner_id).map(|()| 32)?,
            "ownerType" | "owner_type" => json.text(&mut metric.owner_type).map(|()| 64)?,
            "correlationId" | "correlation_id" => {
                json.text(&mut metric.correlation_id).map(|()| 128)?
            }
            "userId" | "user_id" => json.text(&mut metric.user_id).map(|()| 256)?,
            "durationMs" | "duration_ms" => {
                json.optional(&mut metric.duration_ms, Scanner::number).map(|()| 512)?
            }
            _ => json.skip_unknown(key).map(|()| 0)?,
        };
        (seen & bit == 0).then(|| seen |= bit)
    })?;
    (json.at == text.len() && seen & EVENT_TYPE != 0).then_some(())
}

struct Scanner<'a> {
    text: &'a str,
    /// The index of the next byte.
    at: usize,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Passes over space, and returns the next byte without taking it.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// Takes `word` if it comes next.
    #[inline(always)]
    fn take_word(&mut self, word: &[u8]) -> bool {
        let is_next =
            self.peek() == Some(word[0]) && self.text.as_bytes()[self.at..].starts_with(word);
        if is_next {
            self.at += word.len();
        }
        is_next
    }

    /// Calls `entry` with each key of an object, which `take_key` takes with its colon. `entry` must
    /// take the key's value.
    #[inline(always)]
    fn object(
        &mut self,
        take_key: impl Fn(&mut Self) -> Option<&'a str>,
        mut entry: impl FnMut(&mut Self, &'a str) -> Option<()>,
    ) -> Option<()> {
        self.take(b'{')?;
        if self.take(b'}').is_some() {
            return Some(());
        }
        loop {
            let key = take_key(self)?;
            entry(self, key)?;
            if self.take(b',').is_none() {
                return self.take(b'}');
            }
        }
    }

    /// Takes a key and its colon.
    #[inline(always)]
    fn key(&mut self) -> Option<&'a str> {
        let key = self.string()?;
        self.take(b':')?;
        Some(key)
    }

    /// Does the same in a metric. Comparing with its usual keys is quicker than seeking a key's end.
    #[inline(always)]
    fn field(&mut self) -> Option<&'a str> {
        self.peek()?;
        let rest = &self.text.as_bytes()[self.at..];
        macro_rules! take_any_of {
            ($($key:literal),+) => {$(
                let written = concat!('"', $key, "\":").as_bytes();
                if rest.starts_with(written) {
                    self.at += written.len();
                    return Some($key);
                }
            )+};
        }
        take_any_of!("id", "eventType", "timestamp", "duration", "metrics");
        take_any_of!("ownerId", "ownerType", "correlationId", "userId");
        self.key()
    }

    /// Takes a string that has no escape.
    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        self.take(b'"')?;
        let start = self.at;
        let end = start + plain_bytes(&self.text.as_bytes()[start..])?;
        self.at = end + 1;
        if self.text.as_bytes()[end] == b'"' { self.text.get(start..end) } else { None }
    }

    /// Takes digits, and returns `value` with them appended. It wraps if they are too many.
    #[inline(always)]
    fn digits(&mut self, mut value: u64) -> u64 {
        while let Some(digit @ b'0'..=b'9') = self.byte() {
            value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            self.at += 1;
        }
        value
    }

    /// Takes a number that has no sign and no exponent.
    #[inline(always)]
    fn number(&mut self) -> Option<f64> {
        let (first, start) = (self.peek()?, self.at);
        let mut value = self.digits(0);
        let whole = self.at - start;
        if whole == 0 || whole > EXACT_DIGITS || (first == b'0' && whole > 1) {
            return None;
        }
        if self.byte() != Some(b'.') {
            return Some(value as i64 as f64);
        }
        self.at += 1;
        value = self.digits(value);
        match self.at - start - whole - 1 {
            0 => None,
            places if whole + places <= EXACT_DIGITS => {
                Some(value as f64 / 10_u64.pow(places as u32) as f64)
            }
            _ => serde_json::from_str(&self.text[start..self.at]).ok(),
        }
    }

    #[inline(always)]
    fn time(&mut self) -> Option<Millis> {
        match self.peek()? {
            b'"' => parse_event_time(self.string()?.trim()).ok(),
            _ => self.number().map(from_epoch),
        }
    }

    /// Takes `null`, or else the value that `read` takes.
    #[inline(always)]
    fn optional<T>(
        &mut self,
        to: &mut Option<T>,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<()> {
        if !self.take_word(b"null") {
            *to = Some(read(self)?);
        }
        Some(())
    }

    /// Takes `null` or a string. A blank one counts as absent.
    #[inline(always)]
    fn text(&mut self, to: &mut Option<Cow<'a, str>>) -> Option<()> {
        if !self.take_word(b"null") {
            let text = trim(self.string()?);
            *to = (!text.is_empty()).then_some(Cow::Borrowed(text));
        }
        Some(())
    }

    #[inline(always)]
    fn steps(&mut self, to: &mut Vec<(Cow<'a, str>, f64)>) -> Option<()> {
        if self.take_word(b"null") {
            return Some(());
        }
        self.object(Self::key, |json, name| {
            json.number().map(|took| to.push((trim(name).into(), took)))
        })
    }

    /// Passes over the value of a key that means nothing to Weir, unless it is a list or an object.
    fn skip_unknown(&mut self, key: &str) -> Option<()> {
        let letters = || key.bytes().filter(|byte| *byte != b'_').map(|it| it.to_ascii_lowercase());
        let is_key = |name: &&str| name.bytes().map(|it| it.to_ascii_lowercase()).eq(letters());
        if MEANINGFUL_KEYS.iter().any(is_key) {
            return None;
        }
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'0'..=b'9' => self.number().map(drop),
            _ => ["null", "true", "false"]
                .iter()
                .any(|it| self.take_word(it.as_bytes()))
                .then_some(()),
        }
    }
}

/// Returns how many bytes come before the first quote, backslash or control character.
#[inline(always)]
fn plain_bytes(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // This sets the high bit of the first byte of `word` that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    let index = tail.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    Some(words.len() * 8 + index)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn scanned(text: &str) -> Option<Metric<'_>> {
        let mut metric = Metric::default();
        scan(text, &mut metric).map(|()| metric)
    }

    #[test]
    fn the_common_forms_take_the_fast_path() {
        for text in [
            r#"{"id":"m-1","eventType":"A.b","timestamp":1798582163123,"duration":250,"metrics":{"a":1,"b":0.25},"ownerId":"o","ownerType":"Order","correlationId":"c","userId":"Žofie"}"#,
            r#"{"event_type": " A ", "timestamp": "2026-12-25T10:00:00Z", "duration": 0.30000000000000004}"#,
            r#"{"eventType":"A","timestamp":1798582163.123456789,"metrics":null,"id":null,"host":"h","n":1,"ok":true}"#,
        ] {
            assert_eq!(scanned(text), Some(parse_object(text).unwrap()), "{text}");
        }
    }

    #[test]
    fn duration_ms_is_the_duration_of_an_event_that_has_no_other() {
        for fields in [
            r#""durationMs":250"#,
            r#""duration_ms":250,"duration":null"#,
            r#""DurationMs":"250""#,
            r#""durationMs":7,"duration":250"#,
            r#""duration":"PT0.25S","durationMs":7"#,
        ] {
            let text = format!(r#"{{"eventType":"A",{fields}}}"#);
            let expected = Metric { duration: Some(250.0), ..Metric::new("A") };
            assert_eq!(Metric::parse(&text), Ok(expected), "{text}");
        }
    }

    /// Returns an entry of an event, which is mostly valid and in the common form.
    fn entry() -> impl Strategy<Value = String> {
        let number = "(0|[1-9][0-9]{0,16})(\\.[0-9]{1,17})?";
        let text = "\"[ a-zé\u{a0}\u{7f}]{0,19}\"";
        let odd = "null|true|\\[\\]|\\{\\}|-1|01|1\\.|1e3|\"1\"|\"PT1S\"|\"a\\\\n\"|\"\t\"";
        let texts = ["id", "ownerId", "owner_id", "ownerType", "correlationId", "userId", "host"];
        let others = ["eventType", "duration", "timestamp", "metrics", "Duration", "USER_ID", "id"];
        let steps = prop::collection::vec((text, number), 0..4).prop_map(|steps| {
            let steps = Vec::from_iter(steps.iter().map(|(name, took)| format!("{name}:{took}")));
            ("metrics", format!("{{{}}}", steps.join(",")))
        });
        let pair = prop_oneof![
            4 => (select(texts.to_vec()), text),
            4 => (select(vec!["duration", "durationMs", "timestamp", "size"]), number),
            2 => steps,
            1 => (select(others.to_vec()), prop_oneof![odd, number, text]),
        ];
        (pair, "[ \n]?")
            .prop_map(|((key, value), space)| format!("\"{key}\":{space}{value}{space}"))
    }

    proptest! {
        #![proptest_config(Config { cases: 4_096, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_scanner_gives_what_the_full_parser_gives_or_nothing(
            entries in prop::collection::vec(entry(), 1..5),
            place: Index,
            damage in "[ -~\u{1}]?",
        ) {
            let whole = format!("{{\"eventType\":\"A\",{}}}", entries.join(","));
            let at = whole.floor_char_boundary(place.index(whole.len()));
            let (before, after) = (&whole[..at], &whole[whole.ceil_char_boundary(at + 1)..]);
            for text in [whole.clone(), format!("{before}{damage}{after}"), format!("{whole}{damage}")] {
                if let Some(metric) = scanned(&text) {
                    prop_assert_eq!(Ok(metric), parse_object::<Metric>(&text), "{}", text);
                }
            }
        }
    }
}
