//! One target, ready to be called under its timeout.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use url::Url;

use super::http::Caller;
use super::outcome::Outcome;
use super::{Instances, Shared, health, kafka, postgres, redis, series};
use crate::domain::probe::{Address, Dependency, ProbeTarget, http_url};
use crate::events::{DependencyStatus, GaugeName, Span};

pub struct Check<'a> {
    /// A target that cannot be called keeps giving the reason, so that it does not go stale.
    call: Result<Call<'a>, Outcome>,
    timeout: Span,
    slow: Option<Span>,
}

enum Call<'a> {
    Health(&'a Caller, Url),
    Metrics(&'a Caller, Url, &'a [GaugeName]),
    Tcp(String),
    Redis(Url),
    Postgres(Box<postgres::Server>),
    Kafka(kafka::Brokers),
}

impl<'a> Check<'a> {
    pub fn new(target: &ProbeTarget, shared: &'a Shared, instances: &'a Instances) -> Self {
        let Instances { settings, guarded } = instances;
        let caller = |trusted: bool| if trusted { &shared.trusted } else { guarded };
        let call = match target {
            ProbeTarget::Dependency(dependency) => {
                let call = Call::to(dependency, shared);
                return Self { call, timeout: dependency.timeout, slow: dependency.slow };
            }
            ProbeTarget::Health { url, trusted, .. } => {
                http_url(url).map(|url| Call::Health(caller(*trusted), url))
            }
            ProbeTarget::Metrics { url, trusted, .. } => {
                http_url(url).map(|url| Call::Metrics(caller(*trusted), url, &settings.gauges))
            }
        };
        Self { call: call.map_err(Outcome::from), timeout: settings.timeout, slow: None }
    }

    pub async fn run(&self) -> Outcome {
        let call = match &self.call {
            Ok(call) => call,
            Err(reason) => return reason.clone(),
        };
        let start = Instant::now();
        let mut answer = match timeout(self.timeout.duration() + call.grace(), call.make()).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(failure)) => return failure,
            Err(_) => return Outcome::down(format!("no answer within {}", self.timeout)),
        };
        let latency = *answer.latency.get_or_insert(start.elapsed());
        if let Some(slow) = self.slow.filter(|slow| latency > slow.duration())
            && answer.status == DependencyStatus::Up
        {
            answer.status = DependencyStatus::Overloaded;
            answer.detail = Some(format!("slower than {slow}"));
        }
        answer
    }
}

impl<'a> Call<'a> {
    fn to(dependency: &Dependency, shared: &'a Shared) -> Result<Self, Outcome> {
        Ok(match dependency.address()? {
            Address::Http(url) => Self::Health(&shared.trusted, url),
            Address::Tcp(address) => Self::Tcp(address),
            Address::Redis(url) => Self::Redis(url),
            Address::Postgres(url) => {
                Self::Postgres(Box::new(postgres::Server::new(url).map_err(Outcome::unknown)?))
            }
            Address::Kafka(brokers) => {
                let cluster = kafka::cluster_of(&brokers, &shared.cluster);
                let brokers = kafka::Brokers::new(cluster, dependency.timeout.duration());
                Self::Kafka(brokers.map_err(Outcome::unknown)?)
            }
        })
    }

    /// librdkafka keeps the timeout itself, and knows the cause only after it.
    fn grace(&self) -> Duration {
        if matches!(self, Self::Kafka(_)) { Duration::from_secs(1) } else { Duration::ZERO }
    }

    /// `Ok` is an answer of any kind, and so has a latency.
    async fn make(&self) -> Result<Outcome, Outcome> {
        match self {
            Self::Health(caller, url) => health::check(caller, url).await,
            Self::Metrics(caller, url, names) => series::scrape(caller, url, names).await,
            Self::Tcp(address) => match TcpStream::connect(address).await {
                Ok(_) => Ok(Outcome::up()),
                Err(error) => Err(Outcome::failed(&error)),
            },
            Self::Redis(url) => redis::ping(url).await,
            Self::Postgres(server) => server.select_one().await,
            Self::Kafka(brokers) => brokers.metadata().await,
        }
    }
}
