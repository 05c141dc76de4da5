//! The settings of a client, and their checks.

use std::env;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::board::Board;
use super::courier::Courier;
use super::handle::Launch;
use super::outcomes::Subscription;
use super::retries::RetryHandler;
use super::{Client, Error, HandlerError, Queue};
use crate::events::{
    Input, Invalid, Outcome, Registration, Retry, UncontrolledConsumer, check_topic, limits,
};
use crate::kafka::Cluster;

/// Whether a client obeys Weir, and what it does where Weir is not installed.
///
/// A client that obeys consumes nothing while the control topic exists and it cannot read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obey {
    /// If a broker says that the control topic does not exist, it consumes, and obeys once it does.
    #[default]
    OrRun,
    /// It consumes nothing until it has read the control state, even if Weir is not installed.
    OrHold,
    /// It registers and beats, and reads no control state. It reads retry commands only if it has
    /// a retry handler, a control topic of its own, or a queue that dead-letters.
    Never,
}

/// Describes a service; made by [`Client::builder`]. Everything is checked by
/// [`start`](Self::start).
#[derive(Debug)]
#[must_use]
pub struct Builder {
    service: String,
    instance: String,
    description: Option<String>,
    version: Option<String>,
    url: Option<String>,
    port: Option<u16>,
    health_path: Option<String>,
    metrics_path: Option<String>,
    heartbeat_interval: Duration,
    dependencies: Vec<String>,
    cluster: Cluster,
    prefix: String,
    obey: Obey,
    control_timeout: Duration,
    shutdown_timeout: Duration,
    queues: Vec<Queue>,
    /// The name and the group of each consumer that the service runs by itself.
    uncontrolled: Vec<(String, String)>,
    retry_handler: Option<RetryHandler>,
    retry_concurrency: u32,
    control_topic: Option<String>,
    secret_headers: Vec<String>,
    outcomes: Option<Subscription>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Builder {
    pub(super) fn new(service: String) -> Self {
        let brokers = variable("WEIR_BROKERS").unwrap_or_else(|| "127.0.0.1:9092".into());
        Self {
            service,
            instance: format!("{}-{}", gethostname::gethostname().display(), std::process::id()),
            description: None,
            version: None,
            url: None,
            port: None,
            health_path: None,
            metrics_path: None,
            heartbeat_interval: Duration::from_secs(5),
            dependencies: Vec::new(),
            cluster: Cluster { brokers, ..Cluster::default() },
            prefix: variable("WEIR_PREFIX").unwrap_or_else(|| "weir".into()),
            obey: Obey::default(),
            control_timeout: Duration::from_secs(15),
            shutdown_timeout: Duration::from_secs(25),
            queues: Vec::new(),
            uncontrolled: Vec::new(),
            retry_handler: None,
            retry_concurrency: 16,
            control_topic: None,
            secret_headers: Vec::new(),
            outcomes: None,
        }
    }

    /// The id of this process within the service; host name and process id unless given.
    pub fn instance(mut self, id: impl Into<String>) -> Self {
        self.instance = id.into();
        self
    }

    /// What the service does.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.description = Some(text.into());
        self
    }

    /// The version that this instance runs.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Where this instance answers HTTP. It beats [`port`](Self::port).
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// The HTTP port of an instance whose address is in the variable `POD_IP`.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// The health endpoint that Weir probes: a path under the URL, or a whole URL.
    pub fn health_path(mut self, path: impl Into<String>) -> Self {
        self.health_path = Some(path.into());
        self
    }

    /// The Prometheus endpoint: a path under the URL, or a whole URL.
    pub fn metrics_path(mut self, path: impl Into<String>) -> Self {
        self.metrics_path = Some(path.into());
        self
    }

