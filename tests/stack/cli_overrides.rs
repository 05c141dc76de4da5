//! Tests of `weir pause` and the other commands that send overrides, and of those that list
//! decisions, rejected records and consumer groups.
//!
//! The exit code is 1 for a failure, 2 for a wrong command line, 3 if an override does less than
//! was asked, and 4 if it was sent but not confirmed.

use std::process::Command;

use serde_json::{Value, json};

use crate::worker::{Worker, create_work, produce};
use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::files::{path_of, temp_file};
use weir_testkit::json::includes;
use weir_testkit::process::free_port;
use weir_testkit::wait_until;
use weir_testkit::weir::{Setup, Weir, program};

const ALWAYS_PAUSE_RULE: &str =
    "[[rule]]\nname = 'always'\nservice = 'orders'\nwhen = 'alive'\naction = 'pause'\n";

/// Adds an instance that stays live, and never obeys Weir's commands.
fn start_disobedient_instance(weir: &Weir, service: &str) {
    let beat = json!({"service": service, "instance": "deaf", "heartbeatIntervalMs": 600_000,
                      "generation": 0, "queues": [{"name": "q", "consumers": 1, "paused": false}]});
    weir.setup.send("heartbeats", beat);
    weir.expect_service(service, json!({"status": "up"}));
}

#[test]
fn wait_returns_once_a_real_service_has_stopped_scaled_and_gone_on() {
    let setup = Setup::new();
    create_work(&setup);
    // The worker is the instance `a` of `orders`. Its queue `work` has one consumer.
    let (weir, worker) = (setup.start(), Worker::start(&setup, "a", None));
    produce(&setup, 0..8);
    worker.expect_processed(0..8);
    weir.expect_service("orders", json!({"status": "up"}));
    let (mut beats, group) = (setup.tail("heartbeats"), setup.topic("orders"));
    let mut last_beat = || beats.all().last().unwrap()["queues"][0].clone();

    let pause = weir.cli_json("pause orders --for 30m --reason upgrade --by ops --wait");
    let expected = json!({"state": "applied", "answer": {"by": "ops", "reason": "upgrade"}});
    assert!(includes(&pause, &expected) && pause["answer"]["expiresAt"].is_i64(), "{pause}");
    assert_eq!(last_beat()["paused"], true);
    produce(&setup, 8..20);
    weir.expect(&format!("/api/v1/groups/{group}"), json!({"status": "paused", "lag": 12}));
    expect_output(|| weir.cli_line("groups"), 0, &[&format!("{group}  paused  12")]);
    expect_output(
        || weir.cli_line(&format!("groups {group}")),
        0,
        &["PARTITION", &setup.topic("work")],
    );
    expect_output(
        || weir.cli_line(&format!("groups {group}x")),
        1,
        &[&format!("the nearest is {group:?}")],
    );
    assert_eq!(weir.cli_json("groups --status paused")[0]["lag"], 12);
    assert_eq!(weir.cli_json("groups --status stalled"), json!([]));

    let id = pause["id"].as_str().unwrap();
    assert_output(
        &weir.cli_line("resume orders --pause-id other"),
        3,
        &["no pause there has the id"],
    );
    assert_output(
        &weir.cli_line(&format!("resume orders --pause-id {id} --wait")),
        0,
        &["applied"],
    );
    worker.expect_processed(0..20);
    assert_output(&weir.cli_line("resume orders --wait"), 0, &["no effect: not paused"]);
    assert_output(
        &weir.cli_line("scale orders 3 --queue work --wait"),
        0,
        &["scale to 3 orders/work"],
    );
    assert_eq!(last_beat()["consumers"], 3);
    let throttle = weir.cli_line("throttle orders 600/m --queue work --wait");
    assert_output(&throttle, 0, &["throttle to 10/s orders/work", "applied"]);
    assert_output(&weir.cli_line("clear orders --wait"), 0, &["applied"]);
    assert_eq!(last_beat()["consumers"], 1);

    let followed = weir.cli_json(&format!("decisions --id {id}"));
    assert!(includes(
        &followed["decisions"],
        &json!([{"command": "applied"}, {"command": "pause"}])
    ));
    let newest =
        expect_output(|| weir.cli_line("decisions orders --changed --limit 3"), 0, &["scale to 3"]);
    let cursor = newest.split_whitespace().last().unwrap();
    let older = weir.cli_json(&format!("decisions orders --changed --cursor {cursor}"));
    assert!(includes(&older["decisions"], &json!([{"command": "resume"}, {"command": "pause"}])));
    expect_output(
        || weir.cli_line("decisions --search nowhere --since 1h"),
        0,
        &["Nothing matches."],
    );
    assert_output(&weir.cli_line("decisions --since someday"), 2, &[]);
}

