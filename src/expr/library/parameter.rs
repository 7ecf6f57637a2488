//! What a function takes.

use std::fmt;

use transom_sdk::Type;

use crate::expr::outcome::Outcome;

/// One parameter of a signature.
pub struct Parameter {
    pub name: &'static str,
    pub accepts: Accepts,
    pub arity: Arity,
    /// Finds the mistake in a constant, such as a pattern or a zone, before any row meets it.
    pub check: fn(&str) -> Outcome<()>,
}

/// The types that a parameter takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Accepts {
    Only(Type),
    /// TEXT or BLOB.
    Bytes,
    Any,
    /// Any type, but the same for all such arguments.
    Alike,
}

/// How many arguments a parameter takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    One,
    Optional,
    Many,
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, accepts, .. } = self;
        match self.arity {
            Arity::One => write!(f, "{name} {accepts}"),
            Arity::Optional => write!(f, "[{name} {accepts}]"),
            Arity::Many => write!(f, "{name} {accepts}…"),
        }
    }
}

impl fmt::Display for Accepts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Only(ty) => ty.fmt(f),
            Self::Bytes => f.write_str("TEXT or BLOB"),
            Self::Any => f.write_str("ANY"),
            Self::Alike => f.write_str("T"),
        }
    }
}