    /// How often it beats, from 100 ms to an hour; 5 s unless given.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.heartbeat_interval = interval;
        self
    }

    /// Adds something that the service needs in order to work.
    pub fn dependency(mut self, name: impl Into<String>) -> Self {
        self.dependencies.push(name.into());
        self
    }

    /// The bootstrap servers; `WEIR_BROKERS`, or else `127.0.0.1:9092`, unless given.
    pub fn brokers(mut self, brokers: impl Into<String>) -> Self {
        self.cluster.brokers = brokers.into();
        self
    }

    /// What Weir's topic names start with; `WEIR_PREFIX`, or else `weir`, unless given.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// A librdkafka property for every producer and consumer of this client.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.cluster.properties.insert(key.into(), value.into());
        self
    }

    /// Whether it obeys; [`Obey::OrRun`] unless given.
    pub fn obey(mut self, obey: Obey) -> Self {
        self.obey = obey;
        self
    }

    /// How long reading the control state may take before the client reports that as a problem;
    /// 15 s unless given. The consumers wait for the state however long it takes.
    pub fn control_timeout(mut self, timeout: Duration) -> Self {
        self.control_timeout = timeout;
        self
    }

    /// How long a shutdown waits for handlers and last commits; 25 s unless given.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Adds a queue.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queues.push(queue);
        self
    }

    /// Declares a consumer that the service runs by itself, in `group`. The client cannot pause or
    /// scale it, so Weir says that it runs on when the service is paused.
    pub fn uncontrolled(mut self, name: impl Into<String>, group: impl Into<String>) -> Self {
        self.uncontrolled.push((name.into(), group.into()));
        self
    }

    /// Makes the attempts that Weir asks of this instance, except on the records of its queues,
    /// which go to their own handlers. To give a status, fail with a [`Failure`](super::Failure).
    ///
    /// Each runs on a thread of its own that has the context of the tokio runtime. Its future is
    /// dropped at the attempt's deadline.
    pub fn on_retry(
        mut self,
        handler: impl AsyncFn(&Retry) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        self.retry_handler = Some(RetryHandler::new(handler));
        self
    }

    /// How many attempts this instance makes at once, from 1 to 1,000; 16 unless given.
    pub fn retry_concurrency(mut self, attempts: u32) -> Self {
        self.retry_concurrency = attempts;
        self
    }

    /// Reads retry commands from the topic that the service's policy names as `control_topic`, in
    /// place of `PREFIX.control.SERVICE`.
    pub fn control_topic(mut self, topic: impl Into<String>) -> Self {
        self.control_topic = Some(topic.into());
        self
    }

    /// Adds a header to strip from failed calls, beside those for authorization and cookies.
    pub fn strip_header(mut self, name: impl AsRef<str>) -> Self {
        self.secret_headers.push(name.as_ref().trim().into());
        self
    }

    /// Adds the queue `outcomes`, which gives each ending of the service's letters to `handler`,
    /// at least once and on one of its instances.
    pub fn on_outcome(
        mut self,
        handler: impl AsyncFn(&Outcome) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        self.outcomes = Some(Subscription::new(&self.service, handler));
        self
    }

    /// Starts the client on the current tokio runtime, which needs its timer. It waits neither
    /// for Kafka nor for Weir.
    pub async fn start(self) -> Result<Client, Error> {
        let mut registration = self.registration()?;
        self.check_retries()?;
        let uncontrolled = self.uncontrolled_consumers().map_err(|it| it.at("uncontrolled"))?;
        let Registration { service, instance, .. } = &registration;
        let (cluster, prefix) = (&self.cluster, &self.prefix);
        let outcomes = self.outcomes.map(|outcomes| outcomes.queue(service, prefix));
        let queues = self.queues.into_iter().chain(outcomes);
        let plans = queues.map(|queue| queue.plan(service, cluster));
        let plans = plans.collect::<Result<Vec<_>, _>>()?;
        let courier = Courier::new(service.clone(), instance, cluster, prefix, self.secret_headers);
        registration.queues = plans.iter().map(|plan| plan.spec()).collect();
        registration.validate()?;
        let launch = Launch {
            board: Board::new(registration.instance.clone(), plans, courier),
            registration,
            uncontrolled,
            heartbeat_interval: self.heartbeat_interval,
            cluster: self.cluster,
            prefix: self.prefix,
            obey: self.obey,
            control_timeout: self.control_timeout,
            shutdown_timeout: self.shutdown_timeout,
            retry_handler: self.retry_handler,
            retry_concurrency: self.retry_concurrency,
            control_topic: self.control_topic,
        };
        // Creating a librdkafka client waits for its threads, and may read certificates.
        let started = tokio::task::spawn_blocking(|| launch.start()).await;
        started.map_err(std::io::Error::other)?
    }

    fn check_retries(&self) -> Result<(), Invalid> {
        if !(1..=1_000).contains(&self.retry_concurrency) {
            return Err(Invalid::new("retry_concurrency is from 1 to 1000"));
        }
        let topic = self.control_topic.as_deref();
        topic.map_or(Ok(()), check_topic).map_err(|invalid| invalid.at("control_topic"))
    }

    fn uncontrolled_consumers(&self) -> Result<Vec<UncontrolledConsumer>, Invalid> {
        limits::at_most("consumers", self.uncontrolled.len(), limits::QUEUES)?;
        let checked = |(name, group): &(String, String)| {
            limits::at_most("bytes in a group", group.len(), limits::TEXT_BYTES)?;
            let (kind, group) = (Some("consumer".into()), Some(group.clone()));
            Ok(UncontrolledConsumer { name: name.parse()?, kind, group })
        };
        self.uncontrolled.iter().map(checked).collect()
    }

    fn registration(&self) -> Result<Registration, Invalid> {
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if self.prefix.is_empty() || !self.prefix.chars().all(legal) {
            let cause = format!("{:?} cannot start a topic name; use a-z 0-9 . _ -", self.prefix);
            return Err(Invalid::new(cause).at("prefix"));
        }
        let at = |field| move |invalid: Invalid| invalid.at(field);
        let dependencies = self.dependencies.iter().map(|name| name.parse());
        let interval = u32::try_from(self.heartbeat_interval.as_millis()).unwrap_or(u32::MAX);
        let url = self.own_url()?;
        // Weir could not call a path that is under no URL.
        let endpoint =
            |path: &Option<String>| path.clone().filter(|p| url.is_some() || p.contains("://"));
        let (health_url, metrics_url) = (endpoint(&self.health_path), endpoint(&self.metrics_path));
        if (&health_url, &metrics_url) != (&self.health_path, &self.metrics_path) {
            tracing::warn!("Weir cannot probe this instance: set its url, or its port and POD_IP");
        }
        Ok(Registration {
            service: self.service.parse().map_err(at("service"))?,
            instance: self.instance.parse().map_err(at("instance"))?,
            description: self.description.clone(),
            version: self.version.clone(),
            url,
            port: None,
            health_url,
            metrics_url,
            heartbeat_interval_ms: Some(interval),
            dependencies: dependencies.collect::<Result<_, _>>().map_err(at("dependency"))?,
            queues: Vec::new(),
            capabilities: Vec::new(),
        })
    }

    fn own_url(&self) -> Result<Option<String>, Invalid> {
        let (None, Some(port), Some(ip)) = (&self.url, self.port, variable("POD_IP")) else {
            return Ok(self.url.clone());
        };
        let ip: IpAddr = ip.trim().parse().map_err(|_| {
            Invalid::new(format!("POD_IP: {ip:?} is no IP address; take it from status.podIP"))
        })?;
        Ok(Some(format!("http://{}", SocketAddr::new(ip, port))))
    }
}
