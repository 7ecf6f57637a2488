//! The broker's state, with a virtual clock, a disk and no sockets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rumqttc_v5::{Connect, ConnectAuth, ConnectProperties, Disconnect, DisconnectReasonCode};
use rumqttc_v5::{LastWill, LastWillProperties, Packet, PubAck, PubComp, PubRec, PubRel, Publish};
use rumqttc_v5::{PublishProperties, QoS, Subscribe, SubscribeFilter, SubscribeProperties};
use rumqttc_v5::{RetainForwardRule, Unsubscribe};

use super::link::{Identity, Link, Peer};
use super::message::Now;
use super::records::{Item, Record, RecordKey};
use super::state::State;
use crate::client::{Decoder, Version};

const FOR_EVER: u32 = u32::MAX;
const YEAR: u64 = 365 * 86_400;

struct Rig {
    state: State,
    disk: HashMap<RecordKey, Record>,
    capacity: usize,
    now: Now,
}

impl Rig {
    fn new(capacity: usize) -> Self {
        let now = Now::read();
        Self { state: State::new(Vec::new(), capacity, now), disk: HashMap::new(), capacity, now }
    }

    fn commit(&mut self) {
        for (key, record) in self.state.take_changes() {
            match record {
                Some(record) => self.disk.insert(key, record),
                None => self.disk.remove(&key),
            };
        }
    }

    /// Commits, crashes and starts again.
    fn restart(&mut self) {
        self.commit();
        let saved = serde_json::to_string(&self.disk.values().collect::<Vec<_>>()).unwrap();
        self.state = State::new(serde_json::from_str(&saved).unwrap(), self.capacity, self.now);
    }

    /// Gives the topics of the wills that fall due.
    fn wait(&mut self, seconds: u64) -> Vec<String> {
        self.now.instant += Duration::from_secs(seconds);
        self.now.unix_seconds += seconds;
        self.state.expire(self.now.instant).iter().map(|will| will.topic().to_owned()).collect()
    }

    fn connect(&mut self, id: &str, expiry: u32, will: Option<LastWill>) -> Arc<Link> {
        let (identity, version) = (Identity::Given, Version::V5);
        let peer = Peer { id: id.into(), identity, version, window: 100, largest_packet: 1 << 21 };
        let properties =
            ConnectProperties { session_expiry_interval: Some(expiry), ..ConnectProperties::new() };
        let connect = Connect {
            keep_alive: 60,
            client_id: id.into(),
            clean_start: expiry == 0,
            properties: Some(properties),
        };
        let link = Link::new(peer);
        self.send(&link, Packet::Connect(connect, will, ConnectAuth::None));
        link
    }

    fn send(&mut self, link: &Arc<Link>, packet: Packet) {
        self.state.handle(link, packet, self.now);
    }

    fn subscribe(&mut self, link: &Arc<Link>, filter: SubscribeFilter, id: Option<usize>) {
        let properties = Some(SubscribeProperties { id, user_properties: Vec::new() });
        self.send(
            link,
            Packet::Subscribe(Subscribe { pkid: 1, filters: vec![filter], properties }),
        );
    }

    /// A new client with one subscription at QoS 2.
    fn subscriber(&mut self, id: &str, expiry: u32, filter: &str) -> Arc<Link> {
        let link = self.connect(id, expiry, None);
        self.subscribe(&link, SubscribeFilter::new(filter, QoS::ExactlyOnce), None);
        link
    }

    fn publish(&mut self, publish: Publish) {
        self.state.route(None, &publish, self.now);
    }

    fn packets(&mut self, link: &Arc<Link>) -> Vec<Packet> {
        let (mut decoder, mut buffer) = (Decoder::new(Version::V5), BytesMut::new());
        loop {
            link.take(&mut buffer);
            self.state.write(link, &mut buffer, self.now);
            if buffer.is_empty() {
                return std::iter::from_fn(|| decoder.next_packet().unwrap()).collect();
            }
            decoder.bytes.extend_from_slice(&buffer.split());
        }
    }

    fn messages(&mut self, link: &Arc<Link>) -> Vec<Publish> {
        let message = |packet| if let Packet::Publish(it) = packet { Some(it) } else { None };
        self.packets(link).into_iter().filter_map(message).collect()
    }

