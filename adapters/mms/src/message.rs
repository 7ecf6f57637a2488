//! What a sender's interface looks like, whichever way the message then travels.

use transom_sdk::{Blob, Call, Error, Field, Function, Interface, OptionError, Type, Value};

const FORM: &str = "ACTION send(number TEXT, body TEXT, photo BLOB) : (id TEXT)";

/// Names are free. The inputs are a number, and then a body, a photo or both, in either order.
pub fn check_interface(interface: &Interface) -> Result<(), OptionError> {
    let misfit = match (interface.functions.as_slice(), interface.events.first()) {
        (_, Some(event)) => Some(format!("it has no event `{}` to report", event.name)),
        ([], None) => Some("there is no action".to_owned()),
        (functions, None) => functions.iter().find_map(misfit),
    };
    misfit.map_or(Ok(()), |why| {
        let name = &interface.name;
        Err(OptionError::new(format!(
            "`{name}` does not fit an MMS sender: {why}; it needs {FORM}"
        )))
    })
}

fn misfit(function: &Function) -> Option<String> {
    use Type::{Blob, Boolean, Text};
    let types = |fields: &[Field]| fields.iter().map(|field| field.ty).collect::<Vec<_>>();
    let inputs_fit = matches!(
        types(&function.inputs)[..],
        [Text, Text | Blob] | [Text, Text, Blob] | [Text, Blob, Text]
    );
    let why = match types(&function.outputs)[..] {
        _ if !function.is_action => "is not an ACTION",
        _ if !inputs_fit => "has other inputs",
        [Text | Boolean] => return None,
        _ => "has other outputs",
    };
    Some(format!("`{}` {why}", function.name))
}

/// What a call asks to have sent.
pub struct Message<'a> {
    pub number: &'a str,
    pub body: Option<&'a str>,
    pub photo: Option<&'a Blob>,
}

impl<'a> Message<'a> {
    pub fn of(call: &'a Call) -> Result<Self, Error> {
        let [Value::Text(number), rest @ ..] = call.inputs.as_slice() else {
            return Err(Error::new("the number is NULL"));
        };
        let body = rest.iter().find_map(Value::as_text).map(|body| body.as_str());
        let photo = rest.iter().find_map(|value| match value {
            Value::Blob(photo) => Some(photo),
            _ => None,
        });
        match (body.filter(|body| !body.is_empty()), photo) {
            (None, None) => Err(Error::new("the message has neither a body nor a photo")),
            (body, photo) => Ok(Self { number, body, photo }),
        }
    }
}

/// The answer to a call whose message was accepted: the provider's id for it, or TRUE.
pub fn accepted(call: &Call, id: Option<&str>) -> Vec<Vec<Value>> {
    let value = |output: &Field| if output.ty == Type::Boolean { true.into() } else { id.into() };
    vec![call.function.outputs.iter().map(value).collect()]
}
