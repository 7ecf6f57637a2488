//! The adapter against the simulated lamp, over HTTP and CoAP.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use transom_coap::Coap;
use transom_devices::{Lamp, LampConfig, Protocol};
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

        let heard = watch(service.clone());
        // There is no telling when the subscription begins.
        let press = async {
            loop {
                lamp.press(2);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            line = heard.next() => assert_eq!(line, "pressed(2)"),
            () = press => {}
        }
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