    /// The topics of all that waits for a client, which acknowledges it.
    fn drain(&mut self, link: &Arc<Link>) -> Vec<String> {
        let mut topics = Vec::new();
        loop {
            let messages = self.messages(link);
            if messages.is_empty() {
                return topics;
            }
            for message in messages {
                self.send(link, Packet::PubAck(PubAck::new(message.pkid, None)));
                topics.push(String::from_utf8(message.topic.into()).unwrap());
            }
        }
    }

    fn stored_bytes(&mut self) -> usize {
        self.commit();
        let size = |record: &Record| match &record.0 {
            Item::Message(message) | Item::Retained(message) => message.size(),
            _ => 0,
        };
        self.disk.values().map(size).sum()
    }
}

fn message(topic: impl Into<String>, qos: QoS, size: usize) -> Publish {
    Publish::new(topic, qos, vec![b'x'; size], None)
}

fn retained(topic: impl Into<String>, size: usize) -> Publish {
    Publish { retain: true, ..message(topic, QoS::AtLeastOnce, size) }
}

fn will(topic: &str, delay: u32) -> Option<LastWill> {
    let properties = LastWillProperties {
        delay_interval: Some(delay),
        payload_format_indicator: None,
        message_expiry_interval: None,
        content_type: None,
        response_topic: None,
        correlation_data: None,
        user_properties: Vec::new(),
    };
    Some(LastWill::new(topic, "offline", QoS::AtLeastOnce, true, Some(properties)))
}

fn goodbye() -> Packet {
    Packet::Disconnect(Disconnect::new(DisconnectReasonCode::NormalDisconnection))
}

#[test]
fn retained_messages_and_queues_outlast_restarts_and_years() {
    let mut rig = Rig::new(1 << 30);
    let valve = rig.subscriber("valve", FOR_EVER, "orders/#");
    rig.publish(message("orders/sent", QoS::AtLeastOnce, 1));
    let [sent] = rig.messages(&valve).try_into().unwrap();
    rig.state.disconnect(&valve, rig.now);
    rig.publish(message("orders/unkept", QoS::AtMostOnce, 1));
    rig.publish(message("orders/queued", QoS::AtLeastOnce, 1));
    for (topic, size) in [("homie/a/$state", 1), ("homie/b/$state", 1), ("homie/b/$state", 0)] {
        rig.publish(retained(topic, size));
    }
    rig.restart();
    rig.wait(10 * YEAR);
    rig.publish(message("orders/later", QoS::AtLeastOnce, 1));
    rig.restart();

    let valve = rig.connect("valve", FOR_EVER, None);
    let packets = rig.packets(&valve);
    assert!(matches!(&packets[0], Packet::ConnAck(answer) if answer.session_present));
    assert_eq!(packets[1], Packet::Publish(Publish { dup: true, ..sent }));
    let valve = rig.connect("valve", FOR_EVER, None);
    assert_eq!(rig.drain(&valve), ["orders/sent", "orders/queued", "orders/later"]);
    let panel = rig.subscriber("panel", 0, "homie/+/$state");
    assert_eq!(rig.drain(&panel), ["homie/a/$state"]);
}

#[test]
fn what_a_client_says_should_expire_does() {
    let mut rig = Rig::new(1 << 30);
    for (id, expiry) in [("brief", 10), ("patient", 1000)] {
        let link = rig.subscriber(id, expiry, "#");
        rig.send(&link, goodbye());
    }
    for (topic, seconds) in [("soon", 20), ("late", 100)] {
        let properties =
            PublishProperties { message_expiry_interval: Some(seconds), ..Default::default() };
        rig.publish(Publish { properties: Some(properties), ..retained(topic, 1) });
    }
    rig.restart();
    rig.wait(30);
    let brief = rig.connect("brief", 10, None);
    assert!(matches!(&rig.packets(&brief)[..], [Packet::ConnAck(it)] if !it.session_present));
    for link in [rig.connect("patient", 1000, None), rig.subscriber("new", 0, "#")] {
        let [late] = rig.messages(&link).try_into().unwrap();
        assert_eq!(late.properties.unwrap().message_expiry_interval, Some(70));
    }
}

