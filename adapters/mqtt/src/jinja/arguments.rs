//! The arguments of filters, functions and operators, and the numbers in them.

use minijinja::Value;
use minijinja::value::ValueKind::{Bool, Number};

use super::{Outcome, defined, invalid};

/// The arguments of a call, each of which may be given by its position or by its name.
pub struct Arguments<'a> {
    pub positional: &'a [Value],
    pub named: Option<&'a Value>,
}

impl<'a> Arguments<'a> {
    pub fn new(all: &'a [Value]) -> Self {
        match all.split_last() {
            Some((last, positional)) if last.is_kwargs() => Self { positional, named: Some(last) },
            _ => Self { positional: all, named: None },
        }
    }

    pub fn get(&self, position: usize, name: &str) -> Option<Value> {
        let named = || self.named?.get_attr(name).ok().filter(|it| !it.is_undefined());
        self.positional.get(position).cloned().or_else(named)
    }

    /// The first, which a filter is applied to.
    pub fn value(&self) -> Outcome<&Value> {
        defined(self.positional.first().ok_or_else(|| invalid("an argument is missing"))?)
    }

    /// What `work` gives, or else the argument `default`. With no default, a null stays null.
    pub fn or_default(&self, position: usize, work: impl FnOnce() -> Outcome) -> Outcome {
        let value = self.value()?;
        let null = || value.is_none().then(|| value.clone());
        work().or_else(|why| self.get(position, "default").or_else(null).ok_or(why))
    }

    pub fn number(&self, position: usize, name: &str) -> Outcome<f64> {
        self.get(position, name).map_or(Ok(0.0), |value| float(defined(&value)?))
    }
}

/// A number or a boolean, as a float.
pub fn number(value: &Value) -> Option<f64> {
    match value.kind() {
        Bool => Some(value.is_true().into()),
        Number => f64::try_from(value.clone()).ok().or_else(|| value.to_string().parse().ok()),
        _ => None,
    }
}

pub fn float(value: &Value) -> Outcome<f64> {
    let parsed = || value.as_str()?.trim().parse().ok();
    number(value).or_else(parsed).ok_or_else(|| not("a number", value))
}

pub fn not(what: &str, value: &Value) -> minijinja::Error {
    invalid(format!("`{}` is not {what}", transom_sdk::excerpt(value.to_string())))
}
