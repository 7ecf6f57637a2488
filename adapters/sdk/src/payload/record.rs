//! Picks declared values out of a payload without building a tree of the rest.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json_path::{Path, Step};
use crate::size::InString;
use crate::{Error, MessageBudget, Type, Value, Zone, excerpt};

/// The text of a payload, without the marks and padding that devices put around it.
pub(crate) fn text_of(payload: &[u8]) -> Result<&str, Error> {
    let text = str::from_utf8(payload).map_err(|error| {
        let position = error.valid_up_to();
        let near = payload.get(position.saturating_sub(20)..).unwrap_or_default();
        Error::new(format!("invalid UTF-8 at byte {position}: {}", excerpt(near)))
    })?;
    let unpadded = text.trim_end_matches(['\0', '\r', '\n']).len();
    let end = text[unpadded..].find('\0').map_or(text.len(), |nul| unpadded + nul);
    Ok(text[..end].trim_start_matches('\u{feff}'))
}

/// What makes one row: a whole payload, or an element of a top-level array.
pub(crate) struct Record<'a> {
    text: &'a str,
    form: Form<'a>,
}

enum Form<'a> {
    Object(Members<'a>),
    OtherJson,
    BareText(serde_json::Error),
}

impl<'a> Record<'a> {
    /// Hands `text` to `read` as a record. JSON in which firmware printed `nan` is mended first.
    pub(crate) fn with<T>(text: &str, read: impl FnOnce(Record) -> T) -> T {
        let record = Record::new(text);
        if !record.is_json()
            && let Some(mended) = non_finite_as_null(text)
            && let record = Record::new(&mended)
            && record.is_json()
        {
            return read(record);
        }
        read(record)
    }

    fn new(text: &'a str) -> Self {
        let json = text.trim();
        let form = if json.starts_with('{') {
            serde_json::from_str(json).map(Form::Object)
        } else {
            serde_json::from_str::<&RawValue>(json).map(|_| Form::OtherJson)
        };
        match form {
            Ok(form) => Self { text: json, form },
            Err(error) => Self { text, form: Form::BareText(error) },
        }
    }

    fn is_json(&self) -> bool {
        !matches!(self.form, Form::BareText(_))
    }

    pub(crate) fn is_object(&self) -> bool {
        matches!(self.form, Form::Object(_))
    }

    /// Whether it is an object, or a broken one, which must not pass for bare text.
    pub(crate) fn is_meant_as_object(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    pub(crate) fn is_array(&self) -> bool {
        self.is_json() && self.text.starts_with('[')
    }

    /// A record per element of an array, or else this one.
    ///
    /// A path like `$[0]` shows that a flat array is one row, with its values told by position.
    pub(crate) fn rows<'p>(
        self,
        paths: impl IntoIterator<Item = &'p Path>,
    ) -> impl Iterator<Item = Self> {
        let is_position = |path: &Path| matches!(path.0[..], [Step::Index(_), ..]);
        let is_one_row = !self.is_array()
            || paths.into_iter().any(is_position)
                && elements(self.text).any(|element| !element.starts_with('['));
        let many = elements(if is_one_row { "" } else { self.text }).map(Self::new);
        is_one_row.then_some(self).into_iter().chain(many)
    }

    /// Refuses a record in which none of `paths` can lead anywhere.
    pub(crate) fn admits<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p Path>,
    ) -> Result<(), Error> {
        let fits = |path: &Path| match path.0.first() {
            None => true,
            Some(Step::Index(_)) => self.is_array(),
            Some(_) => self.is_object(),
        };
        if paths.into_iter().any(fits) {
            return Ok(());
        }
        let shown = excerpt(self.text);
        Err(Error::new(match &self.form {
            Form::BareText(why) => format!("payload is not JSON ({why}): {shown}"),
            Form::Object(_) => format!("payload is not a JSON array: {shown}"),
            Form::OtherJson => {
                format!("payload is not a JSON object (`$` reads it whole): {shown}")
            }
        }))
    }

    /// The value at `path`, or `None` if nothing is there.
    pub(crate) fn get(&self, path: &Path, ty: Type, zone: &Zone) -> Result<Option<Value>, Error> {
        let (mut found, steps) = match (&self.form, path.0.split_first()) {
            (Form::BareText(_), None) => return Value::from(self.text).convert(ty, zone).map(Some),
            (Form::BareText(_), Some(_)) => return Ok(None),
            (Form::Object(members), Some((first, rest))) => (members.find(first)?, rest),
            _ => (Some(self.text), path.0.as_slice()),
        };
        for step in steps {
            let Some(json) = found else { break };
            found = match (step, serde_json::from_str::<Members>(json)) {
                (_, Ok(members)) => members.find(step)?,
                (Step::Index(index), _) => elements(json).nth(*index),
                _ => None,
            };
        }
        found.map(|json| value(json, ty, zone)).transpose()
    }
}

