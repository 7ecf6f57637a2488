//! The task that owns a connection's socket, from one link to the next.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rumqttc_v5::{Packet, PubAckReason, PubRecReason, SubAck, UnsubAck};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use transom_sdk::{Backoff, Error};

use super::State;
use super::connect::{Connector, Link, Persistence, disconnect_packet};
use super::inbox::Inbox;
use super::listener::Listeners;
use super::outbox::{Outbox, PublishResult, refusal};
use super::subscriptions::{Requests, Subscriptions};
use super::wire::Decoder;

/// How long the last messages get once nobody uses the connection.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A link of sources that has been quiet for this long is pinged. With no answer in the second
/// time it has stalled, and what it then brings is no longer fresh.
const QUIET_TIME: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Sources that start together are all listening once none has joined for this long.
pub const STARTUP_DEBOUNCE: Duration = Duration::from_millis(25);

pub struct Session {
    pub connector: Connector,
    pub persistence: Persistence,
    /// Whether the broker may hold messages for sources that have since been dropped.
    pub is_stale: bool,
    pub state: watch::Sender<State>,
    pub listeners: watch::Receiver<Listeners>,
    pub subscriptions: Subscriptions,
    /// Only this task uses it, from the several things that it waits for at once.
    pub inbox: Mutex<Inbox>,
    pub last_read: Arc<Mutex<Instant>>,
    pub outbox: Arc<Outbox>,
}

enum End {
    /// The broker ended the link.
    Disconnected(Error),
    TimedOut,
    Unused,
}

impl Session {
    pub async fn run(mut self) {
        if self.persistence != Persistence::None {
            while let Ok(Ok(())) = timeout(STARTUP_DEBOUNCE, self.listeners.changed()).await {}
        }
        let mut backoff = Backoff::default();
        let mut is_retry = false;
        loop {
            let Self { connector, inbox, outbox, is_stale, persistence, state, .. } = &mut self;
            let attempt = async {
                if std::mem::replace(&mut is_retry, true) {
                    backoff.wait().await;
                }
                if *is_stale {
                    connector.clear_session().await?;
                    *is_stale = false;
                }
                connector.connect(*persistence).await
            };
            let deliver = poll_fn(|context| {
                inbox.get_mut().advance(outbox, context);
                Poll::<Infallible>::Pending
            });
            let link = tokio::select! {
                link = attempt => link,
                never = deliver => match never {},
                () = state.closed() => return,
            };
            let problem = match link {
                Ok(link) => self.run_link(link).await,
                Err(why) => Some(why),
            };
            let Some(problem) = problem else { return };
            // Sources report each change, so an outage is told once and not at every attempt.
            self.state.send_if_modified(|state| {
                let has_changed = !matches!(state, State::Down(known) if *known == problem);
                *state = State::Down(problem);
                has_changed
            });
        }
    }

    /// Says why the link was lost, unless it was closed because nobody uses it.
    async fn run_link(&mut self, link: Link) -> Option<Error> {
        let Link { socket, decoder, limits, is_resumed } = link;
        let Self { inbox, outbox, state, subscriptions, last_read, .. } = self;
        let label = self.connector.endpoint.label();
        tracing::info!(version = ?limits.version, is_resumed, "connected to {label}");
        self.listeners.borrow().all().for_each(|listener| listener.forget_topics());
        let is_kept = self.persistence != Persistence::None;
        let has_ids = limits.has_subscription_ids;
        inbox.get_mut().open(is_resumed, is_kept, has_ids);
        outbox.open(limits);
        state.send_replace(State::Up);

        let (reader, writer) = tokio::io::split(socket);
        let is_alive = AtomicBool::new(true);
        let requests = Requests { inbox, outbox, is_kept, has_ids };
        let maintain = async {
            let mut is_resumed = is_resumed;
            loop {
                tokio::select! {
                    biased;
                    never = subscriptions.maintain(requests, is_resumed) => break never,
                    () = stall(inbox, outbox, last_read), if is_kept => is_resumed = true,
                }
                // The link is kept, and the sources catch up on it as on a new one.
                inbox.lock().fall_behind();
                state.send_replace(State::Down(Error::new(format!("{label} does not answer"))));
                let mut answers = inbox.lock().ping(outbox);
                _ = answers.changed().await;
                state.send_replace(State::Up);
            }
        };
        // In a set, these are polled only when they are woken, and not for each message.
        let mut upkeep = FuturesUnordered::from_iter([async {
            tokio::select! {
                biased;
                never = maintain => match never {},
                () = keep_alive(limits.keep_alive, inbox, outbox, &is_alive) => End::TimedOut,
                () = close_when_unused(state, outbox) => End::Unused,
            }
        }]);
        let end = tokio::select! {
            biased;
            why = write(writer, outbox) => End::Disconnected(why),
            Some(end) = upkeep.next() => end,
            // Last, since a flood has it use up the task's turn, and pings must still go out.
            why = read(reader, decoder, inbox, outbox, &is_alive, last_read) => End::Disconnected(why),
        };
        drop(upkeep);
        inbox.get_mut().close();
        outbox.close(matches!(end, End::Disconnected(_)));
        match end {
            End::Unused => None,
            _ if state.is_closed() => None,
            End::Disconnected(why) => Some(Error::new(format!("lost {label}: {why}"))),
            End::TimedOut => Some(Error::new(format!("lost {label}: it fell silent"))),
        }
    }
}

