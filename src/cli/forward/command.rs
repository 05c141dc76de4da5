//! The flags of `weir forward`, and the Rust client that it builds from them and runs until a
//! signal. The *target* is the URL to which it POSTs each record.

use std::sync::Arc;

use anyhow::Result;
use reqwest::header::HeaderValue;
use tokio::signal::unix::{SignalKind, signal};

use super::forwarder::Forwarder;
use super::target::Target;
use crate::cli::connection::{Connection, Resolved};
use crate::cli::exit::Exit;
use crate::cli::logging::{self, LogFlags};
use crate::client::{Builder, Client, Queue};
use crate::domain::delivery::LetterSettings;
use crate::domain::fleet::policy::Policy;
use crate::events::{DependencyName, DependencyStatus, Span};
use crate::kafka::Cluster;
use crate::runtime::limit_retained_memory;

/// These keep a consumer's prefetch to about a megabyte. librdkafka's own limit is 64 MB, and it
/// would give one partition a megabyte of calls before the next gets its turn.
///
/// So small a prefetch runs dry while a fetch waits on idle partitions, hence the short wait.
const PREFETCH: [(&str, &str); 5] = [
    ("fetch.wait.max.ms", "100"),
    ("queued.min.messages", "1000"),
    ("queued.max.messages.kbytes", "1024"),
    ("fetch.max.bytes", "262144"),
    ("max.partition.fetch.bytes", "65536"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The name of the service
    #[arg(long)]
    service: String,
    /// The name of the queue, which Weir pauses, scales and throttles as a whole
    #[arg(long)]
    queue: String,
    /// A topic to consume; may be repeated
    #[arg(long, required = true, value_delimiter = ',')]
    topic: Vec<String>,
    /// The URL to POST each record to
    #[arg(long, env = "WEIR_FORWARD_TO", hide_env_values = true, value_name = "URL")]
    to: String,
    /// A header for every call; may be repeated. The variable takes one on each line
    #[arg(short = 'H', long, env = "WEIR_FORWARD_HEADERS", hide_env_values = true)]
    #[arg(value_name = "NAME:VALUE")]
    header: Vec<String>,
    /// The Content-Type of a record that names none [default: application/json for a JSON object or
    /// array, and otherwise application/octet-stream]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// The consumer group [default: SERVICE.QUEUE]
    #[arg(long)]
    group: Option<String>,
    /// How many consumers to run while Weir does not scale the queue. Each makes one call at a time
    #[arg(long, default_value_t = 1, value_name = "COUNT")]
    consumers: u32,
    /// The limit for one call, up to 1h
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    timeout: Span,
    /// The wait after a record's first failure, which doubles with each further one
    #[arg(long, default_value = "100ms", value_name = "DURATION")]
    backoff: Span,
    /// The longest wait, unless a Retry-After asks for more
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    max_backoff: Span,
    /// Hand a record to Weir as a dead letter after this many failures, not counting those of an
    /// outage [default: never]
    #[arg(long, value_name = "TRIES", value_parser = clap::value_parser!(u32).range(1..))]
    dead_letter_after: Option<u32>,
    /// A path on the target's host, or a whole URL, that answers a GET with 2xx while the service
    /// is healthy [default: judge by the calls]
    #[arg(long, value_name = "URL")]
    health_url: Option<String>,
    /// The name of the dependency as which Weir shows the target's health [default: handler]
    #[arg(long, value_name = "NAME")]
    dependency: Option<DependencyName>,
    /// The id of this process within the service [default: HOST-PID-QUEUE]
    #[arg(long)]
    instance: Option<String>,
    /// The version of the service, from which Weir tells deploys
    #[arg(long, value_name = "VERSION")]
    service_version: Option<String>,
    /// A label by which Weir's config can select the service; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// The time between heartbeats, and between checks of the target's health
    #[arg(long, default_value = "5s", value_name = "DURATION")]
    heartbeat_interval: Span,
    /// How long reading the service's pauses may take before that is reported as a problem
    #[arg(long, default_value = "15s", value_name = "DURATION")]
    control_timeout: Span,
    /// How long a shutdown waits for the calls that are under way
    #[arg(long, default_value = "25s", value_name = "DURATION")]
    shutdown_timeout: Span,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    log: LogFlags,
}

impl Args {
    fn dependency(&self) -> &str {
        self.dependency.as_deref().unwrap_or(LetterSettings::HANDLER_TARGET)
    }

    fn forwarder(&self) -> Result<Forwarder> {
        if !(1..=3_600_000).contains(&self.timeout.millis()) {
            return Err(Exit::usage("--timeout is from 1ms to 1h"));
        }
        let target = Target::new(&self.to, &self.header, self.health_url.as_deref());
        let content_type = self.content_type.as_deref().map(|it| HeaderValue::try_from(it.trim()));
        let content_type =
            content_type.transpose().map_err(|_| Exit::usage("--content-type is no media type"))?;
        Forwarder::new(target.map_err(Exit::usage)?, content_type, self.timeout.duration())
    }

    fn queue(&self, forwarder: &'static Forwarder, cluster: &Cluster) -> Result<Queue> {
        let (first, longest) = (self.backoff, self.max_backoff.max(self.backoff));
        if first.millis() == 0 || longest > Span::from_secs(3_600) {
            return Err(Exit::usage("--backoff and --max-backoff are from 1ms to 1h"));
        }
        let topics = self.topic.iter().map(|topic| topic.trim()).filter(|topic| !topic.is_empty());
        let mut queue =
            Queue::new(&self.queue, topics, async move |record| Ok(forwarder.forward(record)?))
                .consumers(self.consumers)
                .retry_backoff(first.duration(), longest.duration());
        if let Some(group) = &self.group {
            queue = queue.group(group.trim());
        }
        if let Some(tries) = self.dead_letter_after {
            queue = queue.dead_letter_after(tries);
        }
        // Weir holds a service's letters while it reports their target as down.
        queue = queue.target(self.dependency());
        // Between two polls, a consumer may wait for a replay's call and then make two of its own.
        let poll_interval = (4 * self.timeout.millis()).max(300_000).to_string();
        let is_set = |key: &str| cluster.properties.contains_key(key);
        for (key, value) in PREFETCH.into_iter().chain([("max.poll.interval.ms", &*poll_interval)])
        {
            // librdkafka refuses a `fetch.max.bytes` below `message.max.bytes`.
            if !is_set(key) && (key != "fetch.max.bytes" || !is_set("message.max.bytes")) {
                queue = queue.property(key, value);
            }
        }
        Ok(queue)
    }

    fn client(&self, cluster: &Cluster, prefix: &str) -> Result<Builder> {
        // The containers of a pod share their host name, and each may have the process id 1.
        let instance = self.instance.clone().unwrap_or_else(|| {
            let host = gethostname::gethostname();
            format!("{}-{}-{}", host.display(), std::process::id(), self.queue.trim())
        });
        let mut client = Client::builder(&self.service)
            .instance(instance)
            .brokers(&cluster.brokers)
            .prefix(prefix)
            .heartbeat_interval(self.heartbeat_interval.duration())
            .control_timeout(self.control_timeout.duration())
            .shutdown_timeout(self.shutdown_timeout.duration());
        for (key, value) in &cluster.properties {
            client = client.property(key, value);
        }
        for label in &self.label {
            let pair = label.split_once('=');
            let (key, value) = pair.ok_or_else(|| Exit::usage("--label takes KEY=VALUE"))?;
            client = client.label(key, value);
        }
        if let Some(version) = &self.service_version {
            client = client.version(version.trim());
        }
        Ok(client)
    }
}

pub async fn run(args: Args, policies: &[Arc<dyn Policy>]) -> Result<()> {
    logging::start(&args.log)?;
    limit_retained_memory();
    let names: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    let Resolved { cluster, prefix, .. } = args.connection.resolve(&names)?;
    // The forwarder is never dropped, because it owns runtimes, which no task may drop.
    let forwarder: &'static Forwarder = Box::leak(Box::new(args.forwarder()?));
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let queue = args.queue(forwarder, &cluster)?;
    let client = args.client(&cluster, &prefix)?.queue(queue).start().await?;
    tracing::info!("forwarding {} to {}", args.topic.join(", "), forwarder.target.origin());

    let report_health = async {
        loop {
            let status = forwarder.health().await;
            client.set_dependency(args.dependency(), status);
            // While any instance is ready, Weir sends its retries of dead letters only to those.
            client.set_ready(status != DependencyStatus::Down);
            tokio::time::sleep(args.heartbeat_interval.duration()).await;
        }
    };
    tokio::select! {
        () = report_health => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    client.shutdown().await;
    Ok(())
}
