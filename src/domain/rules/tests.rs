//! Tests of how the conditions of rules, which are CEL expressions, are checked and evaluated.

use super::{Condition, Field, Value};

/// Evaluates `source` with a lag of 100, a backlog without data, and a dependency that is down.
fn is_true(source: &str) -> Option<bool> {
    let evaluation = Condition::compile(source).unwrap().evaluate(|signal| match signal.field {
        Field::Lag => Some(Value::Number(100.0)),
        Field::AgeMs => Some(Value::Number(90_000.0)),
        Field::Paused => Some(Value::Bool(false)),
        Field::DependencyStatus(_) => Some(Value::Status("down")),
        _ => None,
    });
    evaluation.is_true
}

fn error_of(source: &str) -> String {
    Condition::compile(source).unwrap_err().to_string()
}

#[test]
fn whole_numbers_and_fractions_mix() {
    for source in ["lag * 2 == 200", "lag * 0.5 == 50u", "lag / 40 == 2.5", "-lag < -99"] {
        assert_eq!(is_true(source), Some(true), "{source}");
    }
}

#[test]
fn words_lists_and_choices_evaluate() {
    assert_eq!(is_true(r#"dependencies["a-b"].status in ["down", "overloaded"]"#), Some(true));
    assert_eq!(is_true(r#"dependencies.db.status != "down""#), Some(false));
    assert_eq!(is_true("lag > (paused ? 500 : 50) // a comment\n && !paused"), Some(true));
}

#[test]
fn durations_are_read_as_people_write_them() {
    for source in [
        "age == duration('90s') && age == duration('1m30s') && age == duration(' 1 min 30 Sec')",
        "age < duration('5 min') && age < duration('1h30m') && age < duration('2d')",
        "age == duration('1.5m') && age > duration('500ms') && age > duration('0')",
        "ageMs == duration('90s') && ageMs == 90000 && ageMs / 1000 == 90",
        "age - duration('30s') == duration('2m') / 2 && age / duration('30s') == 3",
        "age > (paused ? duration('1h') : 2 * duration('10s'))",
        "true || letters.oldestAge > drain || metrics['T'].p99 > duration('2s')",
    ] {
        assert_eq!(is_true(source), Some(true), "{source}");
    }
    let condition = Condition::compile("age > duration('1m') && ageMs > 0").unwrap();
    let values = condition.evaluate(|_| Some(Value::Number(303_400.0))).signals;
    assert_eq!(serde_json::json!(values), serde_json::json!({"age": "5m 3s", "ageMs": 303_400}));
}

/// The `cel` crate's own interpreter is the reference. It gets `backlog` as an unbound variable.
#[test]
fn each_operator_gives_what_cel_gives() {
    let numbers =
        ["lag", "backlog", "100.0", "-lag", "(lag - 1.0)", "(lag * 2.0 + 1.0)", "(0.0 / 0.0)"];
    let flags = ["true", "false", "paused", "!paused", "(backlog > 1.0)", "!(backlog > 1.0)"];
    let mut sources = Vec::new();
    for (left, right) in numbers.iter().flat_map(|left| numbers.map(|right| (left, right))) {
        sources.extend(["<", "<=", ">", ">=", "==", "!="].map(|op| format!("{left} {op} {right}")));
        sources.push(format!("{left} in [100.0, {right}]"));
    }
    for (left, right) in flags.iter().flat_map(|left| flags.map(|right| (left, right))) {
        sources.extend(["&&", "||", "=="].map(|op| format!("{left} {op} {right}")));
        sources.extend(flags.map(|other| format!("{left} ? {right} : {other}")));
    }
    let env = std::sync::Arc::new(cel::Env::stdlib());
    let mut context = cel::Context::with_env(env.clone());
    context.add_variable_from_value("lag", 100.0);
    context.add_variable_from_value("paused", false);
    for source in sources {
        let result = context.resolve(&env.parser().parse(&source).unwrap());
        let expected = result.ok().map(|value| value == cel::Value::Bool(true));
        assert_eq!(is_true(&source), expected, "{source}");
    }
}

#[test]
fn a_signal_without_data_gives_a_result_only_if_the_others_determine_it() {
    for (source, expected) in [
        ("backlog > 0", None),
        ("backlog == 0", None),
        ("backlog != 0", None),
        ("!(backlog > 0)", None),
        ("lag in [backlog]", None),
        ("backlog > 0 && lag > 0", None),
        ("backlog > 0 || lag < 0", None),
        ("backlog > 0 || lag > 0", Some(true)),
        ("backlog > 0 && lag < 0", Some(false)),
    ] {
        assert_eq!(is_true(source), expected, "{source}");
    }
}

#[test]
fn an_evaluation_shows_each_signal_by_its_path() {
    let condition = Condition::compile(r#"gauges["a.b"].max > queues['x'].lag"#).unwrap();
    let evaluation =
        condition.evaluate(|signal| signal.queue.is_none().then_some(Value::Number(1.5)));
    let expected = serde_json::json!({"gauges[\"a.b\"].max": 1.5, "queues.x.lag": null});
    assert_eq!(serde_json::json!(evaluation.signals), expected);
}

#[test]
fn an_error_is_found_at_load_even_in_a_branch_that_would_not_run() {
    for (source, cause) in [
        ("true || lagg > 1", "did you mean \"lag\"?"),
        ("age_ms > 1", "did you mean \"ageMs\"?"),
        ("temperature > 1", "expected lag, ageMs"),
        ("services.x.instances.alive > 1", "did you mean \"live\"?"),
        ("gauges.x > 1", "a field must follow: one of sum, avg, min, max"),
        ("windows['2m'].flaps > 1", "unknown signal \"2m\""),
        ("lag.total > 1", "lag is a value"),
        ("dependencies.my-db.status == 'down'", "a name with a hyphen goes in brackets"),
        ("status == 'dwon'", "unknown status \"dwon\""),
        ("status == 'stalled'", "write lagStatus == \"stalled\""),
        ("status != 'unknown'", "means no data"),
        ("ageMs > '30s'", "age > duration(\"30s\")"),
        ("age == '30s'", "age > duration(\"30s\")"),
        ("lag > '30'", "numbers, with no quotes"),
        ("ageMs > 5m", "age > duration(\"5m\")"),
        ("gauges['5m'].max > 1 && age >= 1h 30m || ready", "duration(\"1h 30m\")"),
        ("age > duration(5 min)", "duration(\"5 min\")"),
        ("age > 300000", "a number with no unit: write a time as in age > duration("),
        ("age + 1 > duration('5m')", "a number with no unit"),
        ("lag > duration('5m')", "a number with no unit"),
        ("age > duration(300)", "takes text with a unit"),
        ("age > duration('300')", "the unit is missing"),
        ("age > duration('5M')", "minutes or months"),
        ("age * age > duration('5m')", "takes a number on its right"),
        ("dependencies.any", "dependencies.anyDown"),
        ("ready == 1", "different types"),
        ("lag", "must be true or false"),
        ("lag && ready", "&& takes conditions"),
        ("size(status) > 1", "write a policy"),
        ("lag = 1", "not a CEL expression at its column 5"),
        ("lag > 1 &&\n  lag = 1", "at its line 2, column 7"),
        ("", "not a CEL expression"),
    ] {
        assert!(error_of(source).contains(cause), "{source}: {}", error_of(source));
    }
}

/// Returns a condition of each shape that makes a parser or an evaluator recurse, nested `n` deep.
fn nested_conditions(n: usize) -> [String; 11] {
    let wrap = |open: &str, core: &str, close: &str| open.repeat(n) + core + &close.repeat(n);
    [
        wrap("(", "paused", ")"),
        wrap("(", "paused", ""),
        wrap("[", "1", "]"),
        wrap("{1:", "1", "}"),
        wrap("f(", "1", ")"),
        wrap("!", "paused", ""),
        wrap("paused?true:", "true", ""),
        wrap("", "paused", "==true"),
        wrap("", "lag", ".a"),
        wrap("", "paused", "||paused"),
        wrap("", "0<lag", "+1"),
    ]
}

#[test]
fn no_condition_overflows_an_ordinary_stack() {
    // The depths lie around the nesting limit of 10, and then range up to and past what fits into
    // the 2,000 bytes that a condition may have.
    let work = || {
        for source in
            [9, 10, 11, 95, 160, 490, 990, 1_990, 100_000].into_iter().flat_map(nested_conditions)
        {
            if let Ok(condition) = Condition::compile(&source) {
                assert!(condition.evaluate(|_| None).is_true.is_none(), "{source}");
            }
        }
        assert_eq!(is_true(&nested_conditions(10)[0]), Some(false));
        assert_eq!(is_true(&nested_conditions(9)[10]), Some(true));
        let long =
            "!(ready && (services.a.queues.b.lag + lag) * 2 > 5 * (1 + consumers)) || lag > 0";
        assert_eq!(is_true(long), Some(true));
        assert_eq!(is_true(&nested_conditions(200)[9]), Some(false));
        for source in [&nested_conditions(11)[0], &nested_conditions(990)[10]] {
            assert!(error_of(source).contains("more than 10 deep"), "{}", error_of(source));
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}
