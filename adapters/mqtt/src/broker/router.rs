//! The one task that takes every packet in turn, hands messages to the gateway's sources, and
//! acknowledges them once they are stored.
//!
//! A message may run an instant for each of several sources, enter queues, and leave a receipt. All
//! that must be in one commit, or a crash could lose it or count it twice. So commits are held back
//! from the first such message of a batch until the engine has run the last.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rumqttc_v5::{DisconnectReasonCode, Packet, PubAck, PubAckReason, PubRec, PubRecReason};
use rumqttc_v5::{Publish, QoS};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use transom_sdk::{Error, excerpt};

use super::hub::{CommitHold, Event, Hub};
use super::link::{Identity, Link};
use super::message::Now;
use crate::client::{Arrival, Kind, Listener, Listeners, STARTUP_DEBOUNCE, checksum, topic};
use crate::topic::check_name;
use crate::{LARGEST_PACKET, LARGEST_PAYLOAD};

/// How many packets are taken at once. A commit may wait for that many instants.
const BATCH: usize = 128;
const STORE_RETRY: Duration = Duration::from_secs(1);

/// Runs until the engine fails.
pub async fn run(hub: Arc<Hub>, events: mpsc::UnboundedReceiver<Event>) {
    let (unstored, groups) = mpsc::unbounded_channel();
    let router = Router {
        hub: hub.clone(),
        listeners: hub.listeners.subscribe(),
        known: HashMap::new(),
        recipients: Vec::new(),
        hold: None,
        group: Group::default(),
        unstored,
    };
    tokio::select! {
        // Acknowledgements go first, since a flood has the router use up the task's turn.
        biased;
        () = acknowledge(&hub, groups) => {}
        Err(why) = router.run(events) => tracing::error!("the MQTT broker has stopped: {why}"),
    }
}

/// The acknowledgements of one batch.
#[derive(Default)]
struct Group {
    acks: Vec<(Arc<Link>, Packet, OwnedSemaphorePermit)>,
    /// Sources that were replaced as they took a message, which may then reach the engine late.
    replaced: Vec<Arc<Listener>>,
}

/// Whatever gathers while the disk takes one commit waits for the next.
async fn acknowledge(hub: &Hub, mut unstored: mpsc::UnboundedReceiver<Group>) {
    let mut groups = Vec::new();
    while unstored.recv_many(&mut groups, usize::MAX).await > 0 {
        for listener in groups.iter().flat_map(|group| &group.replaced).collect::<Vec<_>>() {
            _ = listener.recipient.stored().await;
        }
        while hub.storage.stored().await.is_err() {
            sleep(STORE_RETRY).await;
        }
        for (link, ack, _window) in groups.drain(..).flat_map(|group| group.acks) {
            link.send_owed_ack(&ack);
        }
    }
}

struct Router {
    hub: Arc<Hub>,
    listeners: watch::Receiver<Listeners>,
    /// The listeners that have had their retained messages, by their address. Those that end with
    /// the gateway stay, since its next start will want their messages.
    known: HashMap<usize, Arc<Listener>>,
    /// Those of the message in hand.
    recipients: Vec<Arc<Listener>>,
    hold: Option<CommitHold>,
    group: Group,
    unstored: mpsc::UnboundedSender<Group>,
}

/// What became of a message.
#[derive(PartialEq)]
enum Outcome {
    /// Nothing of it needs the disk.
    Passed,
    /// It is safe after the next commit.
    Unstored,
    Refused,
    /// A source wants it, but the gateway is stopping. Its publisher keeps it for the next start.
    Left,
}

