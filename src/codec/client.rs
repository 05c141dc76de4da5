//! Calls Confluent's REST API of the schema registry, and distinguishes a definite rejection from
//! an outage.
//!
//! A registry may have several *contexts*, each with its own ids and subjects. The subject `name`
//! in the context `.shop` is written `:.shop:name`.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::options::RegistryOptions;
use super::schema_key::{SchemaKey, format_guid};
use super::schemas::subject;
use super::transport::Transport;
use super::writer_schema::WriterSchema;
use crate::events::{Invalid, Topic, limits};

/// The most schemas that one schema may refer to, directly or not.
const MAX_REFERENCES: usize = 100;
/// The most bytes in a schema together with its references.
const MAX_SCHEMA_BYTES: usize = 256 * 1024;
/// The characters of a subject that are escaped in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

// These are the values of `error_code` in the body of a registry's 404 response.
const SUBJECT_NOT_FOUND: u32 = 40401;
const VERSION_NOT_FOUND: u32 = 40402;
const SCHEMA_NOT_FOUND: u32 = 40403;

pub struct Client {
    pub url: String,
    /// The prefix of Weir's topics, and so of their subjects.
    prefix: String,
    transport: Transport,
}

/// How a record names its schema. Unlike a [`SchemaKey`], it is not tied to a topic of Weir's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Id(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Id(id) => write!(f, "schema id {id}"),
            Self::Guid(guid) => write!(f, "{}", SchemaKey::Guid(guid)),
        }
    }
}

pub enum Failure {
    /// The registry answered, and records with this schema cannot be read.
    Rejected(Invalid),
    /// The registry gave no usable answer, and a retry may succeed.
    Unavailable(String),
}

impl From<Invalid> for Failure {
    fn from(cause: Invalid) -> Self {
        Self::Rejected(cause)
    }
}

fn rejected(cause: impl Into<String>) -> Failure {
    Invalid::new(cause).into()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    schema: String,
    /// It is left out for Avro.
    schema_type: Option<String>,
    subject: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    subject: String,
    version: i32,
}

impl Schema {
    /// Returns the references. One that names no context is in the context of this schema.
    fn qualified_references(&self) -> Vec<Reference> {
        let context = self.subject.as_deref().and_then(|it| it.strip_prefix(":.")?.split_once(':'));
        let mut references = self.references.clone().unwrap_or_default();
        for Reference { subject, .. } in &mut references {
            if let Some((context, _)) = context.filter(|_| !subject.starts_with(":.")) {
                *subject = format!(":.{context}:{subject}");
            }
        }
        references
    }
}

struct CallError {
    /// The `error_code` of a 404.
    not_found: Option<u32>,
    is_forbidden: bool,
    text: String,
}

