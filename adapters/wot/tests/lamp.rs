//! The adapter against the simulated lamp, over HTTP and CoAP.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use transom_coap::Coap;
use transom_devices::{Lamp, LampConfig, LampQuirk, Protocol};
use transom_http::Http;
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{Recorder, TestHost, action, configure};
use transom_sdk::{
    Adapter, Announcement, Call, Discovery, Event, Field, Function, Host, Interface,
};
use transom_sdk::{Service, Sighting, Type, Value};
use transom_wot::Wot;

const PROTOCOLS: [(Protocol, &str); 2] = [(Protocol::Http, "http"), (Protocol::Coap, "coap")];

fn interface() -> Interface {
    let percent = [("percent", Type::Integer)];
    let mut brightness = action("brightness", &[], &percent);
    brightness.is_action = false;
    let functions = vec![
        brightness,
        action("setBrightness", &percent, &[("done", Type::Boolean)]),
        action("dim", &[("by", Type::Integer)], &[("brightness", Type::Integer)]),
    ];
    let pressed = Event::new("pressed", vec![Field::new("times", Type::Integer)]);
    Interface::new("dimmer", functions, vec![pressed])
}

fn call(name: &str, inputs: &[i64]) -> Call {
    let function = interface().functions.into_iter().find(|function| *function.name == *name);
    Call::new(function.unwrap().into(), inputs.iter().copied().map(Value::Integer).collect(), name)
}

async fn lamp(protocol: Protocol) -> Lamp {
    let mut config = LampConfig::new("Porch");
    config.protocol = protocol;
    Lamp::start(config).await.unwrap()
}

fn wot() -> Wot {
    Wot::new(Http::default(), Coap::default())
}

fn declared(interface: &Interface, url: &str) -> Arc<dyn Service> {
    configure(&[("url", url)], |options| wot().service(interface, options)).unwrap()
}

fn watch(service: Arc<dyn Service>) -> Arc<Recorder> {
    let heard = Recorder::new();
    let link = heard.clone();
    tokio::spawn(async move { service.watch(&TestHost::default().shared(), link).await });
    heard
}

/// The first line that a watch reports. There is no telling when its subscription begins.
async fn press_until_heard(lamp: &Lamp, service: Arc<dyn Service>) -> String {
    let heard = watch(service);
    for _ in 0..600 {
        lamp.press(2);
        if let Ok(line) = tokio::time::timeout(Duration::from_millis(50), heard.next()).await {
            return line;
        }
    }
    "nothing".into()
}

fn announcing(lamp: &Lamp, scheme: &str) -> Arc<dyn Host> {
    let txt =
        [("td", "td"), ("scheme", scheme)].map(|(key, value)| (key.into(), Some(value.into())));
    let mut host = TestHost::default();
    host.sightings =
        vec![Sighting::Seen(Announcement::new("Porch", vec![lamp.address()], txt.into()))];
    host.shared()
}

fn discovery(interface: &Interface) -> Box<dyn Discovery> {
    configure(&[], |options| wot().discovery(interface, options)).unwrap()
}

#[tokio::test]
async fn a_lamp_is_read_written_invoked_and_heard() {
    for (protocol, scheme) in PROTOCOLS {
        let (lamp, host) = (lamp(protocol).await, TestHost::default().shared());
        let service = declared(&interface(), &format!("{scheme}://{}", lamp.address()));
        let answer = async |name, inputs| service.call(&host, &call(name, inputs)).await.unwrap();
        assert_eq!(answer("setBrightness", &[60]).await, [[Value::Null]]);
        assert_eq!(answer("dim", &[15]).await, [[Value::Integer(45)]]);
        assert_eq!(answer("brightness", &[]).await, [[Value::Integer(45)]]);
        assert_eq!(lamp.brightness(), 45);

        assert_eq!(press_until_heard(&lamp, service.clone()).await, "pressed(2)");
    }
}

