//! Calls to the registry, and telling its "no" from the lack of an answer.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use anyhow::Result;
use schema_registry_converter::async_impl::schema_registry::{self as api, SrSettings};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{
    RawError, RegisteredSchema, SchemaType, SuppliedSchema,
};

use super::SchemaKey;
use super::options::Endpoint;
use super::writer::Writer;
use crate::events::{Invalid, limits};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Schemas that one schema refers to, directly or not.
const REFERENCES: usize = 100;
/// Bytes in a schema together with those.
const SCHEMA_BYTES: usize = 256 * 1024;

const SUBJECT_NOT_FOUND: u32 = 40401;
const VERSION_NOT_FOUND: u32 = 40402;
const SCHEMA_NOT_FOUND: u32 = 40403;

pub struct Client {
    pub url: String,
    settings: SrSettings,
}

pub enum Failure {
    /// The registry answered, and records with this schema cannot be read.
    Refused(Invalid),
    /// Asking again may help.
    Unanswered(String),
}

impl From<Invalid> for Failure {
    fn from(cause: Invalid) -> Self {
        Self::Refused(cause)
    }
}

fn refused(cause: impl Into<String>) -> Failure {
    Invalid::new(cause).into()
}

impl Client {
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let mut settings = SrSettings::new_builder(endpoint.url.clone());
        if let Some(username) = &endpoint.username {
            settings.set_basic_authorization(username, endpoint.password.as_deref());
        }
        Ok(Self { url: endpoint.url, settings: settings.set_timeout(TIMEOUT).build()? })
    }

    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32, String> {
        let schema = SuppliedSchema::new(None, SchemaType::Avro, schema.to_owned());
        let posted = api::post_schema(&self.settings, subject.to_owned(), schema).await;
        posted
            .map(|schema| schema.id)
            .map_err(|error| format!("registering {subject}: {}", describe(&error)))
    }

    pub async fn fetch(&self, key: SchemaKey) -> Result<Writer, Failure> {
        let main = self.schema(key).await?;
        if main.schema_type != SchemaType::Avro {
            return Err(refused(format!("its type is {:?}, not Avro", main.schema_type)));
        }
        let (mut texts, mut wanted) = (vec![main.schema], main.references);
        let mut seen = BTreeSet::new();
        loop {
            let bytes = texts.iter().map(String::len).sum();
            limits::at_most("bytes in a schema and its references", bytes, SCHEMA_BYTES)?;
            let Some(reference) = wanted.pop() else { return Ok(Writer::parse(key, &texts)?) };
            let (subject, version) = (&reference.subject, reference.version);
            if !seen.insert((subject.clone(), version)) {
                continue;
            }
            limits::at_most("schema references", seen.len(), REFERENCES)?;
            let found = api::get_referenced_schema(&self.settings, &reference).await;
            let found = found.map_err(|error| match not_found(&error) {
                Some(SUBJECT_NOT_FOUND | VERSION_NOT_FOUND | SCHEMA_NOT_FOUND) => refused(format!(
                    "it refers to version {version} of {subject}, which the registry does not have"
                )),
                _ => Failure::Unanswered(describe(&error)),
            })?;
            wanted.extend(found.references);
            // One schema may be reached under two subjects, and must be defined only once.
            if !texts.contains(&found.schema) {
                texts.push(found.schema);
            }
        }
    }

    async fn schema(&self, key: SchemaKey) -> Result<RegisteredSchema, Failure> {
        let found = match key {
            SchemaKey::Id(id) => api::get_schema_by_id(id, &self.settings).await,
            SchemaKey::Guid(guid) => api::get_schema_by_guid(&dashed(guid), &self.settings).await,
        };
        let error = match found {
            Ok(schema) => return Ok(schema),
            Err(error) => error,
        };
        Err(match (not_found(&error), key) {
            (Some(SCHEMA_NOT_FOUND), _) => refused(
                "the registry does not know it; check that the producer uses the same registry",
            ),
            (Some(_), SchemaKey::Guid(_)) if self.serves_ids().await.is_ok() => {
                refused("the registry has no GUIDs; have the producer put the id before the value")
            }
            _ => Failure::Unanswered(describe(&error)),
        })
    }

    /// A registry without GUIDs answers like a wrong path, and would hold a partition for ever.
    pub async fn serves_ids(&self) -> Result<(), String> {
        let error = api::get_schema_by_id(i32::MAX as u32, &self.settings).await.err();
        let error = error.filter(|error| not_found(error) != Some(SCHEMA_NOT_FOUND));
        error.map_or(Ok(()), |error| Err(describe(&error)))
    }
}

pub fn dashed(guid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(guid));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The `error_code` of a 404. The converter gives the status only as text, and its `retriable`
/// is false for 401, 429, 500 and 504 too.
fn not_found(error: &SRCError) -> Option<u32> {
    let body = error.source()?.downcast_ref::<RawError>()?;
    error.error.contains("status 404").then_some(body.error_code)
}

fn describe(error: &SRCError) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let detail = match root {
        _ if not_found(error).is_some() => "check the path in schema_registry.url".to_owned(),
        _ if error.error.contains("status 401") || error.error.contains("status 403") => {
            "check schema_registry.username and password, and that user's rights".to_owned()
        }
        Some(root) => root.to_string(),
        None => return error.error.clone(),
    };
    format!("{}: {detail:.500}", error.error)
}
