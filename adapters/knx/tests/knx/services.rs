use std::time::Duration;

use transom_devices::KnxQuirk;
use transom_sdk::Type::{Boolean, Float, Integer};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{TestHost, action};
use transom_sdk::{CallError, Error, Event, Interface};

use crate::rig::{Rig, Running, ask, call, function, interface, switch, turn};

const LAMP: &str = "1/1/1 1.001 state 1/1/2";

fn unclear<T>(why: &str) -> Result<T, CallError> {
    Err(CallError::Unclear(Error::new(why)))
}

#[tokio::test]
async fn a_command_is_done_when_the_state_says_so() {
    let rig = Rig::tunnelling(&[]);
    let lamp = rig.lamp(LAMP);
    switch(&lamp, true).await.unwrap();
    assert_eq!(rig.router.take_telegrams()[0], "write 1/1/1 81");
    // The lamp does not report what has not changed.
    switch(&lamp, true).await.unwrap();
    assert_eq!(rig.router.take_telegrams(), ["write 1/1/1 81", "read 1/1/2"]);

    rig.router.set_quirks(&[KnxQuirk::Stuck]);
    assert_eq!(switch(&lamp, false).await, unclear("after the command, 1/1/2 says true"));
}

#[tokio::test]
async fn inputs_are_written_and_then_outputs_are_read() {
    let rig = Rig::tunnelling(&[]);
    let dim = action("dim", &[("on", Boolean), ("percent", Float)], &[("percent", Integer)]);
    let (heat, lost) = (function("heat", &[("c", Float)]), function("lost", &[("c", Float)]));
    let places = [
        ("on.at", "1/1/1 1.001"),
        ("percent.at", "1/2/1 5.001 state 1/2/2"),
        ("c.at", "17/2/3 9.001"),
        ("lost.c.at", "9/0/9 9.001"),
    ];
    let room = rig.service(&interface(&[&dim, &heat, &lost]), &places).unwrap();

    let refusal = CallError::Refused(Error::new("`101` does not fit type 5.001"));
    assert_eq!(ask(&room, &dim, &[true.into(), 101.0.into()]).await, Err(refusal));
    assert!(rig.router.take_telegrams().is_empty());
    assert_eq!(ask(&room, &dim, &[true.into(), 50.0.into()]).await, Ok(vec![50.into()]));
    assert_eq!(rig.router.take_telegrams()[..2], ["write 1/1/1 81", "write 1/2/1 8080"]);
    assert_eq!(ask(&room, &heat, &[]).await, Ok(vec![21.5.into()]));
    assert_eq!(ask(&room, &lost, &[]).await, unclear("nothing answers for 9/0/9"));
}

#[tokio::test]
async fn with_no_confirmation_only_the_state_can_tell() {
    let rig = Rig::tunnelling(&[KnxQuirk::NoBus]);
    let (plain, with_state) = (rig.lamp("1/1/1 1.001"), rig.lamp(LAMP));
    let failure = "the bus did not acknowledge the telegram to 1/1/1";
    assert_eq!(switch(&plain, true).await, unclear(failure));
    rig.router.set_quirks(&[KnxQuirk::NoConfirmations]);
    assert_eq!(switch(&with_state, true).await, Ok(()));
    let silence = "the interface did not confirm the telegram to 1/1/1";
    assert_eq!(switch(&plain, true).await, unclear(silence));
}

#[tokio::test]
async fn a_call_that_is_given_up_while_it_waits_is_never_sent() {
    let rig = Rig::tunnelling(&[]);
    let places = [("state.at", "1/1/1 1.001"), ("rate", "1")];
    let slow = rig.service(&interface(&[&turn()]), &places).unwrap();
    switch(&slow, true).await.unwrap();
    tokio::select! {
        biased;
        _ = switch(&slow, false) => panic!("it ended at once"),
        () = std::future::ready(()) => {}
    }
    switch(&slow, true).await.unwrap();
    assert_eq!(rig.router.take_telegrams(), ["write 1/1/1 81"; 2]);
}

#[tokio::test]
async fn a_scene_goes_out_at_the_rate_and_whole() {
    let rig = Rig::tunnelling(&[]);
    let began = std::time::Instant::now();
    let lamps = (1..=40).map(|n| rig.lamp(&format!("5/0/{n} 1.001")));
    let calls = lamps.map(|lamp| async move { switch(&lamp, true).await });
    let outcomes = tokio::task::JoinSet::from_iter(calls).join_all().await;
    assert_eq!(outcomes, vec![Ok(()); 40]);
    assert_eq!(rig.router.take_telegrams().len(), 40);
    assert!(began.elapsed() >= 39 * Duration::from_millis(50));
}

#[tokio::test]
async fn writes_are_events_and_the_link_is_presence() {
    let rig = Rig::tunnelling(&[]);
    let pressed = Event::new("pressed", action("", &[("on", Boolean)], &[]).inputs);
    let button = Interface::new("i", Vec::new(), vec![pressed]);
    let button = rig.service(&button, &[("on.at", "2/0/1 1.001")]).unwrap();
    let watch = Running::watch(button.clone());
    button.ping(&TestHost::default().shared()).await.unwrap();
    rig.router.write([2, 0, 1], &[0x40]).await;
    rig.router.press().await;
    watch.expect(&["pressed(true)"]).await;
    rig.router.faults().reboot().await;
    watch.expect_problem("has forgotten the tunnel").await;
    watch.expect(&["absent", "present"]).await;
}

#[tokio::test]
async fn a_service_conforms() {
    let rig = Rig::tunnelling(&[]);
    let heat = function("heat", &[("c", Float)]);
    let places = [("state.at", LAMP), ("c.at", "17/2/3 9.001")];
    let service = rig.service(&interface(&[&turn(), &heat]), &places).unwrap();
    let cases = [
        Case::new(call(&turn(), &[true.into()]), vec![vec![true.into()]]),
        Case::new(call(&heat, &[]), vec![vec![21.5.into()]]),
    ];
    Kit::new(rig.router.faults()).service(service, &cases).await.unwrap();
}
