//! Keeps a load going in the background.

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Repeats some work on a thread of its own, until it is dropped.
pub struct EverySecond(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl EverySecond {
    pub fn start(mut work: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut rest = Duration::ZERO;
            while stopped.recv_timeout(rest) == Err(mpsc::RecvTimeoutError::Timeout) {
                let started = Instant::now();
                work();
                rest = Duration::from_secs(1).saturating_sub(started.elapsed());
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for EverySecond {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        assert!(thread.join().is_ok() || std::thread::panicking(), "the repeated work failed");
    }
}
