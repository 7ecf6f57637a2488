//! The interface that a description amounts to.

use futures_util::stream::BoxStream;
use serde_json::Value as Tree;
use transom_sdk::{Blob, Error, Event, Field, Function, Host, Interface, Sighting, Text, Type};

use crate::cover::Cover;
use crate::description::{Description, Kind, Operation};
use crate::home::Home;
use crate::payload::{is_object, is_structured};
use crate::transports::Transports;

/// A member for each thing that can be done with the Thing. Of two that share a name, the first.
pub fn widest(
    name: &Text,
    description: &Description,
    home: &Home,
    transports: &Transports,
) -> Interface {
    use Operation::{Invoke, Read, Subscribe, Write};
    let cover = Cover { description, home, transports };
    let mut interface = Interface::new(name.clone(), Vec::new(), Vec::new());
    let mut taken = Vec::new();
    for operation in [Read, Invoke, Subscribe, Write] {
        for name in description.names(operation.kind()) {
            let Some(affordance) = description.affordance(operation, name) else { continue };
            let is_raw = affordance.forms().all(|form| !is_structured(form.response_type()));
            let outputs = match affordance.output() {
                None if is_raw => vec![Field::new("value", Type::Blob)],
                None if operation != Subscribe => vec![Field::new("done", Type::Boolean)],
                schema => fields(schema),
            };
            let name = if operation == Write { format!("set_{name}") } else { name.clone() };
            if taken.contains(&name.to_lowercase()) {
                continue;
            }
            taken.push(name.to_lowercase());
            if operation.kind() == Kind::Event {
                let event = Event::new(name, outputs);
                interface.events.extend(cover.member((&event).into()).is_ok().then_some(event));
            } else {
                let it =
                    Function::new(name, fields(affordance.input()), outputs, !affordance.is_safe());
                interface.functions.extend(cover.member((&it).into()).is_ok().then_some(it));
            }
        }
    }
    interface
}

fn fields(schema: Option<&Tree>) -> Vec<Field> {
    let Some(schema) = schema else { return Vec::new() };
    match schema["properties"]
        .as_object()
        .filter(|members| is_object(schema) && !members.is_empty())
    {
        Some(members) => {
            members.iter().map(|(name, it)| Field::new(name.as_str(), type_of(it))).collect()
        }
        None => vec![Field::new("value", type_of(schema))],
    }
}

fn type_of(schema: &Tree) -> Type {
    match schema["type"].as_str() {
        Some("boolean") => Type::Boolean,
        Some("integer") => Type::Integer,
        Some("number") => Type::Float,
        Some("string") if schema["contentEncoding"] == "base64" => Type::Blob,
        Some("string") => Type::Text,
        _ => Type::Json,
    }
}

/// The host for reading a description while no gateway runs.
pub struct NoGateway;

const NO_GATEWAY: &str = "no gateway is running";

#[transom_sdk::async_trait]
impl Host for NoGateway {
    fn identity(&self) -> &str {
        "discover"
    }

    fn browse(&self, _: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        Err(Error::new(NO_GATEWAY))
    }

    async fn broker(&self) -> Result<String, Error> {
        Err(Error::new(NO_GATEWAY))
    }

    async fn publish(&self, _: &Blob) -> Result<String, Error> {
        Err(Error::new(NO_GATEWAY))
    }
}
