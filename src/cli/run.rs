//! `weir run` starts a node from its flags, environment variables and config file, and then handles
//! signals and changes of that file.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::connection::{Connection, Resolved};
use super::logging;
use super::server_flags::{ServerFlags, check_exposure, console_url};
use crate::config::ConfigWatcher;
use crate::domain::fleet::policy::Policy;
use crate::http::{self, AccessControl, Exporter};
use crate::runtime::{self, Context, Options, ReloadCause};

/// How long a node may take to finish its transactions and leave its groups. By default, Kubernetes
/// kills it after 30 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// A flag takes precedence over its variable, and a variable over the config file.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    server: ServerFlags,
    /// Patterns of the consumer groups to watch if the configuration has no lag.groups, separated
    /// by commas; empty for none
    #[arg(long, env = "WEIR_DEFAULT_GROUPS", default_value = "*", value_name = "PATTERNS")]
    default_groups: String,
    #[command(flatten)]
    log: logging::LogFlags,
}

pub async fn run(args: Args, policies: Vec<Arc<dyn Policy>>) -> Result<()> {
    logging::start(&args.log)?;
    runtime::limit_retained_memory();
    let names: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    let config_path = args.connection.config.as_deref();
    let mut watcher = config_path.map(|path| ConfigWatcher::new(path, &names));
    // `process` has the config file's keys that apply to this node alone.
    let Resolved { file, process, cluster, prefix, registry } = args.connection.resolve(&names)?;
    let (access, listen) = (args.server.access(file.as_ref()), args.server.listen(&process));
    let addresses = args.server.addresses(&process).await?;
    // This fails if the API would be open to everybody by mistake.
    if let Some(risk) = check_exposure(&addresses, &access)? {
        tracing::warn!("{risk}");
    }
    // These are the user's Kafka properties that none of Weir's clients takes.
    if let Some(unused) = cluster.describe_unused() {
        tracing::info!("{unused}");
    }
    let scheme = if access.tls.is_some() { "https" } else { "http" };
    let console_url =
        console_url(*addresses.first().context("--listen names no address")?, &access);
    let access_control = AccessControl::new(access);

    // Each outbound call needs a file descriptor, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    let exporter = Exporter::install()?;
    let redis_url = args.server.redis_url(&process);
    let patterns = args.default_groups.split(',').map(str::trim).filter(|it| !it.is_empty());
    let (default_groups, topics) = (patterns.map(Into::into).collect(), process.topics);
    let context = Context::new(
        Options {
            cluster,
            redis_url,
            prefix,
            topics,
            registry,
            policies,
            default_groups,
            console_url,
        },
        file,
    )?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let listener = TcpListener::bind(&*addresses)
        .await
        .with_context(|| format!("cannot listen on {listen} (see --listen)"))?;
    tracing::info!(
        "Weir {} listens on {scheme}://{}",
        env!("CARGO_PKG_VERSION"),
        listener.local_addr()?
    );

    let http_server =
        tokio::spawn(http::serve(listener, context.clone(), exporter, access_control.clone()));
    let mut processor = tokio::spawn(runtime::run(context.clone()));
    loop {
        let cause = tokio::select! {
            outcome = &mut processor => return outcome?,
            () = context.stop.cancelled() => break,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => ReloadCause::Signal,
            () = tokio::time::sleep(ConfigWatcher::INTERVAL), if watcher.is_some() => {
                ReloadCause::FileChange
            }
        };
        let Some((watcher, path)) = watcher.as_mut().zip(config_path) else {
            tracing::warn!("there is no config file to reload");
            continue;
        };
        let loaded = match cause {
            ReloadCause::Signal => Some(watcher.load()),
            ReloadCause::FileChange => watcher.poll(),
        };
        if loaded.is_some_and(|loaded| runtime::reload(&context, loaded, cause)) {
            access_control.reload(args.server.access(context.file.borrow().as_ref()));
            tracing::info!("reloaded {}", path.display());
        }
    }
    tracing::info!("stopping");
    context.stop.cancel();
    match tokio::time::timeout(SHUTDOWN_TIMEOUT, async { (processor.await, http_server.await) })
        .await
    {
        Ok((processor, server)) => processor?.and(server?),
        Err(_) => {
            tracing::warn!(
                "not all work was handed back in {SHUTDOWN_TIMEOUT:?}; another node takes it when this one's sessions expire"
            );
            // This is the error that made the node stop, if one did.
            context.outcome()
        }
    }
}
