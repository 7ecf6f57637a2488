//! The convention that a plain HTTP, CoAP or command-line device follows, without any I/O.
//!
//! A function `f` is `POST /f` with its inputs as a JSON object, and an event `e` is `GET /e`.
//! Options named after a function or an event remap it:
//!
//! | Option | Meaning |
//! |---|---|
//! | `f.path` | a path and query, with `{input}` for an input's value |
//! | `f.method` | `GET`, `POST`, `PUT`, `PATCH` or `DELETE` |
//! | `f.format` | how inputs that are not in the path travel: `json`, `value`, `form`, `multipart`, `query` or `none` |
//! | `f.payload` | a template for the body, whose format may be `form`, `multipart` or `text` |
//! | `f.output.path` | where in the answer the output is, such as `$.a[0]` |
//! | `e.path`, `e.field.path` | the same for an event |
//! | `zone` | the zone of times that have no offset |

mod check;
mod form;
mod outputs;
mod request;

use bytes::Bytes;

pub use check::Check;
pub use form::Form;
pub use outputs::Outputs;
pub use request::{Method, Request};

use crate::payload::encoder::json_object;
pub use crate::payload::template::device_json;
use crate::{Call, CallError, Error, Event, Interface, OptionError, Options, ServiceLink};
use crate::{Text, Value};
use request::Route;

/// How each function and event of an interface travels.
#[derive(Debug, Clone)]
pub struct Routes {
    functions: Vec<(Text, Route, Outputs)>,
    events: Vec<EventRoute>,
}

impl Routes {
    /// The convention, as the options remap it.
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        let mut routes = Self { functions: Vec::new(), events: Vec::new() };
        for function in &interface.functions {
            let route = Route::of_function(function, options)?;
            routes.functions.push((function.name.clone(), route, Outputs::new(function, options)?));
        }
        for event in &interface.events {
            routes.events.push(EventRoute::new(event, options)?);
        }
        Ok(routes)
    }

    /// What to send for a call. The call's key is the transport's to add.
    pub fn request(&self, call: &Call) -> Result<Request, CallError> {
        self.find(call)?.1.request(call).map_err(CallError::Refused)
    }

    /// The rows in the body of a successful answer.
    pub fn answer(&self, call: &Call, body: Bytes) -> Result<Vec<Vec<Value>>, CallError> {
        self.find(call)?.2.rows(body)
    }

    /// The events to listen for.
    pub fn events(&self) -> &[EventRoute] {
        &self.events
    }

    fn find(&self, call: &Call) -> Result<&(Text, Route, Outputs), CallError> {
        let wanted = &call.function.name;
        let found = self.functions.iter().find(|(name, ..)| name.eq_ignore_ascii_case(wanted));
        found.ok_or_else(|| CallError::Refused(Error::new(format!("no function `{wanted}`"))))
    }
}

/// Where an event is listened for, and how it is read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EventRoute {
    /// The event's name.
    pub name: Text,
    /// The `GET` that listens for it.
    pub request: Request,
    fields: Outputs,
}

impl EventRoute {
    fn new(event: &Event, options: &mut Options) -> Result<Self, OptionError> {
        Ok(Self {
            name: event.name.clone(),
            request: Request::of_event(event, options)?,
            fields: Outputs::of_event(event, options)?,
        })
    }

    /// Whether two bodies say the same in each of the event's fields.
    pub fn is_same(&self, one: &Bytes, other: &Bytes) -> bool {
        let read = |body| self.fields.read(body, &mut Vec::new()).ok();
        one == other || read(one).is_some_and(|rows| Some(rows) == read(other))
    }

    /// Hands the event in `body` to `link`. A field that cannot be read is NULL, and is reported.
    pub async fn deliver(&self, body: Bytes, link: &dyn ServiceLink) {
        let mut problems = Vec::new();
        let rows = self.fields.read(&body, &mut problems).unwrap_or_else(|why| {
            problems = vec![why];
            Vec::new()
        });
        for values in rows {
            link.event(&self.name, values).await;
        }
        for why in problems {
            link.report(Error::new(format!("event `{}`: {why}", self.name))).await;
        }
    }
}

/// A call's inputs as a JSON object, with a BLOB as `{"base64": "…"}`.
pub fn inputs(call: &Call) -> Bytes {
    let names = call.function.inputs.iter().map(|input| &input.name);
    json_object(names.zip(&call.inputs), device_json).content
}