/// Reads well-formed JSON. Numbers are read from their digits, so that none is rounded on the way.
fn value(json: &str, ty: Type, zone: &Zone) -> Result<Value, Error> {
    let scalar = match (json.bytes().next(), ty) {
        (Some(b'{' | b'['), Type::Json) => {
            return tree_of(json).map(Value::from);
        }
        (_, Type::Json | Type::Blob) => None,
        (Some(b'"'), _) if json.contains('\\') => None,
        (Some(b'"'), _) => Some(json.trim_matches('"')),
        (Some(b'-' | b'0'..=b'9'), Type::Timestamp | Type::Date | Type::Interval)
            if json.contains(['e', 'E']) =>
        {
            None
        }
        (Some(b'-' | b'0'..=b'9'), _) | (Some(b'{' | b'['), Type::Text) => Some(json),
        _ => None,
    };
    if let Some(text) = scalar {
        return Value::parse(text, ty, zone);
    }
    Value::from_json(&tree_of(json)?, ty, zone)
}

fn tree_of(json: &str) -> Result<serde_json::Value, Error> {
    MessageBudget::check_json(json.as_bytes())?;
    json.parse().map_err(|why| Error::new(format!("{why}: {}", excerpt(json))))
}

/// The elements of well-formed JSON, one at a time. What is no array has none.
fn elements(json: &str) -> impl Iterator<Item = &str> {
    let mut rest = json.strip_prefix('[');
    std::iter::from_fn(move || {
        let text = rest?;
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
        let element = values.next()?.ok()?;
        rest = text.get(values.byte_offset()..)?.trim_start().strip_prefix(',');
        Some(element.get())
    })
}

/// The document with `null` for each `nan` or `inf` outside its strings, if it has any.
fn non_finite_as_null(text: &str) -> Option<String> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut mended = String::with_capacity(text.len());
    let mut strings = InString::default();
    for piece in text.split_inclusive([',', ':', '[', ']', '}']) {
        let token = piece.trim_end_matches([',', ']', '}']);
        let is_non_finite = token.trim().parse().is_ok_and(|x: f64| !x.is_finite());
        match piece.strip_prefix(token).filter(|_| is_non_finite && !strings.is_inside) {
            Some(delimiter) => mended.extend(["null", delimiter]),
            None => mended.push_str(piece),
        }
        strings.pass(piece);
    }
    (mended != text).then_some(mended)
}

/// An object's keys, repeats included, each with its value's text.
struct Members<'a>(Vec<(Key<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Members<'a> {
    fn find(&self, step: &Step) -> Result<Option<&'a str>, Error> {
        match step {
            Step::Index(_) => Ok(None),
            Step::Key(wanted) => self.only(|key| key == wanted.as_str()),
            Step::Name(name) => match self.only(|key| key == name.as_str())? {
                None => self.only(|key| lower_case(key).eq(lower_case(name))),
                exact => Ok(exact),
            },
        }
    }

    /// Two differing values under one key are two readings, and neither may pass for the other.
    fn only(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Option<&'a str>, Error> {
        let mut matches = self.0.iter().filter(|(key, _)| is_wanted(&key.0));
        let Some((key, first)) = matches.next() else { return Ok(None) };
        match matches.find(|(_, other)| other.get() != first.get()) {
            None => Ok(Some(first.get())),
            Some((_, other)) => {
                let [key, first, other] = [&*key.0, first.get(), other.get()].map(excerpt);
                Err(Error::new(format!("duplicate key \"{key}\": {first} and {other}")))
            }
        }
    }
}

fn lower_case(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
