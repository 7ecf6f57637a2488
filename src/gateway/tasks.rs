//! Runs the engine's [tasks](Task) on other threads, and has requests wait for the queries that lag.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::timeout;
use transom_sdk::Text;

use super::driver::Driver;
use super::port::{Event, Report};
use super::{Failure, Handle, worker};
use crate::engine::{Input, Task};

/// The most work that one step does on the engine's thread, which takes a millisecond or two.
pub const MAX_INLINE_WORK: usize = 4096;
/// A request that has waited this long has the queries catch up on the engine's thread.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

impl Driver {
    pub(super) fn start_task(&self, query: Text, task: Task) {
        self.shared.status.is_lagging.send_replace(true);
        let (inbox, own) = (self.inbox.clone(), task.clone());
        tokio::spawn(async move {
            // With no thread to be had, the engine does the work when it is told to go on.
            _ = worker::spawn(move |_| own.run()).await;
            let event = Event::TaskDone(task);
            inbox.report(Report { from: query, lease: Weak::new(), event }).await;
        });
    }

    pub(super) fn end_task(&mut self, query: Text, task: &Task) {
        // A checkpoint or an edit may have gone on from it meanwhile.
        if task.is_awaited() {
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
    pub(super) fn is_lagging(&self) -> bool {
        *self.shared.status.is_lagging.borrow()
    }

    /// Waits for as long as queries lag and a request `must_wait` for them.
    pub(super) async fn await_catch_up(
        &self,
        must_wait: impl Fn(&Driver) -> bool + Send + Sync + 'static,
    ) -> Result<(), Failure> {
        let (must_wait, mut lag) = (Arc::new(must_wait), self.shared.status.is_lagging.subscribe());
        let wait = async {
            while *lag.borrow_and_update() {
                let must_wait = must_wait.clone();
                if !self.ask(move |driver| must_wait(driver)).await? {
                    break;
                }
                _ = lag.changed().await;
            }
            Ok(())
        };
        timeout(CATCH_UP_TIMEOUT, wait).await.unwrap_or(Ok(()))
    }
}
