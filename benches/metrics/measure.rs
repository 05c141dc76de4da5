//! Measures the speed, CPU time and memory of one process in the business-metrics benchmark, and
//! takes the median of several runs.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::usage::Usage;

/// A run that takes longer than this is steady enough not to be repeated.
const MAX_REPEATED_RUN: Duration = Duration::from_secs(20);

/// The result of a run. Both rates count events.
#[derive(Clone)]
pub struct Figures {
    pub name: String,
    pub per_second: f64,
    pub per_cpu_second: f64,
    pub peak_mb: f64,
}

pub struct Bench {
    pub runs: u32,
    /// A profiler's command line, to which the id of the measured process is appended.
    pub attach: Option<String>,
}

impl Bench {
    /// Measures `process` for as long as `work` takes.
    pub fn time(&self, name: &str, process: u32, events: u64, work: impl FnOnce()) -> Figures {
        let _profiler = self.attach.as_ref().map(|command| Profiler::attach(command, process));
        let (usage, started) = (Usage::start(process), Instant::now());
        work();
        let (seconds, cores) = (started.elapsed().as_secs_f64(), usage.cpu_percent() / 100.0);
        let (per_second, peak_mb) = (events as f64 / seconds, usage.peak_mb());
        println!("  {name}: {seconds:.2} s, {:.2} CPU-s, {peak_mb:.0} MB", seconds * cores);
        Figures { name: name.to_owned(), per_second, per_cpu_second: per_second / cores, peak_mb }
    }

    /// Repeats a short run, and returns the median of each figure.
    pub fn repeat(&self, mut run: impl FnMut() -> Figures) -> Figures {
        let started = Instant::now();
        let mut all = vec![run()];
        if started.elapsed() < MAX_REPEATED_RUN {
            all.extend((1..self.runs).map(|_| run()));
        }
        let median = |figure: fn(&Figures) -> f64| {
            let mut values: Vec<_> = all.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
        };
        Figures {
            name: all[0].name.clone(),
            per_second: median(|run| run.per_second),
            per_cpu_second: median(|run| run.per_cpu_second),
            peak_mb: median(|run| run.peak_mb),
        }
    }
}

/// A profiler that gets SIGINT on drop, which makes `perf` write its data.
struct Profiler(Child);

impl Profiler {
    fn attach(command: &str, process: u32) -> Self {
        Self(Command::new("sh").args(["-c", &format!("exec {command} {process}")]).spawn().unwrap())
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.0.id() as i32), Signal::SIGINT).unwrap();
        self.0.wait().unwrap();
    }
}
