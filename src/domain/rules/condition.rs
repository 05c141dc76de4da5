//! A rule's `when` condition, in the Common Expression Language (CEL). The `cel` crate parses it,
//! this module type-checks it when the configuration is loaded, and `expression` computes it.
//!
//! CEL finds a mistyped field or a wrong type only when it evaluates that branch, which may be
//! during the outage that the rule was written for. Loading therefore walks the syntax tree, checks
//! every path and type, and replaces each path with a variable. A path such as `instances.live`
//! names a *signal*.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue, operators as op};
use cel::{Env, ParseErrors};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::expression::Expression;
use super::signal::{Age, Field, Signal, Type, Value};
use super::thresholds::decisive_from;
use super::types::{BOOL, ExprType, NUMBER, check_operator, unsupported};
use crate::events::{Invalid, Millis, Span, limits};

static ENV: LazyLock<Env> = LazyLock::new(Env::stdlib);

/// The key under which the values of `dependencies.anyDown` name the dependencies that are down.
pub const DOWN_DEPENDENCIES: &str = "dependencies.down";

/// The nesting limit. CEL recurses for each bracket and for each link of a chain such as
/// `a + b + c`, and a condition that is read back from Kafka is parsed on a thread with an ordinary
/// stack.
const MAX_DEPTH: u16 = 10;

/// A parsed and type-checked condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    source: String,
    expression: Expression,
    reads_age: bool,
    /// The signals that the condition reads, keyed by their path, which is also their variable
    /// name.
    signals: BTreeMap<String, Signal>,
}

/// The result of a condition, and the values of the signals that it read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evaluation {
    /// `None` means that missing data leaves the result open.
    pub is_true: Option<bool>,
    pub signals: BTreeMap<String, serde_json::Value>,
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, Invalid> {
        limits::at_most("bytes in a condition", source.len(), limits::TEXT_BYTES)?;
        let parser = ENV.parser().max_recursion_depth(MAX_DEPTH);
        let mut tree = parser.parse(source).map_err(|errors| syntax_error(source, &errors))?;
        let mut signals = BTreeMap::new();
        if check(&mut tree, &mut signals)? != ExprType::Of(Type::Bool) {
            return Err(Invalid::new("a condition must be true or false, as in lag > 1000"));
        }
        // While some events are unread, a metric's count, rate or sum is only a lower bound. It is
        // used once it reaches `decisive_from`, above which the condition's result cannot change.
        // For `count >= 10`, that is 10.
        for (path, signal) in &mut signals {
            if let Field::Metric(metric) = &mut signal.field {
                metric.decisive_from = decisive_from(&tree, path);
            }
        }
        // Nodes whose config files differ only in line endings must get equal settings.
        let source = source.trim().replace("\r\n", "\n");
        let expression = Expression::new(&tree, &signals).ok_or_else(unsupported)?;
        let reads_age = signals.values().any(|signal| signal.field == Field::AgeMs);
        Ok(Self { source, expression, reads_age, signals })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns whether the condition has `word` as a string, such as the name of a status.
    pub fn has_text(&self, word: &str) -> bool {
        self.expression.has_text(word)
    }

    pub fn signals(&self) -> impl Iterator<Item = &Signal> {
        self.signals.values()
    }

    /// Returns the signals, each with its path as in [`Evaluation::signals`].
    pub fn paths(&self) -> impl Iterator<Item = (&String, &Signal)> {
        self.signals.iter()
    }

    /// Returns whether the condition is true, without allocating. `value_of` returns `None` for a
    /// signal that has no data.
    ///
    /// A condition on the age must be true for both kinds of [`Age`]. So Weir's own pause neither
    /// makes `age > X` true, nor keeps `age < X` true for a rule that has itself stopped the queue.
    pub fn holds(&self, value_of: impl Fn(&Signal, Age) -> Option<Value>) -> Option<bool> {
        let with = |age| self.expression.is_true(&|signal| value_of(signal, age));
        let running = with(Age::Running);
        if running == Some(false) || !self.reads_age {
            return running;
        }
        with(Age::Whole).and_then(|whole| if whole { running } else { Some(false) })
    }

    /// Returns what [`holds`](Self::holds) does, and the values that decided it.
    pub fn explain(&self, value_of: impl Fn(&Signal, Age) -> Option<Value>) -> Evaluation {
        let running = self.evaluate(|signal| value_of(signal, Age::Running));
        if running.is_true == Some(false) || running.is_true == self.holds(&value_of) {
            return running;
        }
        self.evaluate(|signal| value_of(signal, Age::Whole))
    }

    /// Evaluates the condition for one set of values.
    pub fn evaluate(&self, value_of: impl Fn(&Signal) -> Option<Value>) -> Evaluation {
        let published = |signal: &Signal| match value_of(signal) {
            None => serde_json::Value::Null,
            Some(Value::Number(ms)) if signal.is_duration => {
                let ms = if ms < 1_000.0 { ms } else { ms - ms % 1_000.0 };
                Span::from_millis(ms as Millis).to_string().into()
            }
            // A whole number is published as an integer, so that a lag reads 70 and not 70.0.
            Some(Value::Number(n)) if n.fract() == 0.0 && n.abs() < 1e15 => (n as i64).into(),
            Some(Value::Number(number)) => number.into(),
            Some(Value::Bool(flag)) => flag.into(),
            Some(Value::Status(word)) => word.into(),
        };
        // `firing` is left out, since each alert would otherwise say that it is false.
        let shown = self.paths().filter(|(_, signal)| signal.field != Field::Firing);
        Evaluation {
            is_true: self.expression.is_true(&value_of),
            signals: shown.map(|(path, signal)| (path.clone(), published(signal))).collect(),
        }
    }

    /// Returns the condition on one line, with the dependencies that `values` name as down.
    pub fn reason(&self, values: &BTreeMap<String, serde_json::Value>) -> String {
        let condition = self.source.split_whitespace().collect::<Vec<_>>().join(" ");
        match values.get(DOWN_DEPENDENCIES).and_then(|names| names.as_str()) {
            Some(names) => format!("{condition} (down: {names})"),
            None => condition,
        }
    }
}

