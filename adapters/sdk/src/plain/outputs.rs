use bytes::Bytes;

use crate::json_path::Path;
use crate::payload::record::{Record, text_of};
use crate::payload::zone_option;
use crate::{Blob, CallError, Error, Event, Field, Function, OptionError, Options};
use crate::{MessageBudget, Type, Value, Zone};

/// An answer can hold thousands of rows, all with the same fault.
const MOST_PROBLEMS: usize = 100;

/// Reads a function's answer.
///
/// An object is one row, and an array is a row per element. A sole output may also come bare: a
/// BLOB as its bytes, and anything else as text. An empty answer is no row from a function, and a
/// row of NULLs from an action, which was done all the same.
#[derive(Debug, Clone)]
pub struct Outputs {
    fields: Vec<(Field, Path)>,
    /// Whether there is one field, and no option says where it is.
    may_be_bare: bool,
    empty_is_a_row: bool,
    zone: Zone,
}

impl Outputs {
    /// A reader for `function`, which reads the options `function.output.path` and `zone`.
    pub fn new(function: &Function, options: &mut Options) -> Result<Self, OptionError> {
        Self::of_member(&function.name, &function.outputs, function.is_action, options)
    }

    /// A reader for `event`, which reads the options `event.field.path` and `zone`.
    pub fn of_event(event: &Event, options: &mut Options) -> Result<Self, OptionError> {
        Self::of_member(&event.name, &event.fields, true, options)
    }

    fn of_member(
        member: &str,
        declared: &[Field],
        empty_is_a_row: bool,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let mut may_be_bare = declared.len() == 1;
        let mut fields = Vec::new();
        for field in declared {
            let path = options.parsed(&format!("{member}.{}.path", field.name))?;
            may_be_bare &= path.is_none();
            fields.push((field.clone(), path.unwrap_or_else(|| Path::of_name(&field.name))));
        }
        Ok(Self { fields, may_be_bare, empty_is_a_row, zone: zone_option(options)? })
    }

    /// The rows in `body`. An answer with any value that cannot be read is unclear.
    pub fn rows(&self, body: Bytes) -> Result<Vec<Vec<Value>>, CallError> {
        let mut problems = Vec::new();
        let rows = self.read(&body, &mut problems);
        (problems.into_iter().next().map_or(rows, Err))
            .map_err(|why| CallError::Unclear(Error::new(format!("unreadable answer: {why}"))))
    }

    /// The rows in `body`, with NULL and a problem for each value that cannot be read.
    pub fn read(&self, body: &Bytes, problems: &mut Vec<Error>) -> Result<Vec<Vec<Value>>, Error> {
        if body.trim_ascii().is_empty() || self.fields.is_empty() {
            let nulls = vec![Value::Null; self.fields.len()];
            return Ok(Vec::from_iter(self.empty_is_a_row.then_some(nulls)));
        }
        if self.is_the_blob(body) {
            return Ok(vec![vec![Blob::new(body.clone()).into()]]);
        }
        Record::with(text_of(body)?.trim_end_matches(['\r', '\n']), |whole| {
            let records = whole.rows(self.fields.iter().map(|(_, path)| path));
            let mut budget = MessageBudget::default();
            records.map(|record| self.row(&record, &mut budget, problems)).collect()
        })
    }

    fn is_the_blob(&self, body: &[u8]) -> bool {
        let [(Field { ty: Type::Blob, .. }, path)] = self.fields.as_slice() else { return false };
        let is_rows = |text| Record::with(text, |record| record.is_object() || record.is_array());
        path.is_whole() || (self.may_be_bare && !text_of(body).is_ok_and(is_rows))
    }

    fn row(
        &self,
        record: &Record,
        budget: &mut MessageBudget,
        problems: &mut Vec<Error>,
    ) -> Result<Vec<Value>, Error> {
        let is_bare = self.may_be_bare && !record.is_meant_as_object();
        if !is_bare {
            record.admits(self.fields.iter().map(|(_, path)| path))?;
        }
        budget.add_row(self.fields.len())?;
        let whole = Path::WHOLE;
        let values = self.fields.iter().map(|(field, path)| {
            let value = record.get(if is_bare { &whole } else { path }, field.ty, &self.zone);
            if let Some(why) = value.as_ref().err().filter(|_| problems.len() < MOST_PROBLEMS) {
                problems.push(Error::new(format!("`{}`: {why}", field.name)));
            }
            let value = value.ok().flatten().unwrap_or_default();
            budget.add_content(&value).map(|()| value)
        });
        values.collect()
    }
}
