//! How a member's inputs and outputs lie in what a Thing takes and gives.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use serde_json::Value as Tree;
use transom_sdk::{Blob, Error, Field, Type, Value};

use crate::description::{member, words};

/// Whether a media type is read as JSON is. CBOR is, by the CoAP adapter.
pub fn is_structured(media_type: &str) -> bool {
    ["/json", "+json", "/cbor", "+cbor"].iter().any(|end| media_type.ends_with(end))
}

/// A request's body. Inputs are told by their positions.
#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    None,
    /// One input, as its text or its bytes.
    Raw(usize),
    /// One input, as a JSON value.
    Whole(usize),
    /// An object with these keys.
    Members(Vec<(String, usize)>),
}

impl Body {
    /// The body that carries `inputs`, as `schema` wants it.
    pub fn new(
        inputs: &[(usize, &Field)],
        schema: Option<&Tree>,
        media_type: &str,
    ) -> Result<Self, String> {
        match (inputs, schema) {
            ([], None) => Ok(Self::None),
            (&[(at, field)], _) if !is_structured(media_type) => {
                let is_raw = field.ty == Type::Blob || media_type == "text/plain";
                is_raw.then_some(Self::Raw(at)).ok_or(format!("it takes {media_type}"))
            }
            _ if !is_structured(media_type) => Err(format!("it takes {media_type}")),
            ([(_, field), ..], None) => Err(format!("it takes no `{}`", field.name)),
            (&[(at, field)], Some(schema)) if is_all_of(schema, field) => {
                check(field, schema).map(|()| Self::Whole(at))
            }
            (_, Some(schema)) if !is_object(schema) => Err("it takes one value".into()),
            (_, Some(schema)) => {
                let keys =
                    inputs.iter().map(|&(at, field)| Ok((key_of(field, schema, "takes")?, at)));
                let keys: Vec<_> = keys.collect::<Result<_, String>>()?;
                match words(&schema["required"]).find(|key| keys.iter().all(|(k, _)| k != key)) {
                    Some(missing) => Err(format!("it needs `{missing}`")),
                    None => Ok(Self::Members(keys)),
                }
            }
        }
    }

    /// What the transport is to send for these inputs. A NULL is left out of an object.
    pub fn value(&self, inputs: &[Value]) -> Option<Value> {
        let input = |at: &usize| inputs.get(*at).cloned().unwrap_or_default();
        match self {
            Self::None => None,
            Self::Raw(at) => Some(input(at)),
            Self::Whole(at) => Some(json(&input(at)).into()),
            Self::Members(keys) => {
                let members = keys.iter().map(|(key, at)| (key.as_str(), json(&input(at))));
                Some(members.filter(|(_, value)| !value.is_null()).collect::<Tree>().into())
            }
        }
    }
}

/// A description has no bytes in JSON, other than as base64.
fn json(value: &Value) -> Tree {
    match value {
        Value::Blob(blob) => blob.content().map(|content| BASE64.encode(content)).into(),
        _ => value.to_json(),
    }
}

/// Where the outputs are in an answer or an event.
#[derive(Debug, Clone)]
pub struct Reading {
    /// What the transport is to read, each with its option `path`. It is empty if nothing comes.
    pub fields: Vec<(Field, String)>,
    declared: Vec<Type>,
}

impl Reading {
    /// `may_be_empty` is for an action, which must have an output even if its Thing gives none.
    pub fn new(
        outputs: &[Field],
        schema: Option<&Tree>,
        media_type: &str,
        may_be_empty: bool,
    ) -> Result<Self, String> {
        // An array is a row for each element.
        let schema = schema.map(|it| if it["type"] == "array" { &it["items"] } else { it });
        let fields = match (outputs, schema) {
            ([], _) => Vec::new(),
            ([only], None) if may_be_empty && only.ty != Type::Blob => Vec::new(),
            ([only], _) if !is_structured(media_type) => vec![(only.clone(), "$".into())],
            _ if !is_structured(media_type) => return Err(format!("it gives {media_type}")),
            ([first, ..], None) => return Err(format!("it gives no `{}`", first.name)),
            ([only], Some(schema)) if is_all_of(schema, only) => {
                check(only, schema)?;
                vec![(as_in_json(only), "$".into())]
            }
            (_, Some(schema)) if !is_object(schema) => return Err("it gives one value".into()),
            (_, Some(schema)) => {
                let path = |field| {
                    key_of(field, schema, "gives").map(|key| format!("$[{}]", Tree::from(key)))
                };
                let fields = outputs.iter().map(|field| Ok((as_in_json(field), path(field)?)));
                fields.collect::<Result<_, String>>()?
            }
        };
        Ok(Self { fields, declared: outputs.iter().map(|field| field.ty).collect() })
    }

    /// The declared outputs, from what the transport read.
    pub fn row(&self, mut read: Vec<Value>) -> Result<Vec<Value>, Error> {
        read.resize(self.declared.len(), Value::Null);
        let values = read.into_iter().zip(&self.declared).map(|(value, ty)| match (value, ty) {
            (Value::Text(text), Type::Blob) => match BASE64.decode(text.as_str()) {
                Ok(bytes) => Ok(Blob::new(bytes).into()),
                Err(why) => Err(Error::new(format!("a BLOB is not in base64: {why}"))),
            },
            (value, _) => Ok(value),
        });
        values.collect()
    }
}

fn as_in_json(field: &Field) -> Field {
    Field::new(field.name.clone(), if field.ty == Type::Blob { Type::Text } else { field.ty })
}

pub fn is_object(schema: &Tree) -> bool {
    schema["type"] == "object" || (schema["type"].is_null() && schema["properties"].is_object())
}

/// Whether a sole field stands for the whole value, and not for one of its members.
fn is_all_of(schema: &Tree, field: &Field) -> bool {
    !is_object(schema)
        || (field.ty == Type::Json && member(&schema["properties"], &field.name).is_none())
}

/// The key that an object has for a field. One that lists no members may have any.
fn key_of(field: &Field, schema: &Tree, verb: &str) -> Result<String, String> {
    match member(&schema["properties"], &field.name) {
        Some((key, schema)) => check(field, schema).map(|()| key.clone()),
        None if schema["properties"].is_null() => Ok(field.name.to_string()),
        None => Err(format!("it {verb} no `{}`", field.name)),
    }
}

/// Refuses a field whose type cannot hold what a schema describes.
pub fn check(field: &Field, schema: &Tree) -> Result<(), String> {
    match (field.ty, schema["type"].as_str()) {
        (Type::Json, _)
        | (_, None)
        | (Type::Boolean, Some("boolean"))
        | (
            Type::Text | Type::Blob | Type::Timestamp | Type::Date | Type::Time | Type::Interval,
            Some("string"),
        )
        | (
            Type::Integer | Type::Float | Type::Timestamp | Type::Date | Type::Interval,
            Some("integer" | "number"),
        ) => Ok(()),
        (ty, Some(other)) => Err(format!("`{}` is {ty}, where it has {other}", field.name)),
    }
}
