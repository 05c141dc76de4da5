//! An HTTP client with the certificates that a section of the config file names in `ca`,
//! `certificate` and `key`. The files are read for each request, so a rotated one needs no restart.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use openssl::pkey::PKey;
use reqwest::{Certificate, Client, ClientBuilder, Identity};

use crate::domain::client_tls::ClientTls;
use crate::text_file::read_secret_file;

/// The contents of the files of `ca`, `certificate` and `key`.
type Pems = [Option<String>; 3];

pub struct TlsClient {
    /// The section's name, for error messages.
    section: &'static str,
    files: ClientTls,
    builder: fn() -> ClientBuilder,
    /// The last client, and what it was built from.
    built: Mutex<Option<(Pems, Client)>>,
}

impl TlsClient {
    /// `builder` gives all settings other than the certificates.
    pub fn new(section: &'static str, files: ClientTls, builder: fn() -> ClientBuilder) -> Self {
        Self { section, files, builder, built: Mutex::default() }
    }

    /// Returns the client for the files as they are now.
    pub fn get(&self) -> Result<Client> {
        let ClientTls { ca, certificate, key } = &self.files;
        let [ca, certificate, key] =
            [ca, certificate, key].map(|path| path.as_deref().map(read_secret_file).transpose());
        let pems = [ca?, certificate?, key?];
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = built.as_ref().filter(|(from, _)| *from == pems) {
            return Ok(client.clone());
        }
        let client = self.build(&pems)?;
        *built = Some((pems, client.clone()));
        Ok(client)
    }

    fn build(&self, [ca, certificate, key]: &Pems) -> Result<Client> {
        let (section, mut client) = (self.section, (self.builder)());
        if let Some(ca) = ca {
            let all = Certificate::from_pem_bundle(ca.as_bytes()).ok().filter(|it| !it.is_empty());
            let all = all.with_context(|| format!("{section}.ca holds no certificate in PEM"))?;
            client = client.tls_certs_merge(all);
        }
        if let (Some(certificate), Some(key)) = (certificate, key) {
            // Without a callback, OpenSSL would ask the terminal for a passphrase.
            let key = PKey::private_key_from_pem_callback(key.as_bytes(), |_| Ok(0)).ok();
            let key = key.with_context(|| {
                format!("{section}.key holds no private key in PEM, or one with a passphrase")
            })?;
            // reqwest takes only PKCS #8, while tools such as cert-manager write PKCS #1.
            let key = key.private_key_to_pem_pkcs8()?;
            let identity = Identity::from_pkcs8_pem(certificate.as_bytes(), &key).ok();
            let cause = || format!("{section}.certificate holds no certificate in PEM");
            client = client.identity(identity.with_context(cause)?);
        }
        let cause = || format!("{section}.key must be the key of the first certificate");
        client.build().with_context(cause)
    }
}
