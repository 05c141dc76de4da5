//! Checking a `/metrics` page with Prometheus's own linter.

use std::process::Command;

#[track_caller]
pub fn assert_promtool_accepts(page: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, page).unwrap();
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["check", "metrics"]).stdin(file.reopen().unwrap()).output();
    let output = output.expect("promtool is installed");
    assert!(output.status.success(), "{output:?}\n{page}");
}