#[test]
fn the_exit_code_of_each_verb_says_whether_the_override_had_its_effect() {
    let setup = Setup::new().config(ALWAYS_PAUSE_RULE);
    let weir = setup.start();
    start_disobedient_instance(&weir, "orders");
    weir.expect_service("orders", json!({"paused": true}));
    let bare = json!({"service": "bare", "instance": "a", "status": "stopping"});
    let registration = json!({"service": "bare", "instance": "a", "heartbeatIntervalMs": 600_000});
    setup.send("registrations", registration);
    weir.expect_service("bare", json!({"alive": true}));
    setup.send("heartbeats", bare);
    weir.expect_service("bare", json!({"status": "idle"}));
    for (line, code, phrase) in [
        ("resume orders", 3, "still paused by rule always"),
        ("resume orders --force --for 10m", 0, "forced resume orders"),
        ("clear orders", 0, "paused again by rule always"),
        ("disable-rule alway", 3, "the nearest known is \"always\""),
        ("disable-rule always --for 1h", 0, "Ends"),
        ("pause ordres", 3, "the nearest known is \"orders\""),
        ("pause orders --queue x", 3, "queue \"x\" is unknown"),
    ] {
        assert_output(&weir.cli_line(line), code, &[phrase]);
    }
    // The command may time out before Weir has answered it.
    wait_until("the deaf instance to be named", || {
        assert_output(&weir.cli_line("pause orders --wait --timeout 1s"), 4, &[])
            .contains("Waiting for  deaf")
    });
    for (line, code, phrase) in [
        ("pause orders", 0, "already paused"),
        ("enable-rule always", 0, "done"),
        ("enable-rule always", 0, "the rule is not disabled"),
        ("freeze --for 1h", 0, "freeze the fleet"),
        ("freeze orders --wait", 0, "done"),
        ("unfreeze orders", 3, "the whole fleet is still frozen"),
        ("unfreeze", 0, "unfreeze the fleet"),
        ("forget orders", 3, "it has 1 live instance"),
        ("scale bare 2", 3, "no known queue"),
        ("pause bare --wait", 4, "no instance is live to confirm it"),
        ("forget bare", 0, "forget bare"),
        ("pause orders --no-wait", 0, "overrideId cli-"),
    ] {
        assert_output(&weir.cli_line(line), code, &[phrase]);
    }
    weir.expect_code("/api/v1/services/bare", 404);
    // The CLI must not mistake the operator's reason for one of Weir's notes.
    assert_output(&weir.cli(&["pause", "orders", "--reason", "\"x\" is unknown"]), 0, &[]);

    let mut overrides = setup.tail("overrides");
    let taken = overrides.all().len();
    for line in [
        "pause orders --for 30",
        "pause orders --for 0s",
        "pause orders --wait --no-wait",
        "resume orders --force",
        "resume orders --for 1m",
        "scale orders 1001",
        "freeze ",
    ] {
        assert_output(&weir.cli_line(line), 2, &[]);
    }
    assert_eq!(overrides.all().len(), taken);

    // A service may have 200 overrides in force.
    let full = (0..200).map(|n| json!({"command": "pause", "service": "full", "id": n}));
    assert_eq!(weir.post("overrides", Value::from_iter(full)).code, 202);
    assert_output(&weir.cli_line("pause full"), 1, &["Weir rejected it", "standing overrides"]);
    let nowhere = format!("127.0.0.1:{}", free_port());
    assert_output(&weir.cli(&["pause", "orders", "--url", &nowhere]), 1, &["cannot reach Weir"]);
    assert_output(&weir.cli(&["resume", "orders", "--url", &nowhere]), 1, &["add --direct"]);
}

