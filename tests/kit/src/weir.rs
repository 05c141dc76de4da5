//! Runs the real `weir` program for a test, and observes it through its API, its log and its
//! topics.

use std::ffi::OsString;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::producer::FutureRecord;
use reqwest::Method;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::command::assert_output;
use crate::files::temp_file;
use crate::json::includes;
use crate::kafka::{self, Sender, Tail};
use crate::process::{Process, free_port};
use crate::{TIMEOUT, now_ms, rest, stack_variable, unique};

/// Returns Cargo's output folder, such as `target/debug`. A test runs from `deps` within it.
fn build_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// `WEIR_TEST_PROGRAM` selects another build, to see that a new test fails without its fix.
fn program_under_test() -> PathBuf {
    std::env::var_os("WEIR_TEST_PROGRAM").map_or_else(|| build_folder().join("weir"), PathBuf::from)
}

/// An HTTP client without a connection pool. Each call has its own runtime, which a pooled
/// connection would outlive.
pub static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.timeout(TIMEOUT).build().unwrap()
});

/// The settings for starting a node. Nodes from clones of one setup share a prefix, so they form
/// one installation.
#[derive(Clone)]
pub struct Setup {
    pub prefix: String,
    program: PathBuf,
    brokers: String,
    redis_url: String,
    variables: Vec<(String, OsString)>,
    config: Option<String>,
    args: Vec<String>,
    sender: Arc<Sender>,
}

impl Setup {
    /// Creates a setup with a unique prefix on the servers of `dev/stack`, and no config file.
    pub fn new() -> Self {
        Self {
            prefix: unique("stack"),
            program: program_under_test(),
            brokers: kafka::brokers(),
            redis_url: stack_variable("WEIR_REDIS_URL"),
            variables: Vec::new(),
            config: None,
            args: Vec::new(),
            sender: Arc::new(Sender::new()),
        }
    }

    pub fn config(self, toml: &str) -> Self {
        Self { config: Some(toml.to_owned()), ..self }
    }

    pub fn brokers(self, brokers: String) -> Self {
        Self { brokers, ..self }
    }

    /// Like [`brokers`](Self::brokers), but the test's own records go to those brokers too.
    pub fn own_cluster(self, brokers: &str) -> Self {
        Self { brokers: brokers.into(), sender: Arc::new(Sender::to(brokers)), ..self }
    }

    pub fn redis_port(self, port: u16) -> Self {
        Self { redis_url: format!("redis://127.0.0.1:{port}"), ..self }
    }

    /// Uses a Redis under TLS, whose certificate is signed by the CA in `ca_file`.
    pub fn secured_redis(self, redis_url: String, ca_file: &Path) -> Self {
        Self { redis_url, ..self }.env("SSL_CERT_FILE", ca_file)
    }

    /// Sets an environment variable for `weir run`.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Runs another program that calls `weir::main_with`.
    pub fn program(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    /// Adds arguments to `weir run`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Makes Kafka evict a dead node after 3 s, for tests that wait for a takeover.
    pub fn short_sessions(self) -> Self {
        self.args(&["-X", "session.timeout.ms=3000", "-X", "heartbeat.interval.ms=300"])
    }

    /// Starts a node and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Weir {
        let weir = self.spawn();
        weir.expect_code("/readyz", 200);
        weir
    }

    /// Starts a node with its own port and config file, and does not wait for it.
    pub fn spawn(&self) -> Weir {
        let (port, file) = (free_port(), NamedTempFile::new().unwrap());
        std::fs::write(&file, self.config.as_deref().unwrap_or_default()).unwrap();
        Weir { process: self.run(port, file.path()), setup: self.clone(), port, file }
    }

    fn run(&self, port: u16, file: &Path) -> Process {
        let mut command = Command::new(&self.program);
        command.args(["run", "--prefix", &self.prefix, "--brokers", &self.brokers]);
        command.args(["--redis-url", &self.redis_url, "--listen", &format!("127.0.0.1:{port}")]);
        // The broker is shared, so a node watches only the groups that its test names.
        command.env("WEIR_DEFAULT_GROUPS", "").envs(self.variables.clone());
        if self.config.is_some() {
            command.arg("--config").arg(file);
        }
        Process::spawn(command.args(&self.args))
    }

    /// Returns the prefixed name of a topic such as `control`.
    pub fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub fn tail(&self, name: &str) -> Tail {
        Tail::new(&self.topic(name))
    }

    /// Returns a producer that is already connected.
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Produces an event with no key, straight to Kafka.
    pub fn send(&self, topic: &str, event: Value) {
        self.sender.send(&self.topic(topic), event.to_string());
    }

    /// Produces an event to one partition, and does not wait for the broker's answer. An event
    /// with an `instance` has that as its key.
    pub fn send_without_waiting(&self, topic: &str, partition: i32, event: &Value) {
        let (topic, value) = (self.topic(topic), event.to_string());
        let record = FutureRecord::to(&topic).partition(partition).payload(&value);
        let record = FutureRecord { key: event["instance"].as_str(), ..record };
        drop(self.sender.0.send_result(record).unwrap());
    }

    /// Produces each event as a record of its own.
    pub fn send_all(&self, topic: &str, events: impl IntoIterator<Item = Value>) {
        let (topic, mut events) = (self.topic(topic), events.into_iter().peekable());
        while events.peek().is_some() {
            let values: Vec<_> =
                events.by_ref().take(10_000).map(|event| event.to_string()).collect();
            let records = values.iter().map(|it| FutureRecord::to(&topic).payload(it.as_bytes()));
            self.sender.send_all(records);
        }
    }
}

