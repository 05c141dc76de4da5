//! Tests of reading health pages as each framework writes them.

use reqwest::StatusCode;
use serde_json::{Value, json};

use crate::events::DependencyStatus::{self, Down, Overloaded, Unknown, Up};
use crate::observe::probes::health::interpret;
use crate::observe::probes::health_page::HealthPage;

/// Returns the status, its cause and the components.
fn read(code: u16, body: &str) -> (DependencyStatus, String, Value) {
    let outcome = interpret(StatusCode::from_u16(code).unwrap(), HealthPage::read(body.as_bytes()));
    (outcome.status, outcome.detail.unwrap_or_default(), json!(outcome.components))
}

#[test]
fn each_frameworks_page_gives_its_components_with_any_code_case_or_byte_order_mark() {
    for page in [
        // Spring Boot from 2.2, whose `details` are not components.
        r#"{"status":"DOWN","components":{"db":{"status":"DOWN","details":{"x":{"status":"UP"}}},
            "mq":{"status":"UP"},"livenessState":{"status":"UP"}},"groups":["liveness"]}"#,
        // Spring Boot 2.1.
        r#"{"status":"DOWN","details":{"db":{"status":"DOWN","details":{"error":"refused"}},
            "mq":{"status":"UP"}}}"#,
        // MicroProfile, which lists a check once for each kind of probe.
        r#"{"status":"DOWN","checks":[{"name":"db","status":"DOWN","data":{}},
            {"name":"db","status":"UP"},{"name":"mq","status":"UP"}]}"#,
        // ASP.NET's UI client, the writer in its manual, and a report that is just serialized.
        r#"{"status":"Unhealthy","entries":{"db":{"status":"Unhealthy"},"mq":{"status":"Healthy"}}}"#,
        r#"{"status":"Unhealthy","results":{"db":{"status":"Unhealthy"},"mq":{"status":"Healthy"}}}"#,
        r#"{"Entries":{"db":{"Status":0},"mq":{"Status":2}},"Status":0}"#,
        // NestJS.
        r#"{"status":"error","info":{"mq":{"status":"up"}},"error":{"db":{"status":"down"}},
            "details":{"db":{"status":"down"},"mq":{"status":"up"}}}"#,
        // The IETF draft, in which a check need not have a status.
        r#"{"status":"fail","checks":{"db:connections":[{"status":"pass"},{"status":"fail"}],
            "db:responseTime":[{"status":"warn"}],"mq":[{"status":"pass"}],"uptime":[{}]}}"#,
    ] {
        let shouted = page.to_uppercase().replace("DB", "db").replace("MQ", "mq");
        let shouted = format!("\u{feff}{shouted}\r\n");
        for (code, page) in [(200, page), (503, page), (200, shouted.as_str())] {
            let expected = (Down, "reports down: db".into(), json!({"db": "down", "mq": "up"}));
            assert_eq!(read(code, page), expected, "{code} {page}");
        }
    }
}

#[test]
fn a_status_may_be_an_object_or_have_another_key() {
    for page in [
        r#"{"status":{"code":"DOWN"},"details":{"db":{"status":{"code":"DOWN"}}}}"#,
        r#"{"outcome":"DOWN","checks":[{"name":"db","state":"DOWN"}]}"#,
        r#"{"db":{"healthy":false},"deadlocks":{"healthy":true}}"#,
    ] {
        let expected = (Down, "reports down: db".into(), json!({"db": "down"}));
        assert_eq!(read(200, page), expected, "{page}");
    }
    assert_eq!(read(200, r#"{"db":{"healthy":true}}"#), (Up, String::new(), json!({"db": "up"})));
}

#[test]
fn a_status_that_cannot_be_read_is_unknown() {
    for status in ["null", "0", "500", "[]", "{}", r#"{"code":7}"#, r#""""#] {
        assert_eq!(read(200, &format!(r#"{{"status":{status}}}"#)).0, Unknown, "{status}");
    }
}

#[test]
fn a_component_has_its_own_status_whatever_the_page_says() {
    let page = r#"{"status":"ok","details":{"db":{"status":"down","details":{"a":{"status":"warn"}}},
        "odd":[{"status":"pass"},{"status":"wobbly"},{"status":"pass"}]}}"#;
    let components = json!({"db": "down", "db/a": "overloaded", "odd": "unknown"});
    assert_eq!(read(200, page), (Up, String::new(), components));
}

#[test]
fn only_a_good_word_or_no_word_is_up() {
    let strange = r#"reports "Wobbly", a status that Weir does not know"#;
    for (code, body, status, cause) in [
        (200, "OK\n", Up, ""),
        (200, "", Up, ""),
        (200, "pong", Up, ""),
        (200, "<p>error</p>", Up, ""),
        (200, "Welcome to the shop", Up, ""),
        (200, "1.4.2", Up, ""),
        (200, r#"{"status":200}"#, Up, ""),
        (200, r#"{"state":"Ohio"}"#, Up, ""),
        (200, r#"{"healthy":false}"#, Down, "reports down"),
        (200, "Degraded", Overloaded, "reports degraded"),
        (200, r#"{"status":"warn"}"#, Overloaded, "reports warn"),
        (503, "Degraded", Down, "HTTP 503"),
        (200, "\u{feff}unhealthy\r\n", Down, "reports down"),
        (200, r#""Unhealthy""#, Down, "reports down"),
        (200, "Not OK", Down, "reports down"),
        (200, r#"{"status":false}"#, Down, "reports down"),
        (503, r#"{"status":"shutting_down"}"#, Down, "reports down"),
        (200, "Wobbly", Unknown, strange),
        (200, r#"{"status":"Wobbly"}"#, Unknown, strange),
        (503, r#"{"status":"Wobbly"}"#, Down, "HTTP 503"),
        (401, r#"{"status":"error"}"#, Unknown, "HTTP 401: let Weir read this URL"),
        (429, r#"{"status":"DOWN"}"#, Down, "reports down"),
    ] {
        assert_eq!(read(code, body), (status, cause.into(), json!({})), "{code} {body}");
    }
}
