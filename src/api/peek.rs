//! The answer to a *peek*: the records that a consumer group is to process next, in a form that is
//! safe to show. It also words the commands that deal with a partition which is stuck.

use std::cmp::Reverse;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wording::rounded;
use crate::domain::shell::{group_command, quoted};
use crate::events::{GroupLag, GroupStatus, Millis, PartitionLag, mask};

/// The most bytes of text that are shown of a value.
pub const VALUE_BYTES: usize = 16 * 1024;
/// The same for a key, and for a header's name and its value.
pub const KEY_BYTES: usize = 1024;
/// `weir explain` names at most this many stuck partitions of a group.
const MAX_NAMED: usize = 3;

/// The records at a consumer group's commits.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Peek {
    pub group: String,
    /// The partitions with lag, stuck ones first. One that was asked for is listed without lag too.
    pub partitions: Vec<PeekedPartition>,
    /// Says why the list is empty, or how many partitions it leaves out.
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PeekedPartition {
    pub topic: String,
    pub partition: i32,
    /// The status at Weir's last measurement, or `unknown` for a group that it does not watch.
    pub status: GroupStatus,
    /// The group's commit, or null if it has none.
    pub committed: Option<i64>,
    /// The offsets from the commit to the end, or null if Kafka did not list them.
    pub lag: Option<i64>,
    /// The first records that a `read_committed` consumer gets from the commit on.
    pub records: Vec<PeekedRecord>,
    /// Says why there is no record, or why the first is not at the commit.
    pub note: Option<String>,
    /// The shell command that skips the first record.
    pub skip: Option<String>,
    /// The shell command that prints the records whole.
    pub kcat: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PeekedRecord {
    pub offset: i64,
    /// The record's timestamp.
    pub at: Option<Millis>,
    pub key: Option<PeekedBytes>,
    /// The first 50 headers.
    pub headers: Vec<PeekedHeader>,
    /// The value, or null for a tombstone.
    pub value: Option<PeekedBytes>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PeekedHeader {
    pub name: String,
    pub value: Option<String>,
}

string_enum! {
    pub enum PeekedFormat as "format" {
        Json = "json",
        /// Avro, shown as JSON.
        Avro = "avro",
        Text = "text",
        /// Bytes, of which those outside printable ASCII are shown as `\xff` and the like.
        Binary = "binary",
    }
}

/// A key or a value, for people.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PeekedBytes {
    pub format: PeekedFormat,
    /// The content. Credentials are masked, and unprintable characters but line breaks are escaped.
    pub text: String,
    /// Whether `text` is only the start.
    pub cut: bool,
    /// The format, the size, and why decoding failed, in words.
    pub about: String,
}

impl PeekedBytes {
    /// Shows `bytes`, which are the start of `size` bytes, in at most `limit` bytes of text. If
    /// they name a schema, `avro` is their JSON, or the reason why there is none.
    pub fn new(
        bytes: &[u8],
        size: usize,
        avro: Option<Result<String, String>>,
        limit: usize,
    ) -> Self {
        let (format, text, problem) = match (avro, as_text(bytes, size)) {
            (Some(Ok(json)), _) => (PeekedFormat::Avro, escaped(&json), None),
            // Confluent's serializer for JSON Schema puts a schema's id before plain JSON.
            (Some(Err(_)), _) if let Some(json) = framed_json(bytes) => {
                (PeekedFormat::Json, escaped(json), None)
            }
            (avro, None) => {
                let problem =
                    avro.and_then(Result::err).map(|why| format!("not read as Avro: {why}"));
                let start = &bytes[..bytes.len().min(2 * limit)];
                (PeekedFormat::Binary, mask::text(&start.escape_ascii().to_string()), problem)
            }
            (_, Some(text)) => match serde_json::from_str::<IgnoredAny>(text) {
                Ok(_) => (PeekedFormat::Json, escaped(text), None),
                Err(error) => {
                    let is_meant = text.trim_start().starts_with(['{', '[']) && bytes.len() == size;
                    let problem = is_meant.then(|| format!("not valid JSON: {error}"));
                    (PeekedFormat::Text, escaped(text), problem)
                }
            },
        };
        let cut = text.len() > limit;
        let about = [
            Some(format!("{format}, {size} bytes")),
            cut.then(|| "only the start is shown".into()),
            problem,
        ];
        let about = Vec::from_iter(about.into_iter().flatten()).join("; ");
        Self { format, text: text[..text.floor_char_boundary(limit)].to_owned(), cut, about }
    }
}

impl PeekedHeader {
    pub fn new(name: &[u8], value: Option<&[u8]>) -> Self {
        let shown = |bytes: &[u8]| {
            let start = &bytes[..bytes.len().min(2 * KEY_BYTES)];
            let shown = PeekedBytes::new(start, bytes.len(), None, KEY_BYTES);
            shown.text + if shown.cut { "…" } else { "" }
        };
        let name = shown(name);
        Self { value: value.map(|value| mask::header(&name, &shown(value))), name }
    }
}

/// Returns bytes that are UTF-8 without a NUL as text. The start of longer bytes may end within a
/// character.
fn as_text(bytes: &[u8], size: usize) -> Option<&str> {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let slack = if bytes.len() < size { 3 } else { 0 };
    (text.len() + slack >= bytes.len() && !text.contains('\0')).then_some(text)
}

fn framed_json(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes.get(5..)?).ok()?;
    (text.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok())
        .then_some(text)
}

