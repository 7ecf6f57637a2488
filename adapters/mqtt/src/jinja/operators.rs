//! Operators, by Python's rules.

use std::cmp::Ordering;

use minijinja::Value;
use minijinja::machinery::ast::{BinOpKind as Op, CompareOpKind};
use minijinja::value::ValueKind::{Bool, Iterable, Map, Number, Seq, String as Text};

use super::arguments::number;
use super::{Outcome, defined, invalid, time};

pub fn apply(op: &Op, left: &Value, right: &Value) -> Outcome {
    Ok(match op {
        Op::ScAnd | Op::ScOr => right.clone(),
        Op::Concat => format!("{left}{right}").into(),
        Op::Eq => (left == right).into(),
        Op::Ne => (left != right).into(),
        Op::Lt => order(left, right)?.is_some_and(Ordering::is_lt).into(),
        Op::Lte => order(left, right)?.is_some_and(Ordering::is_le).into(),
        Op::Gt => order(left, right)?.is_some_and(Ordering::is_gt).into(),
        Op::Gte => order(left, right)?.is_some_and(Ordering::is_ge).into(),
        Op::In => match (left.as_str(), right.as_str()) {
            (Some(part), Some(whole)) => whole.contains(part).into(),
            _ if right.is_undefined() || matches!(right.kind(), Seq | Iterable | Map) => {
                right.try_iter()?.any(|item| item == *left).into()
            }
            _ => return Err(mismatch(defined(left)?, right)),
        },
        _ => arithmetic(op, defined(left)?, defined(right)?)?,
    })
}

/// A link of a chain such as `a < b < c`: its operator, and what that must give.
pub fn comparison(op: &CompareOpKind) -> (Op, bool) {
    match op {
        CompareOpKind::Eq => (Op::Eq, true),
        CompareOpKind::Ne => (Op::Ne, true),
        CompareOpKind::Lt => (Op::Lt, true),
        CompareOpKind::Lte => (Op::Lte, true),
        CompareOpKind::Gt => (Op::Gt, true),
        CompareOpKind::Gte => (Op::Gte, true),
        CompareOpKind::In => (Op::In, true),
        CompareOpKind::NotIn => (Op::In, false),
    }
}

fn integer(value: &Value) -> Option<i128> {
    (value.is_integer() || value.kind() == Bool).then(|| value.clone().try_into().ok())?
}

pub fn order(left: &Value, right: &Value) -> Outcome<Option<Ordering>> {
    let quantity = |value| number(value).or_else(|| time::seconds(value));
    match (quantity(defined(left)?), quantity(defined(right)?)) {
        (Some(a), Some(b)) => Ok(a.partial_cmp(&b)),
        _ if matches!((left.kind(), right.kind()), (Text, Text) | (Seq, Seq)) => {
            Ok(Some(left.cmp(right)))
        }
        _ => Err(mismatch(left, right)),
    }
}

fn arithmetic(op: &Op, left: &Value, right: &Value) -> Outcome {
    if let (Some(x), Some(y)) = (number(left), number(right)) {
        if y == 0.0 && matches!(op, Op::Div | Op::FloorDiv | Op::Rem) {
            return Err(invalid("division by zero"));
        }
        let whole = integer(left).zip(integer(right)).and_then(|(a, b)| on_integers(op, a, b));
        return Ok(whole.map_or_else(|| on_floats(op, x, y).into(), Value::from));
    }
    let items = |value: &Value| value.try_iter().map(Vec::from_iter);
    Ok(match (op, left.kind(), right.kind(), right.as_usize()) {
        (Op::Add, Text, Text, _) => format!("{left}{right}").into(),
        (Op::Add, Seq | Iterable, Seq | Iterable, _) => {
            [items(left)?, items(right)?].concat().into()
        }
        (Op::Mul, Text, Number, Some(times)) => left.to_string().repeat(times).into(),
        (Op::Mul, Seq, Number, Some(times)) => vec![items(left)?; times].concat().into(),
        (Op::Add, ..) => time::add(left, right, 1.0).ok_or_else(|| mismatch(left, right))?,
        (Op::Sub, ..) => time::add(left, right, -1.0).ok_or_else(|| mismatch(left, right))?,
        _ => return Err(mismatch(left, right)),
    })
}

/// Nothing if the result is no integer, or is too large for one.
fn on_integers(op: &Op, a: i128, b: i128) -> Option<i128> {
    // A remainder has the sign of the divisor.
    let remainder = || a.checked_rem(b)?.checked_add(b)?.checked_rem(b);
    match op {
        Op::Add => a.checked_add(b),
        Op::Sub => a.checked_sub(b),
        Op::Mul => a.checked_mul(b),
        Op::FloorDiv => a.checked_sub(remainder()?)?.checked_div(b),
        Op::Rem => remainder(),
        Op::Pow => a.checked_pow(b.try_into().ok()?),
        _ => None,
    }
}

fn on_floats(op: &Op, x: f64, y: f64) -> f64 {
    match op {
        Op::Add => x + y,
        Op::Sub => x - y,
        Op::Mul => x * y,
        Op::FloorDiv => (x / y).floor(),
        Op::Rem if x % y != 0.0 && (x < 0.0) != (y < 0.0) => x % y + y,
        Op::Rem => x % y,
        Op::Pow => x.powf(y),
        _ => x / y,
    }
}

/// `whole[start:stop:step]`
pub fn slice(whole: &Value, bounds: [Option<Value>; 3]) -> Outcome {
    let [start, stop, step] =
        bounds.map(|it| it.filter(|it| !it.is_none()).map(i64::try_from).transpose());
    if !matches!(defined(whole)?.kind(), Text | Seq | Iterable) {
        return Err(invalid(format!("a {} cannot be sliced", whole.kind())));
    }
    let mut items: Vec<_> = whole.try_iter()?.collect();
    let (length, step) = (items.len() as i64, step?.unwrap_or(1));
    if step == 0 {
        return Err(invalid("a slice's step cannot be zero"));
    } else if step < 0 {
        items.reverse();
    }
    let position = |bound: i64| {
        let forwards = if bound < 0 { bound + length } else { bound };
        let position = if step < 0 { (length - 1).saturating_sub(forwards) } else { forwards };
        position.clamp(0, length) as usize
    };
    let (start, stop) = (start?.map_or(0, position), stop?.map_or(items.len(), position));
    let step = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
    let items = items.into_iter().take(stop).skip(start).step_by(step);
    Ok(match whole.kind() {
        Text => items.map(|letter| letter.to_string()).collect::<String>().into(),
        _ => items.collect(),
    })
}

fn mismatch(left: &Value, right: &Value) -> minijinja::Error {
    invalid(format!("the operator does not take a {} and a {}", left.kind(), right.kind()))
}