#[test]
fn qos_2_goes_on_from_each_step_after_a_restart() {
    let mut rig = Rig::new(1 << 30);
    let (meter, pulse) = (rig.connect("meter", FOR_EVER, None), message("p", QoS::ExactlyOnce, 1));
    let pulse = Publish { pkid: 7, ..pulse };
    assert!(rig.state.admit(&meter, &pulse, rig.now));
    let counter = rig.subscriber("counter", FOR_EVER, "p");
    rig.packets(&counter);
    counter.take_must_commit();
    rig.publish(pulse.clone());
    let [sent] = rig.messages(&counter).try_into().unwrap();
    assert!(counter.take_must_commit(), "its id must be on disk first");
    rig.send(&counter, Packet::PubRec(PubRec::new(sent.pkid, None)));
    rig.restart();

    let (meter, again) = (rig.connect("meter", FOR_EVER, None), Publish { dup: true, ..pulse });
    assert!(!rig.state.admit(&meter, &again, rig.now));
    rig.send(&meter, Packet::PubRel(PubRel::new(7, None)));
    let counter = rig.connect("counter", FOR_EVER, None);
    assert_eq!(rig.packets(&counter)[1..], [Packet::PubRel(PubRel::new(sent.pkid, None))]);
    rig.send(&counter, Packet::PubComp(PubComp::new(sent.pkid, None)));
    rig.restart();

    let (meter, counter) =
        (rig.connect("meter", FOR_EVER, None), rig.connect("counter", FOR_EVER, None));
    assert!(rig.state.admit(&meter, &again, rig.now), "the id was free for a new message");
    assert_eq!(rig.packets(&counter).len(), 1);
}

#[test]
fn a_will_is_published_unless_its_client_says_goodbye_or_is_back_in_time() {
    let mut rig = Rig::new(1 << 30);
    let [polite, lost, slow, back] = [("polite", 0), ("lost", 0), ("slow", 30), ("back", 30)]
        .map(|(id, delay)| rig.connect(id, FOR_EVER, will(id, delay)));
    rig.send(&polite, goodbye());
    [lost, slow, back].iter().for_each(|link| rig.state.disconnect(link, rig.now));
    assert_eq!(rig.wait(0), ["lost"]);
    let first = rig.connect("back", FOR_EVER, will("taken over", 0));
    assert_eq!(rig.wait(30), ["slow"]);
    rig.connect("back", FOR_EVER, None);
    assert_eq!(rig.wait(0), ["taken over"]);
    let notice = Packet::Disconnect(Disconnect::new(DisconnectReasonCode::SessionTakenOver));
    assert!(first.is_closed() && rig.packets(&first).contains(&notice));
    assert!(rig.wait(YEAR).is_empty());
}

#[test]
fn after_a_restart_only_a_client_that_stays_away_has_its_will_published() {
    let mut rig = Rig::new(1 << 30);
    for id in ["dead", "alive", "renamed"] {
        rig.connect(id, 0, will(id, 0));
    }
    rig.restart();
    assert!(rig.wait(200).is_empty());
    rig.connect("alive", 0, will("alive", 0));
    rig.connect("another id", 0, will("renamed", 0));
    assert_eq!(rig.wait(YEAR), ["dead"]);
}

#[test]
fn overlapping_subscriptions_bring_one_message_with_all_their_options() {
    let mut rig = Rig::new(1 << 30);
    rig.publish(retained("a/b", 1));
    let link = rig.connect("panel", 0, None);
    let filter = |text, qos| SubscribeFilter {
        retain_forward_rule: RetainForwardRule::Never,
        ..SubscribeFilter::new(text, qos)
    };
    let as_published = SubscribeFilter { preserve_retain: true, ..filter("a/#", QoS::AtMostOnce) };
    rig.subscribe(&link, as_published, Some(1));
    let no_local = SubscribeFilter { nolocal: true, ..filter("a/b", QoS::ExactlyOnce) };
    rig.subscribe(&link, no_local, Some(2));
    rig.publish(retained("a/b", 2));
    rig.state.route(Some(&link.peer.id), &message("a/b", QoS::AtLeastOnce, 3), rig.now);
    let gist = |it: Publish| (it.qos, it.retain, it.properties.unwrap().subscription_identifiers);
    let heard: Vec<_> = rig.messages(&link).into_iter().map(gist).collect();
    assert_eq!(heard, [(QoS::AtLeastOnce, true, vec![2, 1]), (QoS::AtMostOnce, false, vec![1])]);
}

#[test]
fn a_stalled_subscriber_keeps_the_newest_32_mib_and_holds_up_nobody() {
    let mut rig = Rig::new(1 << 30);
    let [stalled, quick] = ["stalled", "quick"].map(|id| rig.subscriber(id, 0, "#"));
    for number in 0..100 {
        rig.publish(message(number.to_string(), QoS::AtLeastOnce, 1 << 20));
        assert_eq!(rig.drain(&quick), [number.to_string()]);
    }
    assert_eq!(rig.drain(&stalled), (69..100).map(|it| it.to_string()).collect::<Vec<_>>());
    assert_eq!(
        rig.state.take_report(rig.now.instant).unwrap(),
        "69 losses, and the last: dropped a message, since too much waits for the client `stalled`"
    );
    assert!(!rig.state.take_news(), "none of this is stored");
}

