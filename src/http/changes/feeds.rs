//! The feeds that a client can come back to.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::stream::{self, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use transom_sdk::Text;

use super::feed::{Connection, Feed, Resume};
use super::{Chunks, Start};
use crate::catalog::fold_case;
use crate::gateway::Handle;
use crate::http::problem::Problem;

/// How long a feed waits for its client to come back.
const LINGER: Duration = Duration::from_secs(120);
/// How many feeds may wait. They count as watchers, so the oldest makes way.
const MAX_LINGERING: usize = 64;

#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    /// Each feed's table and its channel. A feed ends when it is removed from here.
    by_name: HashMap<String, (Text, mpsc::Sender<Resume>)>,
    /// The names of the feeds with no connection, oldest first.
    lingering: VecDeque<String>,
}

impl Feeds {
    /// The events after `last_id`, or else all from the present rows on.
    pub async fn connect(
        &self,
        gateway: &Handle,
        (table, start): (String, &Start),
        last_id: Option<&str>,
    ) -> Result<Chunks, Problem> {
        let (connection, mut chunks) = mpsc::channel(1);
        let opening = match last_id {
            Some(id) if self.resume(&table, id, &connection).await == Some(true) => {
                format!("id: {id}\n\n")
            }
            Some(_) => {
                let name = self.start(gateway, (table, start), connection).await?;
                let reason =
                    "the changes since Last-Event-ID are not kept; the present rows follow";
                format!("event: reset\ndata: {}\nid: {name}-0\n\n", json!({ "reason": reason }))
            }
            // An id with no event lets a client resume even if nothing has happened yet.
            None => format!("id: {}-0\n\n", self.start(gateway, (table, start), connection).await?),
        };
        let events = stream::poll_fn(move |context| chunks.poll_recv(context));
        Ok(stream::iter([Ok(opening.into())]).chain(events).boxed())
    }

    async fn resume(&self, table: &str, id: &str, connection: &Connection) -> Option<bool> {
        let (name, after) = id.split_once('-')?;
        let (its_table, feed) = self.registry().by_name.get(name)?.clone();
        let after = after.parse().ok().filter(|_| its_table == fold_case(table))?;
        let (is_possible, answer) = oneshot::channel();
        feed.send(Resume { after, connection: connection.clone(), is_possible }).await.ok()?;
        answer.await.ok()
    }

    /// Returns the new feed's name, which no run of the gateway has used before.
    async fn start(
        &self,
        gateway: &Handle,
        (table, start): (String, &Start),
        connection: Connection,
    ) -> Result<String, Problem> {
        let random = getrandom::u64();
        let random = random.map_err(|why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why))?;
        let (name, key) = (format!("{random:016x}"), fold_case(&table));
        let feed = Feed::new(name.clone(), start.watch(gateway, table).await?);
        let (sender, resumes) = mpsc::channel(1);
        self.registry().by_name.insert(name.clone(), (key, sender));
        tokio::spawn(self.clone().run(name.clone(), feed, connection, resumes));
        Ok(name)
    }

    /// A client can be back before its old connection is known to be dead, and then takes over.
    async fn run(
        self,
        name: String,
        mut feed: Feed,
        mut connection: Connection,
        mut resumes: mpsc::Receiver<Resume>,
    ) {
        loop {
            let serve = async {
                feed.send(&connection).await;
                if !feed.has_ended() {
                    self.registry().linger(&name);
                    tokio::time::sleep(LINGER).await;
                }
            };
            let resume = tokio::select! {
                () = serve => None,
                resume = resumes.recv() => resume,
            };
            self.registry().lingering.retain(|other| *other != name);
            let Some(resume) = resume else { break };
            let is_possible = feed.rewind(resume.after);
            if is_possible {
                connection = resume.connection;
            }
            _ = resume.is_possible.send(is_possible);
        }
        self.registry().by_name.remove(&name);
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.0.lock()
    }
}

impl Registry {
    fn linger(&mut self, name: &str) {
        self.lingering.push_back(name.to_owned());
        if self.lingering.len() > MAX_LINGERING
            && let Some(oldest) = self.lingering.pop_front()
        {
            self.by_name.remove(&oldest);
        }
    }
}
