//! The Rust types in which functions receive their arguments.

use std::borrow::Cow;
use std::ops::Deref;

use serde_json::{Map, Value as Tree};
use transom_sdk::{Blob, Date, Interval, Json, Timestamp, Type, Value, Zone};

use super::memo::Memo;
use super::parameter::{Accepts, Arity};
use crate::expr::outcome::{NoValue, Outcome, fault, quoted};

/// The arguments of a call that are yet to be read.
pub struct Arguments<'a> {
    pub values: &'a [Cow<'a, Value>],
    pub zone: &'a Zone,
    pub memo: &'a Memo,
}

impl<'a> Arguments<'a> {
    /// Whether all have been read.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    #[inline]
    fn take(&mut self) -> &'a Value {
        self.values.split_off_first().map_or(&Value::Null, |value| value)
    }
}

/// A parameter's type. Unless it says otherwise, a NULL argument makes the result NULL.
pub trait Argument<'a>: Sized {
    const ACCEPTS: Accepts;
    const ARITY: Arity = Arity::One;

    /// Reads the next argument.
    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self>;

    /// Fails if that constant can never be read.
    fn check(_constant: &str) -> Outcome<()> {
        Ok(())
    }
}

macro_rules! plain_arguments {
    ($($rust:ty: $variant:ident($inner:pat) => $read:expr;)+) => {$(
        impl<'a> Argument<'a> for $rust {
            const ACCEPTS: Accepts = Accepts::Only(Type::$variant);

            #[inline]
            fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
                match arguments.take() {
                    Value::$variant($inner) => $read,
                    _ => Err(NoValue::Null),
                }
            }
        }
    )+};
}

plain_arguments! {
    bool: Boolean(truth) => Ok(*truth);
    i64: Integer(n) => Ok(*n);
    f64: Float(x) => Ok(*x);
    &'a str: Text(text) => Ok(text);
    Timestamp: Timestamp(at) => Ok(*at);
    Date: Date(date) => Ok(*date);
    Interval: Interval(interval) => Ok(*interval);
    &'a Blob: Blob(blob) => Ok(blob);
    &'a Tree: Json(json) => Ok(json);
    &'a [Tree]: Json(json) => as_array(json);
    &'a Object: Json(json) => json.as_object().ok_or_else(|| wrong_shape(json, "an object"));
}

/// The members of a JSON object.
pub type Object = Map<String, Tree>;

/// The elements of a JSON array.
pub fn as_array(tree: &Tree) -> Outcome<&[Tree]> {
    tree.as_array().map(Vec::as_slice).ok_or_else(|| wrong_shape(tree, "an array"))
}

/// The fault of finding other JSON than was wanted. JSON's `null` passes as NULL.
pub fn wrong_shape(found: &Tree, wanted: &str) -> NoValue {
    match found {
        Tree::Null => NoValue::Null,
        _ => fault(format!("a JSON {} instead of {wanted}", shape(found))),
    }
}

/// The name of a JSON value's kind.
pub fn shape(tree: &Tree) -> &'static str {
    match tree {
        Tree::Null => "null",
        Tree::Bool(_) => "boolean",
        Tree::Number(_) => "number",
        Tree::String(_) => "string",
        Tree::Array(_) => "array",
        Tree::Object(_) => "object",
    }
}

/// A blob's bytes, which a handle does not have.
pub fn content(blob: &Blob) -> Outcome<&[u8]> {
    let bytes = blob.content().ok_or_else(|| fault("a stored BLOB's bytes cannot be read"))?;
    Ok(bytes)
}

impl<'a> Argument<'a> for &'a [u8] {
    const ACCEPTS: Accepts = Accepts::Bytes;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        match arguments.take() {
            Value::Text(text) => Ok(text.as_bytes()),
            Value::Blob(blob) => content(blob),
            _ => Err(NoValue::Null),
        }
    }
}

/// Any value, NULL too.
impl<'a> Argument<'a> for &'a Value {
    const ACCEPTS: Accepts = Accepts::Any;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        Ok(arguments.take())
    }
}

/// An argument that may be NULL.
impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    const ACCEPTS: Accepts = T::ACCEPTS;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        match T::read(arguments) {
            Err(NoValue::Null) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// All the remaining arguments.
impl<'a, T: Argument<'a>> Argument<'a> for Vec<T> {
    const ACCEPTS: Accepts = T::ACCEPTS;
    const ARITY: Arity = Arity::Many;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        (0..arguments.values.len()).map(|_| T::read(arguments)).collect()
    }
}

