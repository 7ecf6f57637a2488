//! What a sensor says, and when.

use std::time::Duration;

use transom_sdk::{Error, OptionError, Options, Schema, nearest};

use super::lines::{self, Format};
use super::{Reading, ld2410};

/// A radar reports several times a second, so this is a fault and not an empty room.
const RADAR_SILENCE: Duration = Duration::from_secs(3);
const PROMPT_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub enum Dialect {
    Ld2410 {
        is_only_changes: bool,
    },
    /// It prints when it likes, and has failed if `silence` passes with no reading.
    Lines {
        format: Format,
        silence: Option<Duration>,
    },
    /// It prints a line when asked, as sensors that share a line must.
    Prompted {
        format: Format,
        prompt: Vec<u8>,
        every: Duration,
    },
}

impl Dialect {
    pub fn ld2410(options: &mut Options) -> Result<Self, OptionError> {
        let report = options.choice("report", &[("changes", true), ("all", false)])?;
        Ok(Self::Ld2410 { is_only_changes: report.unwrap_or(true) })
    }

    pub fn lines(options: &mut Options) -> Result<Self, OptionError> {
        let format = Format::new(options)?;
        match (options.parsed_with("prompt", unescape)?, options.has("prompt")) {
            (prompt, true) => {
                let every = options.duration("every")?.unwrap_or(PROMPT_EVERY);
                Ok(Self::Prompted { format, prompt: prompt.unwrap_or_default(), every })
            }
            _ if options.has("every") => Err(options.missing("prompt", r"READ\r\n")),
            _ => Ok(Self::Lines { format, silence: options.duration("silence")? }),
        }
    }

    /// Names the fields of CSV after `schema`, and refuses a column that a radar never fills.
    pub fn fit(&mut self, schema: &Schema) -> Result<(), OptionError> {
        if let Self::Lines { format, .. } | Self::Prompted { format, .. } = self {
            format.name_fields(schema.columns.iter().map(|column| column.name.clone()));
            return Ok(());
        }
        let is_known = |name: &str| ld2410::FIELDS.iter().any(|it| it.eq_ignore_ascii_case(name));
        let unknown = schema.columns.iter().find(|it| it.path.is_none() && !is_known(&it.name));
        let Some(name) = unknown.map(|column| &column.name) else { return Ok(()) };
        Err(OptionError::new(match nearest(name, ld2410::FIELDS) {
            Some(near) => format!("an LD2410 reports no `{name}`; did you mean `{near}`?"),
            None => format!("an LD2410 reports no `{name}`, only {}", ld2410::FIELDS.join(", ")),
        }))
    }

    pub fn silence(&self) -> Option<Duration> {
        match self {
            Self::Ld2410 { .. } => Some(RADAR_SILENCE),
            Self::Lines { silence, .. } => *silence,
            Self::Prompted { .. } => None,
        }
    }

    pub fn reader(&self) -> Reader {
        match self {
            Self::Ld2410 { .. } => Reader::Ld2410(ld2410::Reader::default()),
            Self::Lines { format, .. } | Self::Prompted { format, .. } => {
                Reader::Lines(lines::Reader::new(format.clone()))
            }
        }
    }
}

pub enum Reader {
    Ld2410(ld2410::Reader),
    Lines(lines::Reader),
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Result<Reading, Error>> {
        match self {
            Self::Ld2410(reader) => reader.feed(bytes),
            Self::Lines(reader) => reader.feed(bytes),
        }
    }

    pub fn pause(&mut self) -> Option<Error> {
        if let Self::Lines(reader) = self { reader.pause() } else { None }
    }

    /// Whether the next reading that the sensor starts will be read.
    pub fn is_in_step(&self) -> bool {
        if let Self::Lines(reader) = self { reader.is_in_step() } else { true }
    }
}

fn unescape(text: &str) -> Result<Vec<u8>, &'static str> {
    let mut bytes = text.bytes();
    let mut prompt = Vec::new();
    while let Some(byte) = bytes.next() {
        prompt.push(match (byte == b'\\').then(|| bytes.next()) {
            None | Some(Some(b'\\')) => byte,
            Some(Some(b'r')) => b'\r',
            Some(Some(b'n')) => b'\n',
            Some(_) => return Err(r"only \r, \n and \\ are escapes"),
        });
    }
    if prompt.is_empty() { Err("it is empty") } else { Ok(prompt) }
}
