//! The broker's sessions, and what each packet does to them. It does no I/O, and reads no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rumqttc_v5::{ConnAck, ConnAckProperties, Connect, ConnectReturnCode, LastWill};
use rumqttc_v5::{DisconnectReasonCode, Packet, PubComp, PubRecReason, PubRel, Publish};
use rumqttc_v5::{PublishProperties, QoS, RetainForwardRule, SubAck, Subscribe, SubscribeFilter};
use rumqttc_v5::{SubscribeReasonCode, UnsubAck, UnsubAckReason, Unsubscribe};
use tokio::time::Instant;
use transom_sdk::excerpt;

use super::link::{Identity, Link};
use super::message::{ClientId, Delivery, Message, Now, Options};
use super::queue::Queue;
use super::receipts::Receipts;
use super::records::{Item, Key, Ledger, Record, RecordKey};
use super::topics::{Retained, Subscriptions};
use super::wills::{Wills, after};
use crate::LARGEST_PACKET;
use crate::client::{Version, topic};
use crate::topic::Filter;

/// How many bytes of messages may wait for one client, and for all together.
const MAX_QUEUE: usize = 32 << 20;
const MAX_QUEUES: usize = 128 << 20;
const MAX_RETAINED: usize = 64 << 20;
/// Beyond this many, the session of an absent client makes way for a new one.
const MAX_SESSIONS: usize = 50_000;
/// The expiry of a session that never ends, as MQTT 5 writes it.
const NEVER: u32 = u32::MAX;
/// Losses are reported together, at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub struct State {
    sessions: HashMap<ClientId, Session>,
    /// When the sessions of absent clients end.
    expiries: BTreeSet<(Instant, ClientId)>,
    subscriptions: Subscriptions,
    retained: Retained,
    wills: Wills,
    receipts: Receipts,
    ledger: Ledger,
    /// How many bytes of the queues may be on disk.
    disk_limit: usize,
    /// How many bytes the queues had, in memory and on disk, when they were last cut.
    after_last_cut: (usize, usize),
    next_message: u64,
    losses: Losses,
}

struct Session {
    link: Option<Arc<Link>>,
    /// How many seconds it outlasts its client.
    expiry: u32,
    deadline: Option<Instant>,
    filters: HashSet<Arc<str>>,
    queue: Queue,
    /// The ids of the client's own messages at QoS 2, until it sends PUBREL.
    unreleased: HashSet<u16>,
}

impl Session {
    fn new(client: &ClientId, expiry: u32, is_stored: bool) -> Self {
        let (link, deadline, filters, unreleased) = Default::default();
        let queue = Queue::new(is_stored.then(|| client.clone()));
        Self { link, expiry, deadline, filters, queue, unreleased }
    }

    fn is_stored(&self) -> bool {
        self.queue.is_stored()
    }

    /// Drops the oldest messages beyond `limit` bytes. A client that is there gets the newest.
    fn trim(&mut self, client: &str, limit: usize, ledger: &mut Ledger, losses: &mut Losses) {
        let dropped = self.queue.trim(limit, self.link.is_some().into(), ledger);
        losses.add(dropped, || {
            format!("dropped a message, since too much waits for the client `{}`", excerpt(client))
        });
    }
}

/// The session that `link` is the present connection of.
fn session_of<'a>(
    sessions: &'a mut HashMap<ClientId, Session>,
    link: &Arc<Link>,
) -> Option<&'a mut Session> {
    let session = sessions.get_mut(&link.peer.id)?;
    session.link.as_ref().is_some_and(|own| Arc::ptr_eq(own, link)).then_some(session)
}

