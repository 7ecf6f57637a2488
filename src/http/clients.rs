//! The open connections of a listener, and which of them is closed when room is needed.
//!
//! A connection is busy while the gateway works on its request. At all other times it waits for
//! its peer: for a request, for more of a body, or for an answer to be read. Only one that waits is
//! closed, so peers that do nothing hold neither the last slots nor much memory.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody};
use futures_util::stream::{self, StreamExt};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// How many connections may wait however many are busy, so that a new one has time to speak.
const MIN_WAITING: usize = 64;
/// The most bytes in all large answers that are not yet read. The latest is kept whatever its size.
const MAX_UNREAD_BYTES: usize = 128 << 20;
/// An answer is handed to the socket in pieces of this size, which shows whether it is being read.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Clients(Arc<Mutex<Registry>>);

struct Registry {
    open: HashMap<u64, Entry>,
    last_id: u64,
    limit: usize,
}

struct Entry {
    /// There is none while it is busy.
    waiting_since: Option<Instant>,
    /// The size of the large answer that is held for it.
    unread: usize,
    evicted: CancellationToken,
}

impl Clients {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Registry { open: HashMap::new(), last_id: 0, limit })))
    }

    /// Adds a connection. Also says whether another was closed to make room for it.
    pub fn add(&self, address: IpAddr) -> (Arc<Client>, bool) {
        let mut registry = self.0.lock();
        let is_full = registry.open.len() >= registry.limit
            && registry.open.len() - registry.count_busy() >= MIN_WAITING;
        let has_evicted = is_full && registry.evict(|_, _| true);
        registry.last_id += 1;
        let (id, evicted) = (registry.last_id, CancellationToken::new());
        let entry =
            Entry { waiting_since: Some(Instant::now()), unread: 0, evicted: evicted.clone() };
        registry.open.insert(id, entry);
        (Arc::new(Client { id, address, evicted, clients: self.clone() }), has_evicted)
    }

    /// Closes the connection that has waited longest, if any waits.
    pub fn evict(&self) {
        self.0.lock().evict(|_, _| true);
    }
}

impl Registry {
    fn count_busy(&self) -> usize {
        self.open.values().filter(|entry| entry.waiting_since.is_none()).count()
    }

    /// Closes the candidate that has waited longest, and says whether there was one.
    fn evict(&mut self, is_candidate: impl Fn(u64, &Entry) -> bool) -> bool {
        let candidates = self.open.iter().filter(|(id, entry)| is_candidate(**id, entry));
        let oldest = candidates.filter_map(|(id, entry)| Some((entry.waiting_since?, *id))).min();
        let entry = oldest.and_then(|(_, id)| self.open.remove(&id));
        entry.map(|entry| entry.evicted.cancel()).is_some()
    }

    fn set(&mut self, id: u64, waiting_since: Option<Instant>, unread: usize) {
        let Some(entry) = self.open.get_mut(&id) else { return };
        let has_grown = unread > entry.unread;
        (entry.waiting_since, entry.unread) = (waiting_since, unread);
        while has_grown
            && self.open.values().map(|entry| entry.unread).sum::<usize>() > MAX_UNREAD_BYTES
            && self.evict(|other, entry| other != id && entry.unread > 0)
        {}
    }
}

/// One connection. Each of its requests has it as an extension.
pub struct Client {
    id: u64,
    pub address: IpAddr,
    /// Says that the connection must be closed.
    pub evicted: CancellationToken,
    clients: Clients,
}

impl Client {
    /// Makes it busy with a new request, unless too many are busy or it has been evicted.
    pub fn begin_request(&self) -> bool {
        let mut registry = self.clients.0.lock();
        let has_room =
            registry.open.len() <= registry.limit || registry.count_busy() < registry.limit;
        if has_room {
            registry.set(self.id, None, 0);
        }
        has_room && !self.evicted.is_cancelled()
    }

    pub fn mark_busy(&self) {
        self.clients.0.lock().set(self.id, None, 0);
    }

    pub fn mark_waiting(&self) {
        self.hold_answer(0);
    }

    fn hold_answer(&self, bytes: usize) {
        self.clients.0.lock().set(self.id, Some(Instant::now()), bytes);
    }

    /// A request's body, during whose pauses the connection counts as waiting.
    pub fn track_request(self: Arc<Self>, body: Body) -> Body {
        let mut chunks = body.into_data_stream();
        Body::from_stream(stream::poll_fn(move |context| {
            let next = chunks.poll_next_unpin(context);
            if next.is_ready() {
                self.mark_busy()
            } else {
                self.mark_waiting()
            }
            next
        }))
    }

    /// An answer's body. The connection counts as waiting whenever it has bytes to take.
    pub fn track_answer(self: Arc<Self>, body: Body) -> Body {
        Body::new(Answer { body, rest: Bytes::new(), held: 0, client: self })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.clients.0.lock().open.remove(&self.id);
    }
}

struct Answer {
    body: Body,
    /// What is left of the latest frame, and that frame's size if it is large.
    rest: Bytes,
    held: usize,
    client: Arc<Client>,
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, rest, held, client } = self.get_mut();
        if rest.is_empty() {
            client.mark_busy();
            match ready!(Pin::new(body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) => *rest = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
            *held = if rest.len() > PIECE_BYTES { rest.len() } else { 0 };
        }
        client.hold_answer(*held);
        // A slice would keep the whole frame in memory for as long as the socket does not take it.
        let piece = Bytes::copy_from_slice(&rest.split_to(rest.len().min(PIECE_BYTES)));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.body.size_hint().exact();
        left.map_or_else(SizeHint::new, |left| SizeHint::with_exact(left + self.rest.len() as u64))
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.client.mark_waiting();
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn connect(clients: &Clients, count: usize) -> Vec<Arc<Client>> {
        (0..count).map(|_| clients.add(Ipv4Addr::LOCALHOST.into()).0).collect()
    }

    fn evicted(all: &[Arc<Client>]) -> Vec<usize> {
        (0..all.len()).filter(|&n| all[n].evicted.is_cancelled()).collect()
    }

    #[test]
    fn the_connection_that_has_waited_longest_makes_way_and_no_busy_one_does() {
        let clients = Clients::new(100);
        let all = connect(&clients, 100);
        assert!(all[0].begin_request() && all[2].begin_request());
        let _new = connect(&clients, 2);
        assert_eq!(evicted(&all), [1, 3]);
        assert!(!all[1].begin_request());
    }

    #[test]
    fn while_all_are_busy_new_connections_get_in_and_their_requests_do_not() {
        let clients = Clients::new(100);
        let mut busy = connect(&clients, 100);
        assert!(busy.iter().all(|client| client.begin_request()));
        let late = connect(&clients, MIN_WAITING + 1);
        assert_eq!((evicted(&busy), evicted(&late)), (vec![], vec![0]));
        assert!(!late[1].begin_request());
        busy.pop();
        assert!(late[1].begin_request());
    }

    #[tokio::test]
    async fn answers_that_nobody_reads_make_way_for_new_ones() {
        let (all, large) = (connect(&Clients::new(100), 4), vec![0; MAX_UNREAD_BYTES / 2]);
        let large = Bytes::from(large);
        let answer = |n: usize| all[n].clone().track_answer(large.clone().into());
        assert_eq!(answer(0).size_hint().exact(), Some(large.len() as u64));
        let mut answers = [1, 2, 3].map(|n| answer(n).into_data_stream());
        for reader in [0, 1, 0, 2] {
            assert_eq!(answers[reader].next().await.unwrap().unwrap().len(), PIECE_BYTES);
        }
        assert_eq!(evicted(&all), [2]);
    }
}
