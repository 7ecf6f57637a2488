//! Objects and their properties: how rules name them, and what their values are in a row.

use std::fmt;

use bacnet_encoding::primitives::decode_application_value;
use bacnet_encoding::tags::{TagClass, decode_tag};
use bacnet_types::enums::{AbortReason, EngineeringUnits, ErrorCode, ObjectType};
use bacnet_types::enums::{PropertyIdentifier, RejectReason};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use transom_sdk::{Error, OptionError, Options, Value, nearest};

/// The highest instance number. The next one stands for any.
pub const MAX_INSTANCE: u32 = (1 << 22) - 2;
const CHARACTER_STRING: u8 = 7;
/// The status flags, from the highest bit down.
const FLAGS: [&str; 4] = ["in-alarm", "fault", "overridden", "out-of-service"];
const FAULT: u8 = 0x40;

/// How a point's present value is encoded.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Real,
    Double,
    Binary,
    Unsigned,
    Signed,
}

impl Kind {
    /// An object of any other type is not a point.
    pub fn of(object: ObjectIdentifier) -> Option<Self> {
        use ObjectType as T;
        Some(match object.object_type() {
            T::ANALOG_INPUT | T::ANALOG_OUTPUT | T::ANALOG_VALUE => Self::Real,
            T::PULSE_CONVERTER | T::LIGHTING_OUTPUT => Self::Real,
            T::LARGE_ANALOG_VALUE => Self::Double,
            T::BINARY_INPUT | T::BINARY_OUTPUT | T::BINARY_VALUE => Self::Binary,
            T::BINARY_LIGHTING_OUTPUT => Self::Binary,
            T::MULTI_STATE_INPUT | T::MULTI_STATE_OUTPUT | T::MULTI_STATE_VALUE => Self::Unsigned,
            T::ACCUMULATOR | T::POSITIVE_INTEGER_VALUE => Self::Unsigned,
            T::INTEGER_VALUE => Self::Signed,
            _ => return None,
        })
    }
}

/// Whether the object only measures, and so is not written to.
pub fn is_input(object: ObjectIdentifier) -> bool {
    use ObjectType as T;
    matches!(
        object.object_type(),
        T::ANALOG_INPUT
            | T::BINARY_INPUT
            | T::MULTI_STATE_INPUT
            | T::ACCUMULATOR
            | T::PULSE_CONVERTER
    )
}

pub fn device_id(instance: u32) -> Option<ObjectIdentifier> {
    ObjectIdentifier::new_addressable(ObjectType::DEVICE, instance).ok()
}

/// `ANALOG_INPUT` as the standard spells it: `analog-input`.
pub fn word(name: impl fmt::Display) -> String {
    name.to_string().to_ascii_lowercase().replace('_', "-")
}

/// `analog-input 2`
pub fn object_name(object: ObjectIdentifier) -> String {
    format!("{} {}", word(object.object_type()), object.instance_number())
}

/// Why a request, or one property in it, brought no value.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Unsent(Error),
    #[error("the device did not answer")]
    Silent,
    #[error("the device's answer cannot be read")]
    Garbled,
    #[error("the device says {}", word(.0))]
    Refused(ErrorCode),
    #[error("the device rejects the request: {}", word(.0))]
    Rejected(RejectReason),
    #[error("the device aborted the request: {}", word(.0))]
    Aborted(AbortReason),
}

impl Failure {
    /// Whether the device has no such object, or the object no such property.
    pub fn is_unknown(&self) -> bool {
        matches!(*self, Self::Refused(ErrorCode::UNKNOWN_OBJECT | ErrorCode::UNKNOWN_PROPERTY))
    }
}

/// What was read of one property. An array is a [`PropertyValue::List`].
pub type Sample = Result<PropertyValue, Failure>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Property {
    pub object: ObjectIdentifier,
    pub id: PropertyIdentifier,
    pub index: Option<u32>,
}

impl Property {
    pub fn new(object: ObjectIdentifier, id: PropertyIdentifier) -> Self {
        Self { object, id, index: None }
    }

    pub fn value_of(object: ObjectIdentifier) -> Self {
        Self::new(object, PropertyIdentifier::PRESENT_VALUE)
    }

    pub fn is_value(self) -> bool {
        self.id == PropertyIdentifier::PRESENT_VALUE
    }

    /// The option `NAME.at`, if it is given.
    pub fn of_option(name: &str, options: &mut Options) -> Result<Option<Self>, OptionError> {
        let key = Options::key(name, "at");
        if !options.has(&key) {
            options.also_known(&[&key]);
            return Ok(None);
        }
        options.required_with(&key, "analog-value 1", Self::parse).map(Some)
    }

