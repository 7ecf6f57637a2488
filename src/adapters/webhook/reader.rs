//! Makes rows of a request's path, query and body.

use std::borrow::Cow;

use serde_json::Value as Json;
use transom_sdk::{Decoder, Error, Message, OptionError, Options, Schema, Zone};

use super::form;
use crate::format::columns;

pub struct Request<'a> {
    /// What follows `/v1/hooks/`. It is percent-encoded, as is `query`.
    pub path: &'a str,
    pub query: &'a str,
    /// Whether the body's type allows that it is a form. `curl -d` calls JSON a form too.
    pub is_form: bool,
    pub body: &'a [u8],
}

pub struct Reader {
    schema: Schema,
    /// The columns that the path fills.
    in_path: Vec<usize>,
    /// Whether any column takes a part of the body, and not all of it.
    reads_fields: bool,
    zone: Zone,
    decoder: Decoder,
}

impl Reader {
    pub fn new(
        schema: &Schema,
        in_path: Vec<usize>,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let decoder = Decoder::new(schema, &in_path, options)?;
        let zone =
            options.parsed_with("zone", Zone::get)?.unwrap_or_else(|| options.zone().clone());
        let mut columns = schema.columns.iter().enumerate();
        let reads_fields = columns.any(|(position, column)| {
            !in_path.contains(&position) && column.path.as_deref().is_none_or(|it| it.trim() != "$")
        });
        Ok(Self { schema: schema.clone(), in_path, reads_fields, zone, decoder })
    }

    /// `parts` are the values that the path has.
    pub fn read(&self, mut parts: Vec<String>, request: &Request, secret: Option<&str>) -> Message {
        let is_data = |(name, _): &(String, String)| name != form::SECRET;
        let query = form::fields(request.query.as_bytes()).filter(is_data);
        let mut decoder = Cow::Borrowed(&self.decoder);
        let payload: Cow<[u8]> = if request.body.trim_ascii().is_empty() {
            let fields: Vec<_> = query.collect();
            // As JSON, a column's name would not reach it past its `PATH`.
            let has_path = |(name, _): &(String, String)| {
                let columns = &self.schema.columns;
                columns::position(columns, name).is_some_and(|it| columns[it].path.is_some())
            };
            let named = fields.iter().filter(|it| has_path(it)).cloned();
            decoder = self.with_query(named, &mut parts).map_or(decoder, Cow::Owned);
            form::as_json(fields.into_iter()).into_bytes().into()
        } else {
            decoder = self.with_query(query, &mut parts).map_or(decoder, Cow::Owned);
            match self.reads_fields && request.is_form && looks_like_a_form(request.body) {
                true => {
                    form::as_json(form::fields(request.body).filter(is_data)).into_bytes().into()
                }
                false => request.body.into(),
            }
        };
        let decode = |parts: &[String], payload: &[u8]| {
            let parts: Vec<_> = parts.iter().map(String::as_str).collect();
            let mut message = decoder.decode("", &parts, payload);
            // The decoder puts the message's address before each, and a path may be a secret.
            for problem in &mut message.problems {
                *problem = Error::new(problem.to_string().trim_start_matches(": "));
            }
            message
        };
        let mut message = decode(&parts, &payload);
        // A problem quotes a piece of what was sent, which may end in the middle of the secret.
        if let Some(secret) = secret.filter(|_| !message.problems.is_empty()) {
            let parts: Vec<_> =
                parts.iter().map(|it| form::text_of(hide(secret, it.as_bytes()))).collect();
            let problems = decode(&parts, &hide(secret, &payload)).problems;
            let unquoted = Error::new("a value that holds the secret cannot be read");
            message.problems = if problems.is_empty() { vec![unquoted] } else { problems };
        }
        message
    }

    /// A decoder for a body that comes with a `query`, if that names columns. Their values are
    /// added to `parts`, and so hold for each of the body's rows.
    fn with_query(
        &self,
        query: impl Iterator<Item = (String, String)>,
        parts: &mut Vec<String>,
    ) -> Option<Decoder> {
        let (mut schema, mut addressed) = (Cow::Borrowed(&self.schema), self.in_path.clone());
        for (name, value) in query.filter(|(_, value)| !value.is_empty()) {
            let position = columns::position(&schema.columns, &name);
            if let Some(position) = position.filter(|it| !addressed.contains(it)) {
                schema.to_mut().columns[position].path = None;
                addressed.push(position);
                parts.push(value);
            }
        }
        let Cow::Owned(schema) = schema else { return None };
        Decoder::new(&schema, &addressed, &mut Options::new(Vec::new(), self.zone.clone())).ok()
    }
}

/// A form starts with a name and `=`, which neither JSON, XML nor a picture does.
fn looks_like_a_form(body: &[u8]) -> bool {
    let is_in_name = |byte: &u8| {
        byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-.%+[]&:*~$@/".contains(byte)
    };
    let body = body.trim_ascii_start();
    !body.starts_with(b"[") && body.iter().find(|byte| !is_in_name(byte)) == Some(&b'=')
}

/// `text` with stars for `secret`, also as JSON or a URL would spell that.
fn hide(secret: &str, text: &[u8]) -> Vec<u8> {
    let quoted = Json::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let in_url = percent_encoding::utf8_percent_encode(secret, ESCAPED_IN_URLS).to_string();
    let spellings = [secret, in_json, &in_json.replace('/', "\\/"), &in_url];
    let (mut hidden, mut rest) = (Vec::with_capacity(text.len()), text);
    while let [next, later @ ..] = rest {
        let after = spellings.iter().find_map(|it| rest.strip_prefix(it.as_bytes()));
        hidden.extend_from_slice(if after.is_some() { b"***" } else { std::slice::from_ref(next) });
        rest = after.unwrap_or(later);
    }
    hidden
}

const ESCAPED_IN_URLS: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