impl State {
    /// Takes up from `records`. It will keep about `capacity` bytes of them at most.
    pub fn new(records: Vec<Record>, capacity: usize, now: Now) -> Self {
        let mut state = Self {
            sessions: HashMap::new(),
            expiries: BTreeSet::new(),
            subscriptions: Subscriptions::default(),
            retained: Retained::new(MAX_RETAINED.min(capacity / 2)),
            wills: Wills::default(),
            receipts: Receipts::default(),
            ledger: Ledger::default(),
            disk_limit: capacity / 2,
            after_last_cut: (0, 0),
            next_message: 0,
            losses: Losses { count: 0, last_cause: String::new(), next_report: now.instant },
        };
        let mut items: Vec<_> = records.into_iter().map(|record| record.0).collect();
        items.sort_by_key(|item| match item {
            Item::Session { .. } | Item::Message(_) => None,
            Item::Queued { position, .. } | Item::Receipts { first: position, .. } => {
                Some(*position)
            }
            _ => Some(0),
        });
        let mut messages = HashMap::new();
        for item in items {
            state.restore(item, &mut messages, now.instant);
        }
        state.ledger.take_changes();
        state
    }

    /// Does nothing for an item that belongs to one that is missing.
    fn restore(
        &mut self,
        item: Item,
        messages: &mut HashMap<u64, Arc<Message>>,
        now: Instant,
    ) -> Option<()> {
        if let Item::Retained(message) | Item::Message(message) = &item {
            self.next_message = self.next_message.max(message.number + 1);
        }
        match item {
            Item::Retained(message) => self.retained.restore(message),
            Item::Message(message) => _ = messages.insert(message.number, message),
            // Its client could not come back while the broker was down, so that time is not counted.
            Item::Session { client, expiry } => {
                self.sessions.insert(client.clone(), Session::new(&client, expiry, true));
                self.start_expiry(&client, now);
            }
            Item::Subscription { client, filter, options } => {
                let (session, parsed) = (self.sessions.get_mut(&client)?, filter.parse().ok()?);
                self.subscriptions.insert(&client, &filter, parsed, options);
                session.filters.insert(filter);
            }
            Item::Queued { client, position, message, delivery, is_received } => {
                let (queue, message) =
                    (&mut self.sessions.get_mut(&client)?.queue, messages.get(&message)?);
                queue.restore(position, message.clone(), delivery, is_received, &mut self.ledger);
            }
            Item::Unreleased { client, id } => {
                self.sessions.get_mut(&client)?.unreleased.insert(id);
            }
            Item::Will { client, message, grace } => {
                self.wills.restore(client, message, grace, now)
            }
            Item::Receipts { client, first, receipts } => {
                self.receipts.restore(client, first, receipts, now);
            }
        }
        Some(())
    }

    /// Whether anything that must be stored has changed since this was last asked.
    pub fn take_news(&mut self) -> bool {
        self.ledger.take_news()
    }

    pub fn take_changes(&mut self) -> Vec<(RecordKey, Option<Record>)> {
        self.receipts.save(&mut self.ledger);
        self.ledger.take_changes()
    }