impl Router {
    async fn run(
        mut self,
        mut events: mpsc::UnboundedReceiver<Event>,
    ) -> Result<Infallible, Error> {
        // A message that came before its source would be acknowledged and lost.
        while let Ok(Ok(())) = timeout(STARTUP_DEBOUNCE, self.listeners.changed()).await {}
        self.listeners.mark_changed();
        let mut batch = Vec::new();
        loop {
            let deadline = self.hub.state.lock().deadline().filter(|_| !self.is_stopping());
            let timer = async {
                match deadline {
                    Some(deadline) => sleep_until(deadline).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                Ok(()) = self.listeners.changed() => self.update_listeners().await?,
                () = timer => self.run_timers(Instant::now()).await?,
                _ = events.recv_many(&mut batch, BATCH) => {}
            }
            for event in batch.drain(..) {
                self.handle(event).await?;
            }
            self.release_commits().await?;
            if !self.group.acks.is_empty() {
                _ = self.unstored.send(std::mem::take(&mut self.group));
            }
        }
    }

    fn is_stopping(&self) -> bool {
        self.hub.is_stopping.load(Relaxed)
    }

    /// Gives each new listener its retained messages, and tells it that it is listening.
    async fn update_listeners(&mut self) -> Result<(), Error> {
        let all: Vec<_> = self.listeners.borrow_and_update().all().cloned().collect();
        let mut old = std::mem::take(&mut self.known);
        for listener in all {
            let address = Arc::as_ptr(&listener).addr();
            if old.remove(&address).is_none() {
                if listener.takes_retained() {
                    self.replay(&listener).await;
                }
                listener.recipient.subscribed(Ok(()));
            }
            self.known.insert(address, listener);
        }
        if self.is_stopping() {
            self.known.extend(old);
        } else if !old.is_empty() {
            // Sources also end with an engine that has failed, and then nothing may be acknowledged.
            self.hub.storage.applied().await?;
        }
        Ok(())
    }

    /// No message can have been published unheard, since the broker is down when the gateway is.
    async fn replay(&self, listener: &Listener) {
        let retained = self.hub.state.lock().retained(&listener.filter, Now::read());
        for message in retained {
            let (topic, publish, kind) = (message.topic(), &message.publish, Kind::Replay);
            if !self.is_stopping() {
                let checksum = checksum(publish);
                let arrival = Arrival { kind, checksum, is_queued: true, ..Arrival::default() };
                listener.deliver(topic, publish, arrival).await;
            }
        }
    }

    /// While the gateway stops, a will stays stored for its next start.
    async fn run_timers(&mut self, now: Instant) -> Result<(), Error> {
        if self.is_stopping() {
            return Ok(());
        }
        let ((wills, report), _) = self.hub.change(|it| (it.expire(now), it.take_report(now)));
        for will in wills {
            self.publish(None, &will.publish).await?;
        }
        if let Some(report) = report {
            self.hub.storage.report(report).await;
        }
        Ok(())
    }

    async fn handle(&mut self, event: Event) -> Result<(), Error> {
        let now = Now::read();
        match event {
            Event::Packet(link, Packet::Publish(message), window) => {
                return self.receive(link, message, window).await;
            }
            Event::Packet(link, packet, _) => {
                let may_end_connection =
                    matches!(packet, Packet::Connect(..) | Packet::Disconnect(_));
                self.hub.change(|state| state.handle(&link, packet, now));
                if !may_end_connection {
                    return Ok(());
                }
            }
            Event::Closed(link) => _ = self.hub.change(|state| state.disconnect(&link, now)),
            Event::Flush(done) => {
                self.release_commits().await?;
                _ = done.send(());
            }
        }
        // A will must come before whatever its client says on a new connection.
        self.run_timers(now.instant).await
    }

    async fn receive(
        &mut self,
        link: Arc<Link>,
        message: Publish,
        window: OwnedSemaphorePermit,
    ) -> Result<(), Error> {
        if let Some(reason) = violation(&message) {
            link.close(Some(reason));
            return Ok(());
        }
        // It cannot be acknowledged, and may have been sent again on a newer connection already.
        if message.qos != QoS::AtMostOnce && link.is_closed() {
            return Ok(());
        }
        let outcome = self.publish(Some(&link), &message).await?;
        let Some(ack) = ack(&message, &outcome) else { return Ok(()) };
        if outcome == Outcome::Unstored || link.owes_acks() {
            link.owe_ack();
            self.group.acks.push((link, ack, window));
        } else {
            link.send(&ack);
        }
        Ok(())
    }

    /// A will comes from no link.
    async fn publish(
        &mut self,
        from: Option<&Arc<Link>>,
        message: &Publish,
    ) -> Result<Outcome, Error> {
        let topic = topic(message);
        // The decoder has cut one that is larger than a packet may be.
        if message.payload.len() > LARGEST_PAYLOAD || message.size() > LARGEST_PACKET {
            self.refuse(topic, "it is larger than 16 MiB");
            return Ok(Outcome::Refused);
        }
        let needs_storing =
            |it: &Arc<Listener>| message.qos != QoS::AtMostOnce && it.qos != QoS::AtMostOnce;
        let mut recipients = std::mem::take(&mut self.recipients);
        recipients.extend(self.listeners.borrow().of(topic).cloned());
        let is_for_engine = recipients.iter().any(needs_storing);
        if self.is_stopping() {
            let is_wanted = |it: &Arc<Listener>| needs_storing(it) && it.filter.matches(topic);
            if is_for_engine || self.known.values().any(is_wanted) {
                return Ok(Outcome::Left);
            }
            recipients.clear();
        } else if is_for_engine {
            self.hold_commits().await;
        }

        let now = Now::read();
        let (is_new, has_changes) = self.hub.change(|state| {
            let is_new = from.is_none_or(|link| state.admit(link, message, now));
            if is_new {
                state.route(from.map(|link| &link.peer.id), message, now);
            }
            is_new
        });
        if !is_new {
            recipients.clear();
        }
        recipients.sort_by_key(|listener| listener.qos == QoS::AtMostOnce);
        for listener in recipients.drain(..) {
            // One that asks for no more than QoS 0, as a bridge does, may itself wait for a commit.
            if listener.qos == QoS::AtMostOnce {
                self.release_commits().await?;
            }
            let checksum = if listener.takes_retained() { checksum(message) } else { 0 };
            let arrival = Arrival { checksum, ..Arrival::default() };
            listener.deliver(topic, message, arrival).await;
            if needs_storing(&listener) && self.has_left(&listener) {
                self.group.replaced.push(listener);
            }
        }
        self.recipients = recipients;

        // What a sink or an action does with the answer is stored no sooner than these changes.
        let is_own = from.is_some_and(|link| link.peer.identity == Identity::Gateway);
        // A retained message that is the same as the last changes nothing, but that may be unstored.
        let is_for_store = !is_own && (has_changes || message.retain || !is_new);
        Ok(if is_for_engine || is_for_store { Outcome::Unstored } else { Outcome::Passed })
    }

    fn has_left(&self, listener: &Arc<Listener>) -> bool {
        let listeners = self.listeners.borrow();
        listeners.has_changed() && !listeners.contains(listener)
    }

    /// The sources that want the message report its loss, or else the broker does.
    fn refuse(&self, topic: &str, why: &str) {
        let listeners = self.listeners.borrow();
        listeners.of(topic).for_each(|listener| listener.recipient.dropped(topic, why));
        if listeners.of(topic).next().is_none() {
            let cause = format!("dropped a message on {}: {why}", excerpt(topic));
            self.hub.state.lock().note_loss(cause);
        }
    }

    async fn hold_commits(&mut self) {
        if self.hold.is_none() {
            self.hold = Some(self.hub.storage.hold_commits().await);
            self.hub.is_ahead_of_engine.store(true, Relaxed);
        }
    }

    async fn release_commits(&mut self) -> Result<(), Error> {
        if let Some(_hold) = self.hold.take() {
            self.hub.storage.applied().await?;
            self.hub.is_ahead_of_engine.store(false, Relaxed);
        }
        Ok(())
    }
}

/// Why a client that sends this is disconnected.
fn violation(message: &Publish) -> Option<DisconnectReasonCode> {
    let properties = message.properties.as_ref();
    if properties.is_some_and(|it| it.topic_alias.is_some()) {
        Some(DisconnectReasonCode::TopicAliasInvalid)
    } else if properties.is_some_and(|it| !it.subscription_identifiers.is_empty()) {
        Some(DisconnectReasonCode::ProtocolError)
    } else {
        check_name(topic(message)).err().map(|_| DisconnectReasonCode::TopicNameInvalid)
    }
}

/// MQTT 3.1.1 cannot say that a message is refused, and would send it for ever without an answer.
fn ack(message: &Publish, outcome: &Outcome) -> Option<Packet> {
    let (id, is_refused) = (message.pkid, *outcome == Outcome::Refused);
    match message.qos {
        _ if *outcome == Outcome::Left => None,
        QoS::AtMostOnce => None,
        QoS::AtLeastOnce => {
            let reason =
                if is_refused { PubAckReason::QuotaExceeded } else { PubAckReason::Success };
            Some(Packet::PubAck(PubAck { reason, ..PubAck::new(id, None) }))
        }
        QoS::ExactlyOnce => {
            let reason =
                if is_refused { PubRecReason::QuotaExceeded } else { PubRecReason::Success };
            Some(Packet::PubRec(PubRec { reason, ..PubRec::new(id, None) }))
        }
    }
}
