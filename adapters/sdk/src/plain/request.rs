use percent_encoding::percent_decode_str;

use super::form::{Form, sole_placeholder};
use crate::payload::encoder::json_object;
use crate::payload::template::{BodyTemplate, device_json, url_escaped};
use crate::{Body, Call, Error, Event, Field, Function, OptionError, Options, Template};
use crate::{Type, Value};

/// A method that HTTP and CoAP both have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// `GET`.
    Get,
    /// `POST`.
    Post,
    /// `PUT`.
    Put,
    /// `PATCH`.
    Patch,
    /// `DELETE`.
    Delete,
}

impl Method {
    /// Each method by its name, for [`Options::choice`].
    pub const CHOICES: &[(&str, Self)] = &[
        ("GET", Self::Get),
        ("POST", Self::Post),
        ("PUT", Self::Put),
        ("PATCH", Self::Patch),
        ("DELETE", Self::Delete),
    ];
}

/// What to send to a device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The method.
    pub method: Method,
    /// The path and query as a URL has them: `/relay/0?turn=on`.
    pub target: String,
    /// The body, if there is one.
    pub body: Option<Body>,
}

impl Request {
    pub(super) fn of_event(event: &Event, options: &mut Options) -> Result<Self, OptionError> {
        let target = path_option(&event.name, &[], options)?.render_url(&[]);
        Ok(Self { method: Method::Get, target: target.map_err(OptionError::new)?, body: None })
    }

    /// The path's segments with escapes undone, as CoAP's Uri-Path options hold them.
    pub fn segments(&self) -> Vec<Vec<u8>> {
        unescaped(self.path_and_query().0.trim_start_matches('/'), '/')
    }

    /// The query's `key=value` parts with escapes undone, as CoAP's Uri-Query options hold them.
    pub fn query(&self) -> Vec<Vec<u8>> {
        unescaped(self.path_and_query().1, '&')
    }

    fn path_and_query(&self) -> (&str, &str) {
        self.target.split_once('?').unwrap_or((&self.target, ""))
    }
}

fn unescaped(text: &str, separator: char) -> Vec<Vec<u8>> {
    let parts = text.split(separator).filter(|_| !text.is_empty());
    parts.map(|part| percent_decode_str(part).collect()).collect()
}

/// How one function's calls become requests.
#[derive(Debug, Clone)]
pub(super) struct Route {
    method: Method,
    path: Template,
    carrier: Carrier,
}

/// How a call's inputs travel, other than in the path.
#[derive(Debug, Clone)]
enum Carrier {
    Json,
    Value,
    Form(Form),
    Query(Form),
    Nothing,
    Template(BodyTemplate),
    /// The bytes of the BLOB at this position, and none if it is NULL.
    Bytes(usize),
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Value,
    Form,
    Multipart,
    Query,
    Text,
    None,
}

const FORMATS: &[(&str, Format)] = &[
    ("json", Format::Json),
    ("value", Format::Value),
    ("form", Format::Form),
    ("multipart", Format::Multipart),
    ("query", Format::Query),
    ("text", Format::Text),
    ("none", Format::None),
];

impl Route {
    pub(super) fn of_function(
        function: &Function,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let key = |name| Options::key(&function.name, name);
        let names: Vec<&str> = function.inputs.iter().map(|input| &*input.name).collect();
        let path = path_option(&function.name, &names, options)?;
        let method = options.choice(&key("method"), Method::CHOICES)?.unwrap_or(Method::Post);
        let format = options.choice(&key("format"), FORMATS)?;
        let carrier = match options.text(&key("payload"))? {
            Some(payload) => {
                let is_form = Form::is_implied(&payload, options);
                let format = format.unwrap_or(if is_form { Format::Form } else { Format::Text });
                if !matches!(format, Format::Form | Format::Multipart | Format::Text) {
                    let why = "with a `payload` it is 'form', 'multipart' or 'text'";
                    return Err(OptionError::invalid(&key("format"), why));
                }
                let parse = |text: &str| Carrier::parse(text, format, function, &names);
                options.parsed_with(&key("payload"), parse)?.unwrap_or(Carrier::Nothing)
            }
            None => {
                let has_body = !matches!(method, Method::Get | Method::Delete);
                let format = format.unwrap_or(if has_body { Format::Json } else { Format::Query });
                Carrier::of(format, function, &path)
                    .map_err(|why| OptionError::invalid(&key("format"), why))?
            }
        };
        Ok(Self { method, path, carrier })
    }