    /// Takes any packet but PUBLISH.
    pub fn handle(&mut self, link: &Arc<Link>, packet: Packet, now: Now) {
        if let Packet::Connect(connect, will, _) = packet {
            return self.connect(link, connect, will, now);
        }
        let Some(session) = session_of(&mut self.sessions, link) else { return };
        let (client, ledger) = (&link.peer.id, &mut self.ledger);
        match packet {
            Packet::PubAck(ack) => session.queue.complete(ack.pkid, ledger),
            Packet::PubComp(ack) => session.queue.complete(ack.pkid, ledger),
            Packet::PubRec(ack) => match ack.reason {
                PubRecReason::Success | PubRecReason::NoMatchingSubscribers => {
                    if session.queue.received(ack.pkid, ledger) {
                        answer(
                            link,
                            &Packet::PubRel(PubRel::new(ack.pkid, None)),
                            session.is_stored(),
                        );
                    }
                }
                _ => session.queue.complete(ack.pkid, ledger),
            },
            Packet::PubRel(release) => {
                if session.unreleased.remove(&release.pkid) && session.is_stored() {
                    ledger.delete(Key::Unreleased(client.clone(), release.pkid));
                }
                answer(
                    link,
                    &Packet::PubComp(PubComp::new(release.pkid, None)),
                    session.is_stored(),
                );
            }
            Packet::Subscribe(request) => return self.subscribe(link, request, now),
            Packet::Unsubscribe(request) => return self.unsubscribe(link, request),
            Packet::PingReq => {
                // A client may take the answer as proof that its acknowledgements have counted.
                if session.is_stored() {
                    link.commit_first();
                }
                link.ping();
                if !link.owes_acks() {
                    self.receipts.settle(client, now.instant);
                }
            }
            Packet::Disconnect(notice) => {
                if notice.reason_code == DisconnectReasonCode::NormalDisconnection {
                    self.wills.cancel(client, ledger);
                }
                if !link.owes_acks() {
                    self.receipts.forget(client);
                }
                let expiry = notice.properties.and_then(|it| it.session_expiry_interval);
                if let Some(expiry) = expiry.filter(|_| session.is_stored()) {
                    session.expiry = expiry;
                    save_session(client, expiry, ledger);
                }
                return self.disconnect(link, now);
            }
            _ => return link.close(Some(DisconnectReasonCode::ProtocolError)),
        }
        if session.queue.has_waiting() {
            link.filled.notify_one();
        }
    }

    fn connect(&mut self, link: &Arc<Link>, connect: Connect, will: Option<LastWill>, now: Now) {
        let client = &link.peer.id;
        if let Some(old) = self.sessions.get(client).and_then(|session| session.link.clone()) {
            old.close(Some(DisconnectReasonCode::SessionTakenOver));
            self.disconnect(&old, now);
        }
        self.wills.expire(now.instant, &mut self.ledger);
        self.wills.cancel(client, &mut self.ledger);
        if let Some(will) = will {
            let (publish, delay) = will_message(will);
            let message = Message::new(0, &publish, now);
            self.wills.set(client, message, delay, connect.keep_alive, &mut self.ledger);
        }
        self.receipts.connected(client, now.instant);

        let expiry = match link.peer.version {
            Version::V4 if connect.clean_start => 0,
            Version::V4 => NEVER,
            Version::V5 => {
                connect.properties.and_then(|it| it.session_expiry_interval).unwrap_or(0)
            }
        };
        let old_expiry = self.sessions.get(client).map(|session| session.expiry);
        let is_resumed = old_expiry.is_some() && !connect.clean_start;
        if !is_resumed {
            self.end_session(client);
            self.make_room_for_session();
        }
        let new = || Session::new(client, expiry, expiry > 0);
        let session = self.sessions.entry(client.clone()).or_insert_with(new);
        (session.link, session.expiry) = (Some(link.clone()), expiry);
        if let Some(deadline) = session.deadline.take() {
            self.expiries.remove(&(deadline, client.clone()));
        }
        let is_unchanged = is_resumed && old_expiry == Some(expiry);
        if session.is_stored() && !is_unchanged {
            save_session(client, expiry, &mut self.ledger);
        }
        let has_changed = !is_unchanged && (session.is_stored() || old_expiry.is_some());
        answer(link, &connack(link, is_resumed), has_changed);
    }

    fn make_room_for_session(&mut self) {
        if self.sessions.len() >= MAX_SESSIONS
            && let Some((_, client)) = self.expiries.first().cloned()
        {
            self.end_session(&client);
            let cause = || {
                format!("ended the session of `{}`, to make way for a new one", excerpt(&*client))
            };
            self.losses.add(1, cause);
        }
    }

    /// Notes that a connection has ended.
    pub fn disconnect(&mut self, link: &Arc<Link>, now: Now) {
        link.close(None);
        let Some(session) = session_of(&mut self.sessions, link) else { return };
        session.link = None;
        session.queue.suspend();
        self.wills.start_timer(&link.peer.id, session.expiry, now.instant);
        match session.expiry {
            0 => self.end_session(&link.peer.id),
            _ => self.start_expiry(&link.peer.id, now.instant),
        }
    }

