use super::record::{Record, text_of};
use crate::json_path::Path;
use crate::{Blob, Column, Error, Message, OptionError, Options, Reading, Schema, Type, Value};
use crate::{MessageBudget, Zone, excerpt};

/// One message can hold thousands of rows, all with the same fault.
const MOST_PROBLEMS: usize = 8;

/// Reads a device's messages into the rows of a stream or table.
#[derive(Debug, Clone)]
pub struct Decoder {
    columns: Vec<(Column, Place)>,
    is_keyed_table: bool,
    zone: Zone,
}

#[derive(Debug, Clone)]
enum Place {
    /// This one of the values that come with the payload.
    Address(usize),
    /// The payload's very bytes.
    Bytes,
    Payload(Path),
}

/// What reading one message has come to so far.
#[derive(Default)]
struct Progress {
    budget: MessageBudget,
    problems: Vec<Error>,
    /// How many problems there are beyond those.
    unlisted: usize,
}

impl Decoder {
    /// A decoder for `schema`, which reads the option `zone`.
    ///
    /// `addressed` lists the columns that a message's address fills, as an MQTT topic's levels do.
    pub fn new(
        schema: &Schema,
        addressed: &[usize],
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let columns = schema.columns.iter().enumerate().map(|(position, column)| {
            let level = addressed.iter().position(|&addressed| addressed == position);
            let place = place_of(column, level)
                .map_err(|why| OptionError::new(format!("column `{}`: {why}", column.name)))?;
            Ok((column.clone(), place))
        });
        Ok(Self {
            columns: columns.collect::<Result<_, _>>()?,
            is_keyed_table: !schema.is_stream && schema.columns.iter().any(|column| column.is_key),
            zone: super::zone_option(options)?,
        })
    }

    /// Whether it fills a table that holds the latest row per key.
    pub fn is_keyed_table(&self) -> bool {
        self.is_keyed_table
    }

    /// Reads one message. `parts` has a value per addressed column; problems name `address`.
    pub fn decode(&self, address: &str, parts: &[&str], payload: &[u8]) -> Message {
        let mut progress = Progress::default();
        let readings = self.readings(parts, payload, &mut progress);
        let Progress { mut problems, unlisted, .. } = progress;
        if unlisted > 0 {
            problems.push(Error::new(format!("{unlisted} more problems in the same message")));
        }
        let readings = readings.unwrap_or_else(|why| {
            problems = vec![Error::new(format!("message refused: {why}"))];
            Vec::new()
        });
        for problem in &mut problems {
            *problem = Error::new(format!("{}: {problem}", excerpt(address)));
        }
        Message { readings, problems, ..Message::default() }
    }

    fn readings(
        &self,
        parts: &[&str],
        payload: &[u8],
        progress: &mut Progress,
    ) -> Result<Vec<Reading>, Error> {
        let reads_payload = self.columns.iter().any(|(_, at)| !matches!(at, Place::Address(_)));
        if payload.is_empty() && self.is_keyed_table {
            return Ok(vec![self.deletion(parts)?]);
        } else if payload.is_empty() && reads_payload {
            return Ok(Vec::new());
        } else if self.paths().next().is_none() {
            return Ok(vec![self.row(parts, payload, None, progress)?]);
        }
        Record::with(text_of(payload)?, |whole| {
            let mut readings = Vec::new();
            for record in whole.rows(self.paths()) {
                record.admits(self.paths())?;
                readings.push(self.row(parts, payload, Some(&record), progress)?);
            }
            Ok(readings)
        })
    }

    fn row(
        &self,
        parts: &[&str],
        payload: &[u8],
        record: Option<&Record>,
        progress: &mut Progress,
    ) -> Result<Reading, Error> {
        progress.budget.add_row(self.columns.len())?;
        let mut row = Vec::with_capacity(self.columns.len());
        for (column, place) in &self.columns {
            let value = match place {
                Place::Address(part) => self.part(parts.get(*part), column),
                Place::Bytes => Ok(Some(Blob::new(payload.to_vec()).into())),
                Place::Payload(path) => {
                    record.map_or(Ok(None), |record| record.get(path, column.ty, &self.zone))
                }
            };
            if let Ok(Some(value)) = &value {
                progress.budget.add_content(value)?;
            }
            row.push(match value.and_then(|value| self.check_presence(column, value, payload)) {
                Ok(value) => value,
                Err(why) if column.is_key || column.not_null => return Err(about(column, &why)),
                Err(why) => {
                    match progress.problems.len() {
                        ..MOST_PROBLEMS => progress.problems.push(about(column, &why)),
                        _ => progress.unlisted += 1,
                    }
                    Some(Value::Null)
                }
            });
        }
        Ok(Reading::Row(row))
    }

    fn check_presence(
        &self,
        column: &Column,
        value: Option<Value>,
        payload: &[u8],
    ) -> Result<Option<Value>, Error> {
        let is_null = value.as_ref().is_none_or(Value::is_null);
        let keeps_earlier = value.is_none() && self.is_keyed_table;
        let rule = match column {
            Column { is_key: true, .. } if is_null => "it is part of the key",
            Column { not_null: true, .. } if is_null && !keeps_earlier => "it is NOT NULL",
            _ => return Ok(value),
        };
        Err(Error::new(format!("{rule}, but has no value in {}", excerpt(payload))))
    }

    fn deletion(&self, parts: &[&str]) -> Result<Reading, Error> {
        let key = self.columns.iter().map(|(column, place)| {
            let value = match place {
                _ if !column.is_key => Ok(None),
                Place::Address(part) => self.part(parts.get(*part), column),
                _ => {
                    Err(Error::new("this key is in the payload, so an empty message names no row"))
                }
            };
            value.map_err(|why| about(column, &why))
        });
        key.collect::<Result<_, _>>().map(Reading::Deletion)
    }

    fn part(&self, text: Option<&&str>, column: &Column) -> Result<Option<Value>, Error> {
        text.map(|text| Value::from(*text).convert(column.ty, &self.zone)).transpose()
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.columns.iter().filter_map(|(_, place)| match place {
            Place::Payload(path) => Some(path),
            _ => None,
        })
    }
}

fn place_of(column: &Column, level: Option<usize>) -> Result<Place, Error> {
    Ok(match (level, &column.path) {
        (Some(_), Some(_)) => {
            return Err(Error::new("it has a PATH and is in the topic; keep one"));
        }
        (Some(level), None) => Place::Address(level),
        (None, None) => Place::Payload(Path::of_name(&column.name)),
        (None, Some(path)) => match path.parse::<Path>()? {
            path if path.is_whole() && column.ty == Type::Blob => Place::Bytes,
            path => Place::Payload(path),
        },
    })
}

fn about(column: &Column, why: &Error) -> Error {
    Error::new(format!("column `{}`: {why}", column.name))
}
