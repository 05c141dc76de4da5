//! The HTTP server: the API's routes, access control, the Prometheus exporter and the console.

mod access;
mod app;
mod paging;
mod params;
mod problem;
mod router;
mod routes;
pub mod series;
mod server;
mod subscribers;

pub use access::control::AccessControl;
#[cfg(test)]
pub use router::openapi;
pub use series::exporter::Exporter;
pub use server::serve;
