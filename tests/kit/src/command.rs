//! Running a command to its end, and checking its output.

use std::process::{Command, Output};

/// Runs `command`, asserts that it succeeds, and returns its standard output.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts the exit code, and that each phrase is on standard output or standard error. Returns the
/// text of both.
#[track_caller]
pub fn assert_output(output: &Output, code: i32, phrases: &[&str]) -> String {
    let text = String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
    println!("{text}");
    text
}
