//! Tests that Weir never reveals the URLs that it calls, and that it probes a registered health URL
//! on its own host only where that is allowed.

use serde_json::json;

use weir_testkit::command::expect_output;
use weir_testkit::kafka::{self, Sender, create_topic};
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::Setup;

const TOKEN: &str = "T0KEN-of-the-hook";

fn alarm(id: &str) -> serde_json::Value {
    json!({"messageId": id, "signalCode": "FA", "senderId": "panel"})
}

#[test]
fn the_urls_of_receivers_and_targets_are_called_and_never_stored_or_shown() {
    let hook = Target::recording(|call| match call.uri.path().ends_with("/pay") {
        true => Reply::Text(404, format!("Cannot POST {}", call.uri)),
        false => Reply::Status(200),
    });
    let url = format!("{}/hooks/{TOKEN}", hook.url);
    let setup = Setup::new().config(&format!(
        "[alarms]\nescalate_to = ['chat']\nreceiver = [{{ name = 'chat', url = '{url}' }}]\n\
         [dead_letters.policy.default]\nmode = 'http'\nretries = 1\nbackoff = '10ms'\n\
         [dead_letters.target.gateway]\nurl = '{url}'"
    ));
    let weir = setup.start();
    setup.send("alarms", alarm("first"));
    // The target's error repeats the secret URL of the first letter. The second letter's URL is not
    // under the target's, so Weir refuses to call it. Both end up parked.
    for (id, url) in [("echoed", "/pay"), ("astray", "http://127.0.0.1:1/pay")] {
        let request = json!({"method": "PUT", "url": url});
        let letter = json!({"id": id, "service": "shop", "target": "gateway", "request": request});
        setup.send("dead-letters", letter);
    }
    hook.expect(1, |call| call.uri.path() == format!("/hooks/{TOKEN}"));
    setup.tail("outcomes").expect_many(2, json!({"outcome": "parked"}));

    for topic in ["config", "journal", "state", "delivery-journal", "delivery-state", "outcomes"] {
        assert!(!json!(setup.tail(topic).all()).to_string().contains(TOKEN), "{topic}");
    }
    let shows_error = |answer: &weir_testkit::weir::Response| answer.text.contains("Cannot POST");
    let letter = weir.until("/api/v1/letter?service=shop&id=echoed", "its error", shows_error);
    assert!(letter.text.contains("/hooks/***/pay"), "{letter:?}");
    assert!(!weir.log().contains(TOKEN));
}

/// Version 1 of the storage format wrote a receiver's URL to the config topic in plain text. The
/// current version writes only its digest.
#[test]
fn a_plain_url_in_the_config_topic_still_works_and_is_replaced_once_the_config_file_has_it() {
    let (hook, setup) = (Target::recording(|_| Reply::Status(200)), Setup::new());
    let url = format!("{}/hooks/{TOKEN}?sig=1", hook.url);
    create_topic(&setup.topic("config"), 1, &[("cleanup.policy", "compact")]);
    let alarms = json!({"escalate_to": ["chat"], "receiver": [{"name": "chat", "url": url}]});
    let (topic, old) = (setup.topic("config"), json!({"v": 1, "data": {"alarms": alarms}}));
    let old = old.to_string();
    let record = rdkafka::producer::FutureRecord::to(&topic).key(&b"settings"[..]);
    Sender::new().send_all([record.payload(old.as_bytes())]);
    let mut weir = setup.start();
    setup.send("alarms", alarm("before"));
    hook.expect(1, |call| call.json()["messageId"] == "before");
    assert!(weir.terminate().success());

    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, format!("{url}\r\n")).unwrap();
    let file = format!(
        "[alarms]\nescalate_to = ['chat']\n[[alarms.receiver]]\nname = 'chat'\nurl.file = {:?}",
        secret.path()
    );
    let _weir = setup.clone().config(&file).start();
    setup.send("alarms", alarm("after"));
    let calls = hook.expect(1, |call| call.json()["messageId"] == "after");
    assert_eq!(calls[0].uri.to_string(), format!("/hooks/{TOKEN}?sig=1"));
    let mut config = setup.tail("config");
    config.expect_many(2, json!({}));
    assert!(matches!(config.all(), [_, new] if !new.to_string().contains(TOKEN)));
}

#[test]
fn a_registration_reaches_weirs_own_host_only_if_the_brokers_are_on_loopback_or_allow_says_so() {
    let admin_page = Target::recording(|_| Reply::Status(200));
    // 0.0.0.0 reaches the same broker, but Weir does not count it as a loopback address.
    let brokers = kafka::brokers().replace("127.0.0.1", "0.0.0.0");
    let setup = Setup::new().brokers(brokers).config("probes.interval = '100ms'");
    let weir = setup.start();
    let registration = json!({"service": "shop", "instance": "a", "heartbeatIntervalMs": 600_000,
                              "healthUrl": format!("{}/admin/reset", admin_page.url)});
    setup.send("registrations", registration);
    let probed = |answer: &weir_testkit::weir::Response| {
        answer.text.contains("probes.allow") || !admin_page.calls().is_empty()
    };
    let service = weir.until("/api/v1/services/shop", "a probe's result", probed).json();
    assert_eq!(admin_page.calls().len(), 0);
    let cause = service["instances"][0]["probe"]["detail"].as_str().unwrap();
    assert!(cause.contains("127.0.0.1 is outside probes.allow"), "{cause}");
    expect_output(|| weir.cli(&["status", "shop"]), 0, &["NO HEALTH FROM", cause]);

    weir.reload("probes = { interval = '100ms', allow = ['127.0.0.1'] }");
    weir.expect_service("shop", json!({"instances": [{"probe": {"status": "up"}}]}));
}
