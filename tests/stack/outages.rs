//! Tests of outages of Weir, Kafka and Redis, which Weir must not mistake for outages of the
//! services.

use std::cell::Cell;
use std::thread::sleep;

use serde_json::json;

use crate::worker::{PAST_THE_DEADLINE, SHORT_GRACE, Worker, create_work};
use weir_testkit::kafka::delete_group;
use weir_testkit::metrics::SHORT_WINDOWS;
use weir_testkit::process::free_port;
use weir_testkit::redis::redis_server;
use weir_testkit::relay::Relay;
use weir_testkit::wait_until;
use weir_testkit::weir::{Setup, Weir};

/// Runs two instances, and kills `dead` while Weir is away. Weir must mark only that one down.
///
/// After its own outage, Weir gives heartbeats a grace, which `SHORT_GRACE` shortens. It stays away
/// for `PAST_THE_DEADLINE`, which is longer than the heartbeats' timeout and that grace together.
fn only_the_dead_are_marked_down(
    setup: Setup,
    leave: impl FnOnce(&mut Weir),
    come_back: impl FnOnce(&mut Weir),
) {
    let rule = r#"
        [[rule]]
        name = "nobody-left"
        service = "orders"
        when = "instances.live < 1"
        action = "pause""#;
    let setup = setup.short_sessions().config(&format!("{SHORT_GRACE}{rule}"));
    create_work(&setup);
    let mut weir = setup.start();
    let [_live, mut dead] = ["live", "dead"].map(|name| Worker::start(&setup, name, None));
    let up = json!({"status": "up"});
    weir.expect_service("orders", json!({"instances": [up, up]}));
    let (mut control, mut health) = (setup.tail("control"), setup.tail("health"));
    let commands = control.all().to_vec();

    leave(&mut weir);
    dead.0.kill();
    sleep(PAST_THE_DEADLINE);
    come_back(&mut weir);

    health.expect(json!({"instance": "dead", "status": "down", "previous": "up"}));
    let instances =
        json!([{"instance": "dead", "alive": false}, {"instance": "live", "alive": true}]);
    weir.expect_service("orders", json!({"status": "degraded", "instances": instances}));
    assert_eq!(health.count(json!({"instance": "live", "status": "down"})), 0);
    assert_eq!(control.all(), commands);
}

#[test]
fn after_being_down_it_marks_no_live_instance_down_and_issues_no_command() {
    only_the_dead_are_marked_down(Setup::new(), |weir| weir.kill(), Weir::restart);
}

#[test]
fn after_being_cut_off_from_kafka_it_marks_no_live_instance_down_and_issues_no_command() {
    // The relay is a TCP proxy between Weir and the broker.
    let relay = Relay::new();
    relay.open();
    // A slow start is logged as an outage too, so only the log from the cut onwards is checked.
    let logged = Cell::new(0);
    let leave = |weir: &mut Weir| {
        weir.expect_code("/readyz", 200);
        logged.set(weir.log().len());
        relay.cut();
    };
    let come_back = |weir: &mut Weir| {
        weir.expect_code("/readyz", 503);
        let refused = weir.post("overrides", json!({"command": "pause", "service": "orders"}));
        assert_eq!(refused.code, 503, "{refused:?}");
        relay.open();
        let new_log_lines = || weir.log().split_off(logged.get());
        let back = format!("Kafka at {} is back", relay.brokers());
        wait_until("Kafka to be back", || new_log_lines().contains(&back));
        assert_eq!(new_log_lines().matches("cannot use Kafka").count(), 1);
    };
    only_the_dead_are_marked_down(Setup::new().brokers(relay.brokers()), leave, come_back);
}

#[test]
fn views_are_refilled_after_flushall_and_overrides_work_while_redis_is_down() {
    let port = free_port();
    let mut redis = redis_server(port, &[]);
    let setup = Setup::new().redis_port(port);
    let weir = setup.start();
    setup.send("heartbeats", json!({"service": "quiet", "instance": "a"}));
    setup.send("heartbeats", json!({"service": "orders", "instance": "a"}));
    let both = json!([{"name": "orders"}, {"name": "quiet"}]);
    weir.expect("/api/v1/services", both.clone());

    let mut own = redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap();
    redis::cmd("FLUSHALL").exec(&mut own).unwrap();
    let refilled = weir.expect_code("/api/v1/services", 200).json();
    assert_eq!(refilled.as_array().unwrap().len(), 2, "a partial table was served: {refilled}");

    redis.kill();
    weir.expect_log(&format!("cannot use Redis at 127.0.0.1:{port}"));
    assert_eq!(weir.get("/api/v1/services/orders").code, 503);
    assert_eq!(weir.get("/readyz").code, 200);
    assert_eq!(weir.post("overrides", json!({"command": "pause", "service": "orders"})).code, 202);
    setup.tail("control").expect(json!({"service": "orders", "paused": true}));
    weir.expect_metric(r#"weir_service_paused{service="orders"} 1"#);

    let _redis = redis_server(port, &[]);
    weir.expect_service("orders", json!({"paused": true}));
    weir.expect("/api/v1/services", both);
    weir.expect_log("is back");
    assert_eq!(weir.log().matches("cannot use Redis").count(), 1);
}

#[test]
fn losing_its_groups_makes_weir_apply_nothing_twice_and_skip_nothing() {
    let setup = Setup::new().config(SHORT_WINDOWS);
    let mut weir = setup.start();
    let (mut decisions, mut windows) = (setup.tail("decisions"), setup.tail("metric-windows"));
    setup.send("overrides", json!({"command": "pause", "service": "orders", "id": "old"}));
    setup.send("metrics", json!({"eventType": "Old"}));
    decisions.expect(json!({"overrideId": "old"}));
    windows.expect(json!({"eventType": "Old"}));
    weir.terminate();
    // These are the consumer groups in which Weir reads overrides, business metrics and its own
    // journal of inputs.
    for role in ["prompt", "bulk", "shards"] {
        delete_group(&setup.topic(role));
    }

    setup.send("overrides", json!({"command": "resume", "service": "orders", "id": "new"}));
    setup.send("metrics", json!({"eventType": "New"}));
    weir.restart();
    decisions.expect(json!({"overrideId": "new"}));
    windows.expect(json!({"eventType": "New"}));
    // This lets Weir read 3 s further, so that any repeat would have appeared.
    weir.wait_for_watermark(std::time::Duration::from_secs(3));
    assert_eq!(decisions.matching(&json!({"overrideId": "old", "command": "pause"})).len(), 1);
    assert_eq!(windows.all().len(), 2);
}

#[test]
fn overrides_are_answered_after_each_short_loss_of_kafka() {
    // With librdkafka's default recovery, a transaction can hang once all brokers have been away.
    let relay = Relay::new();
    relay.open();
    let weir = Setup::new().brokers(relay.brokers()).start();
    let mut decisions = weir.setup.tail("decisions");
    for id in ["first", "second"] {
        relay.cut();
        sleep(std::time::Duration::from_millis(3_300));
        relay.open();
        weir.setup.send("overrides", json!({"command": "pause", "service": "orders", "id": id}));
        decisions.expect(json!({"overrideId": id}));
    }
}
