//! Tests the parsing of config files: their defaults, the line that each error names, and that no
//! secret leaks.

use super::Config;
use crate::domain::machine::{decode, encode};
use crate::domain::settings::Settings;

const DEMO: &str = include_str!("../../config/demo.toml");
const RULE: &str = "[[rule]]\nname = 'r'\nservice = 's'\naction = 'pause'\n";
const DEPENDENCY: &str = "[[dependency]]\nname = 'orders-db'\ntcp = 'db:1'\n";
const TOKEN: &str = "[[access.token]]\nname = 'a'\nrole = 'viewer'\n";
const SECRET: &str = "secret = '0123456789abcdef'\n";
const SERVICE: &str = "[[service]]\nname = 's'\n";

fn parse(text: &str) -> Config {
    Config::parse(text, &[]).unwrap()
}

/// Returns the error for a config file, in a build that has a compiled-in rule, or policy, named
/// `mine`.
fn error_of(text: &str) -> String {
    format!("{:#}", Config::parse(text, &["mine".parse().unwrap()]).unwrap_err())
}

fn as_windows_saves_it(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn an_empty_file_gives_the_defaults() {
    assert_eq!(parse(""), Config::default());
}

#[test]
fn settings_come_back_from_the_journal_unchanged() {
    // The demo's second rule scales to 8 consumers, and its `hold`, or `release_after`, is 8 s.
    let settings = parse(&format!("{DEMO}{SERVICE}instance = [{{ name = 'i' }}]")).settings;
    assert_eq!(
        (settings.rules[1].consumers, settings.rules[1].release_after.millis()),
        (Some(8), 8_000)
    );
    assert_eq!(decode::<Settings>(&encode(&settings)).unwrap(), settings);
}

#[test]
fn a_file_from_windows_means_the_same() {
    let text = format!("{DEMO}{RULE}when = '''\nlag > 1\n  && ready\n'''");
    assert_eq!(parse(&as_windows_saves_it(&text)), parse(&text));
}

#[test]
fn each_error_names_its_line() {
    let when = |source: &str| format!("{RULE}when = '{source}'\n");
    let rule = when("ready");
    for (text, line, cause) in [
        ("\nborkers = 'x'".into(), 2, "unknown field `borkers`"),
        ("[fleet]\n\ngrase = '1s'".into(), 3, "unknown field `grase`"),
        ("[metrics]\nslowest = '8'".into(), 2, "expected a number without them"),
        ("\n[dead_letters.policy.x]\nretries = 1000".into(), 2, "dead_letters.policy.x: retries is at most"),
        ("[dead_letters.policy.x]\n\nretrys = 1".into(), 3, "unknown field `retrys`"),
        ("\n[dead_letters.target.t]\nheaders.a = { env = 'WEIR_NEVER_SET' }".into(), 2, "WEIR_NEVER_SET is not set"),
        ("[[alarms.receiver]]\nname = 'a'\ntopic = 'a'\n[[alarms.group]]\nname = 'g'\nreceivers = ['b']".into(), 4, "no [[alarms.receiver]] is named \"b\""),
        ("\n[[alarms.receiver]]\nname = 'a'\ntopic = 'a'\nsecret = 'no key'".into(), 2, "secret is whsec_"),
        ("[[alarms.receiver]]\nname = 'a'\ntopic = 'a'\nsecret = 'YQ'\nprevious_secret = 'no key'".into(), 1, "secret is whsec_"),
        ("[[alarms.receiver]]\nname = 'a'\ntopic = 'a'\nprevious_secret = 'YQ'".into(), 1, "needs a secret"),
        ("\n\n[[alarms.route]]\ngroup = 'fire'".into(), 3, "no [[alarms.group]]"),
        ("[fleet]\ngrace = 30".into(), 2, "the unit is missing"),
        ("\n[fleet]\ngrace = '2h'".into(), 2, "fleet.grace: choose from 0s to 1h"),
        ("[fleet]\nexpire_after = '0s'".into(), 1, "fleet.expire_after"),
        ("[fleet]\napply_within = '0s'".into(), 1, "fleet.apply_within"),
        ("[fleet]\nsettle = '1d'".into(), 1, "fleet.settle"),
        ("[fleet]\nlong_pause = '0s'".into(), 1, "fleet.long_pause"),
        ("fleet.windows_every = '1ms'".into(), 1, "fleet.windows_every"),
        ("[lag]\ninterval = '1s\n".into(), 2, "string"),
        ("\n[lag]\ninterval = '1ms'".into(), 2, "lag.interval"),
        ("lag.interval = '1ms'".into(), 1, "lag.interval"),
        ("\n[probes]\nfailures = 0".into(), 2, "failures"),
        ("[probes]\nallow = ['lan']".into(), 2, "no network"),
        ("[kafka]\n\nno.such = 1".into(), 3, "no.such"),
        ("[kafka]\n'acks' = 1\n'request.required.acks' = 0".into(), 3, "acks has two values"),
        ("[kafka]\nsasl.jaas.config = 'PlainLoginModule'".into(), 2, "sasl.username"),
        ("[kafka]\nbootstrap.servers=kafka:9092".into(), 2, "goes in quotes"),
        ("\nbrokers\u{a0}= 'kafka:9092'".into(), 2, "no-break space"),
        ("\nbrokers =\u{a0}'kafka:9092'".into(), 2, "no-break space (U+00A0)"),
        ("\n[lag]\nmax_groups =\u{202f}5".into(), 3, "no-break space (U+202F)"),
        ("\ninclude = 'conf.d/*.toml'".into(), 2, "expected a list"),
        ("[kafka]\n'group.id' = 'g'".into(), 2, "Weir sets group.id"),
        ("\n[topics]\npartitions.control = 9".into(), 2, "fixed"),
        ("\n[topics.partitions]\ncontrol = 9".into(), 2, "fixed"),
        (format!("\n{TOKEN}secret = 'short'"), 2, "access.token: a token has 16 to 1024"),
        (format!("{TOKEN}secret = 'Bearer 0123456789abcdef'"), 1, "one word"),
        (format!("{TOKEN}secret = {{ env = 'WEIR_NEVER_SET' }}"), 1, "WEIR_NEVER_SET is not set"),
        (format!("{TOKEN}secret = {{ file = '/no/such' }}"), 1, "cannot read /no/such"),
        (format!("{TOKEN}{SECRET}{TOKEN}{SECRET}"), 5, "the same secret as \"a\""),
        (format!("{TOKEN}{SECRET}senders = ['*']"), 1, "go with the role \"service\""),
        (TOKEN.replace("viewer", "admin") + SECRET, 3, "expected viewer, operator, service"),
        ("[access]\nallow_hosts = ['weir:8470']".into(), 2, "no scheme or port"),
        ("\n[access.tls]\ncertificate = '/no/such'\nkey = 'k'".into(), 2, "access.tls: cannot read"),
        (format!("{rule}include = ['a.toml']"), 6, "include must come before the first [table]"),
        ("[fleet]\nbrokers = 'b:1'".into(), 2, "brokers must come before the first [table]"),
        (rule.replace("'s'", "'billing-.*'"), 3, "regular expression"),
        (format!("{rule}labels = {{ team = 'a|b' }}"), 6, "labels.team: "),
        (when("lagg > 1"), 5, "did you mean \"lag\"?"),
        (format!("{RULE}when = '''\nready &&\nlagg > 1'''"), 5, "lagg: unknown signal"),
        (format!("{RULE}when = '''\nready &&\nready'''\nhodl = '1s'"), 8, "unknown field `hodl`"),
        (format!("\n{RULE}"), 2, "missing field `when`"),
        (format!("{rule}{rule}"), 6, "the rule name \"r\" is taken"),
        (rule.replace("'r'", "'mine'"), 1, "the rule name \"mine\" is taken"),
        (rule.replace("pause", "halt"), 4, "expected pause, scale, throttle, alert"),
        (rule.replace("pause", "scale"), 1, "needs consumers"),
        (format!("{rule}consumers = 2"), 1, "consumers goes with"),
        (format!("{rule}try_for = '1s'"), 1, "try_for needs try_after"),
        (DEPENDENCY.to_owned() + &when("dependencies[\"ordres-db\"].status == \"up\""), 4, "orders-db"),
        (when("dependencies[\"*\"].status == \"down\""), 1, "write dependencies.anyDown"),
        (when("dependencies.db.latencyMs > 1"), 1, "only a probe measures"),
        (format!("{DEPENDENCY}{DEPENDENCY}"), 4, "is taken"),
        (format!("{DEPENDENCY}http = 'http://db'"), 1, "exactly one"),
        (format!("{SERVICE}{SERVICE}"), 3, "is taken"),
        (format!("{SERVICE}instances = [{{ name = 'i' }}, {{ name = 'i' }}]"), 1, "listed twice"),
        (format!("{SERVICE}instances = [{{ name = 'i', health_url = '/h' }}]"), 1, "needs the"),
        (format!("{SERVICE}queues = [{{ name = 'q', topics = ['a*'] }}]"), 1, "no Kafka topic"),
    ] {
        for error in [error_of(&text), error_of(&as_windows_saves_it(&text))] {
            let is_right = error.starts_with(&format!("line {line}: ")) && error.contains(cause);
            assert!(is_right, "{text}\ngave: {error}");
        }
    }
}

#[test]
fn kafka_properties_are_taken_with_or_without_quotes_around_the_key() {
    let kafka = parse("[kafka]\nsasl.username = 'u'\n'linger.ms' = 5").process.kafka;
    assert_eq!((kafka["sasl.username"].as_str(), kafka["linger.ms"].as_str()), ("u", "5"));
}

#[test]
fn passwords_for_kafka_and_redis_come_from_files_and_variables() {
    let folder = tempfile::tempdir().unwrap();
    let [password, key, missing] = ["password", "key", "missing"].map(|it| folder.path().join(it));
    std::fs::write(&password, as_windows_saves_it("hunter2\n")).unwrap();
    std::fs::write(&key, "two\nlines\n").unwrap();
    let process = parse(&format!(
        "redis_password = {{ file = {password:?} }}\n[kafka]\n\
         sasl.password = {{ file = {password:?} }}\n'ssl.key.pem' = {{ file = {key:?} }}\n\
         sasl.oauthbearer.client.secret = {{ env = 'PATH' }}"
    ))
    .process;
    assert_eq!(process.redis_password.unwrap(), "hunter2");
    assert_eq!(process.kafka["sasl.password"], "hunter2");
    assert_eq!(process.kafka["ssl.key.pem"], "two\nlines");
    assert_eq!(process.kafka["sasl.oauthbearer.client.secret"], std::env::var("PATH").unwrap());
    for key in ["redis_password", "kafka.sasl.password"] {
        let error = error_of(&format!("\n{key} = {{ file = {missing:?} }}"));
        assert!(
            error.starts_with("line 2: ") && error.contains("password: cannot read"),
            "{error}"
        );
    }
}

#[test]
fn no_password_is_journaled() {
    let config = parse(
        "redis_url = 'redis://:hunter2@r'\nkafka.sasl.password = 'hunter2'\n\
         dependency = [{ name = 'a', postgres = 'postgres://u:hunter2@db/x' },\n\
                       { name = 'b', http = 'http://h/health?token=hunter2' }]",
    );
    assert!(!String::from_utf8(encode(&config.settings)).unwrap().contains("hunter2"));
    assert!(config.dependencies[0].postgres.as_ref().unwrap().contains("hunter2"));
}

#[test]
fn no_error_repeats_a_password() {
    for text in [
        "redis_url = 'redis://:hunter2@r",
        "redis_uri = 'redis://:hunter2@r'",
        "dependency = 'postgres://u:hunter2@db'",
        "kafka = 'sasl.password=hunter2'",
        "[kafka]\nsasl.password = hunter2",
        "[kafka]\nsasl.pasword = 'hunter2'",
        "[[dependency]]\nname = 'a'\nredis = 'http://u:hunter2@db'",
    ] {
        assert!(!error_of(text).contains("hunter2"), "{}", error_of(text));
    }
}

#[test]
fn a_listed_instance_may_have_no_secret_in_its_urls() {
    let listing = |urls: &str| format!("{SERVICE}[[service.instance]]\nname = 'i'\n{urls}");
    for urls in [
        "url = 'http://u:hunter2@h'",
        "health_url = 'u:hunter2@h:80/health'\nurl = 'http://h'",
        "health_url = 'https://u:hunter2@h/health'",
        "url = 'http://h'\nmetrics_url = '/metrics?token=hunter2'",
    ] {
        let error = error_of(&listing(urls));
        assert!(error.contains("as a [[dependency]]") && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(parse(&listing("health_url = 'http://h?full=1'")).settings.services.len(), 1);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    let load = || format!("{:#}", Config::load(&path, &[]).unwrap_err());
    assert!(load().starts_with(&format!("cannot read {}", path.display())));
    std::fs::write(&path, "\n".repeat(2 << 20)).unwrap();
    assert!(load().contains("larger than the limit"));
    std::fs::write(&path, format!("a = {}", "[".repeat(100_000))).unwrap();
    assert!(load().starts_with(&format!("{}, line 1: ", path.display())));
}

#[test]
fn a_file_in_utf_16_is_refused_with_the_fix() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let units = "\u{feff}[fleet]".encode_utf16();
    std::fs::write(&file, Vec::from_iter(units.flat_map(u16::to_le_bytes))).unwrap();
    let error = crate::text_file::read_text(file.path()).unwrap_err().to_string();
    assert!(error.ends_with("save it as UTF-8"), "{error}");
}
