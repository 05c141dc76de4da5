//! Runs the services in examples/forward behind `weir forward`, with no Weir.

use std::process::Command;

use weir_testkit::command::stdout_of;
use weir_testkit::forward::forward;
use weir_testkit::groups::{committed, non_member};
use weir_testkit::kafka::{config, create_topic};
use weir_testkit::process::{Process, free_port};
use weir_testkit::records::RawRecord;
use weir_testkit::unique;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Starts the service after its forwarder, and has it take two records and refuse a third.
fn check(service: &mut Command) {
    let ([prefix, name, topic], port) = (["absent", "sample", "sample"].map(unique), free_port());
    create_topic(&topic, 1, &[]);
    RawRecord::default().send(&topic, 0);
    // Node refuses a request with this header, and Go takes it.
    let headers = vec![("trace".into(), Some(vec![b'x'; 20_000]))];
    let key = Some("Zo\u{eb} B".into());
    RawRecord { key, headers, ..RawRecord::text(r#"{"id":17}"#) }.send(&topic, 0);
    RawRecord::text("no JSON").send(&topic, 0);

    let mut command = forward(&prefix, &name, &topic, &format!("127.0.0.1:{port}/orders"));
    let mut forwarder = Process::spawn(command.args(["--max-backoff", "200ms"]));
    forwarder.expect_log("Connection refused");
    let service = Process::spawn(service.env("PORT", port.to_string()));
    service.expect_log(&format!("order 17 of Zo\u{eb} B, event {topic}-0-1-"));
    forwarder.expect_log("HTTP 422");
    assert!(forwarder.terminate().success());
    let group = non_member(&config(), &format!("{name}.work"));
    assert_eq!(committed(&group, &topic).map(|(offset, _)| offset), Some(2));
}

#[test]
fn the_node_service_takes_records() {
    check(Command::new("node").arg(format!("{ROOT}/examples/forward/orders.mjs")));
}

#[test]
fn the_go_service_takes_records() {
    let go = stdout_of(Command::new(format!("{ROOT}/dev/setup")).arg("go"));
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("orders");
    let mut build = Command::new(go.trim());
    build.args(["build", "-o"]).arg(&program).arg(format!("{ROOT}/examples/forward/orders.go"));
    stdout_of(build.env("CGO_ENABLED", "0"));
    check(&mut Command::new(program));
}
