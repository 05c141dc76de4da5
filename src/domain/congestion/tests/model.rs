//! A seeded model of three services that share a dependency, under the real meter and controller.
//! Each consumer makes one call at a time. Heartbeats come every 5 s, or every second under a
//! limit, and a new limit takes effect after a delay.

use std::collections::VecDeque;

use crate::domain::congestion::{Caller, Controller, Counters, Evidence, Meter};
use crate::domain::delivery::digest;
use crate::events::Millis;

const STEP: Millis = 20;
const STEP_SECONDS: f64 = STEP as f64 / 1e3;
const SERVICES: usize = 3;

/// What the dependency does when it gets more calls than it can serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Calls queue. Callers give up after four times the usual latency, and the work is still done.
    Timeouts,
    /// Calls get in each other's way, so that throughput falls as more of them run.
    Thrashing,
    /// The excess is refused at once, as with HTTP 429.
    Refusals,
}

pub struct Model {
    shape: Shape,
    /// The calls per second that the dependency can serve, and that the services want to make.
    pub capacity: f64,
    pub demand: f64,
    /// The time of a call that does not queue.
    pub latency: Millis,
    /// For each service, every how many calls one fails whatever the load is.
    pub fails_every: [Option<u64>; SERVICES],
    pub evidence: Evidence,
    pub is_silent: bool,
    pub controller: Controller,
    pub highest_limit_seen: Option<f64>,
    pub now: Millis,
    meter: Meter,
    seed: u64,
    free_consumers: u64,
    /// The limit that the consumers follow, and the one on its way to them.
    rate: Option<f64>,
    next_rate: Option<(Millis, Option<f64>)>,
    tokens: f64,
    /// The calls that the dependency may still serve in this step.
    credit: f64,
    /// When each queued call began, and how many more are queued whose callers have given up.
    queue: VecDeque<Millis>,
    abandoned: f64,
    /// When each served call is answered, and when it began.
    answers: VecDeque<(Millis, Millis)>,
    counters: [Counters; SERVICES],
    next_heartbeat: [Millis; SERVICES],
}

impl Model {
    /// Returns a model that has run for 20 s at 40% of its capacity.
    pub fn new(shape: Shape, capacity: f64, seed: u64) -> Self {
        let latency = ((5_000.0 / capacity) as Millis / STEP * STEP).max(60);
        let mut model = Self {
            shape,
            capacity,
            demand: capacity * 0.4,
            latency,
            fails_every: [None; SERVICES],
            evidence: Evidence::default(),
            is_silent: false,
            controller: Controller::default(),
            highest_limit_seen: None,
            now: 0,
            meter: Meter::default(),
            seed: digest(&[&seed.to_be_bytes()])[0],
            free_consumers: (capacity * latency as f64 / 1e3 * 8.0) as u64,
            rate: None,
            next_rate: None,
            tokens: 0.0,
            credit: 0.0,
            queue: VecDeque::new(),
            abandoned: 0.0,
            answers: VecDeque::new(),
            counters: [Counters { busy_ms: Some(0.0), is_prompt: true, ..Counters::default() };
                SERVICES],
            next_heartbeat: [0; SERVICES],
        };
        model.next_heartbeat = [(); SERVICES].map(|()| (model.random() * 5e3) as Millis);
        model.run(20);
        model
    }

    /// Replaces the meter and the controller, as if `auto` had just been configured.
    pub fn forget(&mut self) {
        (self.meter, self.controller, self.is_silent) = Default::default();
    }

