use std::sync::atomic::Ordering;

use rumqttc::{
    ConnAck, Connect, ConnectReturnCode, LastWill, Packet, PubAck, PubRec, Publish, QoS,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use transom_mqtt::BrokerConfig;
use transom_sdk::testing::{change, stream, table};

use crate::puppet::Talk;
use crate::rig::{ANY_PORT, Broker, COLUMNS, Rig, open, within};

async fn dial(rig: &Rig) -> TcpStream {
    TcpStream::connect(rig.broker.as_ref().unwrap().address()).await.unwrap()
}

async fn connect(rig: &Rig, connect: Connect) -> Talk {
    let mut talk = Talk::new(dial(rig).await);
    talk.say(Packet::Connect(connect)).await;
    let accepted = ConnAck::new(ConnectReturnCode::Success, false);
    assert_eq!(talk.receive().await, Packet::ConnAck(accepted));
    talk
}

#[test]
fn a_taken_port_is_an_error_until_its_broker_is_dropped() {
    let first = Broker::start(open(ANY_PORT)).unwrap();
    let address = first.address();
    let error = Broker::start(open(address)).err().unwrap().to_string();
    assert!(error.starts_with(&format!("cannot start a broker on {address}: ")), "{error}");
    drop(first);
    assert_eq!(Broker::start(open(address)).unwrap().url(), format!("mqtt://{address}"));
}

#[test]
fn off_loopback_it_needs_passwords() {
    let anywhere = "0.0.0.0:1883".parse().unwrap();
    assert!(BrokerConfig::new(anywhere, None).is_err());
    assert!(BrokerConfig::new(anywhere, "a:b".parse().ok()).is_ok());
}

#[tokio::test]
async fn only_a_known_user_gets_in_with_tls_or_without() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, stranger) = (certify(), certify().cert.pem());
    let (ca, key) = (own.cert.pem(), own.signing_key.serialize_pem());
    let config = BrokerConfig::new(ANY_PORT, "door:sesame".parse().ok()).unwrap();
    let broker = Broker::start(config.with_tls(ANY_PORT, &ca, &key).unwrap()).unwrap();
    let plain = format!("mqtt://{}", broker.address());
    let secure = format!("mqtts://{}", broker.tls_address().unwrap());

    let rig = Rig::new();
    let listen = |given: &[(&str, &str)]| {
        rig.start(&stream(COLUMNS), &[&[("topic", "s/{id}")], given].concat())
    };
    let gateway = listen(&[("url", &broker.url())]);
    gateway.expect(&["ready"]).await;
    for version in ["3.1.1", "5"] {
        let login = [("url", &*secure), ("ca", &ca), ("user", "door"), ("password", "sesame")];
        let given = [&login[..], &[("version", version), ("topic", "s/{id}")]].concat();
        let row = change(&[version.into(), 1.into()], false);
        rig.sink(&stream(COLUMNS), &given).write(&rig.host, &row).await.unwrap();
        gateway.expect(&[&format!("+ {version}, 1")]).await;
    }
    for (given, expected) in [
        (&[("url", &*plain)][..], "refused the user name or password"),
        (&[("url", &plain), ("user", "door")], "refused the user name or password"),
        (
            &[("url", &secure), ("ca", &ca), ("user", "door"), ("password", "x")],
            "refused the user name",
        ),
        (&[("url", &secure), ("ca", &stranger)], "TLS failed: invalid peer certificate"),
    ] {
        let line = listen(given).heard.next().await;
        assert!(line.contains(expected), "{line}");
    }
}

#[tokio::test]
async fn messages_flow_on_and_are_acknowledged_together_once_they_are_stored() {
    let rig = Rig::local();
    let disk = &rig.broker.as_ref().unwrap().disk;
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let mut sensor = connect(&rig, Connect::new("sensor")).await;
    disk.is_stalled.send_replace(true);
    let qos = |id| if id % 2 == 0 { QoS::ExactlyOnce } else { QoS::AtLeastOnce };
    for id in 1..=100 {
        sensor.publish(id, qos(id), false).await;
        source.expect(&[&format!("+ a, {id}")]).await;
    }
    sensor.say(Packet::PingReq).await;
    assert_eq!(sensor.receive().await, Packet::PingResp);

    disk.is_stalled.send_replace(false);
    for id in 1..=100 {
        let ack = match qos(id) {
            QoS::ExactlyOnce => Packet::PubRec(PubRec::new(id)),
            _ => Packet::PubAck(PubAck::new(id)),
        };
        assert_eq!(sensor.receive().await, ack);
    }
    assert!(disk.commits.load(Ordering::Relaxed) <= 3);
}

