//! When input is acknowledged, what outlasts the gateway, and what a sink repeats.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rumqttc::{Packet, PubAck, PubComp, PubRec, PubRel, Publish, QoS, UnsubAck};
use tempfile::TempDir;
use tokio::sync::watch;
use transom_mqtt::Mqtt;
use transom_sdk::testing::{Recorder, change, configure, stream, table};
use transom_sdk::{Adapter, Blob, Error, Host, Inlet, Message, Outage, Retention, Schema};
use transom_sdk::{Sighting, async_trait};

use crate::puppet::{Puppet, Talk};
use crate::rig::{COLUMNS, Rig, Running, within};

/// A gateway with a data folder.
#[derive(Clone)]
struct Gateway {
    broker: String,
    folder: Arc<TempDir>,
    disk: watch::Sender<Disk>,
    /// The receipts that are not confirmed, as ids and serials.
    receipts: watch::Sender<Vec<(u64, u64)>>,
    /// The outages, and the messages that were resent, queued or replayed.
    remarks: Arc<Mutex<Vec<String>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Quick,
    Stalled,
    Full,
}

struct Door(Arc<Recorder>, Gateway);

impl Gateway {
    fn new(broker: &str) -> Self {
        let folder = tempfile::tempdir().unwrap().into();
        let (disk, (receipts, remarks)) = (watch::Sender::new(Disk::Quick), Default::default());
        Self { broker: broker.into(), folder, disk, receipts, remarks }
    }

    /// Answers pings until the receipts of just these ids are kept.
    async fn until_receipts(&self, talk: &mut Talk, ids: &[u64]) {
        let mut receipts = self.receipts.subscribe();
        tokio::select! {
            _ = receipts.wait_for(|all| all.iter().map(|(id, _)| id).eq(ids)) => {}
            packet = talk.receive() => panic!("{packet:?} came out of turn"),
        }
    }

    fn start(&self, mqtt: &Mqtt, topic: &str) -> Running {
        self.fill(&stream(COLUMNS), mqtt, topic)
    }

    fn fill(&self, schema: &Schema, mqtt: &Mqtt, topic: &str) -> Running {
        let source = configure(&[("topic", topic)], |it| mqtt.source(schema, it)).unwrap();
        let (host, gateway) = (Arc::new(self.clone()), self.clone());
        Running::start(|heard| async {
            source.run(host, Arc::new(Door(heard, gateway))).await.unwrap()
        })
    }
}

#[async_trait]
impl Host for Gateway {
    fn identity(&self) -> &str {
        "durable"
    }

    fn folder(&self) -> Option<&Path> {
        Some(self.folder.path())
    }

    fn browse(
        &self,
        _: &str,
    ) -> Result<Pin<Box<dyn futures_util::Stream<Item = Sighting> + Send>>, Error> {
        Err(Error::new("no mDNS"))
    }

    async fn broker(&self) -> Result<String, Error> {
        Ok(self.broker.clone())
    }

    async fn publish(&self, _: &Blob) -> Result<String, Error> {
        Err(Error::new("no links"))
    }
}

#[async_trait]
impl Inlet for Door {
    fn ready(&self) {
        self.0.ready();
    }

    async fn interrupted(&self, outage: Outage) {
        self.1.remarks.lock().push(format!("outage, queued: {}", outage.is_queued));
    }

    async fn confirmed(&self, before: u64) {
        self.1.receipts.send_modify(|all| all.retain(|(_, serial)| *serial >= before));
    }

    async fn deliver(&self, message: Message) {
        if let Some(receipt) = message.receipt {
            self.1.receipts.send_modify(|all| {
                all.retain(|(id, _)| *id != receipt.id);
                all.push((receipt.id, receipt.serial));
            });
            let remarks = [("resent", receipt.is_resent), ("queued", message.is_queued)];
            let remarks = remarks.into_iter().filter(|(_, holds)| *holds);
            self.1.remarks.lock().extend(remarks.map(|(it, _)| format!("{} {it}", receipt.id)));
        }
        let retention = message.topic.as_ref().map(|topic| topic.retention);
        if let Some(Retention::Replayed { may_be_missed }) = retention {
            self.1.remarks.lock().push(format!("replay, may be missed: {may_be_missed}"));
        }
        self.0.deliver(message).await;
    }

    async fn stored(&self) -> Result<(), Error> {
        let disk = *self.1.disk.subscribe().wait_for(|disk| *disk != Disk::Stalled).await.unwrap();
        if disk == Disk::Full { Err(Error::new("full")) } else { Ok(()) }
    }
}

/// Shows that the client has sent nothing else so far, by having it answer something.
async fn expect_silence(talk: &mut Talk) {
    talk.say(Packet::PubRel(PubRel::new(999))).await;
    assert_eq!(talk.receive().await, Packet::PubComp(PubComp::new(999)));
}

