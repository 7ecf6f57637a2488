use std::sync::atomic::{AtomicUsize, Ordering};

use transom_devices::{Gadget, Make, Sensor};
use transom_sdk::conformance::{Behaviour, Case, Device, Kit};
use transom_sdk::testing::{change, configure, stream};
use transom_sdk::{Adapter, Interface, Type, async_trait};

use crate::puppet::Puppet;
use crate::rig::{COLUMNS, Rig, call, event};
use crate::service::{SHELLY, turn};

#[tokio::test]
async fn a_service_conforms() {
    let rig = Rig::new();
    let shelly = Gadget::start(Make::Shelly, "hall", &rig.url()).unwrap();
    let turn = turn("was_on");
    let service = rig.service(&Interface::new("i", vec![turn.clone()], vec![]), SHELLY);
    let case = Case::judged(call(&turn, &[true.into()]), |rows| !rows[0][0].is_null());
    Kit::new(shelly.faults()).host(rig.host.clone()).service(service, &[case]).await.unwrap();
}

#[tokio::test]
async fn discoveries_conform() {
    for (make, browse, property, name) in [
        (Make::Zigbee2Mqtt, "zigbee2mqtt", "occupancy", "0x00124b0000000001/i"),
        (Make::EspHome, "homeassistant", "motion", "hall-pir/i"),
    ] {
        let rig = Rig::new();
        let gadget = Gadget::start(make, "hall", &rig.url()).unwrap();
        let interface = Interface::new("i", vec![], vec![event("e", &[(property, Type::Boolean)])]);
        let discovery = configure(&[("browse", browse)], |it| rig.mqtt.discovery(&interface, it));
        let kit = Kit::new(gadget.faults()).host(rig.host.clone());
        kit.discovery(discovery.unwrap(), name).await.unwrap();
    }
}

#[tokio::test]
async fn a_source_conforms() {
    let rig = Rig::new();
    let sensor = Sensor::new(&rig.url(), 7, "hall").unwrap();
    let schema = stream(&[("id", Type::Integer), ("location", Type::Text)]);
    let source =
        configure(&[("topic", "sensors/{id}")], |it| rig.mqtt.source(&schema, it)).unwrap();
    let prompt = async || sensor.report(600.0).await.unwrap();
    Kit::new(sensor.faults())
        .host(rig.host.clone())
        .source(source, prompt, "+ 7, hall")
        .await
        .unwrap();
}

/// A sink's device is the broker, here one that acknowledges only while it is well.
#[tokio::test]
async fn a_sink_conforms() {
    struct Mood(tokio::sync::watch::Sender<Behaviour>);

    #[async_trait]
    impl Device for Mood {
        async fn behave(&self, how: Behaviour) {
            self.0.send_replace(how);
        }
    }

    let (rig, puppet, arrived) = (Rig::new(), Puppet::new().await, AtomicUsize::new(0));
    let mood = Mood(tokio::sync::watch::Sender::new(Behaviour::Well));
    let serve = async {
        let mut moods = mood.0.subscribe();
        loop {
            moods.wait_for(|how| *how != Behaviour::Off).await.unwrap();
            let (mut talk, _) = puppet.admit(false).await;
            let converse = async {
                while let rumqttc::Packet::Publish(message) = talk.receive().await {
                    let is_awake = |how: &_| !matches!(how, Behaviour::Hung | Behaviour::Slow);
                    if *mood.0.subscribe().wait_for(is_awake).await.unwrap() == Behaviour::Garbage {
                        return talk.say(rumqttc::Packet::PingReq).await;
                    }
                    arrived.fetch_add(1, Ordering::Relaxed);
                    talk.say(rumqttc::Packet::PubAck(rumqttc::PubAck::new(message.pkid))).await;
                }
            };
            tokio::select! {
                () = converse => {}
                _ = moods.wait_for(|how| *how == Behaviour::Off) => {}
            }
        }
    };
    let sink = rig.sink(&stream(COLUMNS), &[("url", &puppet.url), ("topic", "t")]);
    let (kit, row) = (Kit::new(&mood), change(&["a".into(), 1.into()], false));
    tokio::select! {
        verdict = kit.sink(sink, &row, async || arrived.load(Ordering::Relaxed)) => verdict.unwrap(),
        () = serve => {}
    }
}