/// Masks credentials, and writes characters that are invisible or control a terminal as escapes.
fn escaped(text: &str) -> String {
    const KEPT: [char; 4] = ['"', '\'', '\\', '\n'];
    let masked = mask::text(text);
    let parts = masked.split_inclusive(KEPT).flat_map(|part| {
        let body = part.trim_end_matches(KEPT);
        body.escape_debug().chain(part[body.len()..].chars())
    });
    parts.collect()
}

fn partition_flags(topic: &str, partition: i32) -> String {
    let separator = if topic.starts_with('-') { '=' } else { ' ' };
    format!("--topic{separator}{} --partition {partition}", quoted(topic))
}

/// Returns the command that skips one record. It names the offset, so a repeat skips no other.
pub fn skip_command(group: &str, topic: &str, partition: i32, offset: i64) -> String {
    group_command(
        "skip",
        group,
        &format!("{} --offset {offset}", partition_flags(topic, partition)),
    )
}

/// Returns whether records wait in a partition of this status, and its commit does not move.
pub fn is_stuck(status: GroupStatus) -> bool {
    matches!(status, GroupStatus::Stalled | GroupStatus::Stopped)
}

/// Names a group's stuck partitions, the longest wait first, each with the commands to try.
pub fn stuck_partitions(group: &GroupLag) -> Vec<String> {
    let mut stuck = Vec::from_iter(group.partitions.iter().filter(|one| is_stuck(one.status)));
    stuck.sort_by_key(|one| Reverse(one.age_ms));
    let (name, mut lines) = (&*group.group, Vec::new());
    for one in stuck.iter().take(MAX_NAMED) {
        let PartitionLag { topic, partition, status, .. } = one;
        let offset = one.committed.max(one.start);
        let at = offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        let age = one.age_ms.map(|ms| format!("; a record has waited {}", rounded(ms as Millis)));
        let age = age.unwrap_or_default();
        lines.push(format!("Partition {partition} of {topic} is {status}{at}{age}. To see why:"));
        lines.push(format!(
            "  {}",
            group_command("peek", name, &partition_flags(topic, *partition))
        ));
        if let Some(offset) = offset {
            lines.push("To park that record as a letter, and go on behind it:".into());
            lines.push(format!("  {}", skip_command(name, topic, *partition, offset)));
        }
    }
    if stuck.len() > MAX_NAMED {
        lines.push(format!("{} partitions are stuck in all.", stuck.len()));
    }
    if !stuck.is_empty() {
        lines.push("To count what passing over all that waits would lose:".into());
        lines.push(format!("  {}", group_command("seek", name, "--to latest --dry-run")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn shown(bytes: &[u8], avro: Option<Result<String, String>>) -> (PeekedFormat, String) {
        let shown = PeekedBytes::new(bytes, bytes.len(), avro, 100);
        (shown.format, shown.text)
    }

    #[test]
    fn content_is_shown_in_its_format_and_cannot_control_a_terminal() {
        use PeekedFormat::{Binary, Json, Text};
        let json = r#"{"id":12345678901234567890123,"note":"a\"b"}"#;
        for (bytes, format, text) in [
            (json.as_bytes(), Json, json),
            (b"", Text, ""),
            ("it's हिंदी\n<b>".as_bytes(), Text, "it's हिंदी\n<b>"),
            ("\u{feff}\x1b[2J\r\u{202e}".as_bytes(), Text, r"\u{feff}\u{1b}[2J\r\u{202e}"),
            (b"\xff\x1bok", Binary, r"\xff\x1bok"),
            (br#"{"password":"hunter2"}"#, Json, r#"{"password":"***"}"#),
        ] {
            assert_eq!(shown(bytes, None), (format, text.into()));
        }
        let failed = || Some(Err("its type is JSON".into()));
        assert_eq!(shown(b"\0\0\0\0\x07{}", failed()), (Json, "{}".into()));
        assert_eq!(shown(b"\0\0\0\0\x07\x02", failed()).0, Binary);
        let header = PeekedHeader::new(b"Authorization", Some(b"hunter2"));
        assert_eq!(header.value.unwrap(), mask::MASK);
    }

    #[test]
    fn long_content_is_cut_between_characters_and_broken_json_is_explained() {
        let long = "é".repeat(100);
        let cut = PeekedBytes::new(&long.as_bytes()[..101], 200, None, 5);
        assert_eq!((&*cut.text, &*cut.about), ("éé", "text, 200 bytes; only the start is shown"));
        let broken = PeekedBytes::new(b"{\"a\":", 5, None, 100);
        assert!(broken.about.contains("not valid JSON: EOF"), "{}", broken.about);
    }

    #[test]
    fn only_stuck_partitions_are_named_and_their_commands_are_quoted() {
        let partition = |number: i32, status: &str| json!({"topic": "t", "partition": number, "committed": 7, "ageMs": 60_000, "status": status});
        let group = json!({"group": "my $group", "status": "stalled", "reason": "", "at": 0,
            "partial": false, "partitions": [partition(0, "ok"), partition(3, "stalled")]});
        let lines = stuck_partitions(&from_value(group).unwrap());
        assert!(lines[0].starts_with("Partition 3 of t is stalled at offset 7;"), "{lines:?}");
        assert_eq!(lines[3], "  weir skip 'my $group' --topic t --partition 3 --offset 7");
        assert_eq!(lines.len(), 6);
        assert_eq!(
            skip_command("-g", "-t", 0, 1),
            "weir skip --topic=-t --partition 0 --offset 1 -- -g"
        );
    }
}
