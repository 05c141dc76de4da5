//! The builder for a client, and the validation of its settings.

use std::env;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::consumer::spawn_consumer;
use super::error::Error;
use super::failure::HandlerError;
use super::handle::Client;
use super::letter_producer::LetterProducer;
use super::obey::Obey;
use super::outcomes::OutcomeSubscription;
use super::queue::Queue;
use super::reconciler::Reconciler;
use super::retrier::RetryHandler;
use super::supervisor::Settings;
use crate::events::{
    Input, Invalid, Labels, Outcome, Registration, Retry, UncontrolledConsumer, check_topic, limits,
};
use crate::kafka::Cluster;
use crate::text_file::read_secret_file;

/// The settings of a client, created by [`Client::builder`]. [`start`](Self::start) validates them
/// all.
#[derive(Debug)]
#[must_use]
pub struct Builder {
    service: String,
    instance: String,
    description: Option<String>,
    labels: Labels,
    version: Option<String>,
    url: Option<String>,
    port: Option<u16>,
    health_path: Option<String>,
    metrics_path: Option<String>,
    heartbeat_interval: Duration,
    dependencies: Vec<String>,
    cluster: Cluster,
    /// The properties whose values are in files.
    property_files: Vec<(String, PathBuf)>,
    prefix: String,
    obey: Obey,
    control_timeout: Duration,
    shutdown_timeout: Duration,
    queues: Vec<Queue>,
    /// The name and the group of each consumer that the service runs without this client.
    uncontrolled: Vec<(String, String)>,
    retry_handler: Option<RetryHandler>,
    retry_concurrency: u32,
    control_topic: Option<String>,
    secret_headers: Vec<String>,
    outcomes: Option<OutcomeSubscription>,
}

