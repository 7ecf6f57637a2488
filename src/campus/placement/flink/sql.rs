//! A piece of Flink SQL, with the kind of its value.

use transom_sdk::Type;

use super::Translated;

pub const BOOLEAN: Kind = Kind::Value(Type::Boolean);
pub const INTEGER: Kind = Kind::Value(Type::Integer);
pub const FLOAT: Kind = Kind::Value(Type::Float);
pub const TEXT: Kind = Kind::Value(Type::Text);
pub const TIMESTAMP: Kind = Kind::Value(Type::Timestamp);
pub const INTERVAL: Kind = Kind::Value(Type::Interval);

/// An expression of Flink SQL that can stand as an operand.
#[derive(Clone)]
pub struct Sql {
    pub text: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Value(Type),
    /// The value is only ever NULL.
    Null,
    /// Bytes that are good only for sorting by.
    Order,
    /// One of Flink's own times.
    Time,
}

pub fn flink_type(ty: Type) -> &'static str {
    match ty {
        Type::Boolean => "BOOLEAN",
        Type::Integer | Type::Timestamp => "BIGINT",
        Type::Float => "DOUBLE",
        Type::Text | Type::Date | Type::Time | Type::Json | Type::Blob => "STRING",
        Type::Interval => "ARRAY<BIGINT>",
    }
}

impl Sql {
    pub fn new(text: impl Into<String>, kind: Kind) -> Self {
        Self { text: text.into(), kind }
    }

    pub fn integer(n: i64) -> Self {
        Self::new(n.to_string(), INTEGER)
    }

    pub fn call(function: &str, arguments: &[Self], kind: Kind) -> Self {
        Self::new(format!("{function}({})", joined(arguments, ", ")), kind)
    }

    /// For `WHERE`, where Flink's planner is not to reason about it.
    pub fn holds(condition: &str) -> Self {
        Self::new(format!("holds({condition})"), BOOLEAN)
    }

    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_lowercase()) && !self.text.contains('(')
    }

    /// Gives a NULL that kind, and refuses any other.
    pub fn of_kind(self, kind: Kind) -> Translated<Self> {
        match (self.kind, kind) {
            _ if self.kind == kind => Ok(self),
            (Kind::Null, Kind::Value(ty)) => {
                Ok(Self::new(format!("CAST(NULL AS {})", flink_type(ty)), kind))
            }
            _ => Err("it does not number a stream's rows".into()),
        }
    }

    /// Refuses the types that Flink only carries.
    pub fn comparable(self) -> Translated<Self> {
        match self.kind {
            Kind::Value(ty @ (Type::Interval | Type::Json | Type::Blob)) => {
                Err(format!("it cannot compare or sort {ty}"))
            }
            _ => Ok(self),
        }
    }
}

pub fn joined(all: &[Sql], separator: &str) -> String {
    all.iter().map(|sql| sql.text.as_str()).collect::<Vec<_>>().join(separator)
}

/// Expressions of one kind, with their NULLs made so too.
pub fn alike<const N: usize>(all: [Sql; N]) -> Translated<[Sql; N]> {
    let unified = unify(all.into())?;
    Ok(std::array::from_fn(|index| unified[index].clone()))
}

pub fn unify(all: Vec<Sql>) -> Translated<Vec<Sql>> {
    let kind = all.iter().map(|sql| sql.kind).find(|kind| *kind != Kind::Null);
    all.into_iter().map(|sql| sql.of_kind(kind.unwrap_or(Kind::Null))).collect()
}
