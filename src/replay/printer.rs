//! What a replay shows: changes as JSON Lines, and problems in the report.

use std::io::{self, Write};

use anyhow::Result;
use transom_sdk::{Schema, Timestamp};

use super::player::Observer;
use crate::catalog::system::CALLS;
use crate::engine::{Output, Row};
use crate::format::changes;
use crate::format::text::printable;
use crate::rules::Report;

pub struct Printer<'a, 'r> {
    pub out: &'a mut dyn Write,
    pub report: &'a mut Report<'r>,
}

impl Observer for Printer<'_, '_> {
    fn observe(&mut self, now: Timestamp, output: &Output) -> Result<()> {
        match output {
            Output::Changes { relation, at, changes } => self.print(relation, *at, changes)?,
            Output::Problem { source, message } => {
                self.report.note(printable(&format!("{now} {source}: {message}")));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Printer<'_, '_> {
    fn print(&mut self, schema: &Schema, at: Timestamp, rows: &[(Row, i64)]) -> io::Result<()> {
        // An event that no service could serve has a row in `sys.calls`, but is no call.
        let service = (*schema.name == *CALLS)
            .then(|| schema.columns.iter().position(|column| *column.name == *"service"))
            .flatten();
        for change in changes::unweighted(at, rows) {
            if service.is_none_or(|service| !change.row[service].is_null()) {
                changes::write(&mut *self.out, schema, &change)?;
                self.out.write_all(b"\n")?;
            }
        }
        Ok(())
    }
}
