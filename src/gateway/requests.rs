//! What the driver does for the HTTP API.

use std::sync::Arc;

use transom_sdk::{Reading, Schema, Text};

use super::driver::{Driver, Executed, Later};
use super::{Failure, Watcher};
use crate::catalog::Relation;
use crate::engine::{Answer, Input, Reply};
use crate::format::unknown;
use crate::sql::Diagnostic;
use crate::sql::ast::{Statement, StatementKind};
use crate::store::Barrier;

/// What a statement gave.
pub struct Outcome {
    pub answer: Option<Answer>,
    /// How many rows an `INSERT`, `UPDATE` or `DELETE` touched.
    pub changed: Option<usize>,
    pub warnings: Vec<Diagnostic>,
}

/// A statement's outcome so far, and what its sender has yet to wait for.
pub struct Receipt {
    pub outcome: Outcome,
    pub later: Option<Later>,
    pub source: Option<Text>,
    pub stored: Barrier,
}

impl Driver {
    pub fn request(&mut self, statement: &Statement) -> Result<Receipt, Failure> {
        use StatementKind::{Call, Delete, Describe, Drop, Explain, Revoke, Select, Show};
        let writes =
            !matches!(statement.kind, Call { .. } | Describe(_) | Explain(_) | Select(_) | Show(_));
        let removes = matches!(statement.kind, Delete { .. } | Drop { .. } | Revoke { .. });
        let failure = self.journal.store().failure();
        if let Some(why) = failure.clone().filter(|_| writes && !removes) {
            return Err(Failure::CannotStore(why));
        }
        let mut receipt = self.instant(|driver| {
            // A checkpoint of what is left may fit where the journal does not.
            if removes && failure.is_some() {
                driver.journal.checkpoint();
            }
            let Executed { reply, warnings, source } = driver.execute(statement)?;
            let outcome = Outcome { answer: None, changed: None, warnings };
            let mut receipt = Receipt { outcome, later: None, source, stored: Barrier::default() };
            match reply {
                Reply::Done => {}
                Reply::Changed(count) => receipt.outcome.changed = Some(count),
                Reply::Rows(answer) => receipt.outcome.answer = Some(answer),
                Reply::Later(ticket) => receipt.later = Some(driver.await_answer(ticket)),
            }
            Ok::<_, Failure>(receipt)
        })?;
        if writes {
            receipt.stored = self.journal.store().barrier();
        }
        Ok(receipt)
    }

    fn relation(&self, table: &str) -> Result<&Relation, Failure> {
        let catalog = self.engine.catalog();
        catalog.relation(table).ok_or_else(|| {
            Failure::Unknown(unknown("table, stream or query", table, catalog.relation_names()))
        })
    }

    pub fn rows(&mut self, table: &str) -> Result<Answer, Failure> {
        if let Some(why) = self.relation(table)?.absence() {
            return Err(Failure::Refused(why));
        }
        self.instant(|driver| driver.journal.refresh(&mut driver.engine, table));
        let answer = self.engine.rows(table).map_err(|why| Failure::Refused(why.to_string()))?;
        self.facilities.blobs.remember(&answer.rows);
        Ok(answer)
    }

    pub fn writable(&self, table: &str) -> Result<Arc<Schema>, Failure> {
        let relation = self.relation(table)?;
        let name = &relation.schema.name;
        if !relation.is_writable() {
            Err(Failure::ReadOnly(format!("`{name}` is not a table or a stream that takes rows")))
        } else if relation.is_fixed {
            Err(Failure::ReadOnly(format!(
                "`{name}` is filled by a rules file; end its INSERT with ON CONFLICT DO NOTHING \
                 to allow other writes"
            )))
        } else {
            Ok(relation.schema.clone())
        }
    }

    /// `schema` is the one that the rows were read by.
    pub fn insert(&mut self, schema: &Schema, readings: Vec<Reading>) -> Result<Barrier, Failure> {
        let table = schema.name.clone();
        if *self.writable(&table)? != *schema {
            return Err(Failure::Busy(format!("`{table}` was replaced meanwhile; try again")));
        }
        if let Some(why) = self.journal.store().failure() {
            return Err(Failure::CannotStore(why));
        }
        let written = self.instant(|driver| driver.admit(Input::Write { table, readings }));
        written.map_err(|why| Failure::Refused(why.to_string()))?;
        Ok(self.journal.store().barrier())
    }

    /// No instant comes between the present rows and the first change.
    pub fn watch(&mut self, table: &str) -> Result<Watcher, Failure> {
        let schema = self.relation(table)?.schema.clone();
        let present = self.rows(table)?.rows;
        self.subscribers.add_watcher(&mut self.engine, schema, present, self.clock.last())
    }
}
