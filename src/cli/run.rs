//! `weir run`: from flags, variables and the file to a running copy, and its signals.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use crate::config::{Config, Process};
use crate::domain::policy::Policy;
use crate::http::{self, Exporter};
use crate::kafka::{Cluster, check_property};
use crate::runtime::{self, Context, Options};

/// Long enough to finish a transaction and leave the groups; Kubernetes allows 30 s.
const SHUTDOWN: Duration = Duration::from_secs(10);

/// A flag beats its variable, which beats the config file.
#[derive(clap::Args)]
pub struct Args {
    /// Kafka's bootstrap servers [default: 127.0.0.1:9092]
    #[arg(long, env = "WEIR_BROKERS")]
    brokers: Option<String>,
    /// Where the views are kept [default: redis://127.0.0.1:6379]
    #[arg(long, env = "WEIR_REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,
    /// The address of the HTTP API and the exporter [default: 127.0.0.1:8470]
    #[arg(long, env = "WEIR_LISTEN")]
    listen: Option<String>,
    /// Starts every topic, group, transactional id and Redis key [default: weir]
    #[arg(long, env = "WEIR_PREFIX")]
    prefix: Option<String>,
    /// A TOML file with rules and all else; SIGHUP reads it again
    #[arg(long, env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    /// A librdkafka property; may be repeated. WEIR_KAFKA_SASL_PASSWORD and the like set them too
    #[arg(short = 'X', long = "kafka", value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The form of the log
    #[arg(long, env = "WEIR_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: logging::Format,
    /// How much to log, such as debug or info,librdkafka=debug
    #[arg(long, env = "WEIR_LOG", default_value = "info")]
    log: String,
}

impl Args {
    fn options(&self, file: Process, policies: Vec<Arc<dyn Policy>>) -> Result<Options> {
        let pick = |flag: &Option<String>, file: Option<String>, default: &str| {
            flag.clone().or(file).unwrap_or_else(|| default.into())
        };
        let prefix = pick(&self.prefix, file.prefix, "weir");
        let is_legal = (1..=200).contains(&prefix.len())
            && prefix.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        ensure!(
            is_legal,
            "the prefix {prefix:?} cannot start a topic name: use up to 200 letters, digits, dots, hyphens and underscores"
        );

        let mut properties = file.kafka;
        for (name, value) in std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        {
            let key =
                name.strip_prefix("WEIR_KAFKA_").map(|key| key.to_lowercase().replace('_', "."));
            // WEIR_KAFKA_PORT is the development stack's, and Kubernetes adds more for a service
            // named weir-kafka.
            if let Some(key) =
                key.filter(|key| !key.starts_with("port") && !key.starts_with("service."))
            {
                check_property(&key, &value).context(name)?;
                properties.insert(key, value);
            }
        }
        for property in &self.properties {
            let Some((key, value)) = property.split_once('=') else { bail!("-X takes KEY=VALUE") };
            check_property(key, value).context("-X")?;
            properties.insert(key.into(), value.into());
        }
        Ok(Options {
            cluster: Cluster {
                brokers: pick(&self.brokers, file.brokers, "127.0.0.1:9092"),
                properties,
            },
            redis_url: pick(&self.redis_url, file.redis_url, "redis://127.0.0.1:6379"),
            prefix,
            topics: file.topics,
            policies,
        })
    }
}

pub async fn run(args: Args, policies: Vec<Arc<dyn Policy>>) -> Result<()> {
    logging::start(args.log_format, &args.log)?;
    let names: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    let file = args.config.as_deref().map(|path| Config::load(path, &names)).transpose()?;
    let process = file.as_ref().map(|file| file.process.clone()).unwrap_or_default();
    let default = process.listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8470)));
    let listen = args.listen.clone().unwrap_or_else(|| default.to_string());

    let exporter = Exporter::install()?;
    let context = Context::new(args.options(process, policies)?, file)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let listener = TcpListener::bind(&listen)
        .await
        .with_context(|| format!("cannot listen on {listen} (see --listen)"))?;
    tracing::info!(
        "Weir {} listens on http://{}",
        env!("CARGO_PKG_VERSION"),
        listener.local_addr()?
    );

    let server = tokio::spawn(http::serve(listener, context.clone(), exporter));
    let mut processor = tokio::spawn(runtime::run(context.clone()));
    loop {
        tokio::select! {
            outcome = &mut processor => return outcome?,
            () = context.stop.cancelled() => break,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => match &args.config {
                Some(path) => runtime::reload(&context, path),
                None => tracing::warn!("there is no config file to reload"),
            },
        }
    }
    tracing::info!("stopping");
    context.stop.cancel();
    match tokio::time::timeout(SHUTDOWN, async { (processor.await, server.await) }).await {
        Ok((processor, server)) => processor?.and(server?),
        Err(_) => {
            tracing::warn!(
                "not all work was handed back in {SHUTDOWN:?}; another copy takes it when this one's sessions expire"
            );
            context.outcome()
        }
    }
}