/// A running node. It dereferences to its [`Process`], for signals and the log.
pub struct Weir {
    process: Process,
    pub setup: Setup,
    port: u16,
    file: NamedTempFile,
}

#[derive(Debug)]
pub struct Response {
    /// The HTTP status, or 0 if the request failed.
    pub code: u16,
    pub text: String,
}

impl Response {
    /// Parses the body, or returns `null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

impl Weir {
    /// Restarts the node with the same port and file. A node that still runs is killed first.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = self.setup.run(self.port, self.file.path());
        self.expect_code("/readyz", 200);
    }

    /// Replaces the node's config file, and sends SIGHUP.
    pub fn reload(&self, toml: &str) {
        std::fs::write(&self.file, toml).unwrap();
        self.signal(nix::sys::signal::Signal::SIGHUP);
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Runs a command such as `weir status` against this node.
    pub fn cli(&self, args: &[&str]) -> Output {
        program(args).env("WEIR_URL", self.url()).output().unwrap()
    }

    /// Runs a command line whose arguments contain no spaces.
    pub fn cli_line(&self, line: &str) -> Output {
        self.cli(&Vec::from_iter(line.split(' ')))
    }

    /// Runs a command line with `--json`, asserts that it succeeds, and parses its output.
    #[track_caller]
    pub fn cli_json(&self, line: &str) -> Value {
        let output = self.cli_line(&format!("{line} --json"));
        serde_json::from_str(&assert_output(&output, 0, &[])).unwrap()
    }

    pub fn get(&self, path: &str) -> Response {
        self.call(Method::GET, path, String::new())
    }

    /// Posts to `/api/v1/{topic}`.
    pub fn post(&self, topic: &str, body: impl ToString) -> Response {
        self.call(Method::POST, &format!("/api/v1/{topic}"), body.to_string())
    }

    fn call(&self, method: Method, path: &str, body: String) -> Response {
        let response: reqwest::Result<_> = kafka::block_on(async {
            let response = HTTP.request(method, self.url() + path).body(body).send().await?;
            Ok(Response { code: response.status().as_u16(), text: response.text().await? })
        });
        response.unwrap_or_else(|error| Response { code: 0, text: format!("{error:?}") })
    }

    /// Polls `path` until the response satisfies `check`. On timeout, it panics with the last one.
    #[track_caller]
    pub fn until(&self, path: &str, what: &str, check: impl Fn(&Response) -> bool) -> Response {
        let started = Instant::now();
        loop {
            let response = self.get(path);
            if check(&response) {
                return response;
            }
            let Response { code, text } = response;
            assert!(
                started.elapsed() < TIMEOUT,
                "{path} never returned {what}, but {code}: {text}"
            );
            rest(started);
        }
    }

    #[track_caller]
    pub fn expect_code(&self, path: &str, code: u16) -> Response {
        self.until(path, &code.to_string(), |response| response.code == code)
    }

    /// Waits for a JSON body that [`includes`] the pattern.
    #[track_caller]
    pub fn expect(&self, path: &str, pattern: Value) -> Value {
        let check =
            |response: &Response| response.code == 200 && includes(&response.json(), &pattern);
        self.until(path, &pattern.to_string(), check).json()
    }

    #[track_caller]
    pub fn expect_service(&self, name: &str, pattern: Value) -> Value {
        let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
        self.expect(&format!("/api/v1/services/{name}"), pattern)
    }

    /// Waits for a line of `/metrics`, and returns the whole page.
    #[track_caller]
    pub fn expect_metric(&self, line: &str) -> String {
        self.until("/metrics", line, |page| page.text.lines().any(|one| one == line)).text
    }

    /// Waits until Weir's watermark, the time up to which it has read every input, is `time` past
    /// the present. Use it in place of a sleep to show that something does not happen: Weir has
    /// then applied every input up to that time.
    #[track_caller]
    pub fn wait_for_watermark(&self, time: Duration) {
        let end = now_ms() + time.as_millis() as i64;
        self.until("/api/v1/status", "a later watermark", |status| {
            status.json()["progress"].as_i64() >= Some(end)
        });
    }
}

impl Deref for Weir {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Weir {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// Builds the command `weir ARGS`.
pub fn program(args: &[&str]) -> Command {
    let mut command = Command::new(program_under_test());
    command.args(args);
    command
}

/// Returns the path of an example. `cargo test` builds them all, unless it is given a target.
pub fn example(name: &str) -> PathBuf {
    let path = build_folder().join("examples").join(name);
    assert!(path.exists(), "{} is not built: run `cargo test` without --test", path.display());
    path
}

/// Runs `weir ARGS FILE`, where the file has the text `toml`.
pub fn run_with_file(args: &[&str], toml: &str) -> Output {
    let file = temp_file(toml);
    program(args).arg(file.path()).output().unwrap()
}

/// Runs `weir backtest`, which replays the setup's recorded inputs with `toml` as the config file.
pub fn backtest(setup: &Setup, args: &[&str], toml: &str) -> Output {
    let connection = ["--brokers", &kafka::brokers(), "--prefix", &setup.prefix, "--config"];
    run_with_file(&[&["backtest"], args, &connection].concat(), toml)
}