async fn quirky(quirk: LampQuirk, interface: &Interface) -> (Lamp, Arc<dyn Service>) {
    let mut config = LampConfig::new("Porch");
    config.quirks = vec![quirk];
    let lamp = Lamp::start(config).await.unwrap();
    let url = format!("http://{}/td", lamp.address());
    let given = [("url", &*url), ("user", "lamp"), ("password", "lamp"), ("token", "lamp")];
    (lamp, configure(&given, |options| wot().service(interface, options)).unwrap())
}

#[tokio::test]
async fn a_lamp_is_logged_in_to_as_its_description_says() {
    for quirk in [LampQuirk::Digest, LampQuirk::KeyHeader, LampQuirk::KeyQuery] {
        let (lamp, service) = quirky(quirk, &interface()).await;
        service.call(&TestHost::default().shared(), &call("dim", &[15])).await.unwrap();
        assert_eq!(lamp.brightness(), 85, "{quirk:?}");
    }
}

#[tokio::test]
async fn an_event_is_picked_out_of_a_shared_stream() {
    let (lamp, service) = quirky(LampQuirk::SharedStream, &interface()).await;
    assert_eq!(press_until_heard(&lamp, service).await, "pressed(2)");
}

#[tokio::test]
async fn a_property_that_can_only_be_read_is_an_event_when_it_changes() {
    let mut interface = interface();
    interface.functions.remove(0);
    interface.events = vec![Event::new("brightness", vec![Field::new("percent", Type::Integer)])];
    let (_lamp, service) = quirky(LampQuirk::PlainObserve, &interface).await;
    let (heard, host) = (watch(service.clone()), TestHost::default().shared());
    // There is no telling when the state is first read.
    let dim = async {
        loop {
            tokio::time::sleep(Duration::from_millis(700)).await;
            service.call(&host, &call("dim", &[1])).await.unwrap();
        }
    };
    tokio::select! {
        lines = async { [heard.next().await, heard.next().await] } => {
            assert!(lines[0] != lines[1] && lines[0].starts_with("brightness("), "{lines:?}");
            assert_ne!(lines[0], "brightness(100)");
        }
        () = dim => {}
    }
}

#[tokio::test]
async fn a_declared_thing_that_falls_short_is_absent_and_says_why() {
    let lamp = lamp(Protocol::Http).await;
    let door = Interface::new("door", vec![action("open", &[], &[("ok", Type::Boolean)])], vec![]);
    let heard = watch(declared(&door, &format!("http://{}/td", lamp.address())));
    let why = "! its description does not cover `door`: `open`: it has nothing of that name";
    assert_eq!([heard.next().await, heard.next().await], [why, "absent"]);
}

#[tokio::test]
async fn an_announced_thing_that_nearly_covers_is_reported_and_not_found() {
    let (lamp, mut wider) = (lamp(Protocol::Http).await, interface());
    wider.functions.push(Function::new("hue", vec![], vec![Field::new("h", Type::Float)], false));
    let heard = Recorder::new();
    tokio::spawn(discovery(&wider).run(announcing(&lamp, "http"), heard.clone()));
    let why = "its description does not cover `dimmer`: `hue`: it has nothing of that name";
    assert_eq!(heard.next().await, format!("! `Porch`: {why}"));
}

#[tokio::test]
async fn services_and_discoveries_conform() {
    let checks = PROTOCOLS.map(async |(protocol, scheme)| {
        let (called, found) = (lamp(protocol).await, lamp(protocol).await);
        let service = declared(&interface(), &format!("{scheme}://{}/td", called.address()));
        let cases = [Case::new(call("brightness", &[]), vec![vec![Value::Integer(100)]])];
        let kits =
            (Kit::new(called.faults()), Kit::new(found.faults()).host(announcing(&found, scheme)));
        tokio::try_join!(
            kits.0.service(service, &cases),
            kits.1.discovery(discovery(&interface()), "Porch")
        )
    });
    for verdict in futures_util::future::join_all(checks).await {
        verdict.unwrap();
    }
}
