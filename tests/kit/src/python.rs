//! Running Python programs from the virtual environment that `dev/setup` creates.

use std::io::{Seek, Write};
use std::process::Command;
use std::sync::LazyLock;

use crate::ROOT;
use crate::command::stdout_of;

/// Returns the path of a program in the virtual environment.
pub fn venv_program(name: &str) -> String {
    static VENV: LazyLock<String> =
        LazyLock::new(|| stdout_of(Command::new(format!("{ROOT}/dev/setup")).arg("python")));
    format!("{}/bin/{name}", VENV.trim())
}

/// Runs a script from `tests/kit/scripts` with `lines` as its input, and returns its output.
pub fn run_script(script: &str, arguments: &[&str], lines: impl Iterator<Item = String>) -> String {
    let mut input = tempfile::tempfile().unwrap();
    for line in lines {
        writeln!(input, "{line}").unwrap();
    }
    input.rewind().unwrap();
    let script = format!("{ROOT}/tests/kit/scripts/{script}");
    // Without `-I`, an `import avro` in a library would find the script `avro.py`.
    stdout_of(
        Command::new(venv_program("python"))
            .args(["-I", "-X", "utf8", &script])
            .args(arguments)
            .stdin(input),
    )
}