async fn read(
    mut socket: impl AsyncRead + Unpin,
    mut decoder: Decoder,
    inbox: &Mutex<Inbox>,
    outbox: &Outbox,
    is_alive: &AtomicBool,
    last_read: &Mutex<Instant>,
) -> Error {
    let reading = poll_fn(|context| -> Poll<Result<Infallible, Error>> {
        let inbox = &mut *inbox.lock();
        loop {
            while let Some(packet) = decoder.next_packet()? {
                handle(packet, inbox, outbox)?;
            }
            inbox.advance(outbox, context);
            if inbox.is_full() {
                // The broker is silent only because we do not read.
                is_alive.store(true, Ordering::Relaxed);
                return Poll::Pending;
            }
            decoder.reserve();
            let read = ready!(pin!(socket.read_buf(&mut decoder.bytes)).poll(context));
            if read.map_err(Error::new)? == 0 {
                return Poll::Ready(Err(Error::new("it hung up")));
            }
            is_alive.store(true, Ordering::Relaxed);
            *last_read.lock() = Instant::now();
        }
    });
    let Err(why) = reading.await;
    why
}

fn handle(packet: Packet, inbox: &mut Inbox, outbox: &Outbox) -> Result<(), Error> {
    match packet {
        Packet::Publish(message) => inbox.accept(message),
        Packet::PubRel(release) => inbox.release(release.pkid, outbox),
        Packet::PubAck(ack) => outbox.complete(ack.pkid, |message| match ack.reason {
            PubAckReason::Success => PublishResult::Accepted,
            PubAckReason::NoMatchingSubscribers => PublishResult::NoSubscribers,
            other => refusal(message, format_args!("{other:?}")),
        }),
        Packet::PubRec(ack) => match ack.reason {
            PubRecReason::Success | PubRecReason::NoMatchingSubscribers => {
                outbox.received(ack.pkid)
            }
            other => {
                outbox.complete(ack.pkid, |message| refusal(message, format_args!("{other:?}")))
            }
        },
        Packet::PubComp(ack) => outbox.complete(ack.pkid, |_| PublishResult::Accepted),
        Packet::SubAck(SubAck { pkid, .. }) | Packet::UnsubAck(UnsubAck { pkid, .. }) => {
            inbox.classifier.subscriptions_changed();
            outbox.answered(pkid, packet);
        }
        Packet::PingResp => inbox.ping_answered(),
        Packet::Disconnect(notice) => {
            return Err(Error::new(format!("it hung up ({:?})", notice.reason_code)));
        }
        other => return Err(Error::new(format!("it sent {:?} out of turn", other.packet_type()))),
    }
    Ok(())
}

async fn write(mut socket: impl AsyncWrite + Unpin, outbox: &Outbox) -> Error {
    const LARGEST_KEPT: usize = 1 << 20;
    let mut buffer = BytesMut::new();
    loop {
        outbox.take(&mut buffer).await;
        let written = async { socket.write_all(&buffer).await.and(socket.flush().await) };
        if let Err(why) = written.await {
            return Error::new(why);
        }
        buffer.clear();
        if buffer.capacity() > LARGEST_KEPT {
            buffer = BytesMut::new();
        }
    }
}

/// Ends when a whole period has passed with nothing received, not even the answer to a ping.
async fn keep_alive(
    period: Duration,
    inbox: &Mutex<Inbox>,
    outbox: &Outbox,
    is_alive: &AtomicBool,
) {
    sleep(period).await;
    while is_alive.swap(false, Ordering::Relaxed) {
        inbox.lock().ping(outbox);
        sleep(period).await;
    }
}

/// Ends when a quiet link has left a ping unanswered.
async fn stall(inbox: &Mutex<Inbox>, outbox: &Outbox, last_read: &Mutex<Instant>) {
    // With a full inbox the socket is not read.
    let is_silent = |since: Instant| *last_read.lock() == since && !inbox.lock().is_full();
    loop {
        let since = *last_read.lock();
        sleep(QUIET_TIME).await;
        if is_silent(since) {
            inbox.lock().ping(outbox);
            sleep(STALL_TIMEOUT).await;
            // If this thread was held up, the answer may be there unread.
            yield_now().await;
            if is_silent(since) {
                return;
            }
        }
    }
}

/// Sends DISCONNECT once nobody uses the connection, and leaves the broker time to hang up.
async fn close_when_unused(state: &watch::Sender<State>, outbox: &Outbox) {
    state.closed().await;
    _ = timeout(CLOSE_TIMEOUT, outbox.flushed()).await;
    outbox.send(&disconnect_packet());
    sleep(CLOSE_TIMEOUT).await;
}