    fn start_expiry(&mut self, client: &ClientId, now: Instant) {
        if let Some(session) = self.sessions.get_mut(client) {
            let deadline = *session.deadline.insert(after(now, session.expiry));
            self.expiries.insert((deadline, client.clone()));
        }
    }

    fn end_session(&mut self, client: &ClientId) {
        let Some(session) = self.sessions.remove(client) else { return };
        if let Some(deadline) = session.deadline {
            self.expiries.remove(&(deadline, client.clone()));
        }
        session.filters.iter().for_each(|filter| self.subscriptions.remove(client, filter));
        if session.is_stored() {
            let filters =
                session.filters.into_iter().map(|it| Key::Subscription(client.clone(), it));
            let ids = session.unreleased.into_iter().map(|id| Key::Unreleased(client.clone(), id));
            let keys = filters.chain(ids).chain([Key::Session(client.clone())]);
            keys.for_each(|key| self.ledger.delete(key));
        }
        session.queue.clear(&mut self.ledger);
    }

    fn subscribe(&mut self, link: &Arc<Link>, request: Subscribe, now: Now) {
        let id = request.properties.and_then(|properties| properties.id);
        let codes =
            request.filters.into_iter().map(|wanted| self.add_filter(link, wanted, id, now));
        let ack = SubAck { pkid: request.pkid, return_codes: codes.collect(), properties: None };
        link.send(&Packet::SubAck(ack));
        self.enforce_limits();
    }

    fn add_filter(
        &mut self,
        link: &Arc<Link>,
        wanted: SubscribeFilter,
        id: Option<usize>,
        now: Now,
    ) -> SubscribeReasonCode {
        let SubscribeFilter { path, qos, nolocal, preserve_retain, retain_forward_rule } = wanted;
        let (client, text) = (&link.peer.id, Arc::<str>::from(path));
        let (Some(session), Ok(filter)) = (self.sessions.get_mut(client), text.parse::<Filter>())
        else {
            return SubscribeReasonCode::TopicFilterInvalid;
        };
        if text.starts_with("$share/") {
            return SubscribeReasonCode::SharedSubscriptionsNotSupported;
        } else if self.subscriptions.is_full() && !session.filters.contains(&text) {
            return SubscribeReasonCode::QuotaExceeded;
        }

        let is_new = session.filters.insert(text.clone());
        let replay = match retain_forward_rule {
            RetainForwardRule::Never => Vec::new(),
            RetainForwardRule::OnNewSubscribe if !is_new => Vec::new(),
            _ => self.retained.matching(&filter, now),
        };
        let options = Options { qos, no_local: nolocal, retain_as_published: preserve_retain, id };
        let old = self.subscriptions.insert(client, &text, filter, options);
        if session.is_stored() && old != Some(options) {
            let key = Key::Subscription(client.clone(), text.clone());
            self.ledger
                .put(key, Item::Subscription { client: client.clone(), filter: text, options });
            link.commit_first();
        }
        for message in replay {
            let mut delivery = Delivery { is_replay: true, ..Delivery::default() };
            delivery.add(options, &message.publish);
            session.queue.push(message, delivery, &mut self.ledger);
        }
        session.trim(client, MAX_QUEUE, &mut self.ledger, &mut self.losses);
        SubscribeReasonCode::Success(qos)
    }

    fn unsubscribe(&mut self, link: &Arc<Link>, request: Unsubscribe) {
        let client = &link.peer.id;
        let Some(session) = self.sessions.get_mut(client) else { return };
        let reasons = request.filters.iter().map(|filter| {
            let Some(filter) = session.filters.take(filter.as_str()) else {
                return UnsubAckReason::NoSubscriptionExisted;
            };
            self.subscriptions.remove(client, &filter);
            if session.is_stored() {
                self.ledger.delete(Key::Subscription(client.clone(), filter));
            }
            UnsubAckReason::Success
        });
        let ack = UnsubAck { pkid: request.pkid, reasons: reasons.collect(), properties: None };
        answer(link, &Packet::UnsubAck(ack), session.is_stored());
    }

