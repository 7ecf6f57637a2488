use percent_encoding::percent_decode_str;

use crate::payload::encoder::json_object;
use crate::payload::template::{BodyTemplate, device_json, plain, url_escaped};
use crate::{Body, Call, Error, Event, Function, OptionError, Options, Template};
use crate::{Text, Type, Value};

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
    format: Format,
}

#[derive(Debug, Clone)]
enum Format {
    Json,
    Value,
    Form,
    Query,
    None,
    Template(BodyTemplate),
}

const FORMATS: &[(&str, Format)] = &[
    ("json", Format::Json),
    ("value", Format::Value),
    ("form", Format::Form),
    ("query", Format::Query),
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
        let body =
            options.parsed_with(&key("payload"), |text| BodyTemplate::parse(text, &names))?;
        let format = match (options.choice(&key("format"), FORMATS)?, body) {
            (Some(_), Some(_)) => {
                return Err(OptionError::invalid(
                    &key("format"),
                    "a `payload` leaves no use for it",
                ));
            }
            (Some(format), None) => format,
            (None, Some(body)) => Format::Template(body),
            (None, None) if matches!(method, Method::Get | Method::Delete) => Format::Query,
            (None, None) => Format::Json,
        };
        let blob = function.inputs.iter().find(|input| input.ty == Type::Blob);
        if let (Format::Form | Format::Query, Some(blob)) = (&format, blob) {
            let why = format!("the BLOB `{}` travels only in JSON or as the body", blob.name);
            return Err(OptionError::invalid(&key("format"), why));
        }
        let others = (0..names.len()).filter(|&position| !path.mentions(position));
        if matches!(format, Format::Value) && others.count() != 1 {
            let why = "'value' needs exactly one input that is not in the path";
            return Err(OptionError::invalid(&key("format"), why));
        }
        Ok(Self { method, path, format })
    }

    pub(super) fn request(&self, call: &Call) -> Result<Request, Error> {
        let mut target = self.path.render_url(&call.inputs)?;
        let inputs = call.function.inputs.iter().map(|input| &input.name).zip(&call.inputs);
        let mut others = (inputs.enumerate())
            .filter_map(|(position, input)| (!self.path.mentions(position)).then_some(input));
        let body = match &self.format {
            Format::Json => Some(json_object(others, device_json)),
            Format::Value => others
                .next()
                .map(|(_, value)| Body::new(device_json(value).to_string(), Body::JSON)),
            Format::Form => Some(Body::new(form(others), "application/x-www-form-urlencoded")),
            Format::Template(template) => Some(template.render(&call.inputs, device_json)),
            Format::None => None,
            Format::Query => {
                let query = form(others);
                if !query.is_empty() {
                    target.extend([if target.contains('?') { "&" } else { "?" }, &query]);
                }
                None
            }
        };
        Ok(Request { method: self.method, target, body })
    }
}

/// A form cannot say NULL, other than by leaving the input out.
fn form<'a>(inputs: impl Iterator<Item = (&'a Text, &'a Value)>) -> String {
    let pairs = (inputs.filter(|(_, value)| !value.is_null()))
        .map(|(name, value)| format!("{}={}", url_escaped(name), url_escaped(&plain(value))));
    pairs.collect::<Vec<_>>().join("&")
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
