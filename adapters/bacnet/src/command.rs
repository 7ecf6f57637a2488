//! Commanding an output: one of its sixteen priorities is written, read back, and in the end released.

use std::sync::Arc;
use std::time::Duration;

use bacnet_types::enums::{ObjectType, PropertyIdentifier};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use tokio::time::sleep;
use transom_sdk::{CallError, Error, HeldOutput, Hold, Host, OptionError, Options};
use transom_sdk::{Type, Value, Zone, async_trait};

use crate::device::Device;
use crate::property::{self, Failure, Kind, Property, object_name};

/// The highest priority that a number asks for: that of an operator.
const OPERATOR: u8 = 8;
/// The priorities that outrank an operator must be asked for by name. 6 is the device's own.
const NAMED_PRIORITIES: [(&str, u8); 7] = [
    ("manual-life-safety", 1),
    ("automatic-life-safety", 2),
    ("available-3", 3),
    ("available-4", 4),
    ("critical-equipment-control", 5),
    ("available-7", 7),
    ("manual-operator", OPERATOR),
];
/// Some devices acknowledge a write before they carry it out, so it is read back after each of these.
const READ_BACK_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_millis(800)];
/// How often a slot that is held is looked at, and how soon again if it lacks its value.
const WATCH_PERIOD: Duration = Duration::from_secs(15);
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// The option `name` as a priority, if it is given.
pub fn priority(name: &str, options: &mut Options) -> Result<Option<u8>, OptionError> {
    let given = options.has(name).then_some(16);
    match options.integer(name, 1..=16) {
        Ok(Some(number @ ..OPERATOR)) => {
            let named = NAMED_PRIORITIES.iter().find(|(_, it)| *it == number);
            Err(OptionError::invalid(
                name,
                match named {
                    Some((word, _)) => {
                        format!("{number} outranks an operator; if that is meant, write '{word}'")
                    }
                    None => format!("{number} is kept for a device's own minimum on and off times"),
                },
            ))
        }
        Ok(number) => Ok(number.or(given)),
        Err(_) => options.choice(name, &NAMED_PRIORITIES).map_err(|why| {
            let names = NAMED_PRIORITIES.map(|(word, _)| word).join("', '");
            let expected = format!("expected a number from {OPERATOR} to 16, or one of '{names}'");
            if options.is_secret(name) { why } else { OptionError::invalid(name, expected) }
        }),
    }
}

/// What is written to give `object` this value. NULL releases it.
pub fn encode(object: ObjectIdentifier, value: &Value) -> Result<PropertyValue, Error> {
    use ObjectType as T;
    let is_state = matches!(object.object_type(), T::MULTI_STATE_OUTPUT | T::MULTI_STATE_VALUE);
    let kind = Kind::of(object);
    let ty =
        if matches!(kind, Some(Kind::Real | Kind::Double)) { Type::Float } else { Type::Integer };
    let encoded = match (kind, value.convert(ty, &Zone::UTC).ok()) {
        (_, Some(Value::Null)) => Some(PropertyValue::Null),
        (Some(Kind::Real), Some(Value::Float(x))) => {
            Some(x as f32).filter(|it| it.is_finite()).map(PropertyValue::Real)
        }
        (Some(Kind::Double), Some(Value::Float(x))) => Some(PropertyValue::Double(x)),
        (Some(Kind::Binary), Some(Value::Integer(n @ 0..=1))) => {
            n.try_into().ok().map(PropertyValue::Enumerated)
        }
        (Some(Kind::Unsigned), Some(Value::Integer(n))) if n > 0 || !is_state => {
            n.try_into().ok().map(PropertyValue::Unsigned)
        }
        (Some(Kind::Signed), Some(Value::Integer(n))) => {
            n.try_into().ok().map(PropertyValue::Signed)
        }
        _ => None,
    };
    encoded.ok_or_else(|| Error::new(format!("{} cannot be {value}", object_name(object))))
}

/// Whether a device has what was written. It may keep a number less exactly, as to a tenth.
fn is_same(written: &PropertyValue, read: &PropertyValue) -> bool {
    let [written, read] = [written, read].map(property::plain);
    match (&written, &read) {
        (Some(Value::Float(a)), Some(Value::Float(b))) => {
            (a - b).abs() <= 0.051_f64.max(a.abs() / 1000.0)
        }
        _ => written == read,
    }
}

/// One priority of one object.
pub struct Slot {
    pub device: Device,
    pub object: ObjectIdentifier,
    pub priority: u8,
    /// Which of its action's inputs sets it.
    pub input: usize,
}

/// What a slot is found to hold.
struct Content {
    value: PropertyValue,
    /// The highest priority that holds a value, if the object has priorities.
    winner: Option<u8>,
    has_priorities: bool,
}

