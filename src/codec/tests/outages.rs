//! A registry that gives no answer holds records and rejects none.

use serde_json::json;

use super::proxy::Proxy;
use super::rig::{Rig, framed, tiny, writer};
use super::samples;
use crate::codec::cache::{Cache, QUESTIONS, SCHEMAS};
use crate::codec::{Frame, RegistryOptions, SchemaKey};
use crate::events::{Invalid, Metric, Topic};
use weir_testkit::{avro, unique, wait_until};

fn valid_record(rig: &Rig) -> Vec<u8> {
    framed(rig.post(&unique("avro"), json!({"schema": tiny()})), b"\x02A")
}

/// A second request shows that the first answer was taken for none.
#[track_caller]
fn assert_held(rig: &Rig, proxy: &Proxy, record: &[u8]) {
    let before = proxy.requests();
    let mut decoder = rig.registry.decoder();
    let Frame::Held(key) = decoder.unwrap(None, record) else { panic!("not held") };
    wait_until("a retry", || proxy.requests() >= before + 2);
    assert!(!rig.registry.has_answer(&key));
    assert!(matches!(decoder.unwrap(None, record), Frame::Held(again) if again == key));
}

#[test]
fn a_record_is_held_through_an_outage_and_read_after_it() {
    for (status, body) in [
        (500, r#"{"error_code":40403,"message":"store failed"}"#),
        (503, ""),
        (429, r#"{"error_code":42901,"message":"slow down"}"#),
        (403, r#"{"error_code":40301,"message":"denied"}"#),
        (404, r#"{"error_code":404,"message":"HTTP 404 Not Found"}"#),
        (404, "<html>no route</html>"),
        (200, "<html>log in</html>"),
        (200, "{}"),
    ] {
        let proxy = Proxy::new();
        proxy.answer(status, body);
        let rig = Rig::at(&proxy.url, &[]);
        let record = valid_record(&rig);
        assert_held(&rig, &proxy, &record);
        proxy.forward();
        assert_eq!(rig.read(&record).unwrap().metric(), Ok(Metric::new("A")));
        proxy.answer(status, body);
        assert!(matches!(rig.registry.decoder().unwrap(None, &record), Frame::Avro(_)));
    }
}

#[test]
fn a_mistyped_path_holds_records() {
    let proxy = Proxy::new();
    let rig = Rig::at(&format!("{}/mistyped", proxy.url), &[]);
    assert_held(&rig, &proxy, &valid_record(&rig));
    let error = rig.runtime.block_on(rig.registry.register_all()).unwrap_err();
    assert!(error.to_string().contains("check the path"), "{error}");
}

#[test]
fn a_registry_that_hangs_holds_records_and_only_so_many_questions_are_open() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::at(&format!("http://{}", silent.local_addr().unwrap()), &[]);
    let mut decoder = rig.registry.decoder();
    for id in 0..=QUESTIONS as u32 {
        assert!(matches!(decoder.unwrap(None, &framed(id, b"")), Frame::Held(_)));
        assert!(!rig.registry.has_answer(&SchemaKey::Id(id)));
    }
    assert!(!rig.registry.has_answer(&SchemaKey::Id(9_999)));
}

#[test]
fn basic_auth_comes_from_the_url_or_the_settings_and_a_wrong_password_holds() {
    let proxy = Proxy::new();
    // weir:p@ss/w
    proxy.stage(|_, auth| (auth != "Basic d2VpcjpwQHNzL3c=").then(|| (401, String::new())));
    let url = |password| proxy.url.replace("//", &format!("//weir:{password}@")) + "/";
    let settings = RegistryOptions {
        url: Some(proxy.url.clone()),
        username: Some("weir".into()),
        password: Some("p@ss/w".into()),
        outputs: Vec::new(),
    };
    for rig in [Rig::at(&url("p%40ss%2Fw"), &[]), Rig::with(&settings)] {
        assert_eq!(rig.read(&valid_record(&rig)).unwrap().metric(), Ok(Metric::new("A")));
    }
    let rig = Rig::at(&url("hunter2"), &[]);
    assert_held(&rig, &proxy, &valid_record(&rig));
    let error = format!("{:?}", rig.runtime.block_on(rig.registry.register_all()).unwrap_err());
    assert!(error.contains("401") && !error.contains("hunter2"), "{error}");
}

#[test]
fn an_unknown_id_is_read_once_it_has_been_registered() {
    let proxy = Proxy::new();
    proxy.answer(404, r#"{"error_code":40403,"message":"Schema not found"}"#);
    let rig = Rig::at(&proxy.url, &[]);
    let record = valid_record(&rig);
    assert!(rig.read(&record).is_err());
    proxy.forward();
    wait_until("the refusal to be forgotten", || rig.read(&record).is_ok());
}

#[test]
fn a_full_cache_drops_refusals_before_schemas() {
    let cache = Cache::default();
    cache.put(SchemaKey::Id(0), writer(&tiny()));
    for id in 1..=2 * SCHEMAS as u32 {
        cache.put(SchemaKey::Id(id), Err(Invalid::new("unknown")));
    }
    assert!(cache.get(SchemaKey::Id(0), || ()).unwrap().is_ok());
    assert!(cache.get(SchemaKey::Id(1), || ()).is_none());
}

#[test]
fn an_output_stays_json_until_its_schema_is_registered() {
    let proxy = Proxy::new();
    proxy.answer(503, "");
    let rig = Rig::at(&proxy.url, &[Topic::Health]);
    let json = serde_json::to_vec(&samples::health()).unwrap();
    wait_until("a retry", || proxy.requests() >= 2);
    assert!(!rig.registry.can_encode(Topic::Health) && rig.registry.can_encode(Topic::Lag));
    assert_eq!(rig.registry.encode(Topic::Health, json.clone()), json);
    proxy.forward();
    wait_until("the id", || rig.registry.can_encode(Topic::Health));
    let id = rig.post(&unique("avro"), json!({"schema": avro::schema("health")}));
    assert!(rig.registry.encode(Topic::Health, json.clone()).starts_with(&framed(id, b"")));
    assert_eq!(rig.registry.encode(Topic::Lag, json.clone()), json);
}
