//! An engine with what every test needs around it.

use transom_sdk::{Reading, Timestamp, Value, Zone};

use crate::engine::{Engine, Input, Origin, Output, Reply, Row};
use crate::sql::{self, Diagnostic};

pub struct Rig {
    pub engine: Engine,
}

pub fn millis(millis: i64) -> Timestamp {
    Timestamp::from_nanos(millis * 1_000_000)
}

impl Rig {
    /// An engine in UTC that watches every query, with its first instant open at time 0.
    pub fn new() -> Self {
        let mut engine = Engine::new(Zone::UTC, millis(0), "test");
        engine.watch_queries();
        engine.begin(millis(0));
        Self { engine }
    }

    /// Carries out statements in the open instant, and gives the reply to the last.
    pub fn try_run(&mut self, statements: &str) -> Result<Reply, Diagnostic> {
        let mut reply = Reply::Done;
        for statement in sql::parse(statements)? {
            let prepared = self.engine.prepare(&statement, Origin::Request)?;
            reply = self.engine.execute(prepared)?;
        }
        Ok(reply)
    }

    pub fn run(&mut self, statements: &str) -> Reply {
        self.try_run(statements)
            .unwrap_or_else(|error| panic!("{}", error.render("test", statements, false)))
    }

    pub fn insert(&mut self, table: &str, row: &[Value]) {
        let readings = vec![Reading::Row(row.iter().cloned().map(Some).collect())];
        self.engine.handle(Input::Write { table: table.into(), readings }).unwrap();
    }

    /// Closes the open instant and opens one at `now`. Gives all that came out on the way.
    pub fn move_to(&mut self, now: Timestamp) -> Vec<Output> {
        self.engine.commit();
        self.engine.begin(now);
        std::iter::from_fn(|| self.engine.poll()).collect()
    }

    /// Closes the open instant, and gives a relation's rows.
    pub fn rows(&mut self, table: &str) -> Vec<Row> {
        self.engine.commit();
        self.engine.rows(table).unwrap().rows
    }

    /// Goes on with a copy of the engine that was saved and restored. Outputs must have been taken.
    pub fn save_and_restore(&mut self, watched: &[&str]) {
        let saved = postcard::to_stdvec(&self.engine).unwrap();
        let driving = std::mem::take(&mut self.engine.driving);
        self.engine = postcard::from_bytes(&saved).unwrap();
        self.engine.driving = driving;
        watched.iter().for_each(|name| assert!(self.engine.watch(name), "no relation `{name}`"));
    }
}