#[test]
fn a_pause_is_confirmed_while_redis_is_away() {
    let setup = Setup::new().redis_port(free_port());
    create_work(&setup);
    let (weir, _worker) = (setup.start(), Worker::start(&setup, "a", None));
    setup.tail("health").expect(json!({"kind": "service", "status": "up"}));
    assert_output(&weir.cli_line("pause orders --wait"), 0, &["applied by every live instance"]);
}

#[test]
fn no_name_reason_or_rejected_value_steers_the_terminal() {
    let (name, text) = ("a\u{202e}b", "x\u{1b}[2J\u{9b}31m\u{7}\r\nweir: forged\u{2066}");
    let weir = Setup::new().start();
    start_disobedient_instance(&weir, name);
    weir.setup.send("heartbeats", json!({"service": text, "instance": "\u{9b}"}));
    wait_until("the rejection", || weir.cli_json("rejected")["rejected"][0].is_object());
    expect_output(|| weir.cli_line("rejected --topic metrics"), 0, &["Nothing matches."]);
    for args in [
        &["pause", name, "--reason", text][..],
        &["status"],
        &["status", name],
        &["explain", name],
        &["decisions"],
        &["rejected", "--topic", "heartbeats", "--values"],
    ] {
        for form in [&[][..], &["--json"]] {
            let run = || weir.cli(&[args, form].concat());
            let shown = match args[0] {
                "pause" => assert_output(&run(), 0, &["forged"]),
                _ => expect_output(run, 0, &["forged"]),
            };
            let is_control_character =
                |c: char| c != '\n' && (c.is_control() || "\u{202e}\u{2066}".contains(c));
            assert!(
                !shown.contains(is_control_character) && !shown.contains("\nweir:"),
                "{args:?}: {shown:?}"
            );
        }
        weir.expect_service(name, json!({"paused": true}));
    }
    assert_eq!(weir.cli_json("decisions --command pause")["decisions"][1]["reason"], text);
    assert!(!weir.log().contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']));
}

#[test]
fn bash_completes_verbs_and_their_flags() {
    let script =
        temp_file(assert_output(&program(&["completions", "bash"]).output().unwrap(), 0, &[]));
    for (words, index, last_two, expected) in [
        ("weir disa", 1, "disa weir", "disable-rule\n"),
        ("weir pause --wa", 2, "--wa pause", "--wait\n"),
    ] {
        let complete = format!(
            ". {}; COMP_WORDS=({words}); COMP_CWORD={index}; _weir weir {last_two}; echo $COMPREPLY",
            path_of(&script)
        );
        assert_eq!(
            assert_output(&Command::new("bash").args(["-c", &complete]).output().unwrap(), 0, &[]),
            expected
        );
    }
}

#[test]
fn an_override_whose_connection_is_cut_is_unconfirmed_and_names_its_id() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let commands = ["pause orders", "letters discard orders --all --dry-run"];
    std::thread::spawn(move || {
        for connection in listener.incoming().take(commands.len()) {
            assert!(std::io::Read::read(&mut connection.unwrap(), &mut [0; 1_024]).unwrap() > 0);
        }
    });
    for command in commands {
        let args = Vec::from_iter(command.split(' ').chain(["--url", &url]));
        assert_output(&program(&args).output().unwrap(), 4, &["see weir decisions --id"]);
    }
}
