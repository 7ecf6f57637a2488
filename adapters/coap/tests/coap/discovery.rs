//! Discovery of the simulated camera, over real mDNS.

use std::sync::Arc;

use tokio::sync::mpsc;
use transom_coap::Coap;
use transom_devices::{Announce, Camera, CameraConfig};
use transom_sdk::{Adapter, Error, Found, Registry, Value};

use crate::camera::place;
use crate::gateway::{call, host, interface, options, soon};

/// A device that was found, or the words for anything else.
type News = Result<Found, String>;

struct Roll(mpsc::UnboundedSender<News>);

#[transom_sdk::async_trait]
impl Registry for Roll {
    async fn found(&self, device: Found) {
        _ = self.0.send(Ok(device));
    }

    async fn lost(&self, name: &str) {
        _ = self.0.send(Err(format!("{name} lost")));
    }

    async fn report(&self, problem: Error) {
        _ = self.0.send(Err(problem.to_string()));
    }
}

fn discover() -> impl AsyncFnMut() -> News {
    let mut options = options(&[("match", "kind=camera")]);
    let discovery = Coap::default().discovery(&interface(), &mut options).unwrap();
    let (roll, mut news) = mpsc::unbounded_channel();
    tokio::spawn(discovery.run(host(), Arc::new(Roll(roll))));
    async move || soon(news.recv()).await.unwrap()
}

async fn camera() -> Camera {
    let mut config = CameraConfig::new(7, ["hall"]);
    config.announce = Announce::Loopback;
    Camera::start(config).await.unwrap()
}

#[tokio::test]
async fn a_camera_is_found_called_and_says_goodbye() {
    let Some(_network) = transom_netns::confine() else { return };
    let (mut next, camera) = (discover(), camera().await);
    let found = next().await.unwrap();
    assert_eq!(found.name.as_str(), "camera-7");
    assert!(found.attributes.contains(&("id".into(), Value::Text("7".into()))));
    assert_eq!(place(call(&found.service, "takePhoto", "hall").await), "hall");
    camera.goodbye();
    assert_eq!(next().await.err().unwrap(), "camera-7 lost");
}

#[tokio::test]
async fn an_unplugged_camera_is_lost_and_returns() {
    let Some(_network) = transom_netns::confine() else { return };
    let (mut next, camera) = (discover(), camera().await);
    next().await.unwrap();
    camera.unplug();
    assert_eq!(next().await.err().unwrap(), "camera-7 lost");
    camera.resume();
    assert_eq!(place(call(&next().await.unwrap().service, "takePhoto", "hall").await), "hall");
}

#[tokio::test]
async fn a_second_camera_of_one_name_is_a_rival() {
    let Some(_network) = transom_netns::confine() else { return };
    let (mut next, first) = (discover(), camera().await);
    next().await.unwrap();
    let second = camera().await;
    let contested = next().await.unwrap();
    assert_eq!(contested.service.address(), format!("coap://{}", first.address()));
    assert_eq!(contested.rival, Some(second.address().to_string().into()));
    second.goodbye();
    let alone = next().await.unwrap();
    assert_eq!((alone.service.address(), alone.rival), (contested.service.address(), None));
}