    /// `analog-input 2`, perhaps with a property after it. Other tools write `analogInput:2`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let words = text.split(|c: char| c.is_whitespace() || c == ':' || c == ',');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let (ty, instance, property) = match words[..] {
            [ty, instance] => (ty, instance, "present-value"),
            [ty, instance, property] => (ty, instance, property),
            _ => return Err("expected a type and a number, such as 'analog-input 2'".into()),
        };
        let ty = named(ty, "object type", ObjectType::ALL_NAMED, ObjectType::from_raw)?;
        let id = named(
            property,
            "property",
            PropertyIdentifier::ALL_NAMED,
            PropertyIdentifier::from_raw,
        )?;
        use PropertyIdentifier as P;
        if matches!(id, P::ALL | P::REQUIRED | P::OPTIONAL) {
            return Err("expected one property".into());
        }
        let object = instance.parse().ok().map(|it| ObjectIdentifier::new_addressable(ty, it));
        match object {
            Some(Ok(object)) => Ok(Self::new(object, id)),
            _ => Err(format!("expected a type below 1024, and a number from 0 to {MAX_INSTANCE}")),
        }
    }

    /// The properties that [`cell`](Self::cell) needs: a value and its status go together.
    pub fn with_status(self) -> Vec<Self> {
        let pair = [PropertyIdentifier::PRESENT_VALUE, PropertyIdentifier::STATUS_FLAGS];
        match pair.contains(&self.id) {
            true => pair.map(|id| Self::new(self.object, id)).into(),
            false => vec![self],
        }
    }

    /// Its value in a row, given what has been read. The value of a point with a fault is NULL.
    pub fn cell<'a>(self, read: impl Fn(Self) -> Option<&'a Sample>) -> Result<Value, Failure> {
        let flags = || match read(Self::new(self.object, PropertyIdentifier::STATUS_FLAGS)) {
            Some(Ok(PropertyValue::BitString { data, .. })) => data.first().copied(),
            _ => None,
        };
        if self.id == PropertyIdentifier::STATUS_FLAGS {
            let is_read = read(Self::value_of(self.object)).is_some_and(Result::is_ok);
            return Ok(if is_read { flags().map(status).into() } else { "unreadable".into() });
        } else if self.is_value() && flags().is_some_and(|flags| flags & FAULT != 0) {
            return Ok(Value::Null);
        }
        match read(self).map(Result::as_ref).transpose().map_err(Failure::clone)? {
            Some(&PropertyValue::Enumerated(units)) if self.id == PropertyIdentifier::UNITS => {
                Ok(word(EngineeringUnits::from_raw(units)).into())
            }
            Some(value) => plain(value).ok_or(Failure::Garbled),
            None => Ok(Value::Null),
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&object_name(self.object))?;
        if self.is_value() { Ok(()) } else { write!(f, " {}", word(self.id)) }
    }
}

/// A name of the standard, or a maker's own number.
fn named<T: std::str::FromStr>(
    text: &str,
    what: &str,
    all: &[(&str, T)],
    from_number: fn(u32) -> T,
) -> Result<T, String> {
    text.parse().ok().or_else(|| text.parse().ok().map(from_number)).ok_or_else(|| {
        let words: Vec<_> = all.iter().map(|(name, _)| word(name)).collect();
        let near = nearest(text, words.iter().map(String::as_str));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        format!("there is no {what} `{text}`{hint}")
    })
}

fn status(flags: u8) -> String {
    let set = FLAGS.iter().enumerate().filter(|(bit, _)| flags & (0x80 >> bit) != 0);
    let set: Vec<_> = set.map(|(_, name)| *name).collect();
    if set.is_empty() { "ok".into() } else { set.join(",") }
}

/// A value as SQL has it, if SQL has its like.
pub fn plain(value: &PropertyValue) -> Option<Value> {
    Some(match value {
        PropertyValue::Null => Value::Null,
        PropertyValue::Boolean(flag) => (*flag).into(),
        PropertyValue::Unsigned(number) => i64::try_from(*number).ok()?.into(),
        PropertyValue::Signed(number) => i64::from(*number).into(),
        PropertyValue::Enumerated(number) => i64::from(*number).into(),
        // By way of its digits, so that 21.3 does not become 21.299999237.
        PropertyValue::Real(number) => Value::float(number.to_string().parse().ok()?),
        PropertyValue::Double(number) => Value::float(*number),
        PropertyValue::CharacterString(text) => text.trim_end_matches('\0').into(),
        PropertyValue::ObjectIdentifier(object) => object_name(*object).into(),
        _ => return None,
    })
}

/// The encoded value of a property, which for an array is all its elements.
pub fn decode(data: &[u8]) -> Sample {
    let (mut values, mut offset) = (Vec::new(), 0);
    while offset < data.len() {
        let decoded = decode_application_value(data, offset).ok().or_else(|| latin_1(data, offset));
        let (value, end) = decoded.filter(|(_, end)| *end > offset).ok_or(Failure::Garbled)?;
        values.push(value);
        offset = end;
    }
    Ok(<[_; 1]>::try_from(values).map_or_else(PropertyValue::List, |[value]| value))
}

/// Character set 0 once meant ASCII, and older devices put Latin-1 in it.
fn latin_1(data: &[u8], offset: usize) -> Option<(PropertyValue, usize)> {
    let (tag, start) = decode_tag(data, offset).ok()?;
    let end = start.checked_add(tag.length.try_into().ok()?)?;
    let (TagClass::Application, CHARACTER_STRING, [0, text @ ..]) =
        (tag.class, tag.number, data.get(start..end)?)
    else {
        return None;
    };
    Some((PropertyValue::CharacterString(text.iter().copied().map(char::from).collect()), end))
}

/// The elements of an array.
pub fn elements(value: PropertyValue) -> Vec<PropertyValue> {
    if let PropertyValue::List(elements) = value { elements } else { vec![value] }
}
