//! Runs the engine's [tasks](Task) on other threads, and has requests wait for the queries that lag.

use std::sync::Weak;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use transom_sdk::Text;

use super::driver::Driver;
use super::port::{Event, Report};
use super::{Failure, Handle, worker};
use crate::ddl::Origin;
use crate::engine::{Input, Task};
use crate::sql::ast::Statement;

/// The most work that one step does on the engine's thread, which takes a millisecond or two.
pub const MAX_INLINE_WORK: usize = 4096;
/// How long a request waits for a query that lags.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

impl Driver {
    pub(super) fn start_task(&self, query: Text, task: Task) {
        self.shared.status.is_lagging.send_replace(true);
        let (inbox, own) = (self.inbox.clone(), task.clone());
        tokio::spawn(async move {
            // With no thread to be had, the engine does the work when it is told to go on.
            let began = Instant::now();
            _ = worker::spawn(move |_| own.run()).await;
            let event = Event::TaskDone(task, began.elapsed());
            inbox.report(Report { from: query, lease: Weak::new(), event }).await;
        });
    }

    pub(super) fn end_task(&mut self, query: Text, task: &Task, took: Duration) {
        if self.instance.engine.awaits(&query, task) {
            self.journal.count_work(took);
            self.feed("gateway", [Input::TaskDone { query: Some(query) }]);
        }
        self.shared.status.is_lagging.send_replace(self.instance.engine.is_lagging());
    }

    /// Has every query catch up at once, in the open instant.
    pub(super) fn settle(&mut self) {
        if self.instance.engine.is_lagging() {
            _ = self.admit(Input::TaskDone { query: None });
        }
    }
}

impl Handle {
    /// Waits until these relations, or with none all queries, have the results that are due now.
    pub(super) async fn await_catch_up(&self, relations: Option<Vec<Text>>) -> Result<(), Failure> {
        let mut lag = self.shared.status.is_lagging.subscribe();
        let wait = async {
            let mut asked = None;
            while *lag.borrow_and_update() {
                let relations = relations.clone();
                let behind = self.ask(move |Driver { instance, .. }| {
                    let (engine, time) = (&instance.engine, asked.unwrap_or(instance.engine.now()));
                    let lags = match relations {
                        Some(names) => names.iter().any(|name| engine.lags_behind(name, time)),
                        None => engine.any_lags_behind(time),
                    };
                    lags.then_some(time)
                });
                asked = behind.await?;
                if asked.is_none() {
                    break;
                }
                _ = lag.changed().await;
            }
            Ok(())
        };
        let busy = "a query that this reads is still working on earlier rows; try again later";
        timeout(CATCH_UP_TIMEOUT, wait).await.unwrap_or_else(|_| Err(Failure::Busy(busy.into())))
    }

    /// [`Self::await_catch_up`] for what a statement relies on.
    pub(super) async fn await_inputs_of(&self, statement: &Statement) -> Result<(), Failure> {
        if !*self.shared.status.is_lagging.borrow() {
            return Ok(());
        }
        let statement = statement.clone();
        let relations = self.ask(move |Driver { instance, .. }| {
            instance.prepare(&statement, Origin::Request).map(|it| it.relies_on())
        });
        self.await_catch_up(Some(relations.await??)).await
    }
}
