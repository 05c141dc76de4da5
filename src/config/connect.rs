//! Checks the `[[connect]]` entries of the config file, and reads their secrets.

use anyhow::Result;
use toml::Spanned;

use super::lines::Lines;
use super::secrets::read_secret;
use crate::domain::connect::ConnectWorker;
use crate::domain::delivery::Secret;
use crate::tls_files::TlsClient;

pub fn read(entries: Vec<Spanned<ConnectWorker>>, lines: Lines) -> Result<Vec<ConnectWorker>> {
    let checked = lines.check_each(entries.clone(), |entry| resolve(entry).map(drop))?;
    let url = |entry: &ConnectWorker| entry.normalized().map(|it| it.url).unwrap_or_default();
    lines.check_unique("connect", &entries, url, &[])?;
    checked.iter().map(resolve).collect()
}

fn resolve(entry: &ConnectWorker) -> Result<ConnectWorker> {
    let mut worker = entry.normalized()?;
    let password = worker.password.as_ref().map(read_secret).transpose();
    worker.password = password.map_err(|error| error.at("password"))?.map(Secret::Text);
    let files = worker.tls();
    if !files.is_empty() {
        TlsClient::new("connect", files, reqwest::Client::builder).get()?;
    }
    Ok(worker)
}
