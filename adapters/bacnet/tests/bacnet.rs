//! The adapter against simulated controllers. Each test has a network of its own.

#![cfg(test)]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use transom_bacnet::{Bacnet, Survey};
use transom_devices::{BacnetConfig, BacnetControllers, BacnetQuirk as Quirk, Fault};
use transom_netns::confine;
use transom_sdk::Type::{Boolean, Float, Integer, Text};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{Recorder, TestHost, action, configure, stream, table};
use transom_sdk::{Adapter, Call, CallError, Function, HeldOutput, Interface, Schema};
use transom_sdk::{Service, Source, Value};

type Given<'a> = &'a [(&'a str, &'a str)];

const LOOPBACK: (&str, &str) = ("interface", "loopback");
const OFTEN: (&str, &str) = ("every", "100 milliseconds");
/// For tests that wait out silences.
const HASTY: (&str, &str) = ("reply_timeout", "300 milliseconds");
/// For tests in which no answer may count as late.
const PATIENT: (&str, &str) = ("reply_timeout", "20 seconds");
const DAMPER: Given = &[("device", "1001"), ("percent.at", "analog-output 1"), ("priority", "10")];
const CELSIUS: (&str, &str) = ("celsius.at", "analog-input 1");
const ROOM: [&str; 7] = [
    "+ 1001, analog-input 1, Room °C, degrees-celsius, 21.3, ok",
    "+ 1001, analog-input 2, Damper position, percent, 20, ok",
    "+ 1001, analog-output 1, Damper, percent, 20, ok",
    "+ 1001, analog-value 1, Setpoint, degrees-celsius, 21, ok",
    "+ 1001, binary-input 1, Occupied, NULL, 1, ok",
    "+ 1001, binary-output 1, Fan, NULL, 0, ok",
    "+ 1001, multi-state-value 1, Mode, NULL, 1, ok",
];

fn controllers(adjust: impl FnOnce(&mut BacnetConfig)) -> BacnetControllers {
    let mut config = BacnetConfig::default();
    config.tick = Duration::from_secs(3600);
    adjust(&mut config);
    BacnetControllers::start(&config).unwrap()
}

fn with_quirks(quirks: &[Quirk]) -> BacnetControllers {
    controllers(|config| config.quirks = quirks.into())
}

fn points() -> Schema {
    let labels = [("device", Integer), ("object", Text), ("name", Text), ("units", Text)];
    let mut schema = table(&[&labels[..], &[("value", Float), ("status", Text)]].concat());
    schema.columns[1].is_key = true;
    schema
}

fn room() -> Schema {
    table(&[("device", Integer), ("celsius", Float)])
}

fn adjust() -> Function {
    action("adjust", &[("percent", Float)], &[("done", Boolean), ("priority", Integer)])
}

fn interface(functions: &[Function]) -> Interface {
    Interface::new("damper", functions.into(), Vec::new())
}

/// The adapter, and what runs on it.
#[derive(Default)]
struct Rig {
    adapter: Bacnet,
    tasks: JoinSet<()>,
}

impl Rig {
    fn source(&self, schema: &Schema, given: Given) -> Result<Box<dyn Source>, String> {
        configure(&[&[LOOPBACK], given].concat(), |options| self.adapter.source(schema, options))
    }

    fn run(&mut self, schema: &Schema, given: Given) -> Arc<Recorder> {
        let (source, recorder) = (self.source(schema, given).unwrap(), Recorder::new());
        let run = source.run(TestHost::default().shared(), recorder.clone());
        self.tasks.spawn(async { run.await.unwrap() });
        recorder
    }

    fn service(&self, functions: &[Function], given: Given) -> Result<Arc<dyn Service>, String> {
        let given = [&[LOOPBACK], given].concat();
        configure(&given, |options| self.adapter.service(&interface(functions), options))
    }

    fn damper(&self, more: Given) -> Arc<dyn Service> {
        self.service(&[adjust()], &[DAMPER, more].concat()).unwrap()
    }

    fn discover(&mut self, function: Function, given: Given) -> Arc<Recorder> {
        let (given, recorder) = ([&[LOOPBACK], given].concat(), Recorder::new());
        let found = configure(&given, |it| self.adapter.discovery(&interface(&[function]), it));
        let run = found.unwrap().run(TestHost::default().shared(), recorder.clone());
        self.tasks.spawn(async { run.await.unwrap() });
        recorder
    }

    fn held_by(&self, service: &dyn Service) -> Arc<dyn HeldOutput> {
        let [hold] = &service.holds("adjust")[..] else { panic!("not one hold") };
        let given: Vec<_> = hold.options.iter().map(|(name, it)| (&**name, &**it)).collect();
        configure(&given, |options| self.adapter.held_output(options)).unwrap()
    }
}