    /// Says whether a client's message is new, rather than one that it sends again.
    pub fn admit(&mut self, link: &Arc<Link>, publish: &Publish, now: Now) -> bool {
        let client = &link.peer.id;
        if publish.qos == QoS::AtMostOnce {
            return true;
        } else if publish.qos == QoS::ExactlyOnce
            && let Some(session) = self.sessions.get_mut(client)
        {
            let id = publish.pkid;
            if !session.unreleased.insert(id) {
                return false;
            } else if session.is_stored() {
                let item = Item::Unreleased { client: client.clone(), id };
                self.ledger.put(Key::Unreleased(client.clone(), id), item);
                return true;
            }
        }
        if link.peer.identity != Identity::Given {
            return true;
        }
        let is_new = self.receipts.admit(client, publish, now.instant);
        if !link.owes_acks() {
            self.receipts.settle(client, now.instant);
        }
        is_new
    }

    /// Retains a message and queues it for its subscribers.
    pub fn route(&mut self, from: Option<&ClientId>, publish: &Publish, now: Now) {
        let mut deliveries = BTreeMap::<_, Delivery>::new();
        for (client, options) in self.subscriptions.matching(topic(publish)) {
            if !(options.no_local && from == Some(client)) {
                deliveries.entry(client).or_default().add(options, publish);
            }
        }
        if deliveries.is_empty() && !publish.retain {
            return;
        }
        let message = Message::new(self.next_message, publish, now);
        self.next_message += 1;
        if publish.retain && !self.retained.set(&message, now, &mut self.ledger) {
            let cause =
                || format!("found no room to retain a message on `{}`", excerpt(message.topic()));
            self.losses.add(1, cause);
        }
        for (client, delivery) in deliveries {
            let Some(session) = self.sessions.get_mut(client) else { continue };
            match &session.link {
                Some(link) => link.filled.notify_one(),
                None if delivery.qos == QoS::AtMostOnce => continue,
                None => {}
            }
            session.queue.push(message.clone(), delivery, &mut self.ledger);
            session.trim(client, MAX_QUEUE, &mut self.ledger, &mut self.losses);
        }
        self.enforce_limits();
    }

    /// Cuts the longest queues while all together are too large. That reads every session, so it
    /// frees more than it must, and is not done again until they have grown.
    fn enforce_limits(&mut self) {
        let is_over = |bytes: usize, limit: usize, after_last_cut: usize| {
            bytes > limit && bytes.abs_diff(after_last_cut) > limit / 16
        };
        let Self { sessions, ledger, losses, disk_limit, after_last_cut, .. } = self;
        if !is_over(ledger.memory_bytes, MAX_QUEUES, after_last_cut.0)
            && !is_over(ledger.stored_bytes, *disk_limit, after_last_cut.1)
        {
            return;
        }
        let mut limit = MAX_QUEUE;
        loop {
            let lacks_memory = ledger.memory_bytes > MAX_QUEUES / 8 * 7;
            let lacks_disk = ledger.stored_bytes > *disk_limit / 8 * 7;
            if limit == 0 || !(lacks_memory || lacks_disk) {
                break;
            }
            limit = limit * 7 / 8;
            for (client, session) in sessions.iter_mut() {
                if lacks_memory || session.is_stored() {
                    session.trim(client, limit, ledger, losses);
                }
            }
        }
        *after_last_cut = (ledger.memory_bytes, ledger.stored_bytes);
    }

    /// Adds to `buffer` the next messages for a connection.
    pub fn write(&mut self, link: &Arc<Link>, buffer: &mut BytesMut, now: Now) {
        let Some(session) = session_of(&mut self.sessions, link) else { return };
        let dropped = session.queue.write(link, buffer, now, &mut self.ledger);
        session.queue.shrink();
        let cause = || {
            format!(
                "dropped a message that is too large for the client `{}`",
                excerpt(&*link.peer.id)
            )
        };
        self.losses.add(dropped, cause);
    }

