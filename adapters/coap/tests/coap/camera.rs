use std::time::Duration;

use transom_coap::Coap;
use transom_devices::{Camera, CameraConfig, PLACES, place_shown};
use transom_sdk::Value;

use crate::gateway::{Answer, Watch, call, outcome, service, service_of, soon};

pub async fn camera() -> Camera {
    let mut config = CameraConfig::new(1, PLACES);
    config.speed = 10_000.0;
    Camera::start(config).await.unwrap()
}

pub fn place(answer: Answer) -> String {
    let Value::Blob(photo) = &answer.unwrap()[0][0] else { panic!("expected a BLOB") };
    place_shown(photo.content().unwrap()).unwrap()
}

#[tokio::test]
async fn photos_show_their_places() {
    let camera = camera().await;
    let service = service(camera.address());
    for target in PLACES {
        assert_eq!(place(call(&service, "takePhoto", target).await), target);
    }
    assert_eq!(camera.photos_taken(), 6);
    let refusal = "Refused: 4.00 BadRequest: camera-1 does not cover `moon`";
    assert_eq!(outcome(call(&service, "takePhoto", "moon").await), refusal);
    let far_away = "far".repeat(2000);
    assert_eq!(
        call(&service, "checkCoverage", &far_away).await,
        Ok(vec![vec![Value::Boolean(false)]])
    );
}

/// Tampers until the camera is observed, as there is no telling when that begins.
async fn hear_tampering(camera: &Camera, watch: &mut Watch, level: f64) {
    let tamper = async {
        loop {
            camera.tamper(level);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = hear(watch, format!("tampered {level}")) => {}
        () = soon(tamper) => {}
    }
}

async fn hear(watch: &mut Watch, line: impl AsRef<str>) {
    while watch.next().await != line.as_ref() {}
}

#[tokio::test]
async fn an_unplugged_camera_is_absent_and_is_observed_again_when_it_returns() {
    let camera = camera().await;
    let mut watch =
        Watch::new(&service_of(&Coap::default(), camera.address(), &[("heartbeat", "50 ms")]));
    hear_tampering(&camera, &mut watch, 1.0).await;
    camera.unplug();
    hear(&mut watch, "absent").await;
    camera.resume();
    hear(&mut watch, "present").await;
    hear_tampering(&camera, &mut watch, 2.0).await;
}