    /// Returns a number from 0 to 1.
    fn random(&mut self) -> f64 {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.seed >> 40) as f64 / (1u64 << 24) as f64
    }

    /// Lets time pass, and returns how many calls have succeeded in it.
    pub fn run(&mut self, seconds: Millis) -> f64 {
        let succeeded = |model: &Self| model.counters.iter().map(|it| it.succeeded).sum::<u64>();
        let before = succeeded(self);
        for _ in 0..seconds * 1_000 / STEP {
            self.now += STEP;
            self.start_calls();
            self.serve();
            self.control();
        }
        (succeeded(self) - before) as f64
    }

    fn start_calls(&mut self) {
        let rate = self.rate.unwrap_or(1e9).min(self.demand);
        let burst = rate * if self.rate.is_some() { 0.3 } else { STEP_SECONDS };
        self.tokens = (self.tokens + rate * STEP_SECONDS).min(burst + 1.0);
        let count = self.free_consumers.min(self.tokens as u64);
        self.tokens -= count as f64;
        self.free_consumers -= count;
        self.queue.extend((0..count).map(|_| self.now));
    }

    fn serve(&mut self) {
        let (now, latency) = (self.now, self.latency);
        let rate = match self.shape {
            // This is Gunther's law of scalability, whose peak is at twice the usual latency.
            Shape::Thrashing => {
                let (running, seconds) = (self.queue.len() as f64, latency as f64 / 1e3);
                running / seconds / (1.0 + (running / (2.0 * self.capacity * seconds)).powi(2))
            }
            _ => self.capacity,
        };
        self.credit += rate * STEP_SECONDS * (0.5 + self.random());
        while self.shape == Shape::Timeouts
            && self.queue.pop_front_if(|began| now - *began > 4 * latency).is_some()
        {
            self.abandoned = (self.abandoned + 1.0).min(self.capacity);
            self.end_call(false, 5 * latency);
        }
        let wasted = self.abandoned.min(self.credit);
        (self.abandoned, self.credit) = (self.abandoned - wasted, self.credit - wasted);
        while self.credit >= 1.0
            && let Some(began) = self.queue.pop_front()
        {
            self.credit -= 1.0;
            let rest = if self.shape == Shape::Thrashing { STEP } else { latency };
            self.answers.push_back((now + rest, began));
        }
        while self.shape == Shape::Refusals && self.queue.pop_front().is_some() {
            self.end_call(false, 5);
        }
        let saved = if self.shape == Shape::Refusals { self.capacity * 0.2 } else { 1.0 };
        self.credit = self.credit.min(saved);
        while let Some((_, began)) = self.answers.pop_front_if(|(at, _)| *at <= now) {
            self.end_call(true, now - began);
        }
    }

    fn end_call(&mut self, is_served: bool, took: Millis) {
        let (service, jitter) = ((self.random() * SERVICES as f64) as usize, 0.5 + self.random());
        let counters = &mut self.counters[service];
        let number = counters.succeeded + counters.failed;
        match is_served && self.fails_every[service].is_none_or(|nth| !number.is_multiple_of(nth)) {
            true => counters.succeeded += 1,
            false => counters.failed += 1,
        }
        *counters.busy_ms.get_or_insert(0.0) += took as f64 * jitter;
        self.free_consumers += 1;
    }

    fn control(&mut self) {
        let (now, limit) = (self.now, self.controller.limit());
        // A client confirms a control record at once.
        if let Some((_, rate)) = self.next_rate.take_if(|(at, _)| *at <= now) {
            (self.rate, self.next_heartbeat) = (rate, [now; SERVICES]);
        }
        for service in 0..SERVICES {
            if self.next_heartbeat[service] <= now {
                self.next_heartbeat[service] = now + self.rate.map_or(5_000, |_| 1_000);
                let name = format!("service-{service}").parse().unwrap();
                let counters = (None, Counters { at: now, ..self.counters[service] });
                let heard = Vec::from_iter((!self.is_silent).then_some(counters));
                self.meter.record(
                    &Caller::Queue(name, "q".parse().unwrap()),
                    heard,
                    limit.is_some(),
                );
            }
        }
        if now % 500 == 0 {
            let overloaded_at = self.evidence.overloaded_at.map(|_| now);
            self.controller.advance(
                &mut self.meter,
                Evidence { overloaded_at, ..self.evidence },
                now,
            );
            let new = self.controller.limit();
            if new != limit {
                self.next_rate = Some((now + 100 + (self.random() * 200.0) as Millis, new));
                self.highest_limit_seen =
                    self.highest_limit_seen.into_iter().chain(new).reduce(f64::max);
            }
        }
    }
}