impl Client {
    /// Returns `None` if `options` name no registry.
    pub fn new(options: &RegistryOptions, prefix: &str) -> Result<Option<Self>> {
        let Some(endpoint) = options.endpoint()? else { return Ok(None) };
        let transport = Transport::new(options, endpoint.login)?;
        Ok(Some(Self { url: endpoint.url, prefix: prefix.to_owned(), transport }))
    }

    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32, String> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let url = format!("{}/subjects/{}/versions", self.url, escape(subject));
        let posted = self.call(|http| {
            let request = http.post(url).body(json!({ "schema": schema }).to_string());
            request.header("content-type", "application/vnd.schemaregistry.v1+json")
        });
        let id = posted.await.map(|Registered { id }| id);
        id.map_err(|error| format!("registering {subject}: {}", error.text))
    }

    /// Fetches and parses a schema, together with all the schemas that it refers to.
    pub async fn fetch(&self, key: SchemaKey) -> Result<WriterSchema, Failure> {
        let texts = match key {
            SchemaKey::Id(id, topic) => {
                self.texts(SchemaId::Id(id), &subject(topic, &self.prefix)).await?
            }
            SchemaKey::Guid(guid) => self.texts(SchemaId::Guid(guid), "").await?,
        };
        Ok(WriterSchema::parse(key, &texts)?)
    }

    /// Returns a schema's text, followed by those that it refers to. A GUID needs no `subject`.
    pub async fn texts(&self, id: SchemaId, subject: &str) -> Result<Vec<String>, Failure> {
        let main = self.schema(id, subject).await?;
        if let Some(other) = main.schema_type.as_ref().filter(|kind| *kind != "AVRO") {
            return Err(rejected(format!("its type is {other:.20}, not Avro")));
        }
        let mut wanted = main.qualified_references();
        let (mut texts, mut seen) = (vec![main.schema], BTreeSet::new());
        loop {
            let bytes = texts.iter().map(String::len).sum();
            limits::at_most("bytes in a schema and its references", bytes, MAX_SCHEMA_BYTES)?;
            let Some(reference) = wanted.pop() else {
                return Ok(texts);
            };
            if !seen.insert(reference.clone()) {
                continue;
            }
            limits::at_most("schema references", seen.len(), MAX_REFERENCES)?;
            let Reference { subject, version } = reference;
            // Records outlive the soft deletion of their schema and of what it refers to.
            let path = format!("subjects/{}/versions/{version}?deleted=true", escape(&subject));
            let found = self.get(&path).await.map_err(|error| match error.not_found {
                Some(SUBJECT_NOT_FOUND | VERSION_NOT_FOUND | SCHEMA_NOT_FOUND) => rejected(format!(
                    "it refers to version {version} of {subject}, which the registry does not have"
                )),
                _ => Failure::Unavailable(error.text),
            })?;
            wanted.extend(found.qualified_references());
            // One schema may be reached under two subjects, and must be defined only once.
            if !texts.contains(&found.schema) {
                texts.push(found.schema);
            }
        }
    }

    async fn schema(&self, key: SchemaId, subject: &str) -> Result<Schema, Failure> {
        let found = match key {
            SchemaId::Id(id) => self.schema_by_id(id, subject).await,
            SchemaId::Guid(guid) => self.get(&format!("schemas/guids/{}", format_guid(guid))).await,
        };
        let error = match found {
            Ok(schema) => return Ok(schema),
            Err(error) => error,
        };
        Err(match (error.not_found, key) {
            (Some(SCHEMA_NOT_FOUND), _) => rejected(
                "the registry does not know it; check that the producer uses the same registry",
            ),
            (Some(_), SchemaId::Guid(_)) if self.check_serves_ids().await.is_ok() => {
                rejected("the registry has no GUIDs; have the producer put the id before the value")
            }
            _ => Failure::Unavailable(error.text),
        })
    }

    /// Asks with the topic's subject, as Confluent's deserializers do, so that the registry looks
    /// in every context that has this subject. The second request finds a schema that its producer
    /// has registered under another subject, such as its record's name, and serves a login that
    /// has no right to the topic's subject.
    async fn schema_by_id(&self, id: u32, subject: &str) -> Result<Schema, CallError> {
        let subject = escape(subject);
        match self.get(&format!("schemas/ids/{id}?subject={subject}")).await {
            Err(
                CallError { not_found: Some(SUBJECT_NOT_FOUND | SCHEMA_NOT_FOUND), .. }
                | CallError { is_forbidden: true, .. },
            ) => self.get(&format!("schemas/ids/{id}")).await,
            found => found,
        }
    }

    /// Checks that the URL answers lookups by id. A registry without GUIDs answers a lookup by GUID
    /// like a wrong path, which looks like an outage and would block the record's partition for
    /// ever. The check asks for the highest id, so "schema not found" counts as a good answer.
    pub async fn check_serves_ids(&self) -> Result<(), String> {
        match self.schema_by_id(i32::MAX as u32, &subject(Topic::Metrics, &self.prefix)).await {
            Err(error) if error.not_found != Some(SCHEMA_NOT_FOUND) => Err(error.text),
            _ => Ok(()),
        }
    }

    async fn get(&self, path: &str) -> Result<Schema, CallError> {
        self.call(|http| http.get(format!("{}/{path}", self.url))).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<T, CallError> {
        let failed = |text| CallError { not_found: None, is_forbidden: false, text };
        let answer = async {
            let response = self.transport.send(request).await?;
            anyhow::Ok((response.status(), response.bytes().await?))
        };
        let (status, body) = answer.await.map_err(|error| failed(format!("{error:#}")))?;
        if !status.is_success() {
            return Err(refusal(status, &body));
        }
        serde_json::from_slice(&body)
            .map_err(|_| failed("its answer is not that of a schema registry".into()))
    }
}

fn escape(subject: &str) -> String {
    utf8_percent_encode(subject, ESCAPED).to_string()
}

/// Describes an error response, by the registry's message or a hint at the setting to check.
fn refusal(status: StatusCode, body: &[u8]) -> CallError {
    #[derive(Default, Deserialize)]
    struct Body {
        error_code: Option<u32>,
        message: Option<String>,
    }
    let body: Body = serde_json::from_slice(body).unwrap_or_default();
    let detail = match status.as_u16() {
        404 => "check the path in schema_registry.url",
        401 | 403 => "check the credentials in [schema_registry], and their rights",
        _ => body.message.as_deref().unwrap_or("it gives no reason"),
    };
    CallError {
        not_found: body.error_code.filter(|_| status == StatusCode::NOT_FOUND),
        is_forbidden: status == StatusCode::FORBIDDEN,
        text: format!("it answers {status}: {detail:.500}"),
    }
}
