//! Tests of access to the API: tokens, roles, and requests that a browser makes for another site.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::TcpStream;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use weir_testkit::access::{OPERATOR, token_section};
use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::files::{path_of, temp_file};
use weir_testkit::kafka::block_on;
use weir_testkit::process::{Process, free_port};
use weir_testkit::weir::{HTTP, Setup, Weir, program};
use weir_testkit::{unique, wait_until};

pub const VIEWER: &str = "viewer-0123456789abcdef";
const SERVICE: &str = "service-0123456789abcdef";

fn three_roles() -> String {
    token_section("oncall", "operator", OPERATOR)
        + &token_section("wall", "viewer", VIEWER)
        + &token_section("orders", "service", SERVICE)
        + "event_types = ['Order.*']\nsenders = ['panel-*']\n"
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    headers: HeaderMap,
    /// The body, which is left empty for an event stream.
    pub text: String,
}

/// Sends a request. `line` is a method and a path, such as `GET /metrics`.
fn request(weir: &Weir, line: &str, headers: &[(&str, &str)], body: &Value) -> Reply {
    let (method, path) = line.split_once(' ').unwrap();
    block_on(async {
        let request = HTTP.request(method.parse().unwrap(), weir.url() + path);
        let request = headers.iter().fold(request, |all, (name, value)| all.header(*name, *value));
        let request = if body.is_null() { request } else { request.json(body) };
        let response = request.send().await.unwrap();
        let (code, headers) = (response.status().as_u16(), response.headers().clone());
        let is_stream = headers.get("content-type").is_some_and(|kind| kind == "text/event-stream");
        let text = if is_stream { String::new() } else { response.text().await.unwrap() };
        Reply { code, headers, text }
    })
}

pub fn request_as(token: &str, weir: &Weir, line: &str, body: Value) -> Reply {
    request(weir, line, &[("authorization", &format!("Bearer {token}"))], &body)
}

fn whoami(token: &str, weir: &Weir) -> Value {
    serde_json::from_str(&request_as(token, weir, "GET /api/v1/whoami", Value::Null).text).unwrap()
}

/// Returns a valid event for a route. If `is_own`, the token `orders` may publish it.
fn event(route: &str, is_own: bool) -> Value {
    let (service, kind, sender) =
        if is_own { ("orders", "Order.Ackn", "panel-7") } else { ("Orders", "Pay.Done", "door-1") };
    match route {
        "registrations" | "heartbeats" => json!({"service": service, "instance": "a"}),
        "metrics" => json!({"eventType": kind}),
        "dead-letters" => json!({"service": service, "id": "l", "status": 400, "payload": "4111"}),
        "results" => json!({"service": service, "id": "l", "attempt": 1, "ok": true}),
        "alarms" => json!({"messageId": "m", "signalCode": "FA", "senderId": sender}),
        "overrides" => json!({"command": "pause", "service": service, "by": "somebody else"}),
        _ => panic!("no event is known for the route {route}"),
    }
}