#[tokio::test]
async fn a_gateway_that_is_stopping_acknowledges_nothing_that_a_source_wants() {
    let rig = Rig::local();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let mut sensor = connect(&rig, Connect::new("sensor")).await;
    rig.broker.as_ref().unwrap().inner.stop_input().await;
    sensor.publish(1, QoS::AtLeastOnce, false).await;
    let other = Publish::new("other", QoS::AtLeastOnce, "");
    sensor.say(Packet::Publish(Publish { pkid: 2, ..other })).await;
    assert_eq!(sensor.receive().await, Packet::PubAck(PubAck::new(2)));
    assert!(source.heard.take_all().await.is_empty());
}

#[tokio::test]
async fn a_sink_and_a_table_meet_in_process_on_a_topic_with_a_dollar() {
    let rig = Rig::local();
    let topic = "homie/{id}/$state";
    let mut sink = rig.sink(&table(COLUMNS), &[("topic", topic), ("retain", "true")]);
    let mut write = async |v: i64| {
        sink.write(&rig.host, &change(&["lamp".into(), v.into()], false)).await.unwrap();
        sink.flush().await.unwrap();
    };
    write(1).await;
    let source = rig.start(&table(COLUMNS), &[("topic", topic)]);
    source.expect(&["+ lamp, 1", "ready"]).await;
    write(2).await;
    source.expect(&["+ lamp, 2"]).await;
}

#[tokio::test]
async fn a_source_hears_the_will_of_a_client_that_falls_silent() {
    let rig = Rig::local();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let last_will = Some(LastWill::new("s/gone", r#"{"v":0}"#, QoS::AtLeastOnce, false));
    let _silent = connect(&rig, Connect { keep_alive: 1, last_will, ..Connect::new("pir") }).await;
    source.expect(&["+ gone, 0"]).await;
}

#[tokio::test]
async fn version_3_1_is_taken_and_what_is_not_mqtt_is_hung_up_on() {
    let rig = Rig::local();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let old = b"\x10\x0f\0\x06MQIsdp\x03\x02\0\0\0\x01a\x30\x07\0\x03s/a{}\xe0\0";
    for (said, answer) in [
        (&old[..], &b"\x20\x02\0\0"[..]),
        (b"\x10\x0c\0\x04MQTT\x06\x02\0\0\0\0", b"\x20\x02\0\x01"),
        (b"\x10\x0c\0\x04MQTT\x04\x00\0\0\0\0", b"\x20\x02\0\x02"),
        (b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0\x30\x03\0\x01#", b"\x20\x02\0\0"),
        (b"\x10\xff\xff\xff\x7f", b""),
        (b"GET / HTTP/1.1\r\n\r\n", b""),
    ] {
        let (mut socket, mut heard) = (dial(&rig).await, Vec::new());
        socket.write_all(said).await.unwrap();
        within(socket.read_to_end(&mut heard)).await.unwrap();
        assert_eq!(heard, answer, "{said:?}");
    }
    source.expect(&["+ a, _"]).await;
}

#[tokio::test]
async fn a_gateway_that_stops_acknowledges_nothing_for_a_source_that_has_ended() {
    let rig = Rig::local();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let mut talk = connect(&rig, Connect::new("pir")).await;
    rig.broker.as_ref().unwrap().inner.stop_input().await;
    source.end().await;

    talk.publish(1, QoS::AtLeastOnce, false).await;
    let other = Publish::new("lamp", QoS::AtLeastOnce, "on");
    talk.say(Packet::Publish(Publish { pkid: 2, ..other })).await;
    assert_eq!(talk.receive().await, Packet::PubAck(PubAck::new(2)));
}
