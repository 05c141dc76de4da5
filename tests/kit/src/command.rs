//! Running a command to its end, and checking its output.

use std::process::{Command, Output};
use std::time::Instant;

use crate::{TIMEOUT, rest};

/// Runs `command`, asserts that it succeeds, and returns its standard output.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn text_of(output: &Output) -> String {
    String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap()
}

/// Asserts the exit code, and that each phrase is on standard output or standard error. Returns the
/// text of both.
#[track_caller]
pub fn assert_output(output: &Output, code: i32, phrases: &[&str]) -> String {
    let text = text_of(output);
    assert_eq!(output.status.code(), Some(code), "{text}");
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
    println!("{text}");
    text
}

/// Repeats a command that only reads until its output passes [`assert_output`]. Weir updates each
/// of its views on its own, so one may not yet show what a test has seen in another.
#[track_caller]
pub fn expect_output(run: impl Fn() -> Output, code: i32, phrases: &[&str]) -> String {
    let started = Instant::now();
    loop {
        let output = run();
        let text = text_of(&output);
        let has_phrases = phrases.iter().all(|phrase| text.contains(phrase));
        if (output.status.code() == Some(code) && has_phrases) || started.elapsed() >= TIMEOUT {
            return assert_output(&output, code, phrases);
        }
        rest(started);
    }
}
