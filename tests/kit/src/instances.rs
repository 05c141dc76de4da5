//! Fake instances, which exist only as the registrations and heartbeats that a test sends.

use serde_json::{Value, json};

use crate::json::with_fields;
use crate::weir::Setup;

/// Sends one heartbeat with these extra fields. It keeps the instance live for the whole test.
pub fn send_heartbeat(setup: &Setup, service: &str, instance: &str, fields: Value) {
    let own = json!({"service": service, "instance": instance, "heartbeatIntervalMs": 600_000});
    setup.send("heartbeats", with_fields(fields, own));
}

/// Registers an instance with these capabilities, and keeps it live for the whole test.
pub fn register_with(setup: &Setup, service: &str, instance: &str, capabilities: &[&str]) {
    let beat = json!({"service": service, "instance": instance, "heartbeatIntervalMs": 600_000});
    let mut registration = beat.clone();
    registration["capabilities"] = json!(capabilities);
    setup.send("registrations", registration);
    setup.send("heartbeats", beat);
}

/// Registers a live instance that claims to read retry commands from its service's control topic.
pub fn register_retrier(setup: &Setup, service: &str, instance: &str) {
    register_with(setup, service, instance, &["retry-topic"]);
}