#[tokio::test]
async fn input_flows_on_and_is_acknowledged_in_order_only_once_it_is_stored() {
    for trouble in [Disk::Stalled, Disk::Full] {
        let puppet = Puppet::new().await;
        let gateway = Gateway::new(&puppet.url);
        gateway.disk.send_replace(trouble);
        let source = gateway.start(&Mqtt::default(), "s/{id}");
        let (mut talk, connect) = puppet.admit(false).await;
        assert!(!connect.clean_session);
        talk.grant("s/+").await;
        talk.until(&source, "ready").await;
        for (id, qos) in [(1, QoS::AtLeastOnce), (2, QoS::ExactlyOnce), (3, QoS::AtLeastOnce)] {
            talk.publish(id, qos, false).await;
            source.expect(&[&format!("+ a, {id}")]).await;
        }
        expect_silence(&mut talk).await;

        gateway.disk.send_replace(Disk::Quick);
        assert_eq!(talk.receive().await, Packet::PubAck(PubAck::new(1)));
        assert_eq!(talk.receive().await, Packet::PubRec(PubRec::new(2)));
        assert_eq!(talk.receive().await, Packet::PubAck(PubAck::new(3)));
    }
}

#[tokio::test]
async fn a_receipt_is_kept_until_the_broker_is_known_to_have_the_acknowledgement() {
    let puppet = Puppet::new().await;
    let gateway = Gateway::new(&puppet.url);
    let source = gateway.start(&Mqtt::default(), "s/{id}");
    let (mut talk, first) = puppet.admit(false).await;
    talk.grant("s/+").await;
    talk.until(&source, "ready").await;
    for id in [1, 2] {
        talk.publish(id, QoS::AtLeastOnce, false).await;
        assert_eq!(talk.receive().await, Packet::PubAck(PubAck::new(id)));
    }
    source.expect(&["+ a, 1", "+ a, 2"]).await;
    drop(talk);

    // Only the first acknowledgement had arrived.
    gateway.disk.send_replace(Disk::Stalled);
    let (mut talk, second) = puppet.admit(true).await;
    assert_eq!(first.client_id, second.client_id);
    talk.grant("s/+").await;
    gateway.until_receipts(&mut talk, &[1, 2]).await;
    talk.publish(2, QoS::AtLeastOnce, true).await;
    talk.publish(3, QoS::AtLeastOnce, false).await;
    gateway.until_receipts(&mut talk, &[2, 3]).await;
    gateway.disk.send_replace(Disk::Quick);
    for id in [2, 3] {
        assert_eq!(talk.receive().await, Packet::PubAck(PubAck::new(id)));
    }
    gateway.until_receipts(&mut talk, &[]).await;
    let remarks = ["outage, queued: true", "2 resent", "2 queued", "3 queued"];
    assert_eq!(*gateway.remarks.lock(), remarks);
}

#[tokio::test]
async fn at_qos_2_an_id_is_free_only_when_its_receipt_is_gone_from_the_disk() {
    let puppet = Puppet::new().await;
    let gateway = Gateway::new(&puppet.url);
    let source = gateway.start(&Mqtt::default(), "s/{id}");
    let (mut talk, _) = puppet.admit(false).await;
    talk.grant("s/+").await;
    talk.until(&source, "ready").await;
    talk.publish(1, QoS::ExactlyOnce, false).await;
    assert_eq!(talk.receive().await, Packet::PubRec(PubRec::new(1)));
    gateway.disk.send_replace(Disk::Stalled);
    talk.say(Packet::PubRel(PubRel::new(1))).await;
    gateway.until_receipts(&mut talk, &[]).await;
    expect_silence(&mut talk).await;
    gateway.disk.send_replace(Disk::Quick);
    assert_eq!(talk.receive().await, Packet::PubComp(PubComp::new(1)));
}

#[tokio::test]
async fn a_source_is_ready_when_it_has_read_a_queue_that_is_longer_than_the_window() {
    let puppet = Puppet::new().await;
    let gateway = Gateway::new(&puppet.url);
    let source = gateway.start(&Mqtt::default(), "s/{id}");
    let (mut talk, _) = puppet.admit(true).await;
    talk.grant("s/+").await;
    // A window of one, and a disk so slow that several pings go by for each message.
    gateway.disk.send_replace(Disk::Stalled);
    for id in 1..=3 {
        talk.publish(id, QoS::AtLeastOnce, false).await;
        talk.until(&source, &format!("+ a, {id}")).await;
        assert!(tokio::time::timeout(Duration::from_millis(100), talk.receive()).await.is_err());
        gateway.disk.send_replace(Disk::Quick);
        assert_eq!(talk.receive().await, Packet::PubAck(PubAck::new(id)));
        gateway.disk.send_replace(Disk::Stalled);
    }
    talk.until(&source, "ready").await;
    talk.publish(4, QoS::AtLeastOnce, false).await;
    talk.until(&source, "+ a, 4").await;
    assert_eq!(*gateway.remarks.lock(), ["1 queued", "2 queued", "3 queued"]);
}

