//! An engine with what every test needs around it.

use transom_sdk::{Reading, Timestamp, Value, Zone};

use crate::ddl::saved::Checkpoint;
use crate::ddl::{Instance, Origin, Reply};
use crate::engine::{Input, Output, Row};
use crate::sql::{self, Diagnostic};
use crate::store::codec;

pub struct Rig {
    pub instance: Instance,
}

pub fn millis(millis: i64) -> Timestamp {
    Timestamp::from_nanos(millis * 1_000_000)
}

impl Rig {
    /// An engine in UTC that watches every query, with its first instant open at time 0.
    pub fn new() -> Self {
        let mut instance = Instance::new(Zone::UTC, millis(0), "test");
        instance.engine.watch_queries();
        instance.engine.begin(millis(0));
        Self { instance }
    }

    /// Carries out statements in the open instant, and gives the reply to the last.
    pub fn try_run(&mut self, statements: &str) -> Result<Reply, Diagnostic> {
        let mut reply = Reply::Done;
        for statement in sql::parse(statements)? {
            let prepared = self.instance.prepare(&statement, Origin::Request)?;
            reply = self.instance.execute(prepared)?;
        }
        Ok(reply)
    }

    pub fn run(&mut self, statements: &str) -> Reply {
        self.try_run(statements)
            .unwrap_or_else(|error| panic!("{}", error.render("test", statements, false)))
    }

    pub fn insert(&mut self, table: &str, row: &[Value]) {
        let readings = vec![Reading::Row(row.iter().cloned().map(Some).collect())];
        self.instance.engine.handle(Input::Write { table: table.into(), readings }).unwrap();
    }

    /// Closes the open instant and opens one at `now`. Gives all that came out on the way.
    pub fn move_to(&mut self, now: Timestamp) -> Vec<Output> {
        self.instance.engine.commit();
        self.instance.engine.begin(now);
        std::iter::from_fn(|| self.instance.engine.poll()).collect()
    }

    /// Closes the open instant, and gives a relation's rows.
    pub fn rows(&mut self, table: &str) -> Vec<Row> {
        self.instance.engine.commit();
        self.instance.engine.rows(table).unwrap().rows
    }

    /// Goes on with a copy of the engine that was saved and restored. Outputs must have been taken.
    pub fn save_and_restore(&mut self, watched: &[&str]) {
        let saved: Checkpoint = codec::decode(&codec::encode(&self.instance.save())).unwrap();
        let replanned = saved.replan(&Zone::UTC);
        let before =
            std::mem::replace(&mut self.instance, Instance::restore(saved, replanned, false));
        self.instance.copy_options(&before);
        self.instance.engine.watch_queries();
        watched
            .iter()
            .for_each(|name| assert!(self.instance.engine.watch(name), "no relation `{name}`"));
    }
}
