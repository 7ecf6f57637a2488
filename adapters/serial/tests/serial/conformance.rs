use transom_devices::SerialDevice::{Ld2410, Lines, PelcoD, Vc0706, Visca, ViscaOverIp};
use transom_devices::{Occupant, Printer, Room, SerialLine};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{TestHost, configure, stream};
use transom_sdk::{Adapter, Announcement, Sighting, Type};
use transom_serial::Serial;

use crate::rig::{Camera, TCP, UDP, aims, call, gimbal, interface, pty, shown, snapshots};

fn photo_of(place: &'static str) -> Case {
    Case::judged(call("takePhoto", &[place.into()]), move |rows| {
        shown(rows).as_deref() == Some(place)
    })
}

async fn head_conforms(adapter: Serial, line: &SerialLine, head: &transom_devices::Gimbal) {
    let eye = snapshots(head).await;
    let options = [
        ("port", &*line.port()),
        ("places", &aims(head)),
        ("snapshot", &eye.url()),
        ("reply_timeout", "500 ms"),
    ];
    let camera = Camera::new(adapter, &options).0;
    Kit::new(line.faults()).service(camera, &[photo_of("yard"), photo_of("vault")]).await.unwrap();
}

#[tokio::test]
async fn visca() {
    let head = gimbal(1);
    let (line, _folder) = pty([Visca(1, head.clone())]).await;
    head_conforms(Serial::Visca, &line, &head).await;
}

#[tokio::test]
async fn visca_over_ip() {
    let head = gimbal(1);
    let line = SerialLine::start(UDP, vec![ViscaOverIp(head.clone())]).await.unwrap();
    head_conforms(Serial::Visca, &line, &head).await;
}

#[tokio::test]
async fn pelco_d_behind_a_bridge() {
    let head = gimbal(1);
    let line = SerialLine::start(TCP, vec![PelcoD(1, head.clone())]).await.unwrap();
    head_conforms(Serial::PelcoD, &line, &head).await;
}

#[tokio::test]
async fn vc0706() {
    let (line, _folder) = pty([Vc0706(gimbal(1))]).await;
    let options = [("port", &*line.port()), ("places", "hall"), ("reply_timeout", "1 second")];
    let camera = Camera::new(Serial::Vc0706, &options).0;
    Kit::new(line.faults()).service(camera, &[photo_of("hall")]).await.unwrap();
}

#[tokio::test]
async fn ld2410() {
    let room = Room::default();
    room.set(Occupant::Still(310));
    let (line, _folder) = pty([Ld2410(room)]).await;
    let (schema, options) =
        (stream(&[("distance", Type::Float)]), [("port", &*line.port()), ("report", "all")]);
    let source = configure(&options, |it| Serial::Ld2410.source(&schema, it)).unwrap();
    Kit::new(line.faults()).source(source, async || {}, "+ 3.1").await.unwrap();
}

#[tokio::test]
async fn lines() {
    let printer = Printer::default();
    let (line, _folder) = pty([Lines(printer.clone())]).await;
    let schema = stream(&[("n", Type::Integer)]);
    let source =
        configure(&[("port", &line.port())], |it| Serial::Lines.source(&schema, it)).unwrap();
    Kit::new(line.faults())
        .source(source, async || printer.print(r#"{"n":7}"#), "+ 7")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_discovered_bridge() {
    let line = SerialLine::start(TCP, vec![Visca(1, gimbal(1))]).await.unwrap();
    let address = line.port().replace("tcp://", "").parse().unwrap();
    let mut host = TestHost::default();
    host.sightings.push(Sighting::Seen(Announcement::new("attic", vec![address], Vec::new())));
    let discovery = configure(&[], |it| Serial::Visca.discovery(&interface(), it)).unwrap();
    Kit::new(line.faults()).host(host.shared()).discovery(discovery, "attic").await.unwrap();
}