fn env_var(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Client {
    /// Creates the builder for an instance of `service`.
    pub fn builder(service: impl Into<String>) -> Builder {
        Builder::new(service.into())
    }
}

impl Builder {
    fn new(service: String) -> Self {
        let brokers = env_var("WEIR_BROKERS").unwrap_or_else(|| "127.0.0.1:9092".into());
        Self {
            service,
            instance: format!("{}-{}", gethostname::gethostname().display(), std::process::id()),
            description: None,
            labels: Labels::new(),
            version: None,
            url: None,
            port: None,
            health_path: None,
            metrics_path: None,
            heartbeat_interval: Duration::from_secs(5),
            dependencies: Vec::new(),
            cluster: Cluster { brokers, ..Cluster::default() },
            property_files: Vec::new(),
            prefix: env_var("WEIR_PREFIX").unwrap_or_else(|| "weir".into()),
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

    /// Sets the id of this process within the service. The default is the host name and process id.
    pub fn instance(mut self, id: impl Into<String>) -> Self {
        self.instance = id.into();
        self
    }

    /// Sets the description of the service.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.description = Some(text.into());
        self
    }

    /// Adds a label, such as `("team", "payments")`, by which Weir's config can select the service.
    pub fn label(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.labels.insert(key.as_ref().trim().into(), value.as_ref().trim().into());
        // A blank value, as from an empty variable, counts as not set.
        self.labels.retain(|_, value| !value.is_empty());
        self
    }

    /// Sets the version that this instance runs.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Sets the base URL of this instance's HTTP server. It takes precedence over
    /// [`port`](Self::port).
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// Sets the HTTP port. The URL is then built from it and the environment variable `POD_IP`.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Sets the health endpoint that Weir probes: a path under the URL, or a whole URL.
    pub fn health_path(mut self, path: impl Into<String>) -> Self {
        self.health_path = Some(path.into());
        self
    }

    /// Sets the Prometheus endpoint: a path under the URL, or a whole URL.
    pub fn metrics_path(mut self, path: impl Into<String>) -> Self {
        self.metrics_path = Some(path.into());
        self
    }

    /// Sets the time between heartbeats, from 100 ms to an hour. The default is 5 s.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.heartbeat_interval = interval;
        self
    }

    /// Adds a dependency that the service needs in order to work.
    pub fn dependency(mut self, name: impl Into<String>) -> Self {
        self.dependencies.push(name.into());
        self
    }

    /// Sets the bootstrap servers. The default is `WEIR_BROKERS`, or else `127.0.0.1:9092`.
    pub fn brokers(mut self, brokers: impl Into<String>) -> Self {
        self.cluster.brokers = brokers.into();
        self
    }

    /// Sets the prefix of Weir's topic names. The default is `WEIR_PREFIX`, or else `weir`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Sets a librdkafka property for every producer and consumer of this client. Those that talk
    /// to Weir keep their own value where a guarantee rests on it, as with `acks`.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.cluster.set(&key.into(), &value.into());
        self
    }

    /// Sets a property, such as `sasl.password`, to the text of a file, without the white space
    /// around it. [`start`](Self::start) reads the file, whose text replaces any other value.
    pub fn property_from_file(mut self, key: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.property_files.push((key.into(), path.into()));
        self
    }

    /// Sets whether the client obeys Weir. The default is [`Obey::OrRun`].
    pub fn obey(mut self, obey: Obey) -> Self {
        self.obey = obey;
        self
    }

    /// Sets how long reading the service's pauses and consumer counts from Kafka may take before
    /// the client reports a problem. The default is 15 s. The consumers wait for that state however
    /// long it takes.
    pub fn control_timeout(mut self, timeout: Duration) -> Self {
        self.control_timeout = timeout;
        self
    }

    /// Sets how long a shutdown waits for handlers and final commits. The default is 25 s.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Adds a queue.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queues.push(queue);
        self
    }

    /// Declares a consumer in `group` that the service runs without this client. The client cannot
    /// pause or scale it, so Weir reports that it keeps running when the service is paused.
    pub fn uncontrolled(mut self, name: impl Into<String>, group: impl Into<String>) -> Self {
        self.uncontrolled.push((name.into(), group.into()));
        self
    }

    /// Sets the handler for the retries of dead letters that Weir asks of this instance. Records of
    /// the client's own queues go to their queue's handler instead. To report an HTTP status, fail
    /// with a [`Failure`](super::Failure).
    ///
    /// Each attempt runs on a thread of its own, in the context of the tokio runtime. Its future is
    /// dropped at the attempt's deadline.
    pub fn on_retry(
        mut self,
        handler: impl AsyncFn(&Retry) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        self.retry_handler = Some(RetryHandler::new(handler));
        self
    }

    /// Sets how many retries this instance runs at once, from 1 to 1,000. The default is 16.
    pub fn retry_concurrency(mut self, attempts: u32) -> Self {
        self.retry_concurrency = attempts;
        self
    }

    /// Reads retry commands from the topic that the service's retry policy in Weir's config file
    /// names as `control_topic`, in place of `PREFIX.control.SERVICE`.
    pub fn control_topic(mut self, topic: impl Into<String>) -> Self {
        self.control_topic = Some(topic.into());
        self
    }

    /// Adds a header to strip from failed calls, in addition to those for authorization and
    /// cookies.
    pub fn strip_header(mut self, name: impl AsRef<str>) -> Self {
        self.secret_headers.push(name.as_ref().trim().into());
        self
    }

    /// Adds the queue `outcomes`, which passes the outcome of each of the service's dead letters to
    /// `handler`, at least once and on one of the service's instances.
    pub fn on_outcome(
        mut self,
        handler: impl AsyncFn(&Outcome) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        self.outcomes = Some(OutcomeSubscription::new(&self.service, handler));
        self
    }

    /// Starts the client on the current tokio runtime, which must have its timer enabled. It waits
    /// neither for Kafka nor for Weir.
    pub async fn start(mut self) -> Result<Client, Error> {
        for (key, path) in &self.property_files {
            let value = read_secret_file(path);
            let value = value.map_err(|error| Invalid::new(format!("{key}: {error}")))?;
            self.cluster.set(key, &value);
        }
        let mut registration = self.registration()?;
        self.check_retries()?;
        self.cluster.refuse_java_properties()?;
        let uncontrolled = self.uncontrolled_consumers().map_err(|it| it.at("uncontrolled"))?;
        let Registration { service, instance, .. } = &registration;
        let (cluster, prefix) = (&self.cluster, &self.prefix);
        let outcomes = self.outcomes.map(|outcomes| outcomes.queue(service, prefix));
        let queues = self.queues.into_iter().chain(outcomes);
        let queue_configs = queues.map(|queue| queue.resolve(service, cluster));
        let queue_configs = queue_configs.collect::<Result<Vec<_>, _>>()?;
        let letter_producer =
            LetterProducer::new(service.clone(), instance, cluster, prefix, self.secret_headers);
        registration.queues =
            queue_configs.iter().map(|queue_config| queue_config.spec()).collect();
        registration.validate()?;
        let settings = Settings {
            reconciler: Reconciler::new(
                registration.instance.clone(),
                queue_configs,
                letter_producer,
                spawn_consumer,
            ),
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
        let started = tokio::task::spawn_blocking(|| settings.start()).await;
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
        // `port` stays unset below, because it is only for instances that register over HTTP. The
        // queues and the capabilities are filled in when the client starts.
        let url = self.own_url()?;
        // Weir cannot call a bare path unless the instance has a URL.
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
            labels: self.labels.clone(),
        })
    }

    /// Returns the configured URL, or else one built from the port and `POD_IP` if both are set.
    fn own_url(&self) -> Result<Option<String>, Invalid> {
        let (None, Some(port), Some(ip)) = (&self.url, self.port, env_var("POD_IP")) else {
            return Ok(self.url.clone());
        };
        let ip: IpAddr = ip.trim().parse().map_err(|_| {
            Invalid::new(format!("POD_IP: {ip:?} is no IP address; take it from status.podIP"))
        })?;
        Ok(Some(format!("http://{}", SocketAddr::new(ip, port))))
    }
}
