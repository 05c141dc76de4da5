//! The `weir` program.

fn main() -> std::process::ExitCode {
    weir::main_with(Vec::new())
}