fn syntax_error(source: &str, errors: &ParseErrors) -> Invalid {
    if errors.errors.iter().any(|error| error.msg.to_lowercase().contains("recursion")) {
        return Invalid::new(format!(
            "the condition nests brackets or chains arithmetic more than {MAX_DEPTH} deep"
        ));
    }
    if let Some(typed) = bare_duration(source) {
        return Invalid::new(format!(
            "a duration goes in duration(\"...\"), as in age > duration({typed:?})"
        ));
    }
    let first = errors.errors.first().map(|error| {
        let (line, column) = error.pos;
        let line = if source.contains('\n') { format!("line {line}, ") } else { String::new() };
        format!(" at its {line}column {column}: {}", error.msg)
    });
    Invalid::new(format!("the condition is not a CEL expression{}", first.unwrap_or_default()))
}

/// Finds a duration that is written outside quotes, such as the `5m` of `ageMs > 5m`.
fn bare_duration(source: &str) -> Option<&str> {
    let unquoted = source.split(['"', '\'']).step_by(2);
    let is_operator = |c: char| !(c.is_alphanumeric() || matches!(c, ' ' | '.' | '_'));
    let mut operands = unquoted.flat_map(|text| text.split(is_operator)).map(str::trim);
    operands.find(|text| text.ends_with(char::is_alphabetic) && text.parse::<Span>().is_ok())
}

