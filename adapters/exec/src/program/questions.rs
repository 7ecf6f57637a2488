//! The calls and pings that a program has yet to answer.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value as Tree};
use tokio::sync::{mpsc, oneshot};
use transom_sdk::{CallError, Error, excerpt};

use super::line::{self, Answer};

pub struct Questions {
    orders: mpsc::Sender<Tree>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    open: HashMap<u64, oneshot::Sender<Answer>>,
    is_closed: bool,
}

impl Questions {
    pub fn new(orders: mpsc::Sender<Tree>) -> Self {
        Self { orders, state: Mutex::default() }
    }

    /// Sends the line that `question` makes of a fresh id, and gives the rows of its answer.
    pub async fn ask(
        &self,
        question: impl FnOnce(u64) -> Tree,
    ) -> Result<Option<Vec<Map<String, Tree>>>, CallError> {
        let not_running = || CallError::Unreachable(Error::new("the program is not running"));
        let room = self.orders.reserve().await.map_err(|_| not_running())?;
        let (open, answered) = self.open().ok_or_else(not_running)?;
        room.send(question(open.id));
        let answer =
            answered.await.map_err(|_| CallError::Lost(Error::new("the program ended")))?;
        match answer.error.map(|why| Error::new(excerpt(why))) {
            None => Ok(answer.rows),
            Some(why) if answer.unknown => Err(CallError::Unclear(why)),
            Some(why) => Err(CallError::Refused(why)),
        }
    }

    /// An answer that nothing waits for any more is let go.
    pub fn settle(&self, answer: Answer) {
        if let Some(asker) = self.state().open.remove(&answer.id) {
            _ = asker.send(answer);
        }
    }

    /// The program has ended, and will answer nothing more.
    pub fn close(&self) {
        *self.state() = State { is_closed: true, ..State::default() };
    }

    fn open(&self) -> Option<(Open<'_>, oneshot::Receiver<Answer>)> {
        let mut state = Some(self.state()).filter(|state| !state.is_closed)?;
        let (id, (asker, answered)) = (state.last_id + 1, oneshot::channel());
        state.last_id = id;
        state.open.insert(id, asker);
        Some((Open { id, questions: self }, answered))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// A question that is cancelled if it is dropped unanswered.
struct Open<'a> {
    id: u64,
    questions: &'a Questions,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if self.questions.state().open.remove(&self.id).is_some() {
            _ = self.questions.orders.try_send(line::cancel(self.id));
        }
    }
}
