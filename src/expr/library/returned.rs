//! The Rust types in which functions give their results.

use serde_json::Value as Tree;
use transom_sdk::{Blob, Date, Interval, Timestamp, Type, Value};

use super::argument::{Alike, Printed};
use crate::expr::limits::{Budget, check_size};
use crate::expr::outcome::{Outcome, fault, overflow};

/// A result's type.
pub trait Returned {
    /// `None` is the type of the [`Alike`] arguments.
    const TYPE: Option<Type>;

    /// The value, unless it is out of range or too large.
    fn into_value(self) -> Outcome<Value>;
}

macro_rules! results {
    ($($rust:ty: $variant:ident($result:ident) => $value:expr;)+) => {$(
        impl Returned for $rust {
            const TYPE: Option<Type> = Some(Type::$variant);

            #[inline]
            fn into_value(self) -> Outcome<Value> {
                let $result = self;
                $value
            }
        }
    )+};
}

results! {
    bool: Boolean(truth) => Ok(truth.into());
    i64: Integer(n) => Ok(n.into());
    usize: Integer(n) => i64::try_from(n).map(Value::from).map_err(|_| overflow());
    f64: Float(x) => match x {
        _ if x.is_finite() => Ok(x.into()),
        _ if x.is_nan() => Err(fault("an undefined result")),
        _ => Err(overflow()),
    };
    &str: Text(text) => Ok(text.into());
    String: Text(text) => check_size(text.len()).map(|()| text.into());
    Printed<'_>: Text(text) => Ok(text.as_ref().into());
    Timestamp: Timestamp(at) => Ok(at.into());
    jiff::civil::Date: Date(date) => Date::try_from(date).map(Value::from).map_err(|_| overflow());
    Interval: Interval(interval) => Ok(interval.into());
    Vec<u8>: Blob(bytes) => check_size(bytes.len()).map(|()| Blob::new(bytes).into());
    &Tree: Json(tree) => Ok(tree.clone().into());
    Tree: Json(tree) => Budget::default().spend_on_tree(&tree).map(|()| tree.into());
}

impl Returned for Alike<'_> {
    const TYPE: Option<Type> = None;

    fn into_value(self) -> Outcome<Value> {
        Ok(self.0.clone())
    }
}

/// A result that may be NULL without any fault.
impl<T: Returned> Returned for Option<T> {
    const TYPE: Option<Type> = T::TYPE;

    fn into_value(self) -> Outcome<Value> {
        self.map_or(Ok(Value::Null), T::into_value)
    }
}
