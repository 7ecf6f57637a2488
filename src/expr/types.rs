//! `CAST`, and the casts that need not be written.

use serde_json::Value as Tree;
use transom_sdk::{Blob, Date, Type, Value, Zone, excerpt};

use super::overload::built_in;
use super::{ColumnId, Comparison, Expr};
use crate::sql::{Diagnostic, Span};

/// Whether `CAST` goes from one type to the other.
pub fn can_cast(from: Type, to: Type) -> bool {
    let is_number = |ty| matches!(ty, Type::Boolean | Type::Integer | Type::Float);
    let holds_anything = |ty| matches!(ty, Type::Text | Type::Json);
    let is_time = |ty| matches!(ty, Type::Timestamp | Type::Date);
    let are_alike = (is_number(from) && is_number(to)) || (is_time(from) && is_time(to));
    from == to || holds_anything(from) || holds_anything(to) || are_alike
}

/// The value as that type, or why it is not one. A FLOAT is rounded to an INTEGER, halves away from
/// zero, and a JSON string loses its quotes.
pub fn cast(value: &Value, to: Type, zone: &Zone) -> Result<Value, String> {
    let converted = match (value, to) {
        (Value::Float(x), Type::Integer) => {
            let rounded = round_to_integer(*x).map(Value::Integer);
            return rounded.ok_or_else(|| format!("overflow in the cast of {value} to INTEGER"));
        }
        (Value::Json(json), Type::Integer) if json.is_f64() => {
            return cast(&Value::untyped(json), to, zone);
        }
        (Value::Integer(_) | Value::Float(_), Type::Boolean) => {
            Ok((value.as_f64() != Some(0.0)).into())
        }
        (Value::Blob(_), Type::Text) => Ok(value.to_string().into()),
        // A device means seconds since 1970 by a number, but a person means a day by `20260301`.
        (Value::Text(text), Type::Timestamp) if text.trim().len() == 8 => {
            let day = Date::parse(text, zone).ok().filter(|_| text.trim().parse::<u32>().is_ok());
            day.map_or_else(|| Value::parse(text, to, zone), |day| Ok(day.start(zone).into()))
        }
        (Value::Text(text), Type::Blob) if text.starts_with("\\x") => {
            let digits: String = text[2..].split_ascii_whitespace().collect();
            let bytes = hex::decode(digits).map(|bytes| Blob::new(bytes).into());
            return bytes
                .map_err(|why| format!("`{}` is not a BLOB: {why}", excerpt(text.as_str())));
        }
        (Value::Text(text), Type::Boolean) => match text.trim().to_ascii_lowercase().as_str() {
            "t" | "y" | "yes" => Ok(true.into()),
            "f" | "n" | "no" => Ok(false.into()),
            _ => Value::parse(text, to, zone),
        },
        (Value::Text(text), _) => Value::parse(text, to, zone),
        _ => value.convert(to, zone),
    };
    converted.map_err(|error| error.to_string())
}

/// The nearest integer, halves away from zero, if it is in range.
pub fn round_to_integer(x: f64) -> Option<i64> {
    const LIMIT: f64 = -(i64::MIN as f64);
    let rounded = x.round();
    (-LIMIT..LIMIT).contains(&rounded).then_some(rounded as i64)
}

/// Whether a text is JSON that could not be taken for a plain word or number.
pub fn is_json_document(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"']) && text.parse::<Tree>().is_ok()
}

/// An expression with its type.
#[derive(Debug, Clone, PartialEq)]
pub struct Typed {
    pub expr: Expr<ColumnId>,
    /// `None` for a bare NULL.
    pub ty: Option<Type>,
}

/// Two types have none in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mismatch(pub Type, pub Type);

impl Typed {
    /// An expression of that type.
    pub fn new(expr: Expr<ColumnId>, ty: Type) -> Self {
        Self { expr, ty: Some(ty) }
    }

    /// The text, if this is a text literal, which may stand for any type that it spells.
    pub fn text_literal(&self) -> Option<&str> {
        self.expr.as_literal()?.as_text().map(|text| text.as_str())
    }

    /// Whether this is a text literal that spells a value of that type, with nothing left over.
    pub(super) fn spells(&self, ty: Type, zone: &Zone) -> bool {
        let read = |ty| cast(&self.text_literal()?.into(), ty, zone).ok();
        read(ty).is_some_and(|value| {
            ty != Type::Date || value.as_timestamp(zone).map(Value::from) == read(Type::Timestamp)
        })
    }

    /// The number, as JSON, if this is a text literal that spells one.
    pub(super) fn quoted_number(&self) -> Option<Value> {
        self.text_literal()?.parse::<Tree>().ok().filter(Tree::is_number).map(Value::from)
    }

