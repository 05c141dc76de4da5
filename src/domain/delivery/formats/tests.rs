//! Tests of the bodies that receivers get, and of the settings that choose them.

use std::sync::Arc;

use serde_json::{Value, json};
use weir_testkit::json::includes;

use crate::config::Config;
use crate::domain::delivery::{Message, Notification, NotificationKind, Origin, Receiver, samples};
use crate::domain::machine::to_json;

const ORIGIN: Origin<'static> =
    Origin { console: "https://weir.example/", installation: "prod", now: 1_766_620_800_000 };
const PAGERDUTY: &str = "format = 'pagerduty'\nrouting_key = 'R0123456789abcdef'";
const HOSTILE: &str = "<!channel> *a_b* \"q\" \\ & [x](y)";

fn config(keys: &str) -> anyhow::Result<Config> {
    let receiver = "[[alarms.receiver]]\nname = 'r'\nurl = 'http://127.0.0.1:9093'";
    Config::parse(&format!("{receiver}\n{keys}"), &[])
}

fn receiver(keys: &str) -> Receiver {
    config(keys).unwrap().alarms.receiver.remove(0)
}

fn body(keys: &str, message: &Message) -> Value {
    serde_json::from_slice(&receiver(keys).body(message).unwrap()).unwrap()
}

fn start_with(count: usize, change: impl FnOnce(&mut Notification)) -> Message<'static> {
    let [mut start, _] = samples(ORIGIN, count);
    change(Arc::make_mut(start.notification.as_mut().unwrap()));
    start
}

fn hostile() -> Message<'static> {
    start_with(1, |it| it.alerts[0].service = HOSTILE.parse().ok())
}

#[track_caller]
fn assert_includes(body: &Value, pattern: Value) {
    assert!(includes(body, &pattern), "{body:#}");
}

#[test]
fn slack_says_what_where_and_why_and_no_name_can_mention_anyone() {
    let message = start_with(1, |it| it.alerts[0].note = "Weir paused consumption".into());
    let text = "Firing: weir-test for example/queue-1\nWhen: lag &gt; 1000\n\
        example/queue-1: lag = 1200; Weir paused consumption\n\
        https://weir.example/#/services/example?queue=queue-1";
    assert_includes(&body("format = 'Slack'", &message), json!({"text": text, "mrkdwn": false}));
    let body = body("format = 'slack'", &hostile());
    let text = body["text"].as_str().unwrap();
    assert!(text.contains("&lt;!channel&gt; *a_b* \"q\" \\ &amp; [x](y)"), "{text}");
    assert!(!text.contains(['<', '>']) && text.contains("/services/%3C%21channel"), "{text}");
}

#[test]
fn teams_gets_a_card_whose_text_is_not_markdown() {
    let body = body("format = 'teams'", &hostile());
    let attachment = &body["attachments"][0];
    assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
    let run =
        json!({"type": "TextRun", "text": format!("Firing: weir-test for {HOSTILE}/queue-1")});
    assert_includes(&attachment["content"]["body"][0]["inlines"][0], run);
    assert_eq!(attachment["content"]["actions"][0]["type"], "Action.OpenUrl");
}

#[test]
fn a_message_of_any_size_fits_its_receiver_and_counts_what_it_leaves_out() {
    for (length, quote) in [(1, "a"), (250, "\""), (250, "&")] {
        let message = start_with(900, |it| {
            it.condition = quote.repeat(2_000);
            for (index, alert) in it.alerts.iter_mut().enumerate() {
                (alert.service, alert.queue) = (quote.repeat(length).parse().ok(), None);
                (alert.note, alert.values) = (index.to_string(), Default::default());
            }
        });
        assert!(receiver("format = 'teams'").body(&message).unwrap().len() < 28_000);
        let text = body("format = 'slack'", &message)["text"].as_str().unwrap().to_owned();
        assert!(text.len() < 40_000 && text.contains("900 services") && text.contains(" more\n"));
        assert!(message.text().len() < 4_000);
    }
    let long = start_with(1, |it| it.alerts[0].note = "é".repeat(2_000));
    assert!(body(PAGERDUTY, &long)["payload"]["summary"].as_str().unwrap().len() <= 1_024);
}

#[test]
fn alertmanager_gets_the_same_labels_at_the_start_and_the_end() {
    let [start, end] = samples(ORIGIN, 2).map(|it| body("format = 'alertmanager'", &it));
    let labels = json!({"alertname": "weir-test", "service": "example", "queue": "queue-2",
                        "source": "weir", "installation": "prod"});
    assert_eq!((&start[1]["labels"], &end[1]["labels"]), (&labels, &labels));
    let times = json!({"startsAt": "2025-12-25T00:00:00Z", "endsAt": "2025-12-25T01:00:00Z"});
    assert_includes(&start[0], times);
    assert_eq!(end[0]["endsAt"], "2025-12-25T00:00:00Z");

    let own = [("app.io/team", "a"), ("9", "b"), ("alertname", "c")];
    let labelled = start_with(1, |it| {
        it.alerts[0].labels = own.map(|(name, value)| (name.into(), value.into())).into();
    });
    let expected = json!({"app_io_team": "a", "_9": "b", "alertname": "weir-test"});
    assert_includes(&body("format = 'alertmanager'", &labelled)[0]["labels"], expected);
    let url = receiver("format = 'alertmanager'").endpoint().unwrap().unwrap();
    assert_eq!(url.as_str(), "http://127.0.0.1:9093/api/v2/alerts");
}