#[tokio::test]
async fn the_next_run_resumes_the_session_and_drops_the_filters_that_its_rules_lack() {
    let puppet = Puppet::new().await;
    let gateway = Gateway::new(&puppet.url);
    let source = gateway.start(&Mqtt::default(), "old/{id}");
    let (mut talk, first) = puppet.admit(false).await;
    talk.grant("old/+").await;
    talk.until(&source, "ready").await;
    drop(source);
    // It might have been stopping, so it neither acknowledges this nor unsubscribes.
    tokio::task::yield_now().await;
    talk.publish(1, QoS::AtLeastOnce, false).await;
    assert_eq!(talk.receive().await, Packet::Disconnect);

    let source = gateway.start(&Mqtt::default(), "s/{id}");
    let (mut talk, second) = puppet.admit(true).await;
    assert_eq!(first.client_id, second.client_id);
    talk.grant("s/+").await;
    talk.until(&source, "ready").await;
    let Packet::Unsubscribe(request) = talk.receive().await else { panic!("it kept the filter") };
    assert_eq!(request.topics, ["old/+"]);
    talk.say(Packet::UnsubAck(UnsubAck::new(request.pkid))).await;
    talk.publish(1, QoS::AtLeastOnce, true).await;
    source.expect(&["+ a, 1"]).await;
}

#[tokio::test]
async fn what_was_published_between_two_runs_reaches_every_source() {
    let rig = Rig::new();
    let gateway = Gateway::new(&rig.url());
    let first_run = gateway.clone();
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mqtt = Mqtt::default();
            for source in ["s/{id}", "t/{id}"].map(|topic| first_run.start(&mqtt, topic)) {
                source.expect(&["ready"]).await;
                std::mem::forget(source);
            }
        });
    };
    tokio::task::spawn_blocking(run).await.unwrap();
    rig.send("t/a", 1).await;
    rig.send("s/b", 2).await;

    let mqtt = Mqtt::default();
    let sources = ["s/{id}", "t/{id}"].map(|topic| gateway.start(&mqtt, topic));
    for (source, row) in sources.iter().zip(["+ b, 2", "+ a, 1"]) {
        let mut lines = [source.heard.next().await, source.heard.next().await];
        lines.sort();
        assert_eq!(lines, [row, "ready"]);
    }
}

#[tokio::test]
async fn a_sink_repeats_what_is_unacknowledged_and_gives_up_a_row_that_the_broker_hangs_up_on() {
    let (rig, puppet) = (Rig::new(), Puppet::new().await);
    let mut sink = rig.sink(&stream(COLUMNS), &[("url", &puppet.url), ("topic", "{id}")]);
    let write = async {
        for id in ["poison", "good"] {
            sink.write(&rig.host, &change(&[id.into(), 1.into()], false)).await.unwrap();
        }
        while sink.flush().await.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let [(_, refusal)] = sink.take_refusals().try_into().unwrap();
        refusal.to_string()
    };
    let broker = async {
        loop {
            let (mut talk, _) = puppet.admit(false).await;
            let Packet::Publish(message) = talk.receive().await else { panic!("no message") };
            if message.topic == "good" {
                talk.say(Packet::PubAck(PubAck::new(message.pkid))).await;
                return talk;
            }
        }
    };
    let (problem, _talk) = within(async { tokio::join!(write, broker) }).await;
    assert!(
        problem.starts_with("the broker refused a message on poison: it hangs up"),
        "{problem}"
    );
}

#[tokio::test]
async fn a_replay_behind_a_queued_message_gives_no_row_and_is_remembered() {
    let puppet = Puppet::new().await;
    let gateway = Gateway::new(&puppet.url);
    let source = gateway.fill(&table(COLUMNS), &Mqtt::default(), "s/{id}");
    let (mut talk, _) = puppet.admit(true).await;
    talk.grant("s/+").await;
    let message = |payload| Publish::new("s/a", QoS::AtMostOnce, payload);
    talk.say(Packet::Publish(message(r#"{"v":2}"#))).await;
    talk.say(Packet::Publish(Publish { retain: true, ..message(r#"{"v":1}"#) })).await;
    talk.until(&source, "+ a, 2").await;
    talk.until(&source, "ready").await;
    assert_eq!(*gateway.remarks.lock(), ["replay, may be missed: false"]);
}

#[tokio::test]
async fn a_link_that_stalls_is_an_outage_and_what_it_then_brings_was_queued() {
    let puppet = Puppet::new().await;
    let gateway = Gateway::new(&puppet.url);
    let source = gateway.start(&Mqtt::default(), "s/{id}");
    let (mut talk, _) = puppet.admit(false).await;
    talk.grant("s/+").await;
    talk.until(&source, "ready").await;
    assert!(source.heard.next().await.ends_with("does not answer"));

    talk.publish(1, QoS::AtLeastOnce, false).await;
    for _ in 0..2 {
        if let Packet::Subscribe(request) = talk.receive().await {
            talk.accept(request).await;
        }
    }
    talk.until(&source, "+ a, 1").await;
    talk.until(&source, "ready").await;
    talk.publish(2, QoS::AtLeastOnce, false).await;
    source.expect(&["+ a, 2"]).await;
    assert_eq!(*gateway.remarks.lock(), ["outage, queued: true", "1 queued"]);
}
