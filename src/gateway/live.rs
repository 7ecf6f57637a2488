//! What lasts only as long as its client: live queries and recordings.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior};

use super::driver::Driver;
use super::watchers::recorder::{Line, Recorder};
use super::{Failure, Handle, Watcher, random_hex};
use crate::catalog::LIVE;
use crate::catalog::system::SERVICES;
use crate::ddl::Origin;
use crate::sql::Span;
use crate::sql::ast::{
    Create, Definition, IfExists, Name, ObjectKind, QueryDef, Statement, StatementKind,
};

/// Drops its query when it is dropped.
pub struct Lease {
    name: String,
    handle: Handle,
    /// Whether the query may take an action, which starting it again could repeat.
    pub acts: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (name, handle) = (std::mem::take(&mut self.name), self.handle.clone());
        let end = move |driver: &mut Driver| _ = driver.request(&dropping(&name));
        tokio::spawn(async move { handle.tell(end).await });
    }
}

impl Handle {
    /// Runs a `SELECT` as a continuous query, and watches it from its first instant.
    pub async fn live(&self, select: Statement) -> Result<(Watcher, Lease), Failure> {
        let StatementKind::Select(query) = select.kind else {
            return Err(Failure::Refused("only a SELECT can be followed live".into()));
        };
        let serial = random_hex::<4>().map_err(|why| Failure::Busy(why.to_string()))?;
        let mut lease = Lease { name: format!("{LIVE}{serial}"), handle: self.clone(), acts: true };
        let name = Name { text: lease.name.as_str().into(), span: select.span };
        let query = QueryDef { schedule: None, keep: None, options: Vec::new(), query: *query };
        let definition = Definition::Query(query);
        let create = Create {
            if_exists: IfExists::Fail,
            name: name.clone(),
            renamed_from: None,
            definition,
        };
        let create = Statement { kind: StatementKind::Create(Box::new(create)), span: select.span };
        self.await_inputs_of(&create).await?;
        let started = self.ask(move |driver| {
            let acts = driver.instance.prepare(&create, Origin::Request)?.acts();
            driver.request(&create)?;
            Ok::<_, Failure>((driver.watch(&name.text)?, acts))
        });
        let (watcher, acts) = started.await??;
        lease.acts = acts;
        Ok((watcher, lease))
    }
}

impl Driver {
    /// Drops the live queries that an earlier run left behind, in the open instant, before they can act.
    pub(super) fn drop_live_queries(&mut self) {
        let live = self.instance.catalog().entries().filter(|entry| entry.is_live());
        for statement in live.map(|entry| dropping(&entry.name)).collect::<Vec<_>>() {
            _ = self.execute(&statement);
        }
    }
}

fn dropping(query: &str) -> Statement {
    let name = Name { text: query.into(), span: Span::default() };
    let kind = StatementKind::Drop { kind: ObjectKind::Query, if_exists: true, name };
    Statement { kind, span: Span::default() }
}

const MAX_RECORDERS: usize = 4;
/// How often a recording tells the time, so that its reader knows how far it is complete.
const MARK_INTERVAL: Duration = Duration::from_secs(1);

/// The lines of a recording as they come.
pub struct Recording {
    lines: mpsc::UnboundedReceiver<Line>,
    marks: Interval,
    handle: Handle,
}

impl Recording {
    /// Waits for at least one line. There is none once the recording has been cut off.
    pub async fn next(&mut self) -> String {
        let mut lines = Vec::new();
        loop {
            tokio::select! {
                _ = self.lines.recv_many(&mut lines, 512) => {
                    return lines.iter().map(|line| line.text.as_str()).collect();
                }
                _ = self.marks.tick() => {
                    let mark = |driver: &mut Driver| driver.recorders.iter_mut().for_each(Recorder::mark);
                    _ = self.handle.tell(move |driver| driver.instant(mark)).await;
                }
            }
        }
    }
}

impl Handle {
    /// Starts a recording, with the present rows and services.
    pub async fn record(&self) -> Result<Recording, Failure> {
        let (sender, lines) = mpsc::unbounded_channel();
        self.ask(|driver| driver.start_recorder(sender)).await??;
        let mut marks = tokio::time::interval(MARK_INTERVAL);
        marks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Recording { lines, marks, handle: self.clone() })
    }
}

impl Driver {
    fn start_recorder(&mut self, lines: mpsc::UnboundedSender<Line>) -> Result<(), Failure> {
        self.instant(|_| ());
        if self.recorders.len() >= MAX_RECORDERS {
            return Err(Failure::Busy(format!("there are {MAX_RECORDERS} recordings already")));
        }
        // A replay has only what the rules files define, and fills their fixed tables itself.
        let catalog = self.instance.catalog();
        let defined = catalog
            .entries()
            .filter(|entry| entry.is_from_file)
            .filter_map(|entry| entry.relation());
        let inputs = defined.filter(|relation| relation.is_writable() && !relation.is_fixed);
        let schemas: Vec<_> =
            inputs.chain(catalog.relation(SERVICES)).map(|it| it.schema.clone()).collect();

        let names = schemas.iter().map(|schema| schema.name.clone()).collect();
        let mut recorder = Recorder::new(lines, names, self.clock.last());
        recorder.mark();
        for schema in &schemas {
            if !schema.is_stream {
                let rows = self.rows(&schema.name)?.rows.into_iter().map(|row| (row, 1));
                recorder.start_table(schema, &rows.collect::<Vec<_>>());
            }
        }
        schemas.iter().for_each(|schema| _ = self.instance.engine.watch(&schema.name));
        self.recorders.push(recorder);
        Ok(())
    }
}
