//! A process's CPU time, memory, threads, sockets and wake-ups, from Linux's `/proc`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// `USER_HZ`, the unit of the times in `/proc/PID/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Watches one process, all its threads included.
pub struct Usage {
    process: u32,
    started: Instant,
    cpu_before: Duration,
}

impl Usage {
    pub fn start(process: u32) -> Self {
        Self { process, started: Instant::now(), cpu_before: cpu_time(process) }
    }

    /// Returns the user and system time since the start, in percent of one core.
    pub fn cpu_percent(&self) -> f64 {
        100.0 * (cpu_time(self.process) - self.cpu_before).div_duration_f64(self.started.elapsed())
    }

    /// Returns the resident memory, in millions of bytes.
    pub fn resident_mb(&self) -> f64 {
        self.megabytes("VmRSS:")
    }

    /// Returns the peak resident memory since the process began.
    pub fn peak_mb(&self) -> f64 {
        self.megabytes("VmHWM:")
    }

    pub fn threads(&self) -> usize {
        entries(self.process, "task").count()
    }

    pub fn sockets(&self) -> usize {
        let files = entries(self.process, "fd").filter_map(|link| link.read_link().ok());
        files.filter(|file| file.to_string_lossy().starts_with("socket:")).count()
    }

    fn megabytes(&self, key: &str) -> f64 {
        let status = read(self.process, "status");
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    }
}

/// Counts how often the threads of one process go to sleep, and so how often they wake.
pub struct WakeUps {
    process: u32,
    started: Instant,
    before: BTreeMap<PathBuf, u64>,
}

impl WakeUps {
    pub fn start(process: u32) -> Self {
        Self { process, started: Instant::now(), before: voluntary_switches(process) }
    }

    /// Returns the rate since the start. It leaves out the threads that have ended.
    pub fn per_second(&self) -> f64 {
        let now = voluntary_switches(self.process);
        let added = now.iter().map(|(thread, count)| count - self.before.get(thread).unwrap_or(&0));
        added.sum::<u64>() as f64 / self.started.elapsed().as_secs_f64()
    }
}

fn voluntary_switches(process: u32) -> BTreeMap<PathBuf, u64> {
    let of_thread = |thread: PathBuf| -> Option<(PathBuf, u64)> {
        let status = std::fs::read_to_string(thread.join("status")).ok()?;
        let count =
            status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
        Some((thread, count.trim().parse().unwrap()))
    };
    entries(process, "task").filter_map(of_thread).collect()
}

fn entries(process: u32, directory: &str) -> impl Iterator<Item = PathBuf> {
    let all = std::fs::read_dir(format!("/proc/{process}/{directory}")).unwrap();
    all.flatten().map(|entry| entry.path())
}

fn cpu_time(process: u32) -> Duration {
    let stat = read(process, "stat");
    // The name before the bracket may hold spaces. `utime` and `stime` are fields 14 and 15.
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let ticks: f64 = fields.skip(11).take(2).map(|field| field.parse::<f64>().unwrap()).sum();
    Duration::from_secs_f64(ticks / TICKS_PER_SECOND)
}

fn read(process: u32, file: &str) -> String {
    let path = format!("/proc/{process}/{file}");
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}
