//! The conformance kit, with the simulated camera.

use transom_coap::Coap;
use transom_devices::{Camera, CameraConfig, Protocol, place_shown};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{TestHost, action, configure};
use transom_sdk::{Adapter, Announcement, Call, Event, Field, Interface, Sighting, Type, Value};

fn interface() -> Interface {
    let take_photo = action("takePhoto", &[("target", Type::Text)], &[("photo", Type::Blob)]);
    let tampered = Event::new("tampered", vec![Field::new("level", Type::Float)]);
    Interface::new("camera", vec![take_photo], vec![tampered])
}

async fn camera() -> Camera {
    let mut config = CameraConfig::new(1, ["hall", "yard"]);
    (config.protocol, config.speed) = (Protocol::Coap, f64::INFINITY);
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
    let url = format!("coap://{}", camera.address());
    let given = [("url", url.as_str()), ("heartbeat", "200 ms")];
    let service = configure(&given, |options| Coap::default().service(&interface(), options));
    let cases = ["hall", "yard"].map(photo_of);
    Kit::new(camera.faults()).service(service.unwrap(), &cases).await.unwrap();
}

#[tokio::test]
async fn a_discovery_conforms() {
    let (camera, mut host) = (camera().await, TestHost::default());
    host.sightings = vec![Sighting::Seen(Announcement::new("eye", vec![camera.address()], vec![]))];
    let discovery = configure(&[], |options| Coap::default().discovery(&interface(), options));
    Kit::new(camera.faults())
        .host(host.shared())
        .discovery(discovery.unwrap(), "eye")
        .await
        .unwrap();
}
