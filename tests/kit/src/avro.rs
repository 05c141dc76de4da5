//! Avro as Confluent's Python client writes and reads it, against the stack's registry.

use std::io::{Seek, Write};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::ROOT;

/// A program of the virtual environment that `dev/setup` makes.
pub fn python_program(name: &str) -> String {
    static VENV: LazyLock<String> =
        LazyLock::new(|| run(Command::new(format!("{ROOT}/dev/setup")).arg("python")));
    format!("{}/bin/{name}", VENV.trim())
}

pub fn registry_url() -> String {
    let url = std::env::var("WEIR_SCHEMA_REGISTRY_URL");
    url.expect("no registry: run `dev/stack up --registry && eval \"$(dev/stack env)\"`")
}

/// The text of `schemas/NAME.avsc`.
pub fn schema(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/schemas/{name}.avsc")).unwrap()
}

/// Registers `schema` as `TOPIC-value` and gives a framed record for each event.
pub fn serialize(topic: &str, schema: &str, events: &[Value]) -> Vec<Vec<u8>> {
    let lines = events.iter().map(Value::to_string);
    let records = script(&["write", &registry_url(), topic, schema], lines);
    let byte = |hex: &[u8]| u8::from_str_radix(str::from_utf8(hex).unwrap(), 16).unwrap();
    records.lines().map(|line| line.as_bytes().chunks(2).map(byte).collect()).collect()
}

/// The event in each framed record, with times as epoch milliseconds and absent fields as `null`.
pub fn deserialize(topic: &str, records: &[Vec<u8>]) -> Vec<Value> {
    let lines = records.iter().map(|record| record.iter().map(|b| format!("{b:02x}")).collect());
    let events = script(&["read", &registry_url(), topic], lines);
    events.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn script(arguments: &[&str], lines: impl Iterator<Item = String>) -> String {
    python("avro.py", arguments, lines)
}

/// Runs a script of this folder on some lines.
pub fn python(script: &str, arguments: &[&str], lines: impl Iterator<Item = String>) -> String {
    let mut input = tempfile::tempfile().unwrap();
    for line in lines {
        writeln!(input, "{line}").unwrap();
    }
    input.rewind().unwrap();
    let script = format!("{ROOT}/tests/kit/scripts/{script}");
    // Isolated, or an `import avro` in a library would find the script itself.
    run(Command::new(python_program("python"))
        .args(["-I", "-X", "utf8", &script])
        .args(arguments)
        .stdin(input))
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
