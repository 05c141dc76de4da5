//! The files with which Weir, as a client, speaks TLS to a server that the config file names.
//!
//! Each section declares the three keys itself. `#[serde(flatten)]` would cost a misspelt key its
//! line and the list of valid keys, and would hide the keys from the reader of stored settings.

use std::path::PathBuf;

use crate::events::Invalid;

/// The PEM files that a section names in `ca`, `certificate` and `key`.
pub struct ClientTls {
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl ClientTls {
    pub fn is_empty(&self) -> bool {
        self.ca.is_none() && self.certificate.is_none() && self.key.is_none()
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if self.certificate.is_some() != self.key.is_some() {
            return Err(Invalid::new("certificate and key need each other"));
        }
        Ok(())
    }
}
