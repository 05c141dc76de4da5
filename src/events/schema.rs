//! The OpenAPI schemas of the types that are written as strings.

use utoipa::openapi::{self, ObjectBuilder, RefOr, Type};
use utoipa::{PartialSchema, ToSchema};

use super::time::Span;

pub type Schema = RefOr<openapi::Schema>;

pub fn text() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String)
}

impl PartialSchema for Span {
    fn schema() -> Schema {
        text().description(Some("A duration with its unit, such as `90s` or `1h 30m`.")).into()
    }
}

impl ToSchema for Span {}
