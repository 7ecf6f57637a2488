//! Starts and ends the gateway's [`Recorder`]s.

use std::time::Duration;

use serde_json::Value as Tree;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior};

use super::driver::Driver;
use super::recorder::{MAX_WAITING, Recorder};
use super::{Failure, Handle};
use crate::catalog::system::SERVICES;

const MAX_RECORDERS: usize = 4;
/// How often a recording tells the time, so that its reader knows how far it is complete.
const BETWEEN_MARKS: Duration = Duration::from_secs(1);

/// The lines of a recording as they come.
pub struct Recording {
    lines: mpsc::Receiver<Tree>,
    marks: Interval,
    handle: Handle,
}

impl Recording {
    /// Waits for at least one line. There is none once the recording has been cut off.
    pub async fn next(&mut self) -> Vec<Tree> {
        let mut lines = Vec::new();
        loop {
            tokio::select! {
                _ = self.lines.recv_many(&mut lines, 512) => return lines,
                _ = self.marks.tick() => {
                    let mark = |driver: &mut Driver| driver.recorders.iter_mut().for_each(Recorder::mark);
                    _ = self.handle.tell(move |driver| driver.instant(mark)).await;
                }
            }
        }
    }
}

impl Handle {
    /// Starts with the present rows and services.
    pub async fn record(&self) -> Result<Recording, Failure> {
        let (sender, lines) = mpsc::channel(MAX_WAITING);
        self.ask(|driver| driver.start_recorder(sender)).await??;
        let mut marks = tokio::time::interval(BETWEEN_MARKS);
        marks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Recording { lines, marks, handle: self.clone() })
    }
}

impl Driver {
    fn start_recorder(&mut self, lines: mpsc::Sender<Tree>) -> Result<(), Failure> {
        self.instant(|_| ());
        if self.recorders.len() >= MAX_RECORDERS {
            return Err(Failure::Busy(format!("there are {MAX_RECORDERS} recordings already")));
        }
        // A replay has only what the rules files define, and fills their fixed tables itself.
        let catalog = self.engine.catalog();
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
        schemas.iter().for_each(|schema| _ = self.engine.watch(&schema.name));
        self.recorders.push(recorder);
        Ok(())
    }
}
