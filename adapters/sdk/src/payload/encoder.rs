use std::borrow::Cow;

use serde_json::{Value as Tree, to_writer};

use super::template::{Body, BodyTemplate, Template};
use crate::{Change, Error, OptionError, Options, Schema, Text, Value};

/// What a table's sink has beside the columns: `+` for a row that entered, `-` for one that left.
const OP: &str = "op";

/// Writes a sink's changes as messages.
///
/// A row is a JSON object, or what the option `payload` makes of it. A table's rows also have `op`.
/// Where `payload` leaves that out, a row that left is an empty message, or `payload_left`.
#[derive(Debug, Clone)]
pub struct Encoder {
    names: Vec<Text>,
    is_table: bool,
    entered: Option<BodyTemplate>,
    left: Option<BodyTemplate>,
}

impl Encoder {
    /// An encoder for `schema`, which reads the options `payload` and `payload_left`.
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let is_table = !schema.is_stream;
        let mut names: Vec<&str> = schema.columns.iter().map(|column| &*column.name).collect();
        let op_position = names.len();
        if is_table {
            let is_taken = names.iter().any(|name| name.eq_ignore_ascii_case(OP));
            names.push(if is_taken { "_op" } else { OP });
        }
        let parse = |text: &str| BodyTemplate::parse(text, &names);
        let entered = options.parsed_with("payload", parse)?;
        let left = match (options.parsed_with("payload_left", parse)?, &entered) {
            (Some(_), _) if !is_table => {
                return Err(OptionError::invalid("payload_left", "rows never leave a stream"));
            }
            (None, Some(body)) if body.template.mentions(op_position) => Some(body.clone()),
            (None, Some(_)) => parse("").ok(),
            (left, _) => left,
        };
        Ok(Self { names: names.into_iter().map(Text::from).collect(), is_table, entered, left })
    }

    /// The name of each of [`values`](Self::values).
    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(Text::as_str).collect()
    }

    /// Reads another template, such as a topic, that is filled from [`values`](Self::values).
    pub fn template(&self, text: &str) -> Result<Template, Error> {
        Template::parse(text, &self.names())
    }

    /// The row's values and, for a table, its `op`.
    pub fn values<'a>(&self, change: &'a Change) -> Cow<'a, [Value]> {
        if !self.is_table {
            return Cow::Borrowed(&change.row);
        }
        let op = Value::from(if change.is_deletion { "-" } else { "+" });
        change.row.iter().cloned().chain([op]).collect()
    }

    /// The message for one change.
    pub fn encode(&self, change: &Change) -> Body {
        let values = self.values(change);
        match if change.is_deletion { &self.left } else { &self.entered } {
            Some(template) => template.render(&values, Value::to_json),
            None => json_object(self.names.iter().zip(&*values), Value::to_json),
        }
    }
}

pub(crate) fn json_object<'a>(
    members: impl Iterator<Item = (&'a Text, &'a Value)>,
    to_json: fn(&Value) -> Tree,
) -> Body {
    let mut object = Vec::with_capacity(128);
    object.push(b'{');
    // Writing to memory cannot fail. No tree is built, since every row of a sink comes this way.
    for (key, value) in members {
        object.extend((object.len() > 1).then_some(b','));
        _ = to_writer(&mut object, key.as_str());
        object.push(b':');
        _ = match value {
            Value::Text(text) => to_writer(&mut object, text.as_str()),
            _ => to_writer(&mut object, &to_json(value)),
        };
    }
    object.push(b'}');
    Body::new(object, Body::JSON)
}
