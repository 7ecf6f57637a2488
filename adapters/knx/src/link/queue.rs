//! What waits to be sent, and the pace at which it goes.

use std::future::pending;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use transom_sdk::{CallError, Error};

use crate::telegram::Telegram;

/// Further senders wait their turn.
const CAPACITY: usize = 64;
/// A table's read brings an answer, and leaves as much room again for the building's own traffic.
const PAUSES_FOR_A_POLL: u32 = 4;

pub type Reply = oneshot::Sender<Result<(), CallError>>;

pub struct Request {
    pub telegram: Telegram,
    /// The time from this telegram to the next.
    pub pause: Duration,
    pub reply: Reply,
}

/// The statements' end of a [`Queue`].
pub struct Senders {
    pub calls: mpsc::Sender<Request>,
    /// The reads of tables, which wait for all calls.
    pub polls: mpsc::Sender<Request>,
    pub pings: mpsc::Sender<Reply>,
}

pub struct Queue {
    pub requests: Requests,
    pub pings: mpsc::Receiver<Reply>,
}

pub struct Requests {
    calls: mpsc::Receiver<Request>,
    polls: mpsc::Receiver<Request>,
    next_send: Instant,
    next_poll: Instant,
}

impl Queue {
    pub fn new() -> (Senders, Self) {
        let (calls, polls) = (mpsc::channel(CAPACITY), mpsc::channel(CAPACITY));
        let (pings, now) = (mpsc::channel(CAPACITY), Instant::now());
        let requests = Requests { calls: calls.1, polls: polls.1, next_send: now, next_poll: now };
        let senders = Senders { calls: calls.0, polls: polls.0, pings: pings.0 };
        (senders, Self { requests, pings: pings.1 })
    }

    /// Fails all that waits, so that no command goes out long after it was meant to.
    pub async fn refuse_all(&mut self, why: &Error) {
        loop {
            let reply = tokio::select! {
                Some(request) = self.requests.calls.recv() => request.reply,
                Some(request) = self.requests.polls.recv() => request.reply,
                Some(reply) = self.pings.recv() => reply,
                else => pending().await,
            };
            _ = reply.send(Err(CallError::Unreachable(why.clone())));
        }
    }
}

impl Requests {
    /// The next one that is still wanted, when it is due. It is safe to cancel.
    pub async fn next(&mut self) -> Request {
        sleep_until(self.next_send).await;
        loop {
            let poll = async {
                sleep_until(self.next_poll).await;
                self.polls.recv().await
            };
            let (request, is_poll) = tokio::select! {
                biased;
                Some(request) = self.calls.recv() => (request, false),
                Some(request) = poll => (request, true),
                else => pending().await,
            };
            if !request.reply.is_closed() {
                let now = Instant::now();
                self.next_send = now + request.pause;
                if is_poll {
                    self.next_poll = now + request.pause * PAUSES_FOR_A_POLL;
                }
                return request;
            }
        }
    }

    /// Lets nothing out for this long.
    pub fn hold(&mut self, time: Duration) {
        self.next_send = self.next_send.max(Instant::now() + time);
    }
}
