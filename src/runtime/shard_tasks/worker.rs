//! A thread that makes blocking calls to Kafka, one request at a time. It serves a *shard*, the
//! event loop of one partition, which must not block.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// The shard's end of the thread. The thread ends once this is dropped and its request is done.
pub struct Worker<Request, Answer> {
    name: String,
    /// The thread's work, until the first request starts it.
    unstarted: Option<Box<dyn FnOnce() + Send>>,
    requests: Sender<Request>,
    /// `None` follows the last answer to a request.
    answers: Receiver<Option<Answer>>,
    busy_since: Option<Instant>,
}

/// The thread's end of a [`Worker`], which receives requests and sends answers.
pub struct Inbox<Request, Answer> {
    requests: Receiver<Request>,
    answers: Sender<Option<Answer>>,
}

pub enum WorkerStatus {
    /// The worker can take a request.
    Idle,
    /// The worker has been on its request for this long.
    Busy(Duration),
    /// The last answer has just been handed over. The shard should use the answers before it asks
    /// again.
    Finished,
}

impl<Request: Send + 'static, Answer: Send + 'static> Worker<Request, Answer> {
    pub fn new(name: String, run: impl FnOnce(Inbox<Request, Answer>) + Send + 'static) -> Self {
        let ((requests, received), (sent, answers)) = (channel(), channel());
        let inbox = Inbox { requests: received, answers: sent };
        let unstarted: Box<dyn FnOnce() + Send> = Box::new(move || run(inbox));
        Self { name, unstarted: Some(unstarted), requests, answers, busy_since: None }
    }

    /// Starts a request. The worker must be idle.
    pub fn request(&mut self, request: Request) {
        if let Some(run) = self.unstarted.take() {
            std::thread::Builder::new().name(self.name.clone()).spawn(run).ok();
        }
        // If the thread has ended or could not start, the next `poll` reports that.
        self.requests.send(request).ok();
        self.busy_since = Some(Instant::now());
    }

    /// Gives `take` the answers that have come, without waiting for more.
    pub fn poll(&mut self, mut take: impl FnMut(Answer)) -> Result<WorkerStatus> {
        let Some(since) = self.busy_since else { return Ok(WorkerStatus::Idle) };
        loop {
            match self.answers.try_recv() {
                Ok(Some(answer)) => take(answer),
                Ok(None) => {
                    self.busy_since = None;
                    return Ok(WorkerStatus::Finished);
                }
                Err(TryRecvError::Empty) => return Ok(WorkerStatus::Busy(since.elapsed())),
                Err(TryRecvError::Disconnected) => bail!("the {} thread has ended", self.name),
            }
        }
    }
}

impl<Request, Answer> Inbox<Request, Answer> {
    /// Calls `handle` for each request until the shard is gone. The function that `handle` is given
    /// sends one answer, and returns whether the shard is still there.
    pub fn serve(self, mut handle: impl FnMut(Request, &dyn Fn(Answer) -> bool)) {
        for request in &self.requests {
            handle(request, &|answer| self.answers.send(Some(answer)).is_ok());
            self.answers.send(None).ok();
        }
    }
}
