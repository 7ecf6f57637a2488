//! The simulated motion sensor: its encodings, DTLS, and its list of resources.

use std::sync::Arc;
use std::time::Duration;

use transom_coap::Coap;
use transom_devices::{CoapSensor, CoapSensorConfig, CoapSensorQuirk, Encoding, Psk};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{Recorder, TestHost, configure};
use transom_sdk::{Adapter, Announcement, Call, Event, Field, Function, Interface, Service};
use transom_sdk::{Sighting, Type, Value};

use crate::gateway::soon;

const BY_TYPE: [(&str, &str); 3] =
    [("moved.rt", "occupancy"), ("latest.rt", "occupancy"), ("latest.method", "GET")];
const KEY: [(&str, &str); 2] = [("psk_identity", "gateway"), ("psk_hex", "secret:00ff")];

fn interface() -> Interface {
    let reading = vec![Field::new("accel_x", Type::Float)];
    let latest = Function::new("latest", Vec::new(), reading.clone(), false);
    Interface::new("motion", vec![latest], vec![Event::new("moved", reading)])
}

async fn sensor(encoding: Encoding, key: Option<&[u8]>) -> CoapSensor {
    let mut config = CoapSensorConfig::new(1, "hall");
    (config.encoding, config.psk) = (encoding, key.map(|key| Psk::new("gateway", key)));
    CoapSensor::start(config).await.unwrap()
}

fn service(sensor: &CoapSensor, key: &[(&str, &str)]) -> Arc<dyn Service> {
    let url = format!("coap{}://{}", if key.is_empty() { "" } else { "s" }, sensor.address());
    let given = [&[("url", url.as_str()), ("heartbeat", "200 ms")], &BY_TYPE[..], key].concat();
    configure(&given, |options| Coap::default().service(&interface(), options)).unwrap()
}

fn watch(service: Arc<dyn Service>) -> Arc<Recorder> {
    let heard = Recorder::new();
    let link = heard.clone();
    tokio::spawn(async move { service.watch(&TestHost::default().shared(), link).await });
    heard
}

/// Reports until it is heard, as there is no telling when the observation begins.
async fn hear(sensor: &CoapSensor, heard: &Recorder, accel_x: f64) {
    let report = async {
        loop {
            sensor.report(accel_x);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let line = format!("moved({accel_x})");
    tokio::select! {
        () = async { while heard.next().await != line {} } => {}
        () = soon(report) => {}
    }
}

#[tokio::test]
async fn every_encoding_gives_the_same_event() {
    for encoding in [Encoding::Json, Encoding::Cbor, Encoding::SenmlJson, Encoding::SenmlCbor] {
        let sensor = sensor(encoding, None).await;
        hear(&sensor, &watch(service(&sensor, &[])), 612.5).await;
    }
}

#[tokio::test]
async fn an_observation_outlasts_a_reboot_with_or_without_dtls() {
    let outlasts = async |key: Option<&[u8]>, options| {
        let sensor = sensor(Encoding::Cbor, key).await;
        let heard = watch(service(&sensor, options));
        hear(&sensor, &heard, 1.5).await;
        sensor.faults().reboot().await;
        hear(&sensor, &heard, 2.5).await;
    };
    tokio::join!(outlasts(None, &[]), outlasts(Some(&[0, 255]), &KEY));
}

#[tokio::test]
async fn a_sensor_whose_notifications_are_lost_is_heard_all_the_same() {
    let mut config = CoapSensorConfig::new(1, "hall");
    config.quirks = CoapSensorQuirk::ALL.iter().map(|(_, quirk)| *quirk).collect();
    config.encoding = Encoding::SenmlCbor;
    let sensor = CoapSensor::start(config).await.unwrap();
    let url = format!("coap://{}", sensor.address());
    let given = [&[("url", &*url), ("renew", "20 ms")], &BY_TYPE[..]].concat();
    let service = configure(&given, |options| Coap::default().service(&interface(), options));
    let heard = watch(service.unwrap());
    // The first reading that it learns of is state.
    let alternate = async {
        for accel_x in [0.5, 612.5].into_iter().cycle() {
            sensor.report(accel_x);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = async { while heard.next().await != "moved(612.5)" {} } => {}
        () = soon(alternate) => {}
    }
}

#[tokio::test]
async fn a_wrong_key_is_reported() {
    let sensor = sensor(Encoding::Json, Some(b"another")).await;
    let heard = watch(service(&sensor, &KEY));
    soon(async { while !heard.next().await.ends_with("check the identity and the key") {} }).await;
}

#[test]
fn a_key_and_its_scheme_go_together() {
    let refusal = |url, key: &[_]| {
        let given = [&[("url", url)], key].concat();
        configure(&given, |options| Coap::default().service(&interface(), options)).err()
    };
    assert_eq!(refusal("unread:", &[("psk_identity", "a"), ("psk", "unread:")]), None);
    assert_eq!(refusal("coap://a", &KEY).unwrap(), "option `url`: a key needs coaps://");
    assert!(refusal("coaps://a", &[]).unwrap().starts_with("missing option `psk_identity`"));
    assert!(refusal("coaps://a", &KEY[..1]).unwrap().starts_with("missing option `psk`"));
}

#[tokio::test]
async fn only_a_device_that_lists_the_resource_types_is_found() {
    let (camera, sensor) = (crate::camera::camera().await, sensor(Encoding::Json, None).await);
    let seen = |name, address| Sighting::Seen(Announcement::new(name, vec![address], Vec::new()));
    let mut host = TestHost::default();
    host.sightings = vec![seen("camera", camera.address()), seen("pir", sensor.address())];
    let discovery = configure(&BY_TYPE, |options| Coap::default().discovery(&interface(), options));
    let heard = Recorder::new();
    tokio::spawn(discovery.unwrap().run(host.shared(), heard.clone()));
    assert_eq!(heard.next().await, format!("found pir at coap://{}", sensor.address()));
    drop((camera, sensor));
    assert_eq!(heard.next().await, "lost pir");
}

#[tokio::test]
async fn a_service_behind_dtls_conforms() {
    let sensor = sensor(Encoding::SenmlCbor, Some(&[0, 255])).await;
    sensor.report(7.5);
    let latest = Call::new(interface().functions.remove(0).into(), Vec::new(), "k");
    let cases = [Case::new(latest, vec![vec![Value::float(7.5)]])];
    Kit::new(sensor.faults()).service(service(&sensor, &KEY), &cases).await.unwrap();
}
