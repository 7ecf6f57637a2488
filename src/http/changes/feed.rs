//! One client's server-sent events. They are numbered and outlast its connection, so that it can
//! come back for those that it missed.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use transom_sdk::Change;

use super::{EVENT_STREAM, ending};
use crate::format::changes;
use crate::gateway::{Watcher, change_bytes};

/// How many of the changes that were sent can be sent again.
const REPLAY_CAPACITY: usize = 10_000;
const REPLAY_BYTES: usize = 8 << 20;
/// A chunk takes no more changes once it is this long.
const CHUNK_BYTES: usize = 64 << 10;
/// Proxies close an event stream that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub type Connection = mpsc::Sender<io::Result<Vec<u8>>>;

/// A client asks for the events after the one with this number.
pub struct Resume {
    pub after: u64,
    pub connection: Connection,
    pub is_possible: oneshot::Sender<bool>,
}

pub struct Feed {
    name: String,
    watcher: Watcher,
    /// The latest changes that were taken from the watcher.
    latest: VecDeque<Change>,
    latest_bytes: usize,
    /// How many changes were taken in all, which is the number of the last.
    taken: u64,
    /// The number of the last change that the present connection was given.
    sent: u64,
    has_ended: bool,
}

impl Feed {
    pub fn new(name: String, watcher: Watcher) -> Self {
        let latest = VecDeque::new();
        Self { name, watcher, latest, latest_bytes: 0, taken: 0, sent: 0, has_ended: false }
    }

    /// Goes back to just after the event `number`, if all since then are remembered.
    pub fn rewind(&mut self, number: u64) -> bool {
        let is_possible = (self.taken - self.latest.len() as u64..=self.taken).contains(&number);
        if is_possible {
            self.sent = number;
        }
        is_possible
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Sends events until the connection closes or the watcher ends. Safe to cancel.
    pub async fn send(&mut self, connection: &Connection) {
        while let Ok(permit) = connection.reserve().await {
            let chunk = tokio::select! {
                () = connection.closed() => return,
                chunk = timeout(KEEP_ALIVE, self.next_chunk()) => chunk,
            };
            permit.send(chunk.unwrap_or_else(|_| Ok(b":\n\n".into())));
            if self.has_ended() {
                return;
            }
        }
    }

    async fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        if self.sent == self.taken {
            match self.watcher.next().await {
                Ok(batch) => self.remember(batch),
                Err(end) => {
                    self.has_ended = true;
                    return Ok(ending(EVENT_STREAM, end));
                }
            }
        }
        let unsent = (self.taken - self.sent) as usize;
        let mut chunk = Vec::new();
        for change in self.latest.range(self.latest.len() - unsent..) {
            self.sent += 1;
            write!(chunk, "data: ")?;
            changes::write(&mut chunk, &self.watcher.schema, change)?;
            write!(chunk, "\nid: {}-{}\n\n", self.name, self.sent)?;
            if chunk.len() >= CHUNK_BYTES {
                break;
            }
        }
        Ok(chunk)
    }

    fn remember(&mut self, batch: Vec<Change>) {
        self.latest_bytes += batch.iter().map(change_bytes).sum::<usize>();
        while (self.latest.len() + batch.len() > REPLAY_CAPACITY
            || self.latest_bytes > REPLAY_BYTES)
            && let Some(oldest) = self.latest.pop_front()
        {
            self.latest_bytes -= change_bytes(&oldest);
        }
        self.taken += batch.len() as u64;
        self.latest.extend(batch);
    }
}
