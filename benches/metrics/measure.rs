//! Measures the speed, CPU time and memory of one process in the business-metrics benchmark, and
//! takes the median and the range of several runs.

use std::process::{Child, Command};
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::spread::Spread;
use crate::harness::usage::Usage;

/// The result of a run, or the `Spread` of several. Both rates count events.
pub struct Figures<T = f64> {
    pub name: String,
    pub per_second: T,
    pub per_cpu_second: T,
    pub peak_mb: T,
}

impl Figures<Spread> {
    pub fn of(runs: &[Figures]) -> Self {
        let spread = |figure: fn(&Figures) -> f64| Spread::of(runs.iter().map(figure));
        Self {
            name: runs[0].name.clone(),
            per_second: spread(|run| run.per_second),
            per_cpu_second: spread(|run| run.per_cpu_second),
            peak_mb: spread(|run| run.peak_mb),
        }
    }
}

/// Makes one run of one of the programs that are compared.
pub type Contestant<'a> = Box<dyn FnMut() -> Figures + 'a>;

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

    /// Runs the contestants in turn, again and again, so that a slow minute of the machine slows
    /// them all. Each keeps its label.
    pub fn alternate<L>(&self, contestants: Vec<(L, Contestant)>) -> Vec<(L, Figures<Spread>)> {
        let mut all = Vec::from_iter(contestants.into_iter().map(|it| (it, Vec::new())));
        for _ in 0..self.runs {
            all.iter_mut().for_each(|((_, run), results)| results.push(run()));
        }
        all.into_iter()
            .map(|((label, _), results)| (label, Figures::<Spread>::of(&results)))
            .collect()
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
