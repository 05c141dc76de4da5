//! Computes a rule's condition from its type-checked syntax tree. A *signal* is a value that the
//! condition names, such as `lag`.
//!
//! The results are those of the Common Expression Language (CEL), where a signal with no data is an
//! error: `&&` and `||` give a result if one side determines it, and any other operator gives none.
//! The `cel` crate's interpreter allocates for each variable, which is too slow for a rule that is
//! evaluated for thousands of services twice a second. Nothing here allocates after `new`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use cel::common::ast::{Expr, IdedExpr, LiteralValue, operators as op};

use super::signal::{Signal, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Constant(Value),
    Text(String),
    Signal(Signal),
    Call(Operator, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    Not,
    Choose,
    Equal,
    NotEqual,
    In,
    /// An ordering, which is true in either of these cases.
    Ordered([Ordering; 2]),
    Add,
    Subtract,
    Multiply,
    Divide,
    Negate,
    /// A list, which has a meaning only after `in`.
    List,
}

#[derive(Clone, Copy, PartialEq)]
enum Operand<'a> {
    Number(f64),
    Bool(bool),
    Text(&'a str),
}

impl From<Value> for Operand<'_> {
    fn from(value: Value) -> Self {
        match value {
            Value::Number(number) => Self::Number(number),
            Value::Bool(flag) => Self::Bool(flag),
            Value::Status(word) => Self::Text(word),
        }
    }
}

impl Expression {
    /// Returns whether `word` is one of the expression's strings.
    pub fn has_text(&self, word: &str) -> bool {
        match self {
            Self::Text(text) => text == word,
            Self::Call(_, operands) => operands.iter().any(|operand| operand.has_text(word)),
            Self::Constant(_) | Self::Signal(_) => false,
        }
    }

    /// Converts a checked tree, in which each number is a double and each variable is a key of
    /// `signals`. Returns `None` for any other tree.
    pub fn new(node: &IdedExpr, signals: &BTreeMap<String, Signal>) -> Option<Self> {
        let (operator, operands) = match &node.expr {
            Expr::Ident(path) => return signals.get(path).cloned().map(Self::Signal),
            Expr::Literal(LiteralValue::Double(number)) => {
                return Some(Self::Constant(Value::Number(*number.inner())));
            }
            Expr::Literal(LiteralValue::Boolean(flag)) => {
                return Some(Self::Constant(Value::Bool(*flag.inner())));
            }
            Expr::Literal(LiteralValue::String(text)) => {
                return Some(Self::Text(text.inner().to_owned()));
            }
            Expr::List(list) => (Operator::List, &list.elements),
            Expr::Call(call) => (Operator::named(&call.func_name)?, &call.args),
            _ => return None,
        };
        let operands = operands.iter().map(|operand| Self::new(operand, signals));
        Some(Self::Call(operator, operands.collect::<Option<_>>()?))
    }

    /// Returns `None` if missing data leaves the result open.
    pub fn is_true(&self, value_of: &dyn Fn(&Signal) -> Option<Value>) -> Option<bool> {
        match self.compute(value_of)? {
            Operand::Bool(flag) => Some(flag),
            _ => None,
        }
    }

    fn compute(&self, value_of: &dyn Fn(&Signal) -> Option<Value>) -> Option<Operand<'_>> {
        use Operand::{Bool, Number};
        let (operator, operands) = match self {
            Self::Constant(value) => return Some((*value).into()),
            Self::Text(text) => return Some(Operand::Text(text)),
            Self::Signal(signal) => return value_of(signal).map(Into::into),
            Self::Call(operator, operands) => (*operator, operands),
        };
        let any = |index: usize| operands.get(index)?.compute(value_of);
        let flag = |index: usize| operands.get(index)?.is_true(value_of);
        let number = |index: usize| match any(index)? {
            Number(number) => Some(number),
            _ => None,
        };
        Some(match operator {
            Operator::And | Operator::Or => {
                let decisive = Some(operator == Operator::Or);
                let left = flag(0);
                let right = if left == decisive { left } else { flag(1) };
                Bool(if right == decisive { right? } else { left.and(right)? })
            }
            Operator::Not => Bool(!flag(0)?),
            Operator::Choose => any(if flag(0)? { 1 } else { 2 })?,
            Operator::Equal => Bool(any(0)? == any(1)?),
            Operator::NotEqual => Bool(any(0)? != any(1)?),
            Operator::In => {
                let Self::Call(Operator::List, choices) = operands.get(1)? else { return None };
                let wanted = any(0)?;
                Bool(choices.iter().try_fold(false, |is_found, choice| {
                    Some(choice.compute(value_of)? == wanted || is_found)
                })?)
            }
            // The result of `0 / 0` has no order, so a comparison with it has no data.
            Operator::Ordered(cases) => Bool(cases.contains(&number(0)?.partial_cmp(&number(1)?)?)),
            Operator::Add => Number(number(0)? + number(1)?),
            Operator::Subtract => Number(number(0)? - number(1)?),
            Operator::Multiply => Number(number(0)? * number(1)?),
            Operator::Divide => Number(number(0)? / number(1)?),
            Operator::Negate => Number(-number(0)?),
            Operator::List => return None,
        })
    }
}

impl Operator {
    fn named(name: &str) -> Option<Self> {
        use Ordering::{Equal, Greater, Less};
        Some(match name {
            op::LOGICAL_AND => Self::And,
            op::LOGICAL_OR => Self::Or,
            op::LOGICAL_NOT => Self::Not,
            op::CONDITIONAL => Self::Choose,
            op::EQUALS => Self::Equal,
            op::NOT_EQUALS => Self::NotEqual,
            op::IN => Self::In,
            op::LESS => Self::Ordered([Less, Less]),
            op::LESS_EQUALS => Self::Ordered([Less, Equal]),
            op::GREATER => Self::Ordered([Greater, Greater]),
            op::GREATER_EQUALS => Self::Ordered([Greater, Equal]),
            op::ADD => Self::Add,
            op::SUBSTRACT => Self::Subtract,
            op::MULTIPLY => Self::Multiply,
            op::DIVIDE => Self::Divide,
            op::NEGATE => Self::Negate,
            _ => return None,
        })
    }
}
