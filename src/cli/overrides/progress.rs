//! Tells the user what a command is waiting for: beside a spinner on a terminal, and otherwise in
//! lines on stderr, which a script's log keeps.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::cli::output::sanitize;

/// The shortest time before the first line, and between two lines.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Progress {
    spinner: ProgressBar,
    writes_lines: bool,
    last_line: String,
    next_line_at: Instant,
}

impl Progress {
    /// Unless `allows_lines` is set, nothing is shown where stderr is no terminal.
    pub fn start(allows_lines: bool) -> Self {
        let spinner = ProgressBar::new_spinner();
        let writes_lines = allows_lines && spinner.is_hidden();
        let next_line_at = Instant::now() + LINE_INTERVAL;
        Self { spinner, writes_lines, last_line: String::new(), next_line_at }
    }

    /// Shows what is awaited, if that is known.
    pub fn show(&mut self, detail: Option<&str>) {
        let Some(detail) = detail.map(sanitize) else { return self.spinner.tick() };
        if self.writes_lines && self.take_turn(&detail, Instant::now()) {
            writeln!(std::io::stderr(), "Waiting: {detail}").ok();
        }
        self.spinner.set_message(detail);
    }

    pub fn finish(self) {
        self.spinner.finish_and_clear();
    }

    /// Returns whether a line is due and says something new. If so, it counts as written.
    fn take_turn(&mut self, line: &str, now: Instant) -> bool {
        let is_due = now >= self.next_line_at && line != self.last_line;
        if is_due {
            (self.last_line, self.next_line_at) = (line.to_owned(), now + LINE_INTERVAL);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_gets_a_line_for_each_new_cause() {
        let mut progress = Progress::start(true);
        let start = Instant::now();
        progress.next_line_at = start + LINE_INTERVAL;
        for (seconds, line, is_written) in
            [(1, "a", false), (2, "a", true), (3, "b", false), (9, "a", false), (9, "b", true)]
        {
            let now = start + Duration::from_secs(seconds);
            assert_eq!(progress.take_turn(line, now), is_written, "{line} after {seconds} s");
        }
    }
}
