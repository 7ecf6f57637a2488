//! The Rust types in which functions receive their arguments and give their results.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, OnceLock};

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZoneDatabase;
use regex::Regex;
use serde_json::{Map, Value as Tree};
use transom_sdk::{Blob, Date, Interval, Json, Time, Timestamp, Type, Value, Zone};

use crate::expr::calendar::Grid;
use crate::expr::limits::{Budget, check_size};
use crate::expr::outcome::{NoValue, Outcome, fault, overflow, quoted};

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

/// The arguments of a call that are yet to be read.
pub struct Arguments<'a> {
    pub values: &'a [Cow<'a, Value>],
    pub zone: &'a Zone,
    pub cache: &'a Cache,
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
    Time: Time(time) => Ok(*time);
    Interval: Interval(interval) => Ok(*interval);
    &'a Blob: Blob(blob) => Ok(blob);
    &'a Tree: Json(json) => Ok(json);
    &'a [Tree]: Json(json) => as_array(json);
    &'a Object: Json(json) => json.as_object().ok_or_else(|| wrong_shape(json, "an object"));
}

/// A count that may be negative, as one that may not.
pub fn at_least_0(n: i64) -> usize {
    usize::try_from(n.max(0)).unwrap_or(usize::MAX)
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
pub struct InZone<'a>(Cow<'a, Zone>, &'a Cache);

impl InZone<'_> {
    /// The last boundary at or before `at` of the grid with that `step`, if the step is positive.
    /// Rows come in order of time, so the calendar is asked only once for each bucket.
    pub fn floor(&self, step: Interval, at: Timestamp) -> Option<Timestamp> {
        let Self(zone, cache) = self;
        let mut recent = cache.recent.get_or_init(Arc::default).lock().ok()?;
        let last = &mut recent.bucket;
        // As intervals, a month and 30 days are equal.
        let parts = (step.months, step.days, step.nanos);
        let has_it = |it: &Bucket| it.times.contains(&at) && it.step == parts && it.zone == **zone;
        if !last.as_ref().is_some_and(has_it) {
            let (start, end) = Grid::new(step)?.around(at, zone);
            *last = Some(Bucket { step: parts, zone: Zone::clone(zone), times: start..end });
        }
        Some(last.as_ref()?.times.start)
    }
}

impl<'a> Argument<'a> for InZone<'a> {
    const ACCEPTS: Accepts = Accepts::Only(Type::Text);
    const ARITY: Arity = Arity::Optional;

    fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
        NamedZone::read(arguments).map(|NamedZone(zone)| Self(zone, arguments.cache))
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
        arguments.cache.zone(Argument::read(arguments)?).map(Self)
    }

    fn check(name: &str) -> Outcome<()> {
        Cache::default().zone(name).map(drop)
    }
}

/// A parameter that is text in a small language of its own, such as a unit or a JSON path.
pub trait FromText<'a>: Sized {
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

/// Makes a [`FromText`] type an [`Argument`] whose constants are checked.
macro_rules! text_argument {
    ($name:ident $(<$lifetime:lifetime>)?) => {
        const _: () = {
            use $crate::expr::library::argument::{Argument, Arguments, FromText};
            use $crate::expr::library::argument::Accepts;

            impl<'a> Argument<'a> for $name $(<$lifetime>)? {
                const ACCEPTS: Accepts = Accepts::Only(transom_sdk::Type::Text);

                fn read(arguments: &mut Arguments<'a>) -> Outcome<Self> {
                    FromText::parse(Argument::read(arguments)?)
                }

                fn check(constant: &str) -> Outcome<()> {
                    $name::parse(constant).map(drop)
                }
            }
        };
    };
}

pub(super) use text_argument;

/// The first pattern or zone that a call met, so that a constant one is compiled only once,
/// and its last bucket of time.
#[derive(Debug, Clone, Default)]
pub struct Cache {
    regex: OnceLock<Box<Cached<Arc<Regex>>>>,
    zone: OnceLock<Box<Cached<Zone>>>,
    recent: OnceLock<Arc<Mutex<Recent>>>,
}

#[derive(Debug, Default)]
struct Recent {
    /// Those after the first, as from a table of patterns.
    regexes: std::collections::BTreeMap<[String; 2], Arc<Regex>>,
    bucket: Option<Bucket>,
}

/// How many patterns one call keeps compiled.
const MAX_REGEXES: usize = 256;

#[derive(Debug)]
struct Bucket {
    step: (i32, i32, i64),
    zone: Zone,
    times: Range<Timestamp>,
}

#[derive(Debug, Clone)]
struct Cached<T> {
    source: [String; 2],
    compiled: T,
}

impl Cache {
    /// The regular expression that `compile` makes of a pattern and its options.
    pub fn regex(
        &self,
        pattern: &str,
        options: &str,
        compile: impl FnOnce() -> Outcome<Regex>,
    ) -> Outcome<Cow<'_, Arc<Regex>>> {
        get_or_compile(&self.regex, [pattern, options], || {
            let recent = self.regex.get().map(|_| self.recent.get_or_init(Arc::default).lock());
            let Some(Ok(mut recent)) = recent else { return compile().map(Arc::new) };
            let (others, source) = (&mut recent.regexes, [pattern, options].map(str::to_owned));
            if let Some(known) = others.get(&source) {
                return Ok(known.clone());
            }
            if others.len() >= MAX_REGEXES {
                others.pop_last();
            }
            Ok(others.entry(source).or_insert(compile()?.into()).clone())
        })
    }

    /// The zone with that name or offset. The built-in database is used, so that no file is read.
    pub fn zone(&self, name: &str) -> Outcome<Cow<'_, Zone>> {
        get_or_compile(&self.zone, [name, ""], || {
            DateTimeParser::new()
                .parse_time_zone_with(&TimeZoneDatabase::bundled(), name)
                .map_err(|_| fault(format!("unknown time zone {}", quoted(name))))
        })
    }
}

fn get_or_compile<'a, T: Clone>(
    cell: &'a OnceLock<Box<Cached<T>>>,
    source: [&str; 2],
    compile: impl FnOnce() -> Outcome<T>,
) -> Outcome<Cow<'a, T>> {
    let cached = match cell.get() {
        Some(cached) if cached.source == source => cached,
        Some(_) => return compile().map(Cow::Owned),
        None => {
            let first = Cached { source: source.map(str::to_owned), compiled: compile()? };
            cell.get_or_init(|| first.into())
        }
    };
    Ok(Cow::Borrowed(&cached.compiled))
}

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
    Time: Time(time) => Ok(time.into());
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
