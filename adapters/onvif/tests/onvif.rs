//! The ONVIF adapter against the simulated camera.

#![cfg(test)]

use std::sync::Arc;

use transom_devices::{Gimbal, Login, OnvifCamera, OnvifConfig, place_shown};
use transom_onvif::Onvif;
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{Recorder, TestHost, action, configure};
use transom_sdk::{Adapter, Call, Discovery, Interface, Service, Type, Value};

const LOGIN: [(&str, &str); 2] = [("user", "a&b"), ("password", "secret:<pass>")];

fn interface() -> Interface {
    let (place, photo) = ([("place", Type::Text)], [("photo", Type::Blob)]);
    let aim = [("pan", Type::Float), ("tilt", Type::Float), ("zoom", Type::Float)];
    let functions = vec![
        action("checkCoverage", &place, &[("covers", Type::Boolean)]),
        action("takePhoto", &place, &photo),
        action("position", &[], &aim),
        action("shoot", &aim, &photo),
    ];
    Interface::new("camera", functions, Vec::new())
}

fn call(name: &str, inputs: &[Value]) -> Call {
    let function = interface().functions.into_iter().find(|it| it.name.as_str() == name).unwrap();
    Call::new(function.into(), inputs.into(), "key")
}

fn shown(rows: &[Vec<Value>]) -> Option<String> {
    let Value::Blob(photo) = &rows[0][0] else { return None };
    place_shown(photo.content()?)
}

async fn start(id: u32, adjust: impl FnOnce(&mut OnvifConfig)) -> (OnvifCamera, Gimbal) {
    let gimbal = Gimbal::new(id, &["hall", "yard", "R&D"], 400.0).unwrap();
    let mut config = OnvifConfig::new(gimbal.clone());
    config.login = Some(Login { user: "a&b".into(), password: "<pass>".into() });
    adjust(&mut config);
    (OnvifCamera::start(config).await.unwrap(), gimbal)
}

fn service(camera: &OnvifCamera, options: &[(&str, &str)]) -> Arc<dyn Service> {
    let url = camera.url();
    let options = [&[("url", &*url), ("settle", "150 ms")], options].concat();
    configure(&options, |options| Onvif::default().service(&interface(), options)).unwrap()
}

fn discovery(options: &[(&str, &str)]) -> Box<dyn Discovery> {
    let options = [&[("interfaces", "loopback"), ("every", "500 ms")], options].concat();
    configure(&options, |options| Onvif::default().discovery(&interface(), options)).unwrap()
}

/// The place that the answer shows, or else its values, or why there is none.
async fn ask(service: &Arc<dyn Service>, name: &str, inputs: &[Value]) -> String {
    match service.call(&TestHost::default().shared(), &call(name, inputs)).await {
        Ok(rows) => shown(&rows).unwrap_or_else(|| format!("{:?}", rows[0])),
        Err(why) => why.to_string(),
    }
}

#[tokio::test]
async fn presets_are_places_whatever_the_login_and_the_clock() {
    let visit = async |wants_digest, clock_lead| {
        let (camera, _) =
            start(1, |it| (it.wants_digest, it.clock_lead) = (wants_digest, clock_lead)).await;
        let service = service(&camera, &LOGIN);
        assert_eq!(ask(&service, "checkCoverage", &["Yard".into()]).await, "[Boolean(true)]");
        assert_eq!(ask(&service, "checkCoverage", &["moon".into()]).await, "[Boolean(false)]");
        assert_eq!(ask(&service, "takePhoto", &["R&D".into()]).await, "R&D");
    };
    tokio::join!(visit(false, 0), visit(false, -1_000_000_000), visit(true, 0));
}

