//! What a sender's interface looks like, whichever way the message then travels.

use tokio::task::spawn_blocking;
use transom_sdk::{
    Blob, Call, Error, Field, Function, Interface, OptionError, Options, Type, Value,
};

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

/// The option `max_bytes`.
pub fn largest_photo(options: &mut Options, usual: usize) -> Result<usize, OptionError> {
    Ok(options.integer("max_bytes", 10_000..=20_000_000)?.unwrap_or(usual))
}

/// Letters and digits that are the same for every attempt at one call.
pub fn reference(call: &Call) -> String {
    Blob::new(call.key.to_string()).digest().to_string().chars().take(24).collect()
}

pub fn photo_of(call: &Call) -> Option<&Blob> {
    call.inputs.iter().find_map(|value| match value {
        Value::Blob(photo) => Some(photo),
        _ => None,
    })
}

/// What a call asks to have sent.
pub struct Message {
    pub number: String,
    pub body: Option<String>,
    pub photo: Option<Blob>,
}

impl Message {
    /// Its photo is scaled down to `largest_photo` bytes.
    pub async fn of(call: &Call, largest_photo: usize) -> Result<Self, Error> {
        let [Value::Text(number), rest @ ..] = call.inputs.as_slice() else {
            return Err(Error::new("the number is NULL"));
        };
        let body = rest.iter().find_map(Value::as_text).filter(|body| !body.is_empty());
        let (body, photo) = match (body.map(ToString::to_string), photo_of(call).cloned()) {
            (None, None) => return Err(Error::new("the message has neither a body nor a photo")),
            (body, Some(photo)) if photo.size() > largest_photo as u64 => {
                let shrunk =
                    spawn_blocking(move || crate::photo::shrink(&photo, largest_photo)).await;
                match (shrunk.unwrap_or_else(|_| Err(Error::new("it is damaged"))), body) {
                    (Ok(photo), body) => (body, Some(photo)),
                    // An alarm matters more than its picture.
                    (Err(why), Some(body)) => (
                        Some(format!("{body}\n(The photo is too large to send, and {why}.)")),
                        None,
                    ),
                    (Err(why), None) => {
                        return Err(Error::new(format!("the photo is too large, and {why}")));
                    }
                }
            }
            as_given => as_given,
        };
        Ok(Self { number: number.to_string(), body, photo })
    }

    pub fn file_name(&self) -> &'static str {
        match self.photo.as_ref().map(Blob::media_type) {
            Some("image/jpeg") => "photo.jpg",
            Some("image/png") => "photo.png",
            Some("image/gif") => "photo.gif",
            _ => "photo.bin",
        }
    }
}

/// The answer to a call whose message was accepted: the provider's id for it, or TRUE.
pub fn accepted(call: &Call, id: Option<&str>) -> Vec<Vec<Value>> {
    let value = |output: &Field| if output.ty == Type::Boolean { true.into() } else { id.into() };
    vec![call.function.outputs.iter().map(value).collect()]
}