/// Returns the routes of the OpenAPI spec and the console, each as a method and a path.
pub fn routes(weir: &Weir) -> BTreeSet<String> {
    let spec = request_as(VIEWER, weir, "GET /api/v1/openapi.json", Value::Null).text;
    let spec: Value = serde_json::from_str(&spec).unwrap();
    let specified = spec["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let filled = path.split('/').map(|part| if part.starts_with('{') { "x" } else { part });
        let path = Vec::from_iter(filled).join("/");
        let methods = methods.as_object().unwrap().keys();
        methods.map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let others = ["/", "/assets/console.js"];
    let all: BTreeSet<_> = specified.chain(others.map(|path| format!("GET {path}"))).collect();
    assert!(all.contains("GET /metrics") && all.contains("POST /api/v1/overrides"), "{all:?}");
    all
}

#[test]
fn every_route_answers_each_role_and_no_token_as_documented() {
    let weir = Setup::new().config(&(three_roles() + "[lag]\nburrow_cluster = 'x'")).start();
    for line in routes(&weir) {
        let admitted: &[&str] = match line.as_str() {
            "GET /" | "GET /assets/console.js" | "GET /healthz" | "GET /readyz" => {
                &["", "wrong", VIEWER, SERVICE, OPERATOR]
            }
            "GET /api/v1/whoami" | "GET /api/v1/openapi.json" => &[VIEWER, SERVICE, OPERATOR],
            "GET /api/v1/letter/payload" | "GET /api/v1/rejected" => &[OPERATOR],
            "GET /api/v1/peek/x" => &[OPERATOR],
            "POST /api/v1/overrides" | "POST /api/v1/receivers/x/test" => &[OPERATOR],
            "GET /api/v1/letter/export" | "GET /api/v1/letters/export" => &[OPERATOR],
            "POST /api/v1/letter/edit" | "POST /api/v1/letters/import" => &[OPERATOR],
            read if read.starts_with("GET ") => &[VIEWER, OPERATOR],
            _ => &[SERVICE, OPERATOR],
        };
        let body = line
            .strip_prefix("POST /api/v1/")
            .filter(|to| !to.contains('/'))
            .map_or(Value::Null, |to| event(to, true));
        let head = line.strip_prefix("GET ").map(|path| format!("HEAD {path}"));
        for line in head.iter().chain([&line]) {
            for token in ["", "wrong", VIEWER, SERVICE, OPERATOR] {
                let reply = match token {
                    "" => request(&weir, line, &[], &body),
                    token => request_as(token, &weir, line, body.clone()),
                };
                let expected: &[u16] = match token {
                    _ if admitted.contains(&token) && body.is_null() => &[200, 400, 404, 503],
                    _ if admitted.contains(&token) => &[202],
                    "" | "wrong" => &[401],
                    _ => &[403],
                };
                assert!(expected.contains(&reply.code), "{line} with {token:?}: {reply:?}");
                assert_eq!(reply.headers.contains_key("www-authenticate"), reply.code == 401);
            }
        }
    }
    assert_eq!(request(&weir, "GET /nothing", &[], &Value::Null).code, 401);
    assert_eq!(request_as(VIEWER, &weir, "GET /nothing", Value::Null).code, 404);
    let other = request_as(OPERATOR, &weir, "DELETE /api/v1/alarms", Value::Null);
    assert_eq!((other.code, other.headers["allow"].to_str().unwrap()), (405, "GET, HEAD, POST"));
    assert_eq!(
        whoami(SERVICE, &weir),
        json!({"name": "orders", "role": "service", "tokens": true})
    );
    for near in [&OPERATOR[1..], &OPERATOR[..20], &OPERATOR.to_uppercase()] {
        assert_eq!(whoami(near, &weir)["status"], 401);
    }
}

#[test]
fn a_service_publishes_only_its_own_events_and_an_override_names_its_token() {
    let setup = Setup::new().config(&three_roles()).args(&["--log", "debug"]);
    let weir = setup.start();
    for route in ["registrations", "heartbeats", "metrics", "dead-letters", "results", "alarms"] {
        let (line, own, foreign) =
            (format!("POST /api/v1/{route}"), event(route, true), event(route, false));
        assert_eq!(request_as(SERVICE, &weir, &line, foreign.clone()).code, 403, "{route}");
        let mixed = request_as(SERVICE, &weir, &line, json!([own, own, foreign]));
        assert!(mixed.code == 403 && mixed.text.contains("event 3"), "{mixed:?}");
        assert_eq!(setup.tail(route).all(), [] as [Value; 0]);
        assert_eq!(request_as(SERVICE, &weir, &line, json!([own, own])).code, 202, "{route}");
        assert_eq!(request_as(OPERATOR, &weir, &line, foreign).code, 202, "{route}");
    }

    let overrides = json!([event("overrides", true), {"command": "freeze"}]);
    assert_eq!(request_as(OPERATOR, &weir, "POST /api/v1/overrides", overrides).code, 202);
    let mut decisions = setup.tail("decisions");
    assert_eq!(decisions.expect(json!({"command": "pause"}))["by"], "oncall");
    assert_eq!(decisions.expect(json!({"command": "freeze"}))["by"], "oncall");

    // A viewer sees no part of a payload, not even that of a rejected dead letter. "4111" is the
    // payload of the letter `l`, which was posted above.
    setup.send("dead-letters", json!({"service": "orders", "id": "r", "request": "card 4111 x"}));
    let shows = |token, path: &str, text: &str| {
        request_as(token, &weir, &format!("GET /api/v1/{path}"), Value::Null).text.contains(text)
    };
    wait_until("the rejection", || shows(OPERATOR, "rejected", "card 4111 x"));
    wait_until("the letter", || shows(OPERATOR, "letter/payload?service=orders&id=l", "\"4111\""));
    for path in ["letters", "letter?service=orders&id=l", "override?id=r", "overview", "decisions"]
    {
        assert!(!shows(VIEWER, path, "\"4111\"") && !shows(VIEWER, path, "card"), "{path}");
    }

    let scraped = request_as(VIEWER, &weir, "GET /metrics", Value::Null).text;
    assert!(scraped.contains("weir_requests_denied_total{code=\"403\"}"), "{scraped}");
    let mut written = vec![weir.log(), scraped];
    written
        .extend(["config", "journal", "state"].map(|it| json!(setup.tail(it).all()).to_string()));
    // Every token ends in these characters.
    assert!(written.iter().all(|text| !text.contains("0123456789abcdef")));
}

#[test]
fn sighup_replaces_tokens_ends_their_streams_and_never_opens_weir_to_all() {
    let file = temp_file(format!("\u{feff}{OPERATOR}\r\n"));
    let config = format!(
        "[[access.token]]\nname = 'oncall'\nrole = ' Operator'\nsecret = {{ file = '{}' }}\n",
        path_of(&file)
    );
    let weir = Setup::new().config("").start();
    assert_eq!(whoami("any", &weir), json!({"name": null, "role": "operator", "tokens": false}));
    weir.reload(&config);
    weir.expect_code("/api/v1/status", 401);
    assert_eq!(
        whoami(OPERATOR, &weir),
        json!({"name": "oncall", "role": "operator", "tokens": true})
    );

    let mut stream = TcpStream::connect(weir.url().trim_start_matches("http://")).unwrap();
    let request =
        format!("GET /api/v1/stream HTTP/1.0\r\nauthorization: bearer  {OPERATOR}\r\n\r\n");
    std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
    let mut piece = [0; 4096];
    stream.read_exact(&mut piece[..12]).unwrap();
    assert!(piece[..12].ends_with(b"200"));

    std::fs::write(&file, "too short").unwrap();
    weir.reload(&config);
    weir.expect_log("the old configuration stays in force");
    assert!(!weir.log().contains("too short"));
    assert_eq!(whoami(OPERATOR, &weir)["name"], "oncall");

    std::fs::write(&file, VIEWER).unwrap();
    weir.reload(&config);
    wait_until("the stream to end", || stream.read(&mut piece).unwrap() == 0);
    assert_eq!(whoami(OPERATOR, &weir)["status"], 401);
    assert_eq!(whoami(VIEWER, &weir)["name"], "oncall");

    weir.reload("");
    wait_until("the last token to go", || whoami(VIEWER, &weir)["status"] == 401);
    assert_eq!(weir.get("/api/v1/status").code, 401);
}

#[test]
fn a_page_of_another_site_neither_drives_nor_reads_it_and_its_own_page_does() {
    let setup = Setup::new().args(&["--allow-host", "Weir, *.svc"]);
    let weir = setup.start();
    let (own, site) = (weir.url(), "sec-fetch-site");
    let named = |host| [("host", host), (site, "same-origin")].to_vec();
    let cases = [
        (true, vec![]),
        (true, vec![("origin", own.as_str()), (site, "same-origin")]),
        (true, vec![("origin", &own)]),
        (true, vec![("origin", "https://weir.example"), (site, "same-origin")]),
        (true, named("LocalHost:1")),
        (true, named("[::1]:1")),
        (true, named("weir:8470")),
        (true, named("weir.ops.svc.")),
        (false, vec![("origin", "https://other.example"), (site, "cross-site")]),
        (false, vec![("origin", "http://127.0.0.1:1"), (site, "same-site")]),
        (false, vec![(site, "cross-site"), ("sec-fetch-dest", "script")]),
        (false, vec![(site, "cross-site"), ("sec-fetch-dest", "iframe")]),
        (false, vec![("origin", "http://127.0.0.1:1")]),
        (false, vec![("origin", "null")]),
        (false, named("other.example:8470")),
        (false, named("127.0.0.1.other.example")),
        (false, named("localhost.other.example")),
    ];
    let pause = event("overrides", true);
    for (is_admitted, headers) in &cases {
        let read = request(&weir, "GET /api/v1/status", headers, &Value::Null);
        let written = request(&weir, "POST /api/v1/overrides", headers, &pause);
        let expected = if *is_admitted { (200, 202) } else { (403, 403) };
        assert_eq!((read.code, written.code), expected, "{headers:?}");
        assert!(!read.headers.contains_key("access-control-allow-origin"));
    }
    let link = [(site, "cross-site"), ("sec-fetch-dest", "document")];
    let page = request(&weir, "GET /", &link, &Value::Null);
    assert_eq!((page.code, page.headers["x-frame-options"].to_str().unwrap()), (200, "DENY"));
    assert_eq!(request(&weir, "GET /api/v1/status", &link, &Value::Null).code, 200);
    assert_eq!(request(&weir, "POST /api/v1/overrides", &link, &pause).code, 403);
    let accepted = setup.tail("overrides").count(json!({"by": "somebody else"}));
    assert_eq!(accepted, cases.iter().filter(|(is_admitted, _)| *is_admitted).count());
}

#[test]
fn without_tokens_it_does_not_start_beyond_loopback() {
    let listen = format!("0.0.0.0:{}", free_port());
    let mut command = program(&["run", "--listen", &listen, "--prefix", &unique("open")]);
    let mut weir = Process::spawn(command.env("WEIR_ALLOW_UNAUTHENTICATED", "no"));
    assert_eq!(weir.exit().code(), Some(1));
    weir.expect_log("add an [[access.token]] to the config file, or pass --allow-unauthenticated");
}

#[test]
fn every_command_that_calls_the_api_takes_a_token_from_a_variable_or_a_file() {
    let weir = Setup::new().config(&three_roles()).start();
    // Exit code 3 means that Weir took an override, but it does less than was asked.
    let run = |line: &str, variable: &str, value: &str| {
        let mut command = program(&Vec::from_iter(line.split(' ')));
        command.env("WEIR_URL", weir.url()).env(variable, value).output().unwrap()
    };
    let file = temp_file(format!("\u{feff}{OPERATOR}\r\n"));
    assert_output(
        &run("pause orders --by other", "WEIR_TOKEN_FILE", path_of(&file)),
        3,
        &["is unknown"],
    );
    expect_output(|| run("decisions orders", "WEIR_TOKEN", VIEWER), 0, &["oncall"]);
    for line in
        ["status", "explain orders", "groups", "metrics", "alarms", "letters list", "rejected"]
    {
        assert_output(&run(line, "WEIR_TOKEN", ""), 1, &["needs a token: set WEIR_TOKEN"]);
        wait_until(line, || run(line, "WEIR_TOKEN", &format!("{OPERATOR}\n")).status.success());
        let by_file =
            run(&format!("{line} --token-file {}", path_of(&file)), "WEIR_TOKEN", "stale");
        assert_output(&by_file, 0, &[]);
    }
    let refused = "this needs the role operator, and the token \"wall\" has the role viewer";
    assert_output(&run("resume orders", "WEIR_TOKEN", VIEWER), 1, &[refused]);
    let in_url = format!("status --url {}", weir.url().replace("//", "//a:hunter2@"));
    for (line, token, code, cause) in [
        ("status", "hunter2", 1, "does not know the token"),
        ("status", "Bearer hunter2", 1, "WEIR_TOKEN: a token is one word"),
        ("status --help", "hunter2", 0, "--token-file"),
        (&in_url, "", 1, "takes no user or password"),
    ] {
        assert!(
            !assert_output(&run(line, "WEIR_TOKEN", token), code, &[cause]).contains("hunter2")
        );
    }
}