#[test]
fn pagerduty_is_resolved_under_the_key_of_its_trigger_once_all_alerts_have_ended() {
    let [start, end] = samples(ORIGIN, 1).map(|it| body(PAGERDUTY, &it));
    let payload = json!({"source": "example/queue-1", "severity": "error"});
    assert_includes(&start, json!({"event_action": "trigger", "payload": payload}));
    let key = start["dedup_key"].as_str().unwrap();
    assert_eq!(
        end,
        json!({"routing_key": "R0123456789abcdef", "dedup_key": key, "event_action": "resolve"})
    );
    assert!(!receiver(PAGERDUTY).format.takes(NotificationKind::End { remaining: 1 }));
}

#[test]
fn a_devices_alarm_takes_every_format_and_keeps_its_standard_body() {
    let mut alarm = Message { notification: None, ..hostile() };
    (alarm.notice.signal_code, alarm.notice.text) =
        ("FA".parse().unwrap(), Some("hall\n<b>".into()));
    assert_eq!(receiver("").body(&alarm).unwrap(), to_json(&alarm.notice));
    let id = &alarm.notice.alarm_id;
    let text = format!("Alarm FA from weir\nhall &lt;b&gt;\nhttps://weir.example/#/alarms/{id}");
    assert_eq!(body("format = 'slack'", &alarm)["text"], text);
    let alerts = body("format = 'alertmanager'", &alarm);
    assert_includes(&alerts[0], json!({"labels": {"alertname": "FA", "alarm_id": id}}));
    assert!(alerts[0].get("endsAt").is_none());
    assert_eq!(body(PAGERDUTY, &alarm)["dedup_key"], format!("weir-{id}"));
    assert_eq!(body(r#"template = '{"a": "{{ signalCode }}"}'"#, &alarm), json!({"a": "FA"}));
}

#[test]
fn a_template_escapes_each_value_once() {
    let template = r#"template = '''
        {% set name %}{{ alerts[0].service }}{% endset %}
        {"a": "{{ status | upper }}: {{ alerts[0].service }}", "b": {{ alerts[0].service | tojson }},
         "c": {{ alerts[0].values.lag }}, "d": "{{ alerts[0].group }}{{ alerts[0].labels.team }}",
         "e": {{ escalated }}, "f": "{{ name }}", "g": "{{ alerts | map(attribute="service") | join(", ") }}"}'''"#;
    let expected = json!({"a": format!("FIRING: {HOSTILE}"), "b": HOSTILE, "c": 1200, "d": "",
                          "e": false, "f": HOSTILE, "g": HOSTILE});
    assert_eq!(body(template, &hostile()), expected);
}

#[test]
fn a_wrong_receiver_is_refused_with_its_cause() {
    let rule = "[[rule]]\nname = 'a'\nservice = 's'\nwhen = 'alive'\naction = 'pause'";
    let endless = "{% for a in range(1000) %}{% for b in range(1000) %}{% endfor %}{% endfor %}1";
    let cases = [
        ("format = 'slak'".to_owned(), "slack"),
        ("format = 'pagerduty'".into(), "needs a routing_key"),
        ("routing_key = 'k'".into(), "routing_key goes with"),
        ("format = 'slack'\ntemplate = '1'".into(), "either a format or a template"),
        ("template = '\"{{ titel }}\"'".into(), "the nearest is \"title\""),
        ("template = '{\"a\": {{ title }}}'".into(), "does not give JSON"),
        ("template = '[{% for a in alerts %}\"a\"{% endfor %}]'".into(), "does not give JSON"),
        ("template = '{% if %}'".into(), "syntax error"),
        (format!("template = '{endless}'"), "fuel"),
        (format!("{rule}\nnotify = ['q']"), "no [[alarms.receiver]] is named \"q\""),
        ("[notifications]\nreceivers = ['q']".into(), "no [[alarms.receiver]] is named \"q\""),
        ("[notifications]\nconsole_url = 'https://a:b@weir'".into(), "no user, password or query"),
    ];
    for (keys, cause) in cases {
        let error = config(&keys).unwrap_err().to_string();
        assert!(error.contains(cause), "{keys}: {error}");
    }
}

#[test]
fn the_stored_settings_hold_no_url_key_or_template() {
    for (keys, secret) in [(PAGERDUTY, "R0123"), ("template = '\"token-1\"'", "token-1")] {
        let config = config(keys).unwrap();
        let shown = format!("{} {config:?}", json!(config.settings));
        assert!(!shown.contains(secret) && !shown.contains(":9093"), "{shown}");
    }
}
