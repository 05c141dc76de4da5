//! `weir doctor`: whether `weir run` would find all that it needs. It changes nothing.

mod broker;
mod permissions;
mod redis;

use std::sync::Arc;

use anyhow::{Result, bail};
use openssl::asn1::Asn1Time;
use serde::Serialize;

use super::connection::{Connection, Resolved};
use super::serving::{Serving, exposure};
use super::table::{plain, print, print_json};
use super::wording::counted;
use crate::codec::{Registry, RegistryOptions};
use crate::domain::policy::Policy;

/// How many days before a certificate's end a warning is due.
const RENEW_DAYS: u32 = 14;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir doctor
  weir doctor --brokers kafka:9092 --config weir.toml --json

Give it the flags and variables that weir run gets. It exits 1 if a check fails.")]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    serving: Serving,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

words! {
    enum Status as "status" {
        Ok = "ok",
        Skipped = "skipped",
        Warning = "warning",
        Failed = "failed",
    }
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    found: String,
    mend: Option<String>,
}

impl Finding {
    fn ok(found: impl Into<String>) -> Self {
        Self { status: Status::Ok, found: found.into(), mend: None }
    }

    fn skipped(why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::ok(why) }
    }

    /// Without `is_fatal`, Weir runs, and does less or worse than it could.
    fn fault(is_fatal: bool, found: impl Into<String>, mend: impl Into<String>) -> Self {
        let status = if is_fatal { Status::Failed } else { Status::Warning };
        Self { status, found: found.into(), mend: Some(mend.into()) }
    }
}

#[derive(Serialize)]
struct Line {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

pub async fn run(
    Args { connection, serving, json }: Args,
    policies: &[Arc<dyn Policy>],
) -> Result<()> {
    let names: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    let checks = match connection.resolve(&names) {
        Ok(to) => examine(&to, &serving).await,
        Err(error) => {
            let mend = "correct that first: the other checks depend on it";
            vec![("config", vec![Finding::fault(true, format!("{error:#}"), mend)])]
        }
    };
    let lines = checks.into_iter().flat_map(|(check, findings)| {
        findings.into_iter().map(move |finding| Line { check, finding })
    });
    let lines = Vec::from_iter(lines);
    let failed = lines.iter().filter(|line| line.finding.status == Status::Failed).count();
    let shown = if json {
        print_json(&serde_json::json!({"ok": failed == 0, "checks": lines}))
    } else {
        print([lines.iter().map(Line::text).reduce(|all, line| all + "\n" + &line)])
    };
    if failed > 0 {
        bail!("{} to mend", counted(failed, "fault", "faults"));
    }
    shown
}

impl Line {
    fn text(&self) -> String {
        let Finding { status, found, mend } = &self.finding;
        let mend = mend.as_ref().map(|mend| format!("\n{:22}mend: {}", "", plain(mend)));
        format!("{status:9}{:13}{}{}", self.check, plain(found), mend.unwrap_or_default())
    }
}

async fn examine(to: &Resolved, serving: &Serving) -> Vec<(&'static str, Vec<Finding>)> {
    let url = serving.redis_url(&to.process);
    let (redis, registry, access) =
        tokio::join!(redis::check(&url, &to.prefix), registry(to), access(to, serving));
    let [broker, topics, permissions] = broker::check(to, &url).await;
    vec![
        ("broker", broker),
        ("topics", topics),
        ("permissions", permissions),
        ("redis", redis),
        ("registry", vec![registry]),
        ("access", access),
    ]
}

async fn registry(to: &Resolved) -> Finding {
    if to.registry.url.is_none() {
        return Finding::skipped("none is given, so Avro records would be rejected");
    }
    // With outputs, it would register their schemas.
    let reading = RegistryOptions { outputs: Vec::new(), ..to.registry.clone() };
    let answer = async {
        Registry::new(&reading, &to.prefix, tokio::runtime::Handle::current())?.check().await
    };
    match answer.await {
        Ok(url) => Finding::ok(format!("{url} answers for schemas")),
        Err(error) => Finding::fault(
            true,
            format!("{error:#}"),
            "start it, or correct --registry-url or [schema_registry]; Avro records wait for it",
        ),
    }
}

async fn access(to: &Resolved, serving: &Serving) -> Vec<Finding> {
    let (access, listen) = (serving.access(to.file.as_ref()), serving.listen(&to.process));
    let judged = serving.addresses(&to.process).await.and_then(|all| exposure(&all, &access));
    let tokens = counted(access.tokens.len(), "token", "tokens");
    let scheme = if access.tls.is_some() { "https" } else { "http" };
    let mend = "give the config file an [[access.token]] and [access.tls], or listen on 127.0.0.1";
    let mut findings = vec![match judged {
        Ok(None) => Finding::ok(format!("{scheme}://{listen}, with {tokens}")),
        Ok(Some(risk)) => Finding::fault(false, risk, mend),
        Err(error) => Finding::fault(true, format!("{error:#}"), mend),
    }];
    if let Some(end) = access.tls.as_ref().map(|tls| tls.certificate.not_after()) {
        let ends_within = |days| Asn1Time::days_from_now(days).is_ok_and(|then| end < then);
        findings.extend(ends_within(RENEW_DAYS).then(|| {
            let found = format!("the certificate is valid only until {end}");
            Finding::fault(ends_within(0), found, "renew it, and send Weir SIGHUP")
        }));
    }
    findings
}