#[tokio::test]
async fn places_may_be_degrees_presets_or_in_view() {
    let (camera, gimbal) = start(2, |it| it.login = None).await;
    let (_, pan, tilt) = gimbal.places().nth(1).unwrap();
    let places =
        format!("a: pan {pan} tilt {tilt} zoom 0.5; b: preset hall; c: preset 3; d; e: preset 9");
    let service = service(&camera, &[("places", &places)]);
    for (place, expected) in [("a", "yard"), ("b", "hall"), ("c", "R&D"), ("d", "R&D")] {
        assert_eq!(ask(&service, "takePhoto", &[place.into()]).await, expected);
    }
    assert!(ask(&service, "takePhoto", &["e".into()]).await.ends_with("it has no such preset"));
    assert_eq!(ask(&service, "checkCoverage", &["hall".into()]).await, "[Boolean(false)]");

    ask(&service, "shoot", &[270.0, -45.0, 0.25].map(Value::from)).await;
    assert_eq!(gimbal.pose(), [-90.0, -45.0, 0.25]);
    assert_eq!(ask(&service, "position", &[]).await, "[Float(-90.0), Float(-45.0), Float(0.25)]");
}

#[tokio::test]
async fn a_profile_with_no_ptz_is_a_fixed_camera() {
    let (camera, _) = start(1, |it| it.login = None).await;
    let fixed = service(&camera, &[("profile", "Preview"), ("places", "hall; yard: preset 2")]);
    assert_eq!(ask(&fixed, "takePhoto", &["hall".into()]).await, "hall");
    assert_eq!(ask(&fixed, "takePhoto", &["yard".into()]).await, "the camera cannot move");
    let wrong = service(&camera, &[("profile", "HD")]);
    assert_eq!(
        ask(&wrong, "position", &[]).await,
        "no such profile; the camera has: Preview, Main"
    );
}

#[tokio::test]
async fn a_wrong_login_is_said_plainly_and_the_camera_stays_present() {
    for wants_digest in [false, true] {
        let (camera, _) = start(1, |it| it.wants_digest = wants_digest).await;
        for login in [&[LOGIN[0], ("password", "wrong")][..], &[]] {
            let service = service(&camera, login);
            let why = ask(&service, "takePhoto", &["hall".into()]).await;
            assert_eq!(why, "the camera refused the login: check `user` and `password`");
            service.ping(&TestHost::default().shared()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_service_conforms() {
    let (camera, gimbal) = start(1, |_| {}).await;
    let places: String =
        gimbal.places().map(|(it, pan, tilt)| format!("{it}: pan {pan} tilt {tilt};")).collect();
    let service = service(&camera, &[LOGIN[0], LOGIN[1], ("places", &places)]);
    let cases = ["yard", "hall"].map(|place| {
        Case::judged(call("takePhoto", &[place.into()]), move |it| {
            shown(it).as_deref() == Some(place)
        })
    });
    Kit::new(camera.faults()).service(service, &cases).await.unwrap();
}

#[tokio::test]
async fn the_discovery_conforms() {
    let Some(_network) = transom_netns::confine() else { return };
    let (camera, _) = start(1, |it| it.is_discoverable = true).await;
    Kit::new(camera.faults()).discovery(discovery(&[]), camera.name()).await.unwrap();
}

#[tokio::test]
async fn scopes_select_cameras_and_one_that_moves_keeps_its_name() {
    let Some(_network) = transom_netns::confine() else { return };
    let discoverable = async |id| start(id, |it| it.is_discoverable = true).await.0;
    let (_other, camera) = (discoverable(1).await, discoverable(2).await);
    let recorder = Recorder::new();
    let running = discovery(&[("match", "name=camera-2")])
        .run(TestHost::default().shared(), recorder.clone());
    let _task = tokio::spawn(running);
    assert_eq!(recorder.next().await, format!("found {} at {}", camera.name(), camera.url()));

    drop(camera);
    let moved = discoverable(2).await;
    let expected = format!("found {} at {}", moved.name(), moved.url());
    loop {
        let news = recorder.next().await;
        assert_ne!(news, "nothing");
        if news == expected {
            break;
        }
    }
}
