//! A burst of events over cameras that do not all survive it, and asking why afterwards.

use std::collections::BTreeSet;

use serde_json::json;
use transom_devices::{Camera, CameraConfig, PLACES, Protocol, place_shown};

use crate::support::{Ended, Gateway, within};

const EVENTS: usize = 200;

/// The timeouts are long, so that only the cameras that are killed fail, however busy the machine.
const RULES: &str = "CREATE STREAM motion (n INTEGER, place TEXT);
    CREATE SERVICE INTERFACE lens {
      FUNCTION checkCoverage(target TEXT) : (status BOOLEAN) TIMEOUT 5 SECONDS RETRY 1 CACHE 1 HOUR
      FUNCTION checkCost(target TEXT) : (seconds FLOAT) TIMEOUT 5 SECONDS
      ACTION takePhoto(target TEXT) : (result BLOB) TIMEOUT 5 SECONDS AT LEAST ONCE };
    CREATE VIRTUAL TABLE camera (place TEXT VIRTUAL, covers BOOLEAN VIRTUAL, cost FLOAT VIRTUAL,
      photo BLOB VIRTUAL)
    BINDING PATTERNS FOR camera USING lens { FUNCTION checkCoverage(place) : (covers)
      FUNCTION checkCost(place) : (cost) ACTION takePhoto(place) : (photo) };
    CREATE QUERY shots AS SELECT m.n, best.service, best.photo
    FROM motion m LEFT JOIN camera c ON c.place = m.place AND c.covers
    GROUP BY m.n COLLAPSE (c.service, c.photo) INTO best USING c.cost BALANCED;";

fn place(n: usize) -> &'static str {
    PLACES[n % PLACES.len()]
}

/// A camera that covers three of the places, and the statement that declares it.
async fn camera(id: usize) -> (Camera, String) {
    let mut config = CameraConfig::new(id as u32, [id, id + 1, id + 2].map(place));
    let (protocol, scheme) = [(Protocol::Coap, "coap"), (Protocol::Http, "http")][id % 2];
    (config.protocol, config.speed) = (protocol, 1500.0);
    let camera = Camera::start(config).await.unwrap();
    let url = format!("{scheme}://{}", camera.address());
    (camera, format!("CREATE SERVICE cam{id} IMPLEMENTS lens USING {scheme} WITH (url = '{url}');"))
}

async fn building(cameras: usize) -> (Gateway, Vec<Camera>) {
    let started = futures_util::future::join_all((0..cameras).map(camera)).await;
    let (cameras, declarations): (Vec<_>, String) = started.into_iter().unzip();
    (Gateway::start(&format!("{RULES}{declarations}")).await, cameras)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_event_gets_a_photo_of_its_place_though_two_cameras_die() {
    let (gateway, cameras) = building(8).await;
    let mut shots = gateway.watch("shots").await;
    let mut calls = gateway.watch("sys.calls").await;
    // Each dies just after a photo, with events queued for it and more to come.
    for (events, victim) in [(0..70, Some(0)), (70..140, Some(3)), (140..EVENTS, None)] {
        for n in events {
            gateway.insert("motion", json!({ "n": n, "place": place(n) })).await;
        }
        if let Some(victim) = victim {
            let name = format!("cam{victim}");
            calls.find(|call| call["service"] == name && call["function"] == "takePhoto").await;
            cameras[victim].unplug();
        }
    }

    let mut photographers = BTreeSet::new();
    for n in 0..EVENTS {
        let shot = shots.row("+").await;
        assert_eq!(shot["n"], n);
        let digest = shot["photo"]["sha256"].as_str().unwrap_or_else(|| panic!("no photo: {shot}"));
        let photo = within("a photo", gateway.get(&format!("/v1/blobs/{digest}")).send()).await;
        let photo = photo.unwrap().bytes().await.unwrap();
        assert_eq!(place_shown(&photo).as_deref(), Some(place(n)), "{shot}");
        photographers.insert(shot["service"].to_string());
    }
    assert!(photographers.len() >= PLACES.len(), "{photographers:?}");
    let failed = "SELECT DISTINCT service FROM sys.calls
        WHERE outcome <> 'ok' AND service IN ('cam0', 'cam3') ORDER BY service";
    assert_eq!(gateway.sql(failed).await, json!([{ "service": "cam0" }, { "service": "cam3" }]));
}

#[tokio::test]
async fn why_tells_which_camera_and_why_no_photo() {
    let (gateway, _cameras) = building(2).await;
    let why = async |args: &[&str]| Ended::of(gateway.command(&["why"]).args(args)).await;
    why(&["shots"]).await.expect(0, &["No such decision is kept"]);
    why(&["shot"]).await.expect(1, &["did you mean `shots`?"]);

    let mut shots = gateway.watch("shots").await;
    for (n, place) in ["attic", place(0)].into_iter().enumerate() {
        gateway.insert("motion", json!({ "n": n, "place": place })).await;
        shots.row("+").await;
    }
    let latest = why(&["shots", "--limit", "1"]).await.stdout;
    assert!(latest.contains("rejected cam1: `c.covers` does not hold"), "{latest}");
    assert!(latest.contains("chose cam0"), "{latest}");
    let failed = why(&["--failed"]).await.stdout;
    assert!(failed.contains("could serve the event") && !failed.contains("chose cam0"), "{failed}");

    let records = Gateway::success(gateway.get("/v1/decisions")).await;
    let first = why(&["--until", records[0]["at"].as_str().unwrap()]).await.stdout;
    assert_eq!(first, failed);
    why(&["--until", "teatime"]).await.expect(1, &["`until`"]);

    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let hours = format!("START atTime({hour},0,0) STOP atTime({hour},1,0)");
    gateway.sql(&format!("CREATE QUERY later {hours} AS SELECT n FROM motion")).await;
    why(&["later"]).await.expect(0, &["`later` takes no events now: it is outside its schedule"]);
}
