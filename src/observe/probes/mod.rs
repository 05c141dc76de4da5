//! The prober. It calls health URLs, metrics URLs and external systems, each in its own task.

mod check;
mod context;
mod health;
mod health_page;
mod http;
mod kafka;
mod limiter;
mod outcome;
mod postgres;
mod prometheus;
mod redis;
mod scheduler;
#[cfg(test)]
mod tests;

pub use scheduler::run;
