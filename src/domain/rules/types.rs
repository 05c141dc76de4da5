//! Says which types each operator of a rule's condition takes, and which it gives.

use cel::common::ast::operators as op;

use super::signal::Type;
use crate::events::{GroupStatus, Invalid, Span};

/// The type of a subexpression.
#[derive(Clone, Debug, PartialEq)]
pub enum ExprType {
    Of(Type),
    Text(String),
    List(Vec<ExprType>),
}

pub const NUMBER: ExprType = ExprType::Of(Type::Number);
pub const BOOL: ExprType = ExprType::Of(Type::Bool);

pub fn check_operator(operator: &str, operands: &[ExprType]) -> Result<ExprType, Invalid> {
    use Type::{Duration, Millis, Number};
    let takes = |what: &str| Invalid::new(format!("{} takes {what}", operator.trim_matches('_')));
    let quantity = |operand: &ExprType| match operand {
        ExprType::Of(kind @ (Number | Millis | Duration)) => Ok(*kind),
        _ => Err(quoted_duration(operand).unwrap_or_else(|| takes("numbers, with no quotes"))),
    };
    let kind = match (operator, operands) {
        (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, _) => {
            let fits = operands.iter().all(|kind| *kind == BOOL);
            fits.then_some(Type::Bool).ok_or_else(|| takes("conditions, such as lag > 0"))?
        }
        (op::NEGATE, [operand]) => quantity(operand)?,
        (op::ADD | op::SUBSTRACT, [left, right]) => common(quantity(left)?, quantity(right)?)?,
        (op::MULTIPLY | op::DIVIDE, [left, right]) => {
            match (operator, quantity(left)?, quantity(right)?) {
                (_, kind, Number) | (op::MULTIPLY, Number, kind) => kind,
                (_, Number | Millis, Millis) | (op::DIVIDE, Millis | Duration, _) => Number,
                _ => return Err(takes("a number on its right, as in age / 2 or age * 2")),
            }
        }
        (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [left, right]) => {
            common(quantity(left)?, quantity(right)?).map(|_| Type::Bool)?
        }
        (op::EQUALS | op::NOT_EQUALS, [left, right]) => return comparable(left, right),
        (op::IN, [left, ExprType::List(choices)]) => {
            return choices.iter().try_fold(BOOL, |_, choice| comparable(left, choice));
        }
        (op::CONDITIONAL, [BOOL, ExprType::Of(then), ExprType::Of(otherwise)]) => {
            common(*then, *otherwise)?
        }
        _ => return Err(unsupported()),
    };
    Ok(ExprType::Of(kind))
}

/// Returns the type that both sides fit.
fn common(left: Type, right: Type) -> Result<Type, Invalid> {
    use Type::{Duration, Millis, Number};
    match (left, right) {
        _ if left == right => Ok(left),
        (Millis, kind @ (Number | Duration)) | (kind @ (Number | Duration), Millis) => Ok(kind),
        (Duration, Number) | (Number, Duration) => Err(Invalid::new(
            "this mixes a duration and a number with no unit: write a time as in \
             age > duration(\"5m\")",
        )),
        _ => Err(different_types()),
    }
}

fn comparable(left: &ExprType, right: &ExprType) -> Result<ExprType, Invalid> {
    match (left, right) {
        (ExprType::Of(Type::Status(words)), ExprType::Text(word))
        | (ExprType::Text(word), ExprType::Of(Type::Status(words))) => match word.as_str() {
            "unknown" => {
                Err(Invalid::new("\"unknown\" means no data, on which no rule fires or lets go"))
            }
            word if words.contains(&word) => Ok(BOOL),
            word if GroupStatus::WORDS.contains(&word) && word != "ok" => Err(Invalid::new(
                format!("{word:?} is a status of lag: write lagStatus == {word:?}"),
            )),
            word => Err(Invalid::unknown("status", word, words)),
        },
        (ExprType::Of(left), ExprType::Of(right)) => common(*left, *right).map(|_| BOOL),
        _ => Err(quoted_duration(right).unwrap_or_else(different_types)),
    }
}

/// Returns the error for text such as `"5m"` that stands where a duration was meant.
fn quoted_duration(operand: &ExprType) -> Option<Invalid> {
    let ExprType::Text(text) = operand else { return None };
    text.parse::<Span>().ok().filter(|_| text.contains(char::is_alphabetic))?;
    Some(Invalid::new(format!("{text:?} is text: write it as in age > duration({text:?})")))
}

fn different_types() -> Invalid {
    Invalid::new("this mixes values of different types, which are never equal")
}

pub fn unsupported() -> Invalid {
    Invalid::new(
        "a condition is made of signals, literals, duration(\"5m\"), + - * /, comparisons, \
         in [...], && || ! and ?:; for more, write a policy",
    )
}
