//! Which properties fill which columns of a table or a stream.

use bacnet_types::enums::{ObjectType, PropertyIdentifier};
use bacnet_types::primitives::ObjectIdentifier;
use transom_sdk::{Error, OptionError, Options, Schema, Text, Type, Value, Zone, nearest};

use crate::property::{Failure, Kind, Property, Sample, device_id, object_name};

/// The columns of a table of all points, by name.
const POINT_COLUMNS: [(&str, Content); 7] = [
    ("device", Content::Device),
    ("object", Content::Object),
    ("name", Content::Label(PropertyIdentifier::OBJECT_NAME)),
    ("description", Content::Label(PropertyIdentifier::DESCRIPTION)),
    ("units", Content::Label(PropertyIdentifier::UNITS)),
    ("value", Content::Own(PropertyIdentifier::PRESENT_VALUE)),
    ("status", Content::Own(PropertyIdentifier::STATUS_FLAGS)),
];

/// One of a device's rows: that of a point, or with none, its only one.
pub type RowKey = Option<ObjectIdentifier>;

pub struct Layout {
    columns: Vec<Column>,
    /// Whether each point is a row. If not, each device is.
    pub is_by_point: bool,
    pub is_stream: bool,
    zone: Zone,
}

struct Column {
    name: Text,
    ty: Type,
    content: Content,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Device,
    Object,
    /// A property of the row's point that seldom changes, and that it need not have.
    Label(PropertyIdentifier),
    /// A property of the row's point.
    Own(PropertyIdentifier),
    Place(Property),
}

impl Content {
    fn property(self, key: RowKey) -> Option<Property> {
        match self {
            Self::Device | Self::Object => None,
            Self::Label(PropertyIdentifier::UNITS) if key.is_some_and(has_no_units) => None,
            Self::Label(id) | Self::Own(id) => Some(Property::new(key?, id)),
            Self::Place(property) => Some(property),
        }
    }

    fn fits(self, ty: Type) -> bool {
        match self {
            Self::Device => ty == Type::Integer,
            Self::Own(PropertyIdentifier::PRESENT_VALUE) => ty == Type::Float,
            Self::Place(_) => {
                matches!(ty, Type::Boolean | Type::Integer | Type::Float | Type::Text)
            }
            _ => ty == Type::Text,
        }
    }
}

fn has_no_units(object: ObjectIdentifier) -> bool {
    use ObjectType as T;
    let ty = object.object_type();
    Kind::of(object) == Some(Kind::Binary)
        || matches!(ty, T::MULTI_STATE_INPUT | T::MULTI_STATE_OUTPUT | T::MULTI_STATE_VALUE)
}

impl Layout {
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let places = schema.columns.iter().map(|column| Property::of_option(&column.name, options));
        let places: Vec<_> = places.collect::<Result<_, _>>()?;
        let is_by_point = places.iter().all(Option::is_none);
        let named = &POINT_COLUMNS[..if is_by_point { POINT_COLUMNS.len() } else { 1 }];
        let mut columns = Vec::new();
        for (column, place) in schema.columns.iter().zip(places) {
            let (name, ty) = (column.name.clone(), column.ty);
            let by_name = named.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name));
            let Some(content) = place.map(Content::Place).or(by_name.map(|it| it.1)) else {
                return Err(unfilled(&name, is_by_point, options));
            };
            if !content.fits(ty) {
                let types = [Type::Integer, Type::Float, Type::Boolean, Type::Text].into_iter();
                let types = types.filter(|ty| content.fits(*ty)).map(|ty| ty.to_string());
                let types = types.collect::<Vec<_>>().join(" or ");
                return Err(OptionError::new(format!("column `{name}` must be {types}")));
            }
            let is_key = matches!(content, Content::Device | Content::Object);
            if !schema.is_stream && column.is_key != is_key {
                return Err(wrong_key(is_by_point));
            }
            columns.push(Column { name, ty, content });
        }
        let keys = schema.columns.iter().filter(|column| column.is_key).count();
        if !schema.is_stream && keys != 1 + usize::from(is_by_point) {
            return Err(wrong_key(is_by_point));
        }
        let zone = options.zone().clone();
        Ok(Self { columns, is_by_point, is_stream: schema.is_stream, zone })
    }

    /// What must be read for a row. There is always something, so that a row is known to be there.
    pub fn properties(&self, key: RowKey, with_labels: bool) -> Vec<Property> {
        let contents = self.columns.iter().map(|column| column.content);
        let wanted = contents.filter(|it| with_labels || !matches!(it, Content::Label(_)));
        let wanted = wanted.filter_map(|it| it.property(key)).chain(key.map(Property::value_of));
        let mut properties = Vec::new();
        for property in wanted.flat_map(Property::with_status) {
            if !properties.contains(&property) {
                properties.push(property);
            }
        }
        properties
    }

    /// The row that a property of `object` is in.
    pub fn key_of(&self, object: ObjectIdentifier) -> RowKey {
        self.is_by_point.then_some(object)
    }

    /// Each cell of a row, given what has been read.
    pub fn cells<'a>(
        &self,
        (device, key): (ObjectIdentifier, RowKey),
        read: impl Fn(Property) -> Option<&'a Sample> + Copy,
    ) -> impl Iterator<Item = Result<Value, Error>> {
        self.columns.iter().map(move |Column { name, ty, content }| {
            let Some(property) = content.property(key) else {
                return Ok(match content {
                    Content::Device => i64::from(device.instance_number()).into(),
                    Content::Object => key.map(object_name).into(),
                    _ => Value::Null,
                });
            };
            let value = match property.cell(read) {
                Err(Failure::Refused(_)) if matches!(content, Content::Label(_)) => Ok(Value::Null),
                cell => cell.map_err(Error::new).and_then(|it| it.convert(*ty, &self.zone)),
            };
            let device = device.instance_number();
            value.map_err(|why| {
                Error::new(format!("`{name}`, {property} of device {device}: {why}"))
            })
        })
    }

    /// Whose row a stored one is, if this layout could have made it.
    pub fn owner(&self, row: &[Value]) -> Option<(ObjectIdentifier, RowKey)> {
        let cell = |content| row.get(self.columns.iter().position(|it| it.content == content)?);
        let &Value::Integer(instance) = cell(Content::Device)? else { return None };
        let key = match cell(Content::Object).and_then(Value::as_text) {
            Some(name) => {
                let object = Property::parse(name).ok()?.object;
                Some(Some(object).filter(|it| object_name(*it) == name.as_str())?)
            }
            None => None,
        };
        Some((device_id(instance.try_into().ok()?)?, key))
    }
}

fn unfilled(column: &str, is_by_point: bool, options: &Options) -> OptionError {
    let names = POINT_COLUMNS.map(|(name, _)| name);
    match nearest(column, names).filter(|_| is_by_point) {
        Some(near) => OptionError::new(format!("nothing fills `{column}`; did you mean `{near}`?")),
        None => {
            let missing = options.missing(&Options::key(column, "at"), "analog-input 1");
            if !is_by_point || missing.option().is_some() {
                return missing;
            }
            let names = names.join(", ");
            OptionError::new(format!("{missing}; or for all points, use only the columns {names}"))
        }
    }
}

fn wrong_key(is_by_point: bool) -> OptionError {
    OptionError::new(match is_by_point {
        true => {
            "a table of points needs `device INTEGER, object TEXT, PRIMARY KEY (device, object)`"
        }
        false => "a table has a row for each device, so it needs `device INTEGER PRIMARY KEY`",
    })
}