/// Returns the type of `node`. Each signal path in the node is replaced with a variable, and added
/// to `signals`.
fn check(node: &mut IdedExpr, signals: &mut BTreeMap<String, Signal>) -> Result<ExprType, Invalid> {
    if let Some(path) = path(node) {
        let name = format_path(&path);
        let signal = Signal::parse(&path).map_err(|error| error.at(&name))?;
        let kind = ExprType::Of(signal.kind());
        node.expr = Expr::Ident(name.clone());
        signals.insert(name, signal);
        return Ok(kind);
    }
    let mut check_all = |nodes: &mut [IdedExpr]| {
        nodes.iter_mut().map(|n| check(n, signals)).collect::<Result<Vec<_>, _>>()
    };
    match &mut node.expr {
        Expr::Call(call) if is_hyphenated_name(call) => Err(Invalid::new(
            "a name with a hyphen goes in brackets, as in dependencies[\"my-db\"].status",
        )),
        Expr::Call(CallExpr { func_name, target: None, args }) if func_name == "duration" => {
            let [IdedExpr { expr: Expr::Literal(LiteralValue::String(text)), .. }] = &args[..]
            else {
                return Err(Invalid::new(
                    "duration takes text with a unit, as in duration(\"5m\")",
                ));
            };
            let ms = text.inner().parse::<Span>()?.millis() as f64;
            node.expr = Expr::Literal(LiteralValue::Double(ms.into()));
            Ok(ExprType::Of(Type::Duration))
        }
        Expr::Literal(literal) => check_literal(literal),
        Expr::List(list) => check_all(&mut list.elements).map(ExprType::List),
        Expr::Call(CallExpr { func_name, target: None, args })
            if !func_name.starts_with(char::is_alphabetic) =>
        {
            check_operator(func_name, &check_all(args)?)
        }
        _ => Err(unsupported()),
    }
}

/// Detects a path such as `dependencies.my-db.status`, which CEL parses as a subtraction.
fn is_hyphenated_name(call: &CallExpr) -> bool {
    let left = call.args.first().and_then(path);
    call.func_name == op::SUBSTRACT
        && matches!(
            left.as_deref(),
            Some([.., "dependencies" | "gauges" | "queues" | "services", _])
        )
}

/// Returns the type of a literal, and converts a number to a double.
fn check_literal(literal: &mut LiteralValue) -> Result<ExprType, Invalid> {
    let number = match literal {
        LiteralValue::Boolean(_) => return Ok(BOOL),
        LiteralValue::String(text) => return Ok(ExprType::Text(text.inner().to_owned())),
        LiteralValue::Int(number) => *number.inner() as f64,
        LiteralValue::UInt(number) => *number.inner() as f64,
        LiteralValue::Double(number) => *number.inner(),
        LiteralValue::Bytes(_) | LiteralValue::Null => return Err(unsupported()),
    };
    *literal = LiteralValue::Double(number.into());
    Ok(NUMBER)
}

/// Returns the segments of `a.b["c"]`, if the node is such a path.
fn path(node: &IdedExpr) -> Option<Vec<&str>> {
    let (parent, segment) = match &node.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) if !select.test => (&*select.operand, select.field.as_str()),
        Expr::Call(call) if call.func_name == op::INDEX => match &call.args[..] {
            [parent, IdedExpr { expr: Expr::Literal(LiteralValue::String(key)), .. }] => {
                (parent, key.inner())
            }
            _ => return None,
        },
        _ => return None,
    };
    let mut segments = path(parent)?;
    segments.push(segment);
    Some(segments)
}

fn format_path(path: &[&str]) -> String {
    let segment = |segment: &&str| {
        let plain = segment.starts_with(char::is_alphabetic)
            && segment.chars().all(|c| c.is_ascii_alphanumeric());
        if plain { format!(".{segment}") } else { format!("[{segment:?}]") }
    };
    path[1..].iter().map(segment).fold(path[0].to_owned(), |path, segment| path + &segment)
}

impl Serialize for Condition {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.source)
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::compile(String::deserialize(from)?.trim()).map_err(serde::de::Error::custom)
    }
}
