//! The casts that need not be written.

use serde_json::Value as Tree;
use transom_sdk::{Type, Value, Zone};

use super::cast::{can_cast, cast, is_json_document};
use super::{ColumnId, Expr};
use crate::sql::{Diagnostic, Span};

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
        read(ty).is_some_and(|value| match ty {
            Type::Date => value.as_timestamp(zone).map(Value::from) == read(Type::Timestamp),
            Type::Time => read(Type::Timestamp).is_none(),
            _ => true,
        })
    }

    /// The number, as JSON, if this is a text literal that spells one.
    pub(super) fn quoted_number(&self) -> Option<Value> {
        self.text_literal()?.parse::<Tree>().ok().filter(Tree::is_number).map(Value::from)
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
        (Type::Time, Type::Interval) => true,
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
/// FLOAT, of TEXT or DATE to TIMESTAMP, of TIME to INTERVAL, of JSON to a scalar, or of a text literal
/// to a type that it spells. Where a DATE is declared, any time gives its day.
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

/// Adds the way from `found` to the type `wanted`, if there is one.
pub fn advise_cast(error: Diagnostic, found: &Typed, wanted: Type) -> Diagnostic {
    let is_number = |ty| matches!(ty, Type::Integer | Type::Float);
    error.with_help(match (found.ty, wanted) {
        _ if found.is_json_text() => {
            let ty = if is_number(wanted) { Type::Float } else { wanted };
            format!("`->>` gives TEXT: write `(x ->> 'key')::{ty}`, or use `->`")
        }
        (Some(Type::Time), Type::Timestamp) => {
            "`at::TIME` is a timestamp's time of day, and `day + time` a timestamp".to_owned()
        }
        (Some(from), _) if can_cast(from, wanted) => format!("write `CAST(… AS {wanted})`"),
        (Some(from), Type::Timestamp) if is_number(from) => {
            "`to_timestamp(x)` reads seconds since 1970".to_owned()
        }
        (Some(from), Type::Interval) if is_number(from) => {
            "give the number a unit: `x * INTERVAL '1 second'`".to_owned()
        }
        (Some(Type::Timestamp | Type::Date | Type::Time | Type::Interval), _)
            if is_number(wanted) =>
        {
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