#[test]
fn the_longest_queue_and_new_retained_topics_give_way_to_the_disk_budget() {
    let capacity = 4 << 20;
    let mut rig = Rig::new(capacity);
    for (id, filter) in [("greedy", "#"), ("modest", "rare")] {
        let link = rig.subscriber(id, FOR_EVER, filter);
        rig.send(&link, goodbye());
    }
    rig.publish(message("rare", QoS::AtLeastOnce, 1));
    for number in 0..1000 {
        rig.publish(retained(format!("t/{number:03}"), 10_000));
        assert!(rig.stored_bytes() <= capacity);
    }
    let [greedy, modest] = ["greedy", "modest"].map(|id| rig.connect(id, FOR_EVER, None));
    assert_eq!(rig.drain(&greedy).last().unwrap(), "t/999");
    assert_eq!(rig.drain(&modest), ["rare"]);
    let new = rig.subscriber("new", 0, "t/#");
    assert_eq!(rig.drain(&new).first().unwrap(), "t/000");
    assert!(rig.state.take_report(rig.now.instant).is_some());
}

#[test]
fn a_retained_message_that_is_sent_again_and_a_client_that_comes_back_need_no_write() {
    let mut rig = Rig::new(1 << 30);
    rig.publish(retained("a", 1));
    rig.subscriber("panel", FOR_EVER, "b");
    rig.restart();
    rig.publish(retained("a", 1));
    let panel = rig.subscriber("panel", FOR_EVER, "b");
    rig.send(&panel, Packet::PingReq);
    rig.send(&panel, goodbye());
    assert!(!rig.state.take_news() && rig.state.take_changes().is_empty());
}

#[test]
fn whatever_clients_do_nothing_stays_on_disk_once_they_have_cleaned_up() {
    const IDS: [&str; 3] = ["a", "b", "c"];
    const TOPICS: [&str; 3] = ["x", "x/y", "z"];
    for seed in 0..100 {
        let (mut rig, mut rng) = (Rig::new(8 << 10), fastrand::Rng::with_seed(seed));
        let (mut links, mut pkid) = (vec![rig.connect("a", 0, None)], 1);
        for _ in 0..300 {
            let link = links[links.len() - 1 - rng.usize(..links.len().min(3))].clone();
            let (qos, topic) = (rumqttc_v5::qos(rng.u8(..3)).unwrap(), TOPICS[rng.usize(..3)]);
            let filter = ["#", "x/+", "z"][rng.usize(..3)];
            match rng.u8(..16) {
                0 | 1 => {
                    let will = will(topic, rng.u32(..9)).filter(|_| rng.bool());
                    links.push(rig.connect(IDS[rng.usize(..3)], rng.u32(..3) * 20, will));
                }
                2 | 3 => rig.subscribe(&link, SubscribeFilter::new(filter, qos), None),
                4 => rig.send(
                    &link,
                    Packet::Unsubscribe(Unsubscribe { pkid, ..Unsubscribe::new(filter, None) }),
                ),
                5 => rig.send(&link, Packet::PubAck(PubAck::new(pkid, None))),
                6 => rig.send(&link, Packet::PubRec(PubRec::new(pkid, None))),
                7 => rig.send(&link, Packet::PubRel(PubRel::new(rng.u16(1..4), None))),
                8 => rig.state.disconnect(&link, rig.now),
                9 => _ = rig.wait(rng.u64(..20)),
                10 if rng.bool() => rig.restart(),
                10 | 11 => pkid = rig.messages(&link).last().map_or(pkid, |it| it.pkid.max(1)),
                _ => {
                    let (pkid, retain) = (rng.u16(1..4), rng.bool());
                    let publish = Publish { pkid, retain, ..message(topic, qos, rng.usize(..500)) };
                    if rig.state.admit(&link, &publish, rig.now) {
                        rig.publish(publish);
                    }
                }
            }
        }
        for (id, topic) in IDS.into_iter().zip(TOPICS) {
            let link = rig.connect(id, 0, None);
            rig.send(&link, goodbye());
            rig.publish(Publish { payload: Bytes::new(), ..retained(topic, 0) });
        }
        rig.commit();
        assert!(rig.disk.is_empty(), "{seed}");
    }
}
