//! Tests of the probes of health URLs and metrics URLs.
//!
//! `probe_once` takes keys of `[probes]` as TOML. `health("a", url)` is the health URL of the
//! instance `a`. `assert_is` checks the status and a part of the detail, and that the detail does
//! not contain the password `hunter2`.

use std::io::Write;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::server::Server;
use super::*;
use crate::events::DependencyStatus::{Down, Overloaded, Unknown, Up};
use crate::events::limits;
use crate::observe::probes::health::MAX_BODY_BYTES;
use weir_testkit::process::free_port;

fn health_of(code: u16, body: &str) -> ProbeResult {
    probe_once("", health("a", &Server::answering(code, body).url()))
}

/// Returns a server that sends `piece` `times` times, and then leaves the body unfinished.
fn unfinished(piece: String, times: usize) -> Server {
    Server::with(Router::new().fallback(move || async move {
        let pieces = stream::repeat(piece).take(times).chain(stream::pending());
        Body::from_stream(pieces.map(Ok::<_, std::io::Error>))
    }))
}

#[test]
fn an_actuator_body_counts_before_the_status_code() {
    for (code, body, status, cause) in [
        (200, r#"{"status":"UP"}"#, Up, ""),
        (200, r#"{"status":"DOWN"}"#, Down, "reports down"),
        (503, r#"{"status":"OUT_OF_SERVICE"}"#, Down, "reports down"),
        (200, r#"{"status":"UNKNOWN"}"#, Unknown, "reports unknown"),
        (500, r#"{"status":"UP"}"#, Down, "HTTP 500"),
        (200, r#"{"status":"pass","components":[1]}"#, Up, ""),
        (404, r#"{"status":404,"error":"Not Found"}"#, Down, "HTTP 404"),
        (200, "<h1>fine</h1>", Up, ""),
        (204, "", Up, ""),
        (401, "", Unknown, "HTTP 401"),
        (429, "", Overloaded, "HTTP 429"),
    ] {
        let result = health_of(code, body);
        assert_is(&result, status, cause);
        assert!(result.latency_ms.is_some());
    }
}

#[test]
fn nested_components_are_flattened_to_their_paths() {
    // `ping` and the two states describe the application and not a dependency, so they are dropped.
    let (up, down) = (json!({"status": "UP"}), json!({"status": "DOWN", "details": {"a": 1}}));
    let body = json!({"status": "DOWN", "components": {
        "db": {"status": "DOWN", "components": {"main": down, "replica": up}},
        "mail": {"status": "DEGRADED"}, "ping": up, "livenessState": up, "readinessState": down,
    }});
    let result = health_of(503, &body.to_string());
    assert_is(&result, Down, "reports down: db, db/main");
    assert_eq!(
        json!(result.components),
        json!({"db": "down", "db/main": "down", "db/replica": "up", "mail": "overloaded"})
    );
}

#[test]
fn components_and_details_are_bounded() {
    let many: serde_json::Map<_, _> =
        (0..500).map(|n| (format!("část-{n}"), json!({"status": "DOWN"}))).collect();
    let result = health_of(503, &json!({"status": "DOWN", "components": many}).to_string());
    assert_eq!(result.components.len(), limits::DEPENDENCIES);
    // A probe's detail is cut at `outcome::MAX_DETAIL_BYTES`.
    assert!(result.detail.unwrap().len() <= 300);
}

#[test]
fn a_body_is_not_read_past_its_limit() {
    let lines = unfinished("threads 1\n".repeat(10_000), usize::MAX);
    assert_is(&probe_once("", health("a", &lines.url())), Up, "");
    let one_line = unfinished("x".repeat(10_000), usize::MAX);
    for (server, cause) in [(lines, "the page is over"), (one_line, "a line is over")] {
        let result = probe_once("gauges = ['threads']", metrics(&server.url()));
        assert_is(&result, Unknown, cause);
        assert!(result.gauges.is_empty());
    }
}

#[test]
fn a_gzipped_page_is_inflated_up_to_the_limit() {
    for (padding, status, cause) in [(0, Down, "reports down"), (MAX_BODY_BYTES, Up, "")] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        write!(gzip, r#"{{"status":"DOWN"}}{}"#, " ".repeat(padding)).unwrap();
        let answer = ([("content-encoding", "gzip")], gzip.finish().unwrap());
        let server = Server::with(Router::new().fallback(answer));
        assert_is(&probe_once("", health("a", &server.url())), status, cause);
    }
}

#[test]
fn a_metrics_url_that_gives_no_prometheus_text_says_why() {
    for (code, body, status, cause) in [
        (404, "", Down, "HTTP 404"),
        (302, "", Down, "redirects are not followed"),
        (200, "\u{feff} {\"names\":[\"threads\"]}", Unknown, "the page is JSON"),
        (200, "<!doctype html>", Unknown, "the page is HTML"),
        (200, "", Unknown, "the page has no series"),
        (200, "OK\n", Unknown, "the page has no series"),
    ] {
        let server = Server::answering(code, body);
        assert_is(&probe_once("gauges = ['threads']", metrics(&server.url())), status, cause);
    }
}

#[test]
fn the_timeout_covers_headers_and_body() {
    for server in [Server::hanging(), unfinished("{".to_owned(), 1)] {
        let result = probe_once("timeout = '400ms'", health("a", &server.url()));
        assert_is(&result, Down, "no answer within 400ms");
        assert_eq!(result.latency_ms, None);
    }
}

#[test]
fn a_failure_names_its_root_cause_and_no_credentials() {
    let closed = format!("http://app:hunter2@127.0.0.1:{}/?token=hunter2", free_port());
    assert_is(&probe_once("", health("a", &closed)), Down, "Connection refused");
    let unusable = health("a", "ftp://app:hunter2@127.0.0.1/");
    assert_is(&probe_once("", unusable), Unknown, "must be http or https");
}

#[test]
fn a_slow_answer_is_overloaded() {
    let wait = || tokio::time::sleep(Duration::from_millis(80));
    let server = Server::with(Router::new().fallback(wait));
    let result =
        probe_once("", dependency("pay", &format!("http = '{}'\nslow = '50ms'", server.url())));
    assert_is(&result, Overloaded, "slower than 50ms");
    assert!(result.latency_ms.unwrap() >= 80.0);
}

#[test]
fn chosen_series_are_summed_over_their_labels() {
    let page = [
        "# HELP active 99",
        "# TYPE active gauge",
        r#"active{uri="/orders/{id}",note="a \"} 7\" b\\",} 2.5"#,
        "active{uri=\"/\"} 1e1 1766620800000\r",
        r#"active{uri="/gone"} NaN"#,
        r#"active{uri="/cut 5"#,
        "active_max 1000",
        "limit +Inf",
        "job:depth -3",
    ];
    let server = Server::answering(200, &page.join("\n"));
    let chosen = "gauges = ['active', 'limit', 'job:depth', 'absent']";
    let result = probe_once(chosen, metrics(&server.url()));
    assert_eq!(
        (result.status, json!(result.gauges)),
        (Up, json!({"active": 12.5, "job:depth": -3.0}))
    );
}

#[test]
fn a_line_may_span_chunks() {
    let pieces = || stream::iter(["act", "ive 1", "2\nactive", " 30\n"]);
    let body = move || async move { Body::from_stream(pieces().map(Ok::<_, std::io::Error>)) };
    let server = Server::with(Router::new().fallback(body));
    assert_eq!(probe_once("gauges = ['active']", metrics(&server.url())).gauges["active"], 42.0);
}

#[test]
fn a_metrics_url_is_called_only_once_gauges_are_chosen() {
    let (page, other) = (Server::answering(200, "threads 4\n"), Server::answering(200, ""));
    let targets = [metrics(&page.url()), health("a", &other.url())];
    let prober = Prober::start(defaults_with(""), &targets);
    prober.await_rounds(&targets[1], 3);
    assert_eq!(page.connections(), 0);
    prober.targets.send_modify(|list| list.settings.gauges.push("threads".parse().unwrap()));
    assert_eq!(prober.first(&targets[0]).gauges["threads"], 4.0);
}
