//! Tests that a token with `services` sees and acts on those services alone. Every name of the other
//! team contains `foreign`, so that a leak shows in any response.

use serde_json::{Value, json};

use crate::access::{VIEWER, request_as, routes};
use weir_testkit::access::{OPERATOR, token_section};
use weir_testkit::groups::commit_for_group;
use weir_testkit::kafka::create_topic;
use weir_testkit::weir::{HTTP, Setup, program};
use weir_testkit::{TIMEOUT, unique, wait_until};

const TEAM: &str = "billing-0123456789abcdef";
const OWN_SERVICE: &str = "service-0123456789abcdef";

#[test]
fn a_limited_token_sees_and_acts_on_its_own_services_and_groups_alone() {
    let [topic, own, foreign, plain] =
        ["bills", "invoices", "foreign", "foreign-plain"].map(unique);
    create_topic(&topic, 1, &[]);
    for group in [&own, &foreign, &plain] {
        commit_for_group(group, &topic, &[0]);
    }
    let config = [
        format!("[[dead_letters.source]]\ntopic = '{topic}-*'\n"),
        "[dead_letters.policy.theirs]\nservice = 'other-*'\ntopic = 'theirs'\n".into(),
        token_section("oncall", "operator", OPERATOR),
        token_section("wall", "viewer", VIEWER),
        token_section("billing-us", "service", OWN_SERVICE),
        token_section("team", "operator", TEAM) + "services = ['billing-*']\n",
        "[[rule]]\nname = 'foreign'\nservice = 'foreign'\nwhen = 'lag > 9'\naction = 'alert'"
            .into(),
    ];
    let setup = Setup::new().config(&config.concat());
    let weir = setup.start();
    let get =
        |token, path: &str| request_as(token, &weir, &format!("GET /api/v1/{path}"), Value::Null);
    let post =
        |token, to: &str, body| request_as(token, &weir, &format!("POST /api/v1/{to}"), body);
    // A stream waits only briefly for the node to start reading the topics of decisions and
    // rejections. This route waits until it has.
    wait_until("the logs", || get(OPERATOR, "override?id=none").code == 200);
    let listen = HTTP.get(weir.url() + "/api/v1/stream").bearer_auth(TEAM).timeout(5 * TIMEOUT);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut stream = runtime.block_on(async { listen.send().await }).unwrap();
    let registration = |service: &str, group: &str| {
        let queues = json!([{"name": "q", "group": group, "topics": [topic]}]);
        json!({"service": service, "instance": format!("{service}-i"), "queues": queues})
    };
    for (service, group) in [("foreign", &foreign), ("billing-eu", &own)] {
        setup.send("registrations", registration(service, group));
        setup.send("heartbeats", json!({"service": service}));
        setup.send("overrides", json!({"command": "pause", "service": service, "id": "shared"}));
        for id in ["a", "b"] {
            setup.send(
                "dead-letters",
                json!({"service": service, "id": id, "status": 503, "payload": 1}),
            );
        }
    }
    // The answer to this suggests the nearest name.
    let typo = json!({"command": "disable-rule", "rule": "forein", "service": "billing-eu"});
    setup.send("overrides", typo);
    let lists = [
        "decisions",
        "groups",
        "letters",
        "letters/summary",
        "overrides",
        "overview",
        "rejected",
        "search?q=i",
        "services",
    ];
    for path in lists {
        let name = if path == "groups" { own.as_str() } else { "billing-eu" };
        wait_until(path, || get(OPERATOR, path).text.contains("foreign"));
        wait_until(path, || get(TEAM, path).text.contains(name));
    }
    let shared = "override?id=shared";
    wait_until(shared, || get(TEAM, shared).text.contains("billing-eu"));
    let paged =
        [shared, "letters?limit=1", "status", "rules", "services?q=q", "timeline/billing-eu"];
    for path in lists.into_iter().chain(paged) {
        let reply = get(TEAM, path);
        assert!(reply.code == 200 && !reply.text.contains("foreign"), "{path}: {reply:?}");
    }
    for line in
        routes(&weir).iter().filter(|line| line.starts_with("GET ") && !line.contains("/assets/"))
    {
        let reply = request_as(TEAM, &weir, line, Value::Null);
        assert!(!reply.text.contains("foreign"), "{line}: {reply:?}");
    }
    for path in [
        "services/foreign",
        "replicas/foreign",
        "timeline/foreign",
        "letters?service=foreign",
        "letters/summary?service=foreign",
        "letter?service=foreign&id=a",
        "letter/payload?service=foreign&id=a",
        "letter/export?service=foreign&id=a",
        "letters/export?service=foreign",
        "history?service=foreign&queue=q",
        &format!("history?group={foreign}"),
        &format!("groups/{foreign}"),
        "alarms",
        "topics",
    ] {
        assert_eq!(get(TEAM, path).code, 403, "{path}");
    }

    for (to, body, code) in [
        ("overrides", json!({"command": "freeze", "service": "billing-eu"}), 202),
        ("overrides", json!({"command": "resume", "service": "foreign"}), 403),
        ("overrides", json!({"command": "freeze"}), 403),
        ("letter/edit", json!({"service": "foreign", "id": "a", "text": "2"}), 403),
        ("overrides", json!({"command": "disable-rule", "rule": "foreign"}), 403),
        (
            "overrides",
            json!({"command": "seek", "group": own, "to": "latest", "dryRun": true}),
            202,
        ),
        ("overrides", json!({"command": "seek", "group": own, "to": "latest", "topic": "t"}), 403),
        ("overrides", json!({"command": "seek", "group": foreign, "to": "latest"}), 403),
        ("overrides", json!({"command": "clear", "group": plain}), 403),
        ("heartbeats", json!({"service": "foreign", "instance": "i"}), 403),
        ("alarms", json!({"messageId": "m", "signalCode": "FA", "senderId": "s"}), 403),
        ("registrations", registration("billing-eu", &own), 202),
        ("registrations", registration("billing-new", &unique("new")), 202),
        ("registrations", registration("billing-us", &foreign), 403),
        ("registrations", registration("billing-us", &plain), 403),
    ] {
        assert_eq!(post(TEAM, to, body.clone()).code, code, "{body}");
    }
    assert_eq!(post(OWN_SERVICE, "registrations", registration("billing-us", &plain)).code, 403);

    let imported = |service| json!({"service": service, "id": "c", "payload": 1, "imported": {}});
    let results =
        post(TEAM, "letters/import", json!([imported("foreign"), imported("billing-eu")]));
    assert!(
        results.text.contains("not among them") && results.text.contains("imported"),
        "{results:?}"
    );
    assert_eq!(post(OWN_SERVICE, "dead-letters", imported("billing-us")).code, 403);

    let letter = json!([{"service": "billing-us", "id": "p", "policy": "theirs", "payload": 1}]);
    for (token, to) in
        [(TEAM, "dead-letters"), (TEAM, "letters/import"), (OWN_SERVICE, "dead-letters")]
    {
        let answer = post(token, to, letter.clone());
        assert!(answer.text.contains("must select the letter"), "{answer:?}");
    }

    // No sender can take the mark off a record whose topic its groups have no commit on.
    wait_until("the commit", || get(TEAM, &format!("groups/{own}")).text.contains(&topic));
    for (token, to, service, id, topic, is_marked) in [
        (TEAM, "dead-letters", "billing-eu", "own", topic.as_str(), false),
        (TEAM, "dead-letters", "billing-eu", "posted", "theirs", true),
        (TEAM, "letters/import", "billing-eu", "imported", "theirs", true),
        (OWN_SERVICE, "dead-letters", "billing-us", "covered", "theirs", true),
        (OPERATOR, "dead-letters", "billing-eu", "trusted", "theirs", false),
    ] {
        let letter = json!({"service": service, "id": id, "returned": true, "unprovenTopic": false,
            "record": {"topic": topic}});
        assert!(post(token, to, json!([letter])).code < 300, "{id}");
        let export = || get(TEAM, &format!("letter/export?service={service}&id={id}"));
        wait_until(id, || export().code == 200);
        let text = export().text.replace('\\', "");
        assert_eq!(text.contains("\"unprovenTopic\":true"), is_marked, "{text}");
    }

    let mut claim = registration("billing-topic", &unique("new"));
    claim["queues"][0]["topics"] = json!(["foreign-topic"]);
    assert_eq!(post(TEAM, "registrations", claim).code, 202);
    wait_until("the service", || get(TEAM, "services/billing-topic").code == 200);
    assert!(get(TEAM, "services/billing-topic").text.contains("\"topics\":[]"));

    let mut events = String::new();
    while !(events.contains("event: rejected") && events.contains("its automation is frozen")) {
        events += &String::from_utf8_lossy(&runtime.block_on(stream.chunk()).unwrap().unwrap());
    }
    assert!(events.contains("event: decision") && !events.contains("foreign"), "{events}");
    assert_eq!(events.matches("event: rejected").count(), 1);
    let status = program(&["status"]).env("WEIR_URL", weir.url()).env("WEIR_TOKEN", TEAM).output();
    let status = String::from_utf8(status.unwrap().stdout).unwrap();
    assert!(status.contains("billing-eu") && !status.contains("foreign"), "{status}");
    assert!(!status.contains("alarms"), "{status}");

    // A registration through Kafka cannot be refused, but a shared group is not the token's.
    setup.send("registrations", registration("billing-us", &foreign));
    wait_until("the claim", || get(TEAM, "overview?q=billing-us").text.contains("\"total\":1"));
    assert_eq!(get(TEAM, &format!("groups/{foreign}")).code, 403);
    assert_eq!(get(TEAM, &format!("groups/{own}")).code, 200);
}
