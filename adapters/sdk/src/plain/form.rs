use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::payload::template::{plain, url_escaped};
use crate::{Blob, Body, Error, Options, Template, Value};

const URL_ENCODED: &str = "application/x-www-form-urlencoded";
/// What is escaped in a template's own text, where `%20` and `+` are escapes already.
const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');

/// A request's body as a browser sends a form. No value can add a field to it.
#[derive(Debug, Clone)]
pub struct Form {
    fields: Vec<(String, Content)>,
    is_multipart: bool,
}

#[derive(Debug, Clone)]
enum Content {
    /// The value at this position. A form cannot say NULL, so the field is then left out.
    Value(usize),
    Text(Template),
}

impl Form {
    /// A field for each of these values, which are given by position and name.
    pub fn of<'a>(values: impl IntoIterator<Item = (usize, &'a str)>) -> Self {
        let field = |(position, name)| (url_escaped(name).to_string(), Content::Value(position));
        Self { fields: values.into_iter().map(field).collect(), is_multipart: false }
    }

    /// Reads a template such as `to={number}&text=Alarm: {body}`.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self, Error> {
        let field = |pair: &str| {
            let (key, value) = split_field(pair)
                .ok_or_else(|| Error::new("a form is written as 'name=value&name=value'"))?;
            let content = match sole_placeholder(value, names) {
                Some(position) => Content::Value(position),
                None => Content::Text(Template::parse(value, names)?),
            };
            Ok((key.to_owned(), content))
        };
        let fields = text.split('&').map(field).collect::<Result<_, Error>>()?;
        Ok(Self { fields, is_multipart: false })
    }

    /// Whether a template with no `format` is a form: it has several fields, or a header says so.
    pub fn is_implied(text: &str, options: &mut Options) -> bool {
        const HEADER: &str = "header.Content-Type";
        match options.has(HEADER).then(|| options.text(HEADER).ok()?).flatten() {
            Some(media_type) => media_type.to_ascii_lowercase().starts_with(URL_ENCODED),
            None => text.contains('&') && text.split('&').all(|pair| split_field(pair).is_some()),
        }
    }

    /// The same form as `multipart/form-data`, in which a BLOB is a file.
    pub fn multipart(self) -> Self {
        Self { is_multipart: true, ..self }
    }

    /// Whether the value at `position` goes into it.
    pub fn mentions(&self, position: usize) -> bool {
        self.fields.iter().any(|(_, content)| match content {
            Content::Value(own) => *own == position,
            Content::Text(template) => template.mentions(position),
        })
    }

    /// The body, with a value for each name.
    pub fn fill(&self, values: &[Value]) -> Body {
        match self.is_multipart {
            true => self.parts(values),
            false => Body::new(self.query(values), URL_ENCODED),
        }
    }

    /// The fields as a URL's query has them.
    pub(super) fn query(&self, values: &[Value]) -> String {
        let pairs = self.fields.iter().filter_map(|(name, content)| {
            let value = match content {
                Content::Value(position) => {
                    url_escaped(&plain(present(values, *position)?)).to_string()
                }
                Content::Text(template) => {
                    let text = template.render(values, |text, it| text.extend(url_escaped(it)));
                    utf8_percent_encode(&text, ILLEGAL).to_string()
                }
            };
            Some(format!("{name}={value}"))
        });
        pairs.collect::<Vec<_>>().join("&")
    }

    fn parts(&self, values: &[Value]) -> Body {
        let parts = self.fields.iter().filter_map(|(name, content)| {
            let value = match content {
                Content::Value(position) => present(values, *position)?.clone(),
                Content::Text(template) => template.render(values, String::push_str).into(),
            };
            Some(part(name, &value))
        });
        let parts: Vec<_> = parts.collect();
        // No part can hold the digest of them all.
        let boundary = Blob::new(parts.concat()).digest().to_string();
        let mut body = Vec::new();
        for part in parts {
            body.extend([format!("--{boundary}\r\n").as_bytes(), &part, b"\r\n"].concat());
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        Body::new(body, &format!("multipart/form-data; boundary={boundary}"))
    }
}

/// The position of the name that `text` is nothing but a placeholder for.
pub(super) fn sole_placeholder(text: &str, names: &[&str]) -> Option<usize> {
    let name = text.strip_prefix('{')?.strip_suffix('}')?.to_lowercase();
    names.iter().position(|known| known.to_lowercase() == name)
}

fn split_field(pair: &str) -> Option<(&str, &str)> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.[]%".contains(c);
    pair.split_once('=').filter(|(key, _)| !key.is_empty() && key.chars().all(is_name))
}

fn present(values: &[Value], position: usize) -> Option<&Value> {
    values.get(position).filter(|value| !value.is_null())
}

/// One field of a multipart form, with its headers.
fn part(name: &str, value: &Value) -> Vec<u8> {
    let head = format!("Content-Disposition: form-data; name=\"{name}\"");
    let Value::Blob(blob) = value else {
        return format!("{head}\r\n\r\n{}", plain(value)).into();
    };
    // Services tell a picture by its file's name.
    let extension = match blob.media_type().strip_prefix("image/") {
        Some("jpeg") => "jpg",
        other => other.unwrap_or("bin"),
    };
    let file = format!("filename=\"{name}.{extension}\"\r\nContent-Type: {}", blob.media_type());
    let content = blob.content().map_or(&[][..], |content| content);
    [format!("{head}; {file}\r\n\r\n").as_bytes(), content].concat()
}