async fn set(service: &dyn Service, percent: impl Into<Value>) -> Result<Vec<Value>, CallError> {
    let call = Call::new(adjust().into(), vec![percent.into()], "k");
    service.call(&TestHost::default().shared(), &call).await.map(|mut rows| rows.remove(0))
}

/// Passes over lines until each of `wanted` has been part of one.
async fn hears(recorder: &Recorder, wanted: &[&str]) {
    let (mut wanted, mut heard) = (BTreeSet::from_iter(wanted), Vec::new());
    while !wanted.is_empty() {
        let line = recorder.next().await;
        assert!(line != "nothing" && heard.len() < 5000, "no {wanted:?} in {heard:#?}");
        wanted.retain(|part| !line.contains(**part));
        heard.push(line);
    }
}

async fn until(is_so: impl Fn() -> bool) {
    let wait = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn a_service_conforms() {
    let Some(_network) = confine() else { return };
    let (device, rig) = (with_quirks(&[]), Rig::default());
    let mut read = action("read", &[], &[("celsius", Float)]);
    read.is_action = false;
    let given = [DAMPER, &[CELSIUS, OFTEN, HASTY]].concat();
    let service = rig.service(&[adjust(), read.clone()], &given).unwrap();
    let set = Call::new(adjust().into(), vec![55.0.into()], "a");
    let cases = [
        Case::new(set, vec![vec![true.into(), 10.into()]]),
        Case::new(Call::new(read.into(), Vec::new(), "b"), vec![vec![21.3.into()]]),
    ];
    Kit::new(device.faults()).service(service, &cases).await.unwrap();
}

#[tokio::test]
async fn a_source_conforms() {
    let Some(_network) = confine() else { return };
    let (device, given) = (with_quirks(&[]), [("device", "1001"), CELSIUS, OFTEN, HASTY]);
    let source = Rig::default().source(&stream(&[("celsius", Float)]), &given).unwrap();
    Kit::new(device.faults()).source(source, async || (), "+ 21.3").await.unwrap();
}

#[tokio::test]
async fn a_discovery_conforms() {
    let Some(_network) = confine() else { return };
    let (device, given) = (with_quirks(&[]), [DAMPER, &[LOOPBACK, OFTEN, HASTY]].concat());
    let discovery =
        configure(&given, |it| Bacnet::default().discovery(&interface(&[adjust()]), it));
    Kit::new(device.faults()).discovery(discovery.unwrap(), "damper-1001").await.unwrap();
}

#[tokio::test]
async fn every_point_is_a_row_whatever_the_quirk() {
    let Some(_network) = confine() else { return };
    let checks = (1..).zip(Quirk::ALL).map(async |(n, (name, quirk))| {
        let port = 47808 + n;
        let _device = controllers(|config| {
            config.listen.set_port(port);
            (config.quirks, config.clocks) = (vec![*quirk], 30);
        });
        eprintln!("{name} is on port {port}");
        let mut rig = Rig::default();
        let rows =
            rig.run(&points(), &[("port", &port.to_string()), HASTY, ("every", "2 seconds")]);
        hears(&rows, &[&ROOM[..], &["+ 1001, analog-input 129, Clock 29, seconds"]].concat()).await;
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn a_change_is_told_without_a_poll_and_again_after_a_reboot() {
    let Some(_network) = confine() else { return };
    let (device, mut rig) = (with_quirks(&[]), Rig::default());
    let rows = rig.run(&points(), &[("device", "1001"), ("every", "1 hour")]);
    until(|| device.subscriptions() == 7).await;
    device.set_temperature(None);
    hears(&rows, &["degrees-celsius, NULL, fault"]).await;

    device.faults().set(Fault::Off);
    until(|| device.subscriptions() == 0).await;
    device.faults().set(Fault::None);
    until(|| device.subscriptions() == 7).await;
    device.set_temperature(Some(-4.5));
    hears(&rows, &["degrees-celsius, -4.5, ok"]).await;
}

#[tokio::test]
async fn a_value_is_never_frozen() {
    let Some(_network) = confine() else { return };
    let (device, mut rig) = (with_quirks(&[Quirk::MuteCov, Quirk::QuietStart]), Rig::default());
    let rows = rig.run(&room(), &[("devices", "1000-1009"), CELSIUS, OFTEN, HASTY]);
    hears(&rows, &["+ 1001, 21.3"]).await;
    device.set_temperature(Some(25.0));
    hears(&rows, &["+ 1001, 25"]).await;
    device.faults().set(Fault::Off);
    hears(&rows, &["- 1001", "! device 1001 does not answer at 127.0.0.2:47808"]).await;
    device.faults().set(Fault::None);
    hears(&rows, &["+ 1001, 25"]).await;
}

#[tokio::test]
async fn one_bad_place_spoils_no_other() {
    let Some(_network) = confine() else { return };
    let (_device, mut rig) = (with_quirks(&[Quirk::AllOrNothing]), Rig::default());
    let schema = stream(&[("lost", Float), ("celsius", Float), ("fan", Boolean), ("what", Text)]);
    let places = [
        ("lost.at", "analog-input 9"),
        ("fan.at", "binaryOutput:1"),
        ("what.at", "analog-input 1 units"),
    ];
    let rows = rig.run(&schema, &[&places[..], &[("device", "1001"), CELSIUS]].concat());
    let problem = "! `lost`, analog-input 9 of device 1001: the device says unknown-object";
    hears(&rows, &["+ NULL, 21.3, false, degrees-celsius", problem]).await;
}

#[tokio::test]
async fn statements_take_turns_at_a_device() {
    let Some(_network) = confine() else { return };
    let (device, mut rig) = (with_quirks(&[Quirk::OneBuffer]), Rig::default());
    let rows = [(); 2].map(|()| rig.run(&points(), &[OFTEN, PATIENT]));
    set(&*rig.damper(&[PATIENT]), 55.0).await.unwrap();
    for rows in rows {
        hears(&rows, &["Damper position, percent, 55"]).await;
    }
    assert_eq!(device.unheard(), 0);
}

#[tokio::test]
async fn devices_are_found_behind_a_router_through_a_bbmd_and_by_address() {
    let Some(_network) = confine() else { return };
    // On another port, they hear none of the gateway's broadcasts.
    let elsewhere = |port, device, quirks: &[Quirk]| {
        controllers(|config| {
            config.listen.set_port(port);
            (config.device, config.count, config.network) = (device, 60, Some(5));
            config.quirks = quirks.into();
        })
    };
    let _devices = [elsewhere(47809, 1001, &[]), elsewhere(47810, 2001, &[Quirk::UnicastIAm])];
    let mut rig = Rig::default();
    let given =
        [&DAMPER[1..], &[("bbmd", "127.0.0.2:47809"), ("match", "name=Room 1060")]].concat();
    let found = rig.discover(adjust(), &given);
    let expected = "found damper-1060 at device 1060 at 127.0.0.2:47809, network 5, MAC 60";
    assert_eq!(found.next().await, expected);
    let rows = rig.run(&room(), &[("device", "2033"), ("address", "127.0.0.2:47810"), CELSIUS]);
    hears(&rows, &["+ 2033, 21.3"]).await;
}

#[tokio::test]
async fn a_device_is_followed_to_a_new_address_and_its_old_one_is_left_alone() {
    let Some(_network) = confine() else { return };
    let (old, rig) = (with_quirks(&[]), Rig::default());
    let damper = rig.damper(&[PATIENT]);
    set(&*damper, 30.0).await.unwrap();
    drop(old);
    until(|| std::net::UdpSocket::bind("127.0.0.2:47808").is_ok()).await;
    let stranger = controllers(|config| config.device = 7);
    let refusal = set(&*damper, 40.0).await.unwrap_err().to_string();
    assert!(refusal.ends_with("where another device answers"), "{refusal}");

    let moved = controllers(|config| config.listen.set_ip([127, 0, 0, 9].into()));
    until(|| damper.address().ends_with("127.0.0.9:47808")).await;
    set(&*damper, 40.0).await.unwrap();
    assert_eq!((stranger.writes(), moved.damper_commands()), (0, vec![(10, 40.0)]));
}

#[tokio::test]
async fn two_devices_of_one_number_are_reported_and_neither_is_written_to() {
    let Some(_network) = confine() else { return };
    let (first, mut rig) = (with_quirks(&[]), Rig::default());
    let second = controllers(|config| config.listen.set_ip([127, 0, 0, 9].into()));
    hears(&rig.run(&points(), &[OFTEN, PATIENT]), &["has a double at"]).await;
    let outcome = set(&*rig.damper(&[PATIENT]), 30.0).await;
    assert!(matches!(outcome, Err(CallError::Refused(_))), "{outcome:?}");
    assert_eq!(first.writes() + second.writes(), 0);
}

#[tokio::test]
async fn a_write_tells_which_priority_wins_and_is_released_by_its_hold_alone() {
    let Some(_network) = confine() else { return };
    let (device, rig, host) = (with_quirks(&[]), Rig::default(), TestHost::default().shared());
    let (low, high) = (rig.damper(&[PATIENT]), rig.damper(&[PATIENT, ("adjust.priority", "8")]));
    assert_eq!(set(&*high, 55.0).await.unwrap(), [true.into(), 8.into()]);
    assert_eq!(set(&*low, 30.0).await.unwrap(), [false.into(), 8.into()]);
    let refusal = set(&*low, 300.0).await.unwrap_err();
    assert!(matches!(refusal, CallError::Refused(_)), "{refusal}");

    let held = Rig::default().held_by(&*high);
    held.release(&host).await.unwrap();
    assert_eq!(device.damper_commands(), [(10, 30.0)]);
    let writes = device.writes();
    held.release(&host).await.unwrap();
    assert_eq!(device.writes(), writes);
    assert_eq!(set(&*low, Value::Null).await.unwrap(), [true.into(), Value::Null]);
}

#[tokio::test]
async fn a_write_is_judged_by_what_is_read_back_and_never_repeated() {
    let Some(_network) = confine() else { return };
    let _ignoring = with_quirks(&[Quirk::IgnoresWrites]);
    let mute = controllers(|config| {
        config.listen.set_port(47809);
        config.quirks = vec![Quirk::LostAcks];
    });
    let rig = Rig::default();
    let dampers = [rig.damper(&[PATIENT]), rig.damper(&[("port", "47809")])];
    let (ignored, unacknowledged) = tokio::join!(set(&*dampers[0], 30.0), set(&*dampers[1], 30.0));
    let Err(CallError::Unclear(why)) = ignored else { panic!("{ignored:?}") };
    assert!(why.to_string().ends_with("was acknowledged, but it reads back as NULL"), "{why}");
    assert_eq!((unacknowledged.unwrap()[0].clone(), mute.writes()), (true.into(), 1));
}

#[tokio::test]
async fn a_port_that_is_taken_is_named_and_a_survey_runs_beside_it() {
    let Some(_network) = confine() else { return };
    let (_device, mut rig) = (with_quirks(&[]), Rig::default());
    let other = std::net::UdpSocket::bind("127.0.0.1:47808").unwrap();
    let rows = rig.run(&points(), &[]);
    hears(&rows, &["! another BACnet program has 127.0.0.1:47808"]).await;
    let survey = Survey { interface: "lo".into(), port: 47808, bbmd: None };
    let found = loop {
        if let Some(found) = survey.run(Duration::from_millis(300)).await.unwrap().pop() {
            break found;
        }
    };
    assert_eq!((found.instance, found.points.len(), found.problem), (1001, 7, None));
    drop(other);
    hears(&rows, &ROOM).await;
}

#[test]
fn mistakes_are_named() {
    let rig = Rig::default();
    let place = |at| rig.source(&room(), &[("device", "1"), ("celsius.at", at)]).err();
    let damper = |at, priority| {
        rig.service(&[adjust()], &[("device", "1"), ("percent.at", at), ("priority", priority)])
            .err()
    };
    let source = |schema, given| rig.source(&schema, given).err();
    for (refusal, words) in [
        (place("analog-inptu 1"), "did you mean `analog-input`?"),
        (place("analog-input"), "expected a type and a number"),
        (place("analog-input 4194303"), "a number from 0 to 4194302"),
        (place("analog-input 1 all"), "expected one property"),
        (damper("analog-input 1", "10"), "only the present value of an output"),
        (damper("analog-output 1", "1"), "if that is meant, write 'manual-life-safety'"),
        (damper("analog-output 1", "6"), "minimum on and off times"),
        (damper("analog-output 1", "17"), "expected a number from 8 to 16"),
        (rig.service(&[adjust()], &DAMPER[..2]).err(), "missing option `priority`"),
        (source(room(), &[CELSIUS]), "missing option `device`"),
        (source(room(), &[]), "missing option `celsius.at`"),
        (source(points(), &[("devices", "9-1")]), "as in '1001-1060, 2001'"),
        (source(points(), &[("bbmd", "example")]), "expected an IPv4 address"),
        (
            source(table(&[("device", Integer), ("value", Float)]), &[]),
            "PRIMARY KEY (device, object)",
        ),
        (source(stream(&[("value", Integer)]), &[]), "column `value` must be FLOAT"),
        (source(stream(&[("unit", Text)]), &[]), "did you mean `units`?"),
    ] {
        assert!(refusal.as_ref().is_some_and(|it| it.contains(words)), "{refusal:?}: {words}");
    }
    assert_eq!(damper("analog-output 1", "automatic-life-safety"), None);
    assert_eq!(damper("unread:", "unread:"), None);
}
