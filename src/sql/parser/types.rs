//! The names of types.

use transom_sdk::{Type, Value};

use super::call::call;
use super::literal::literal;
use super::{Parsed, Parser};
use crate::sql::ast::{Expr, ExprKind, Field};
use crate::sql::lexer::Kind;

/// A name comes before any shorter one that it starts with.
const TYPES: &[(&str, Type)] = &[
    ("BOOLEAN", Type::Boolean),
    ("BOOL", Type::Boolean),
    ("INTEGER", Type::Integer),
    ("INT", Type::Integer),
    ("INT2", Type::Integer),
    ("INT4", Type::Integer),
    ("INT8", Type::Integer),
    ("BIGINT", Type::Integer),
    ("SMALLINT", Type::Integer),
    ("TINYINT", Type::Integer),
    ("FLOAT", Type::Float),
    ("FLOAT4", Type::Float),
    ("FLOAT8", Type::Float),
    ("DOUBLE PRECISION", Type::Float),
    ("DOUBLE", Type::Float),
    ("REAL", Type::Float),
    ("NUMERIC", Type::Float),
    ("DECIMAL", Type::Float),
    ("TEXT", Type::Text),
    ("VARCHAR", Type::Text),
    ("CHARACTER VARYING", Type::Text),
    ("CHARACTER", Type::Text),
    ("CHAR", Type::Text),
    ("BYTE", Type::Text),
    ("STRING", Type::Text),
    ("TIMESTAMP", Type::Timestamp),
    ("TIMESTAMPTZ", Type::Timestamp),
    ("DATETIME", Type::Timestamp),
    ("DATE", Type::Date),
    ("TIME", Type::Time),
    ("INTERVAL", Type::Interval),
    ("BLOB", Type::Blob),
    ("BYTEA", Type::Blob),
    ("JSON", Type::Json),
    ("JSONB", Type::Json),
];

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Parsed<Type> {
        self.sized_type().map(|(ty, _)| ty)
    }

    /// `name type`
    pub(super) fn field(&mut self) -> Parsed<Field> {
        Ok(Field { name: self.name()?, ty: self.ty()? })
    }

    /// A type and the numbers in parentheses after it.
    fn sized_type(&mut self) -> Parsed<(Type, Vec<u64>)> {
        let Some(ty) = self.eat_one_of(TYPES) else {
            let mut error = self.expected("a type");
            error.help.get_or_insert_with(|| {
                "the types are BOOLEAN, INTEGER, FLOAT, TEXT, TIMESTAMP, DATE, TIME, INTERVAL, BLOB and JSON"
                    .into()
            });
            return Err(error);
        };
        let sizes = if self.at("(") { self.tuple(Self::count)? } else { Vec::new() };
        if ty == Type::Time || ty == Type::Timestamp && !self.eat("WITH TIME ZONE") {
            self.eat("WITHOUT TIME ZONE");
        }
        Ok((ty, sizes))
    }

    /// `operand`, cast to the type that comes next.
    pub(super) fn cast_of(&mut self, operand: Expr) -> Parsed<ExprKind> {
        let start = self.here();
        let is_decimal = self.has_any(self.position, "NUMERIC DECIMAL");
        let (ty, sizes) = self.sized_type()?;
        let cast =
            Expr { span: self.since(operand.span), kind: ExprKind::Cast(operand.into(), ty) };
        let (function, places) = match (ty, &sizes[..]) {
            (_, [_, scale @ ..]) if is_decimal => ("round", scale.first().copied().unwrap_or(0)),
            (Type::Timestamp | Type::Time | Type::Interval, &[places]) => ("round_seconds", places),
            _ => return Ok(cast.kind),
        };
        Ok(call(function, start, vec![cast, literal(Value::Integer(places.cast_signed()), start)]))
    }

    /// `TIMESTAMP '…'` and the like, if that comes next.
    pub(super) fn typed_text(&mut self) -> Parsed<Option<ExprKind>> {
        let is_text = |position| self.token(position).kind == Kind::String;
        let is_typed = self.at("TIMESTAMP WITH TIME ZONE") && is_text(self.position + 4)
            || is_text(self.position + 1) && TYPES.iter().any(|(name, _)| self.at(name));
        if !is_typed {
            return Ok(None);
        }
        let ty = self.ty()?;
        Ok(Some(ExprKind::Cast(literal(self.string()?, self.previous()).into(), ty)))
    }
}