    pub fn retained(&self, filter: &Filter, now: Now) -> Vec<Arc<Message>> {
        self.retained.matching(filter, now)
    }

    /// Counts a message that was thrown away.
    pub fn note_loss(&mut self, cause: String) {
        self.losses.add(1, || cause);
    }

    /// When [`Self::expire`] or [`Self::take_report`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let session = self.expiries.first().map(|(deadline, _)| *deadline);
        let report = (self.losses.count > 0).then_some(self.losses.next_report);
        [session, report, self.wills.deadline()].into_iter().flatten().min()
    }

    /// Ends the sessions whose time is up, and gives the wills that are to be published.
    pub fn expire(&mut self, now: Instant) -> Vec<Arc<Message>> {
        while let Some((_, client)) = self.expiries.first().filter(|it| it.0 <= now).cloned() {
            self.end_session(&client);
        }
        self.wills.expire(now, &mut self.ledger);
        self.wills.take_due()
    }

    pub fn take_report(&mut self, now: Instant) -> Option<String> {
        let Losses { count, last_cause, next_report } = &mut self.losses;
        if *count == 0 || now < *next_report {
            return None;
        }
        *next_report = now + REPORT_INTERVAL;
        Some(match std::mem::take(count) {
            1 => std::mem::take(last_cause),
            count => format!("{count} losses, and the last: {last_cause}"),
        })
    }
}

/// What has been dropped and not yet reported.
struct Losses {
    count: usize,
    last_cause: String,
    next_report: Instant,
}

impl Losses {
    fn add(&mut self, count: usize, cause: impl FnOnce() -> String) {
        if count > 0 {
            self.count += count;
            self.last_cause = cause();
        }
    }
}

fn save_session(client: &ClientId, expiry: u32, ledger: &mut Ledger) {
    ledger.put(Key::Session(client.clone()), Item::Session { client: client.clone(), expiry });
}

/// An answer that tells of a change to a stored session goes out once that is on disk.
fn answer(link: &Link, packet: &Packet, is_stored: bool) {
    if is_stored {
        link.commit_first();
    }
    link.send(packet);
}

/// A will as it is published, and how many seconds it is held back.
fn will_message(LastWill { topic, message, qos, retain, properties }: LastWill) -> (Publish, u32) {
    let delay = properties.as_ref().and_then(|it| it.delay_interval).unwrap_or(0);
    let properties = properties.map(|it| PublishProperties {
        payload_format_indicator: it.payload_format_indicator,
        message_expiry_interval: it.message_expiry_interval,
        response_topic: it.response_topic,
        correlation_data: it.correlation_data,
        user_properties: it.user_properties,
        content_type: it.content_type,
        ..PublishProperties::default()
    });
    (Publish { topic, payload: message, qos, retain, properties, ..Publish::default() }, delay)
}

fn connack(link: &Link, session_present: bool) -> Packet {
    let is_assigned = link.peer.identity == Identity::Assigned;
    let properties = ConnAckProperties {
        assigned_client_identifier: is_assigned.then(|| link.peer.id.to_string()),
        max_packet_size: Some(LARGEST_PACKET as u32),
        shared_subscription_available: Some(0),
        session_expiry_interval: None,
        receive_max: None,
        max_qos: None,
        retain_available: None,
        topic_alias_max: None,
        reason_string: None,
        user_properties: Vec::new(),
        wildcard_subscription_available: None,
        subscription_identifiers_available: None,
        server_keep_alive: None,
        response_information: None,
        server_reference: None,
        authentication_method: None,
        authentication_data: None,
    };
    let code = ConnectReturnCode::Success;
    Packet::ConnAck(ConnAck { session_present, code, properties: Some(properties) })
}