impl Slot {
    pub fn hold(&self) -> Hold {
        let mut options = self.device.site.options();
        options.extend([
            ("device".into(), self.device.instance().to_string().into()),
            ("object".into(), object_name(self.object).into()),
            ("priority".into(), self.priority.to_string().into()),
            ("input".into(), self.input.to_string().into()),
        ]);
        // Separate networks may have devices of the same number.
        let (object, network) = (object_name(self.object), self.device.site.network.binding());
        let output =
            format!("priority {} of {object} of {} on {network}", self.priority, self.device);
        Hold::new(crate::NAME, output, options)
    }

    pub fn from_hold(device: Device, options: &mut Options) -> Result<Self, OptionError> {
        let object = options.required_with("object", "analog-output 1", Property::parse)?.object;
        let priority = options.integer("priority", 1..=16)?;
        Ok(Self {
            device,
            object,
            priority: priority.ok_or_else(|| options.missing("priority", "8"))?,
            input: options.integer("input", 0..=usize::from(u16::MAX))?.unwrap_or_default(),
        })
    }

    fn explain(&self, why: impl std::fmt::Display) -> Error {
        Error::new(format!("{} of {}: {why}", object_name(self.object), self.device))
    }

    /// Writes `value`, reads it back, and gives the priority that is then in command, if any is.
    pub async fn command(&self, value: &PropertyValue) -> Result<Option<u8>, CallError> {
        let is_acknowledged = match self.device.write(self.object, value, self.priority).await {
            Ok(()) => true,
            Err(Failure::Unsent(why)) => return Err(CallError::Unreachable(why)),
            Err(why @ (Failure::Refused(_) | Failure::Rejected(_))) => {
                return Err(CallError::Refused(self.explain(why)));
            }
            // It is not sent again. What the slot holds tells whether it arrived.
            Err(_) => false,
        };
        let mut found = Value::Null;
        for pause in READ_BACK_PAUSES {
            sleep(pause).await;
            match self.read().await {
                // An object with no priorities has nothing to release.
                Ok(it)
                    if is_same(value, &it.value)
                        || (*value == PropertyValue::Null && !it.has_priorities) =>
                {
                    return Ok(it.winner);
                }
                Ok(it) => found = property::plain(&it.value).unwrap_or_default(),
                Err(why @ (Failure::Silent | Failure::Unsent(_))) => {
                    return Err(CallError::Lost(self.explain(why)));
                }
                Err(why) => {
                    let why = format_args!("the write cannot be read back, since {why}");
                    return Err(CallError::Unclear(self.explain(why)));
                }
            }
        }
        let answer = if is_acknowledged { "was acknowledged" } else { "was not answered" };
        Err(CallError::Unclear(
            self.explain(format!("the write {answer}, but it reads back as {found}")),
        ))
    }

    async fn read(&self) -> Result<Content, Failure> {
        let array = Property::new(self.object, PropertyIdentifier::PRIORITY_ARRAY);
        let slots = match self.device.read(array).await {
            Ok(slots) => property::elements(slots),
            Err(why) if why.is_unknown() => {
                let value = self.device.read(Property::value_of(self.object)).await?;
                return Ok(Content { value, winner: None, has_priorities: false });
            }
            // The whole array may not fit in an answer.
            Err(Failure::Aborted(_)) => {
                let mut slots = Vec::new();
                for index in 1..=16 {
                    slots.push(self.device.read(Property { index: Some(index), ..array }).await?);
                }
                slots
            }
            Err(why) => return Err(why),
        };
        let value = slots.get(usize::from(self.priority) - 1).ok_or(Failure::Garbled)?.clone();
        let winner = (1..=16).zip(&slots).find(|(_, slot)| **slot != PropertyValue::Null);
        Ok(Content { value, winner: winner.map(|(priority, _)| priority), has_priorities: true })
    }

    async fn is_seen_without(&self, value: Option<&PropertyValue>) -> bool {
        let lacks = |it: Content| value.is_none_or(|value| !is_same(value, &it.value));
        self.device.check().await == Ok(None) && self.read().await.is_ok_and(lacks)
    }
}

#[async_trait]
impl HeldOutput for Slot {
    async fn release(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        if let Some(rival) = self.device.check().await? {
            return Err(self.device.duplicate(&rival));
        }
        // NULL is not written to an object with no priorities, which might take it for a value.
        match self.read().await {
            Ok(
                Content { has_priorities: false, .. } | Content { value: PropertyValue::Null, .. },
            ) => Ok(()),
            Err(why) if why.is_unknown() => Ok(()),
            _ => self.command(&PropertyValue::Null).await.map(drop).map_err(Error::new),
        }
    }

    async fn lapsed(&self, _: &Arc<dyn Host>, inputs: &[Value]) {
        let value = inputs.get(self.input).and_then(|it| encode(self.object, it).ok());
        let mut pause = SECOND_LOOK;
        loop {
            self.device.pause(std::mem::replace(&mut pause, WATCH_PERIOD)).await;
            if self.is_seen_without(value.as_ref()).await {
                // A write may have been on its way.
                sleep(SECOND_LOOK).await;
                if self.is_seen_without(value.as_ref()).await {
                    return;
                }
            }
        }
    }
}
