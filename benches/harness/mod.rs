//! What the benchmarks share: services to control, and ways to measure them.

pub mod cleanup;
pub mod commits;
pub mod latency;
pub mod overrides;
pub mod repeat;
pub mod service;
pub mod spread;
pub mod usage;

/// Reads a count from the environment, for a shorter or a longer run.
pub fn setting(variable: &str, default: u32) -> u32 {
    let Ok(text) = std::env::var(variable) else { return default };
    let count = text.parse().ok().filter(|count| *count > 0);
    count.unwrap_or_else(|| panic!("{variable} is {text:?}: give a whole number above zero"))
}

/// Formats whether a target is met.
pub fn yes_or_no(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "NO" }
}
