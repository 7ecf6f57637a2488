use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::{Value as Tree, json};

use crate::options::suggestion;
use crate::size::InString;
use crate::{Error, Value};

/// Text with `{name}` for each value that goes into it. Other braces stand for themselves.
#[derive(Debug, Clone)]
pub struct Template {
    /// Each value's position, with the text before it.
    holes: Vec<(String, usize)>,
    tail: String,
}

impl Template {
    /// Reads a template whose placeholders are among `names`, in any case.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self, Error> {
        let mut pieces = text.split('{');
        let mut literal = pieces.next().unwrap_or_default().to_owned();
        let mut holes = Vec::new();
        for piece in pieces {
            let (name, after) = piece.split_once('}').unwrap_or_default();
            match names.iter().position(|known| known.to_lowercase() == name.to_lowercase()) {
                Some(_) if literal.ends_with('{') && after.starts_with('}') => {
                    return Err(Error::new(format!("write {{{name}}} with single braces")));
                }
                Some(position) => {
                    holes.push((std::mem::replace(&mut literal, after.to_owned()), position));
                }
                None if is_identifier(name) => {
                    let hint = suggestion(name, names.iter().copied());
                    return Err(Error::new(format!("unknown name `{name}` in braces{hint}")));
                }
                None => literal.extend(["{", piece]),
            }
        }
        Ok(Self { holes, tail: literal })
    }

    /// Whether the value at `position` goes into it.
    pub fn mentions(&self, position: usize) -> bool {
        self.holes.iter().any(|&(_, mentioned)| mentioned == position)
    }

    /// The text, with each value's text passed through `write`. NULL is `null`.
    pub fn render(&self, values: &[Value], mut write: impl FnMut(&mut String, &str)) -> String {
        self.fill(values, |text, _, value| write(text, &plain(value)))
    }

    /// The text as part of a URL, where no value can add a segment or a parameter.
    pub fn render_url(&self, values: &[Value]) -> Result<String, Error> {
        let url = self.render(values, |url, value| url.extend(url_escaped(value)));
        let path = url.split('?').next().unwrap_or_default();
        if path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(Error::new("`.` and `..` cannot be segments of a path"));
        }
        Ok(url)
    }

    /// `write` is given the text so far, the literal that it ends with, and the value.
    fn fill(&self, values: &[Value], mut write: impl FnMut(&mut String, &str, &Value)) -> String {
        let mut text = String::new();
        for (literal, position) in &self.holes {
            text.push_str(literal);
            write(&mut text, literal, values.get(*position).unwrap_or(&Value::Null));
        }
        text + &self.tail
    }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

pub(crate) fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "null".into(),
        Value::Text(text) => text.as_str().into(),
        _ => value.to_string().into(),
    }
}

pub(crate) fn url_escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// A template for a message's body. If it is JSON, it stays JSON whatever the values are.
#[derive(Debug, Clone)]
pub struct BodyTemplate {
    pub(crate) template: Template,
    is_json: bool,
}

impl BodyTemplate {
    /// Reads a template whose placeholders are among `names`, in any case.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self, Error> {
        let template = Template::parse(text, names)?;
        let start = template.holes.first().map_or(&template.tail, |(literal, _)| literal);
        let start = start.trim_start();
        let sample = json(&template, &vec![Value::from("_"); names.len()], Value::to_json);
        let is_json = match sample.parse::<Tree>() {
            Err(why) if start.starts_with('{') => {
                return Err(Error::new(format!("it starts like JSON, but is not: {why}")));
            }
            parsed => parsed.is_ok() && start.starts_with(['{', '[', '"']),
        };
        Ok(Self { template, is_json })
    }

    /// The body for a device, with a value for each name.
    pub fn fill(&self, values: &[Value]) -> Body {
        self.render(values, device_json)
    }

    /// The body and its media type. A template that is only a BLOB gives the bytes.
    pub(crate) fn render(&self, values: &[Value], to_json: fn(&Value) -> Tree) -> Body {
        if let [(before, position)] = self.template.holes.as_slice()
            && before.is_empty()
            && self.template.tail.is_empty()
            && let Some(Value::Blob(blob)) = values.get(*position)
            && let Some(content) = blob.content()
        {
            Body::new(content.clone(), blob.media_type())
        } else if self.is_json {
            Body::new(json(&self.template, values, to_json), Body::JSON)
        } else {
            Body::new(self.template.render(values, String::push_str), Body::TEXT)
        }
    }
}

fn json(template: &Template, values: &[Value], to_json: fn(&Value) -> Tree) -> String {
    let mut strings = InString::default();
    template.fill(values, |text, literal, value| {
        strings.pass(literal);
        if strings.is_inside {
            let quoted = Tree::from(plain(value)).to_string();
            text.extend(quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')));
        } else {
            text.push_str(&to_json(value).to_string());
        }
    })
}

/// What a message or a request carries.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Body {
    /// The bytes.
    pub content: Bytes,
    /// Their media type, such as `application/json`.
    pub media_type: crate::Text,
}

impl Body {
    /// The media type of JSON.
    pub const JSON: &str = "application/json";
    /// The media type of plain text.
    pub const TEXT: &str = "text/plain; charset=utf-8";

    /// These bytes, of this type.
    pub fn new(content: impl Into<Bytes>, media_type: &str) -> Self {
        Self { content: content.into(), media_type: media_type.into() }
    }
}

/// As [`Value::to_json`], except that a device needs a BLOB's bytes.
pub fn device_json(value: &Value) -> Tree {
    if let Value::Blob(blob) = value
        && let Some(content) = blob.content()
    {
        return json!({ "base64": BASE64.encode(content) });
    }
    value.to_json()
}
