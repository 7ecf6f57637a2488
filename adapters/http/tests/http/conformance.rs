//! The conformance kit, with the simulated camera.

use transom_devices::{Camera, CameraConfig, Protocol, place_shown};
use transom_http::Http;
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{TestHost, action, change, configure, stream};
use transom_sdk::{Adapter, Announcement, Call, Event, Field, Interface, Sighting, Type, Value};

fn interface() -> Interface {
    let take_photo = action("takePhoto", &[("target", Type::Text)], &[("photo", Type::Blob)]);
    let tampered = Event::new("tampered", vec![Field::new("level", Type::Float)]);
    Interface::new("camera", vec![take_photo], vec![tampered])
}

async fn camera() -> Camera {
    let mut config = CameraConfig::new(1, ["hall", "yard"]);
    (config.protocol, config.speed) = (Protocol::Http, f64::INFINITY);
    Camera::start(config).await.unwrap()
}

fn photo_of(place: &'static str) -> Case {
    let call = Call::new(interface().functions.remove(0).into(), vec![place.into()], place);
    Case::judged(call, move |rows| match rows.concat().as_slice() {
        [Value::Blob(photo)] => place_shown(photo.content().unwrap()).as_deref() == Some(place),
        _ => false,
    })
}

#[tokio::test]
async fn a_service_conforms() {
    let camera = camera().await;
    let url = format!("http://{}", camera.address());
    let given = [("url", url.as_str()), ("heartbeat", "200 ms")];
    let service = configure(&given, |options| Http::default().service(&interface(), options));
    let cases = ["hall", "yard"].map(photo_of);
    Kit::new(camera.faults()).service(service.unwrap(), &cases).await.unwrap();
}

#[tokio::test]
async fn a_discovery_conforms() {
    let (camera, mut host) = (camera().await, TestHost::default());
    host.sightings = vec![Sighting::Seen(Announcement::new("eye", vec![camera.address()], vec![]))];
    let discovery = configure(&[], |options| Http::default().discovery(&interface(), options));
    Kit::new(camera.faults())
        .host(host.shared())
        .discovery(discovery.unwrap(), "eye")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_webhook_conforms() {
    let camera = camera().await;
    let url = format!("http://{}/takePhoto", camera.address());
    let schema = stream(&[("target", Type::Text)]);
    let sink = configure(&[("url", &url)], |options| Http::default().sink(&schema, options));
    let arrived = async || usize::try_from(camera.photos_taken()).unwrap();
    let hall = change(&["hall".into()], false);
    Kit::new(camera.faults()).sink(sink.unwrap(), &hall, arrived).await.unwrap();
}
