//! A small fleet with a service of each severity (critical, warning, notice and ok), for tests of
//! the API's GET routes.

use serde_json::json;

use crate::instances::send_heartbeat;
use crate::weir::Weir;

/// Three rules. The first pauses `mailer` at once, the second never fires, and the third names no
/// known service.
pub const RULES: &str = r#"
    [[rule]]
    name = "smtp-errors"
    service = "mailer"
    when = "gauges.errors.sum > 5"
    action = "pause"
    [[rule]]
    name = "crowded"
    service = "billing"
    queue = "main"
    when = "instances.live > 9"
    action = "scale"
    consumers = 4
    [[rule]]
    name = "typo"
    service = "biling"
    when = "instances.live < 1"
    action = "alert"
"#;

/// Adds six services: one that is down, one that a rule pauses, one with a dead letter that is
/// parked for an operator, one with a paused queue, and two healthy ones.
pub fn populate(weir: &Weir) {
    let setup = &weir.setup;
    let registration = json!({"service": "billing", "instance": "a", "description": "Sends Invoices",
        "heartbeatIntervalMs": 600_000, "queues": [{"name": "main"}]});
    setup.send("registrations", registration);
    send_heartbeat(setup, "billing", "a", json!({"queues": [{"name": "main", "consumers": 2}]}));
    // This name must be escaped in HTML and in a URL.
    send_heartbeat(setup, "<b>Zásoby/x", "a", json!({}));
    send_heartbeat(setup, "audit", "a", json!({"queues": [{"name": "trail"}]}));
    send_heartbeat(
        setup,
        "mailer",
        "a",
        json!({"gauges": {"errors": 9}, "dependencies": {"smtp": "down"}}),
    );
    send_heartbeat(setup, "payments", "a", json!({}));
    send_heartbeat(setup, "shipping", "a", json!({"status": "down"}));
    let pause =
        json!({"command": "pause", "service": "audit", "queue": "trail", "reason": "migration"});
    setup.send("overrides", pause);
    // Weir parks a letter that names an unknown retry policy.
    let letter = json!({"id": "l-1", "service": "payments", "policy": "unheard-of", "payload": 1});
    setup.send("dead-letters", letter);
    // `shipping` is critical, `mailer` and `payments` are warnings, and `audit` is a notice.
    let counts = json!({"critical": 1, "warning": 2, "notice": 1, "ok": 2, "firingRules": 1});
    weir.expect("/api/v1/overview", json!({"counts": counts, "alarms": {"waiting": 0}}));
    // The counts do not show that the registration of `billing` has been read.
    weir.expect("/api/v1/overview?q=invoices", json!({"total": 1}));
}