    /// The same, but NULL for JSON's `null`: a missing reading is not the smallest one.
    pub(super) fn without_json_null(self, span: Span, zone: &Zone) -> Result<Self, Diagnostic> {
        if self.ty != Some(Type::Json) {
            return Ok(self);
        }
        let null = Self::new(Expr::Literal(Tree::Null.into()), Type::Json);
        built_in("nullif", [self, null], span, zone)
    }

    /// Whether this is an INTEGER that a FLOAT may not hold exactly.
    fn may_be_long(&self) -> bool {
        let is_short = |n: f64| n.abs() < (1_u64 << f64::MANTISSA_DIGITS) as f64;
        self.ty == Some(Type::Integer)
            && !self.expr.as_literal().and_then(Value::as_f64).is_some_and(is_short)
    }

    /// Whether this is the text that `->>` or `#>>` took from JSON.
    fn is_json_text(&self) -> bool {
        matches!(&self.expr, Expr::Call(function, _) if ["->>", "#>>"].contains(&function.name()))
    }
}

/// Whether a value of one type is taken for another without a `CAST`.
pub fn is_implicit(from: Type, to: Type) -> bool {
    match (from, to) {
        (Type::Integer, Type::Float) | (Type::Text | Type::Date, Type::Timestamp) => true,
        (Type::Json, _) => !matches!(to, Type::Blob | Type::Date),
        _ => from == to,
    }
}

/// The type to which both can be [coerced](coerce).
///
/// JSON beside an INTEGER is read as a FLOAT, so that a reading of 20.4 is more than 20.
pub fn common_type(a: Option<Type>, b: Option<Type>) -> Result<Option<Type>, Mismatch> {
    match (a, b) {
        (None, known) | (known, None) => Ok(known),
        (Some(Type::Json), Some(Type::Integer)) | (Some(Type::Integer), Some(Type::Json)) => {
            Ok(Some(Type::Float))
        }
        // Text may have a time of day.
        (Some(Type::Date), Some(Type::Text | Type::Json))
        | (Some(Type::Text | Type::Json), Some(Type::Date)) => Ok(Some(Type::Timestamp)),
        (Some(from), Some(to)) | (Some(to), Some(from)) if is_implicit(from, to) => Ok(Some(to)),
        (Some(a), Some(b)) => Err(Mismatch(a, b)),
    }
}

/// The type that all of these can have. Text literals follow the others.
pub fn unify<'a>(
    all: impl Iterator<Item = &'a Typed> + Clone,
    zone: &Zone,
) -> Result<Option<Type>, Mismatch> {
    let mut others = all.clone().filter(|typed| typed.text_literal().is_none());
    let settled = others.try_fold(None, |ty, typed| common_type(ty, typed.ty))?;
    Ok(all.fold(settled, |ty, typed| match (ty, typed.text_literal()) {
        (None, Some(_)) => Some(Type::Text),
        (Some(Type::Json), Some(text)) if !is_json_document(text) => Some(Type::Text),
        (Some(Type::Date), Some(_))
            if !typed.spells(Type::Date, zone) && typed.spells(Type::Timestamp, zone) =>
        {
            Some(Type::Timestamp)
        }
        (Some(Type::Integer), Some(_))
            if !typed.spells(Type::Integer, zone) && typed.spells(Type::Float, zone) =>
        {
            Some(Type::Float)
        }
        _ => ty,
    }))
}

/// Gives an expression the type `to`, by a cast that need not be written: of NULL, of INTEGER to
/// FLOAT, of TEXT or DATE to TIMESTAMP, of JSON to a scalar, or of a text literal to a type that it
/// spells. Where a DATE is declared, any time gives its day.
pub fn coerce(
    typed: Typed,
    to: Type,
    span: Span,
    zone: &Zone,
) -> Result<Expr<ColumnId>, Diagnostic> {
    let Some(from) = typed.ty.filter(|&from| from != to) else { return Ok(typed.expr) };
    let by_way_of = if to == Type::Date { Type::Timestamp } else { to };
    if !is_implicit(from, by_way_of) && typed.text_literal().is_none() {
        let error = Diagnostic::error(span, format!("expected {to}, found {from}"));
        return Err(advise_cast(error, &typed, to));
    }
    match typed.expr {
        Expr::Literal(value) => {
            cast(&value, to, zone).map(Expr::Literal).map_err(|why| Diagnostic::error(span, why))
        }
        expr => Ok(Expr::Cast(expr.into(), to)),
    }
}