    pub(super) fn request(&self, call: &Call) -> Result<Request, Error> {
        let mut target = self.path.render_url(&call.inputs)?;
        let inputs = call.function.inputs.iter().map(|input| &input.name).zip(&call.inputs);
        let mut others = (inputs.enumerate())
            .filter_map(|(position, input)| (!self.path.mentions(position)).then_some(input));
        let body = match &self.carrier {
            Carrier::Json => Some(json_object(others, device_json)),
            Carrier::Value => others
                .next()
                .map(|(_, value)| Body::new(device_json(value).to_string(), Body::JSON)),
            Carrier::Form(form) => Some(form.fill(&call.inputs)),
            Carrier::Template(template) => Some(template.render(&call.inputs, device_json)),
            Carrier::Bytes(position) => Some(match call.inputs.get(*position) {
                Some(Value::Blob(blob)) => {
                    Body::new(blob.content().cloned().unwrap_or_default(), blob.media_type())
                }
                _ => Body::new("", Body::TEXT),
            }),
            Carrier::Nothing => None,
            Carrier::Query(form) => {
                let query = form.query(&call.inputs);
                if !query.is_empty() {
                    target.extend([if target.contains('?') { "&" } else { "?" }, &query]);
                }
                None
            }
        };
        Ok(Request { method: self.method, target, body })
    }
}

impl Carrier {
    /// For the inputs that are not in `path`.
    fn of(format: Format, function: &Function, path: &Template) -> Result<Self, String> {
        let inputs = function.inputs.iter().enumerate();
        let others = inputs.filter(|(position, _)| !path.mentions(*position));
        let form = Form::of(others.clone().map(|(position, input)| (position, &*input.name)));
        let blob = function.inputs.iter().find(|input| input.ty == Type::Blob);
        match (format, blob) {
            (Format::Form | Format::Query, Some(Field { name, .. })) => Err(format!(
                "the BLOB `{name}` travels only in JSON, in 'multipart' or as the body"
            )),
            (Format::Value, _) if others.count() != 1 => {
                Err("'value' needs exactly one input that is not in the path".into())
            }
            (Format::Text, _) => Err("'text' needs a `payload`".into()),
            (Format::Json, _) => Ok(Self::Json),
            (Format::Value, _) => Ok(Self::Value),
            (Format::Form, _) => Ok(Self::Form(form)),
            (Format::Multipart, _) => Ok(Self::Form(form.multipart())),
            (Format::Query, _) => Ok(Self::Query(form)),
            (Format::None, _) => Ok(Self::Nothing),
        }
    }

    /// For the option `payload`.
    fn parse(
        text: &str,
        format: Format,
        function: &Function,
        names: &[&str],
    ) -> Result<Self, Error> {
        let is_blob = |position: &usize| function.inputs[*position].ty == Type::Blob;
        Ok(match (format, sole_placeholder(text, names).filter(is_blob)) {
            (Format::Form, _) => Self::Form(Form::parse(text, names)?),
            (Format::Multipart, _) => Self::Form(Form::parse(text, names)?.multipart()),
            (_, Some(position)) => Self::Bytes(position),
            (_, None) => Self::Template(BodyTemplate::parse(text, names)?),
        })
    }
}

fn path_option(
    member: &str,
    names: &[&str],
    options: &mut Options,
) -> Result<Template, OptionError> {
    let parse = |path: &str| {
        let template = Template::parse(&format!("/{}", path.trim_start_matches('/')), names)?;
        template.render_url(&[]).map(|_| template)
    };
    match options.parsed_with(&Options::key(member, "path"), parse)? {
        Some(path) => Ok(path),
        None => parse(&url_escaped(member).to_string()).map_err(OptionError::new),
    }
}