/// A value, or NULL, of the type that all such arguments have in common.
#[derive(Clone, Copy)]
pub struct Alike<'a>(pub &'a Value);

impl<'a> Argument<'a> for Alike<'a> {
    const ACCEPTS: Accepts = Accepts::Alike;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        Ok(Self(arguments.take()))
    }
}

/// Any value, as `CAST` to TEXT writes it.
pub struct Printed<'a>(pub Cow<'a, str>);

impl<'a> Argument<'a> for Printed<'a> {
    const ACCEPTS: Accepts = Accepts::Any;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        Self::value(arguments.take()).ok_or(NoValue::Null)
    }
}

impl<'a> Printed<'a> {
    /// A value as text, and nothing for NULL.
    pub fn value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::Text(text) => Some(Self(Cow::Borrowed(text))),
            Value::Json(json) => Self::json(json),
            other => Some(Self(other.to_string().into())),
        }
    }

    /// JSON as text: a string without its quotes, and nothing for `null`.
    pub fn json(tree: &'a Tree) -> Option<Self> {
        match tree {
            Tree::Null => None,
            Tree::String(text) => Some(Self(text.into())),
            other => Some(Self(other.to_string().into())),
        }
    }
}

impl AsRef<str> for Printed<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Any value as it would stand in a JSON array, NULL being `null`.
pub struct Element(pub Tree);

impl<'a> Argument<'a> for Element {
    const ACCEPTS: Accepts = Accepts::Any;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        Ok(Self(match arguments.take() {
            // As within a document, 1.0 must be 1.
            &Value::Float(x) => Tree::clone(&Json::from(Tree::from(x))),
            other => other.to_json(),
        }))
    }
}

/// The day that a timestamp is in, in the gateway's zone.
pub struct LocalDay(pub jiff::civil::Date);

impl<'a> Argument<'a> for LocalDay {
    const ACCEPTS: Accepts = Timestamp::ACCEPTS;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        Ok(Self(arguments.zone.to_datetime(Timestamp::read(arguments)?.into()).date()))
    }
}

/// The zone that a last, optional argument names, or else the gateway's.
pub struct InZone<'a>(Cow<'a, Zone>);

impl<'a> Argument<'a> for InZone<'a> {
    const ACCEPTS: Accepts = Accepts::Only(Type::Text);
    const ARITY: Arity = Arity::Optional;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        NamedZone::read(arguments).map(|NamedZone(zone)| Self(zone))
    }

    fn check(name: &str) -> Outcome<()> {
        NamedZone::check(name)
    }
}

impl Deref for InZone<'_> {
    type Target = Zone;

    fn deref(&self) -> &Zone {
        &self.0
    }
}

/// A zone, given by its name. Where a call ends before it, it is the gateway's.
pub struct NamedZone<'a>(pub Cow<'a, Zone>);

impl<'a> Argument<'a> for NamedZone<'a> {
    const ACCEPTS: Accepts = Accepts::Only(Type::Text);

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        if arguments.is_empty() {
            return Ok(Self(Cow::Borrowed(arguments.zone)));
        }
        arguments.memo.zone(Argument::read(arguments)?).map(Self)
    }

    fn check(name: &str) -> Outcome<()> {
        Memo::default().zone(name).map(drop)
    }
}

/// A parameter that is text in a small language of its own, such as a unit or a JSON path.
pub trait Spelled<'a>: Sized {
    /// Reads the text.
    fn parse(text: &'a str) -> Outcome<Self>;
}

/// The meaning of a word, in any case. `what` names such words in the fault.
pub fn keyword<T: Copy>(word: &str, what: &str, known: &[(&str, T)]) -> Outcome<T> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
        fault(format!("the {what} {} is not one of {}", quoted(word), names.join(", ")))
    })
}

/// Makes a [`Spelled`] type an [`Argument`] whose constants are checked.
macro_rules! spelled_argument {
    ($name:ident $(<$lifetime:lifetime>)?) => {
        const _: () = {
            use $crate::expr::library::argument::{Argument, Arguments, Spelled};
            use $crate::expr::library::parameter::Accepts;

            impl<'a> Argument<'a> for $name $(<$lifetime>)? {
                const ACCEPTS: Accepts = Accepts::Only(transom_sdk::Type::Text);

                fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
                    Spelled::parse(Argument::read(arguments)?)
                }

                fn check(constant: &str) -> Outcome<()> {
                    $name::parse(constant).map(drop)
                }
            }
        };
    };
}

pub(super) use spelled_argument;