/// Compares two expressions as the type that they have in common.
pub fn compare(
    how: Comparison,
    left: Typed,
    right: Typed,
    span: Span,
    zone: &Zone,
) -> Result<Expr<ColumnId>, Diagnostic> {
    let ty = unify([&left, &right].into_iter(), zone).map_err(|Mismatch(a, b)| {
        let error = Diagnostic::error(span, format!("cannot compare {a} with {b}"));
        // It is text, or else a bare number, that needs to change.
        let is_right_at_fault =
            b == Type::Text || matches!(a, Type::Timestamp | Type::Date | Type::Interval);
        if is_right_at_fault { advise_cast(error, &right, a) } else { advise_cast(error, &left, b) }
    })?;
    let is_order = !matches!(how, Comparison::Eq | Comparison::NotEq | Comparison::Same);
    let is_json = |typed: &Typed| typed.ty == Some(Type::Json);
    let has_json = is_json(&left) || is_json(&right);
    let is_exact = has_json && (left.may_be_long() || right.may_be_long());
    let side = |typed: Typed| match ty {
        // Two long badge numbers can be one FLOAT.
        _ if is_exact && is_json(&typed) => Ok(built_in("json_number", [typed], span, zone)?.expr),
        _ if is_exact => Ok(Expr::Cast(typed.expr.into(), Type::Json)),
        Some(Type::Json) if is_order => {
            coerce(typed.without_json_null(span, zone)?, Type::Json, span, zone)
        }
        _ => coerce(typed, ty.unwrap_or(Type::Text), span, zone),
    };
    let if_number =
        if has_json { compare_as_numbers(how, [&left, &right], span, zone)? } else { None };
    let how =
        if (how, ty) == (Comparison::Eq, Some(Type::Interval)) { Comparison::AsLong } else { how };
    let compared = Expr::Compare(how, side(left)?.into(), side(right)?.into());
    Ok(match if_number {
        Some(arm) => Expr::Case(vec![arm], compared.into()),
        None => compared,
    })
}

/// For JSON beside a number in quotes: whether it is a number too, and the comparison if it is.
fn compare_as_numbers(
    how: Comparison,
    sides: [&Typed; 2],
    span: Span,
    zone: &Zone,
) -> Result<Option<(Expr<ColumnId>, Expr<ColumnId>)>, Diagnostic> {
    let quoted = (0..2).find_map(|at| Some((at, sides[at].quoted_number()?)));
    let Some((at, number)) = quoted else { return Ok(None) };
    // Text is equal where the numbers are, if it is written as JSON writes them.
    let is_equality = matches!(how, Comparison::Eq | Comparison::NotEq | Comparison::Same);
    if is_equality && sides[at].text_literal() == Some(&number.to_string()) {
        return Ok(None);
    }
    let kind = built_in("json_typeof", [sides[1 - at].clone()], span, zone)?.expr;
    let is_number =
        Expr::Compare(Comparison::Eq, kind.into(), Expr::Literal("number".into()).into());
    let mut sides = sides.map(|side| side.expr.clone());
    sides[at] = Expr::Literal(number);
    let [left, right] = sides;
    Ok(Some((is_number, Expr::Compare(how, left.into(), right.into()))))
}

/// Adds the way from `found` to the type `wanted`, if there is one.
pub fn advise_cast(error: Diagnostic, found: &Typed, wanted: Type) -> Diagnostic {
    let is_number = |ty| matches!(ty, Type::Integer | Type::Float);
    error.with_help(match (found.ty, wanted) {
        _ if found.is_json_text() => {
            let ty = if is_number(wanted) { Type::Float } else { wanted };
            format!("`->>` gives TEXT: write `(x ->> 'key')::{ty}`, or use `->`")
        }
        (Some(from), _) if can_cast(from, wanted) => format!("write `CAST(… AS {wanted})`"),
        (Some(from), Type::Timestamp) if is_number(from) => {
            "`to_timestamp(x)` reads seconds since 1970".to_owned()
        }
        (Some(from), Type::Interval) if is_number(from) => {
            "give the number a unit: `x * INTERVAL '1 second'`".to_owned()
        }
        (Some(Type::Timestamp | Type::Date | Type::Interval), _) if is_number(wanted) => {
            "`extract(epoch FROM x)` gives its seconds".to_owned()
        }
        _ => "no cast leads from one to the other".to_owned(),
    })
}

/// Adds the advice for text from `->>`, if that is among the `operands` that did not fit.
pub fn advise_on_json_text(error: Diagnostic, operands: &[&Typed]) -> Diagnostic {
    match operands.iter().find(|typed| typed.is_json_text()) {
        Some(text) => {
            let earlier = error.help.clone().unwrap_or_default();
            let mut error = advise_cast(error, text, Type::Float);
            error.help = error.help.map(|advice| format!("{advice}; {earlier}"));
            error
        }
        None => error,
    }
}
