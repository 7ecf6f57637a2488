//! Browsing and announcing over real multicast.

#![cfg(test)]

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use transom_mdns::{Interfaces, Mdns};
use transom_sdk::Sighting;

async fn next<T>(stream: &mut (impl Stream<Item = T> + Unpin)) -> T {
    tokio::time::timeout(Duration::from_secs(60), stream.next()).await.unwrap().unwrap()
}

#[tokio::test]
async fn early_and_late_browsers_see_a_hello_and_a_goodbye() {
    let Some(_network) = transom_netns::confine() else { return };
    let mdns = Mdns::new(Interfaces::Loopback);
    let mut early = mdns.browse("_coap._udp").unwrap();
    let announced = mdns.announce("_coap._udp", "Hall v1.2", 5683, &[("Kind", "camera")]).unwrap();

    let Sighting::Seen(seen) = next(&mut early).await else { panic!("expected a hello") };
    assert_eq!(seen.instance.as_str(), "Hall v1.2");
    assert_eq!(seen.addresses, ["127.0.0.1:5683".parse().unwrap()]);
    assert_eq!(seen.get("kind").unwrap().as_str(), "camera");

    let mut late = mdns.browse("_coap._udp.local.").unwrap();
    assert_eq!(next(&mut late).await, Sighting::Seen(seen));

    drop(early);
    drop(announced);
    assert_eq!(next(&mut late).await, Sighting::Gone("Hall v1.2".into()));
}

#[tokio::test]
async fn browsing_everything_finds_each_type() {
    let Some(_network) = transom_netns::confine() else { return };
    let mdns = Mdns::new(Interfaces::Loopback);
    let _camera = mdns.announce("_coap._udp", "camera", 5683, &[]).unwrap();
    let _broker = mdns.announce("_mqtt._tcp", "broker", 1883, &[]).unwrap();

    let mut all = mdns.browse_all().unwrap();
    let mut missing = BTreeSet::from(["camera._coap._udp", "broker._mqtt._tcp"]);
    while !missing.is_empty() {
        if let (service_type, Sighting::Seen(seen)) = next(&mut all).await {
            missing.remove(format!("{}.{service_type}", seen.instance).as_str());
        }
    }
}

#[tokio::test]
async fn a_type_is_found_however_either_side_spells_it() {
    let Some(_network) = transom_netns::confine() else { return };
    let mdns = Mdns::new(Interfaces::Loopback);
    let _plain = mdns.announce("_coap._udp", "plain", 5683, &[]).unwrap();
    let _fancy = mdns.announce("_CoAP._udp", "fancy", 5684, &[]).unwrap();

    let mut sightings = mdns.browse("_COAP._UDP").unwrap();
    let mut missing = BTreeSet::from(["plain", "fancy"]);
    while !missing.is_empty() {
        if let Sighting::Seen(seen) = next(&mut sightings).await {
            missing.remove(seen.instance.as_str());
        }
    }
}

#[tokio::test]
async fn a_burst_of_announcements_loses_none() {
    let Some(_network) = transom_netns::confine() else { return };
    let mut sightings = Mdns::new(Interfaces::Loopback).browse("_burst._udp").unwrap();
    let devices = Mdns::new(Interfaces::Loopback);
    let announce = |port| devices.announce("_burst._udp", &format!("device {port}"), port, &[]);
    let _announced: Vec<_> = (1..=150).map(|port| announce(port).unwrap()).collect();

    let mut ports = BTreeSet::new();
    while ports.len() < 150 {
        let Sighting::Seen(seen) = next(&mut sightings).await else { panic!("expected a hello") };
        ports.insert(seen.addresses[0].port());
    }
}

#[tokio::test]
async fn an_interface_that_is_not_there_is_reported() {
    let Some(_network) = transom_netns::confine() else { return };
    let mut sightings = Mdns::new("absent0".parse().unwrap()).browse("_coap._udp").unwrap();
    let Sighting::Problem(problem) = next(&mut sightings).await else { panic!("no problem") };
    assert_eq!(problem.to_string(), "mDNS: waiting for `absent0` to come up");
}

#[test]
fn nothing_works_when_it_is_off() {
    let mdns = Mdns::new(Interfaces::Off);
    assert!(mdns.browse("_coap._udp").is_err());
    assert!(mdns.announce("_coap._udp", "camera", 5683, &[]).is_err());
}
