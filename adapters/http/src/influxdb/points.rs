//! Rows as points, in InfluxDB's line protocol.

use std::fmt::Write;

use transom_sdk::{Change, Column, Error, OptionError, Options, Position, Schema, Type, Value};
use transom_sdk::{excerpt, nearest};

const MILLISECOND: i64 = 1_000_000;
/// Keeps apart the points of two sinks that count their rows in step.
const BACKLOG_STRIDE: i64 = 100_003;
/// The field of a point that would have none, which InfluxDB does not take.
const FILLER: &str = "present";

/// Each column is its position and its escaped name.
pub struct Points {
    measurement: String,
    tags: Vec<(usize, String)>,
    fields: Vec<(usize, String)>,
    time: Option<usize>,
    filler: String,
}

impl Points {
    /// Reads the options `measurement`, `tags` and `time_column`.
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let columns = &schema.columns;
        let measurement = match options.parsed_with("measurement", measurement)? {
            Some(given) => given,
            None => measurement(&schema.name).map_err(OptionError::new)?,
        };
        let is_time = |position: &usize| columns[*position].ty == Type::Timestamp;
        let time = options.parsed_with("time_column", |name| {
            let found = Some(position(columns, name)?).filter(is_time);
            found.ok_or_else(|| format!("`{name}` is not a TIMESTAMP"))
        })?;
        let usual = ["time", "at"].into_iter().flat_map(|name| position(columns, name));
        let time = time.or(usual.into_iter().find(is_time));
        let tagged = options.parsed_with("tags", |list| {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| position(columns, name)).collect::<Result<Vec<_>, _>>()
        })?;

        let (mut tags, mut fields) = (Vec::new(), Vec::new());
        for (position, column) in columns.iter().enumerate().filter(|(it, _)| Some(*it) != time) {
            let name = key(&column.name).map_err(|why| {
                OptionError::new(format!("column `{}`: {why}; rename it in a query", column.name))
            })?;
            let is_tag = tagged.as_ref().map_or(column.is_key, |tags| tags.contains(&position));
            if is_tag { &mut tags } else { &mut fields }.push((position, name));
        }
        // The server would have to sort them.
        tags.sort_by(|a, b| a.1.cmp(&b.1));
        let mut filler = FILLER.to_owned();
        while position(columns, &filler).is_ok() {
            filler.push('_');
        }
        Ok(Self { measurement, tags, fields, time, filler })
    }

    /// A line for each row that entered.
    pub fn lines(&self, first: Position, changes: &[Change]) -> Result<String, Error> {
        let mut lines = String::new();
        let offset = first.backlog % MILLISECOND * BACKLOG_STRIDE;
        for (serial, change) in (first.number + offset..).zip(changes) {
            if !change.is_deletion {
                self.write(&mut lines, serial, change)?;
            }
        }
        Ok(lines)
    }

    fn write(&self, line: &mut String, serial: i64, change: &Change) -> Result<(), Error> {
        let value = |position: &usize| change.row.get(*position).filter(|value| !value.is_null());
        line.push_str(&self.measurement);
        for (position, name) in &self.tags {
            let Some(text) = value(position).map(Value::to_string).filter(|it| !it.is_empty())
            else {
                continue;
            };
            let text = escaped(&text, ", =").map_err(|why| {
                Error::new(format!("the tag `{name}` is `{}`: {why}", excerpt(&text)))
            })?;
            line.extend([",", name, "=", &text]);
        }
        let mut separator = ' ';
        for (name, value) in self.fields.iter().filter_map(|(at, name)| Some((name, value(at)?))) {
            _ = write!(line, "{}{name}=", std::mem::replace(&mut separator, ','));
            _ = match value {
                Value::Boolean(_) | Value::Float(_) => write!(line, "{value}"),
                Value::Integer(n) => write!(line, "{n}i"),
                _ => write!(
                    line,
                    "\"{}\"",
                    value.to_string().replace('\\', r"\\").replace('"', "\\\"")
                ),
            };
        }
        if separator == ' ' {
            _ = write!(line, " {}=true", self.filler);
        }
        let at = match self.time.as_ref().and_then(value) {
            Some(Value::Timestamp(own)) => own.nanos(),
            _ => change.at.nanos(),
        };
        // A point replaces any other with its tags and its time. So the digits below the
        // millisecond count the rows: two rows differ there, and a row that is sent again does not.
        let at = at.saturating_sub(at.rem_euclid(MILLISECOND));
        _ = writeln!(line, " {}", at.saturating_add(serial % MILLISECOND));
        Ok(())
    }
}

fn position(columns: &[Column], name: &str) -> Result<usize, String> {
    let found = columns.iter().position(|it| it.name.to_lowercase() == name.to_lowercase());
    found.ok_or_else(|| match nearest(name, columns.iter().map(|it| it.name.as_str())) {
        Some(near) => format!("there is no column `{name}`; did you mean `{near}`?"),
        None => format!("there is no column `{name}`"),
    })
}

fn measurement(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.starts_with(['#', '_']) || name.starts_with(char::is_control) {
        return Err("a measurement's name cannot be empty, or start with # or _");
    }
    escaped(name, ", ")
}

/// The name of a tag or of a field.
fn key(name: &str) -> Result<String, &'static str> {
    if matches!(name, "time" | "_time" | "_field" | "_measurement") {
        return Err("InfluxDB keeps this name for itself");
    } else if name.contains('"') {
        return Err("InfluxDB cannot take a quote in a name");
    }
    escaped(name, ", =")
}

/// The protocol has no way to escape a line break or a backslash outside a field's string.
fn escaped(text: &str, special: &str) -> Result<String, &'static str> {
    let (mut escaped, mut characters) =
        (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(character) = characters.next() {
        match character {
            '\n' | '\r' => return Err("InfluxDB cannot take a line break there"),
            '\\' if characters.peek().is_none_or(|next| ", =".contains(*next)) => {
                return Err(
                    "InfluxDB cannot take a backslash at its end, or before a space, `,` or `=`",
                );
            }
            _ if special.contains(character) => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    Ok(escaped)
}
