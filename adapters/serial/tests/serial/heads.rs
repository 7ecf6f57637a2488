use std::time::Duration;

use tokio::time::sleep;
use transom_devices::SerialDevice::{PelcoD, QuirkyViscaOverIp, Vc0706, Visca, ViscaOverIp};
use transom_devices::{Fault, Faults, Gimbal, Login, SerialLine, Snapshots, ViscaQuirk};
use transom_sdk::testing::{Recorder, TestHost, configure};
use transom_sdk::{Adapter, Announcement, CallError, Sighting, Value};
use transom_serial::Serial;

use crate::rig::{
    Camera, LOOPBACK, PLACES, TCP, UDP, aims, call, gimbal, interface, pty, shown, snapshots,
};

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn each_head_shows_each_place_by_preset_and_by_degrees() {
    let tour = async |adapter, plug, device: fn(Gimbal) -> _| {
        let head = gimbal(1);
        let (line, eye) = (
            SerialLine::start(plug, vec![device(head.clone())]).await.unwrap(),
            snapshots(&head).await,
        );
        let snapshot = eye.url().replace("127.0.0.1", "{host}");
        for places in [PLACES, &aims(&head)] {
            let options = [("port", &*line.port()), ("places", places), ("snapshot", &snapshot)];
            Camera::new(adapter, &options).tours().await;
        }
    };
    tokio::join!(
        tour(Serial::Visca, TCP, |head| Visca(1, head)),
        tour(Serial::Visca, UDP, ViscaOverIp),
        tour(Serial::Visca, UDP, |head| QuirkyViscaOverIp(head, vec![ViscaQuirk::OddAddress])),
        tour(Serial::Visca, UDP, |head| QuirkyViscaOverIp(head, vec![ViscaQuirk::FixedSequence])),
        tour(Serial::PelcoD, TCP, |head| PelcoD(1, head)),
    );
}

#[tokio::test]
async fn position_cost_and_shoot_agree_with_the_head() {
    for adapter in [Serial::Visca, Serial::PelcoD] {
        let head = gimbal(2);
        let device = if adapter == Serial::Visca { Visca } else { PelcoD };
        let ((line, _folder), eye) = (pty([device(1, head.clone())]).await, snapshots(&head).await);
        let places = "near: pan -45 tilt -10; far: pan 105 tilt 0";
        let camera = Camera::new(
            adapter,
            &[("port", &line.port()), ("places", places), ("snapshot", &eye.url())],
        );

        camera.call("shoot", &[315.0, -10.0, 0.5].map(Value::from)).await.unwrap();
        assert_eq!(head.pose().map(|it| (it * 100.0).round()), [-4500.0, -1000.0, 50.0]);
        assert_eq!(
            camera.call("position", &[]).await.unwrap(),
            [[-45.0, -10.0, 0.5].map(Value::from)]
        );
        let cost = async |place: &str| {
            camera.call("checkCost", &[place.into()]).await.unwrap()[0][0].as_f64().unwrap()
        };
        // 150 degrees at the usual 60 a second.
        assert!((cost("far").await - cost("near").await - 2.5).abs() < 0.01);

        for (place, covers) in [("NEAR".into(), true), ("moon".into(), false), (Value::Null, false)]
        {
            assert_eq!(camera.call("checkCoverage", &[place]).await.unwrap(), [[covers.into()]]);
        }
        assert_eq!(camera.photo("moon").await, "`moon` is not among the camera's places");
        let (_, pan, tilt) = head.places().nth(2).unwrap();
        let photo = camera.call("shoot", &[pan.into(), tilt.into(), Value::Null]).await.unwrap();
        assert_eq!(shown(&photo).as_deref(), Some("vault"));
    }
}

#[tokio::test]
async fn heads_take_turns_on_two_wires() {
    let heads = [gimbal(1), gimbal(2), gimbal(3)];
    let (line, _folder) =
        pty([1, 2, 3].map(|n| PelcoD(n, heads[usize::from(n) - 1].clone()))).await;
    line.make_two_wire();
    let tour = async |address: &str, head: &Gimbal| {
        let (eye, places) = (snapshots(head).await, aims(head));
        let options = [
            ("port", &*line.port()),
            ("address", address),
            ("places", &places),
            ("snapshot", &eye.url()),
            ("gap", "2 ms"),
        ];
        Camera::new(Serial::PelcoD, &options).tours().await;
    };
    tokio::join!(tour("1", &heads[0]), tour("2", &heads[1]), tour("3", &heads[2]));
    assert_eq!(line.collisions(), 0);
}

#[tokio::test]
async fn a_daisy_chain_is_numbered_when_a_camera_does_not_answer() {
    let (first, second) = (gimbal(1), gimbal(2));
    let ((line, _folder), eye) =
        (pty([Visca(1, first.clone()), Visca(2, second.clone())]).await, snapshots(&second).await);
    let options =
        [("port", &*line.port()), ("address", "2"), ("places", PLACES), ("snapshot", &eye.url())];
    let rest = first.pose();
    assert_eq!(Camera::new(Serial::Visca, &options).photo("yard").await, "yard");
    assert_eq!(first.pose(), rest);
}

#[tokio::test]
async fn a_vc0706_gives_a_new_frame_after_a_capture_that_was_cut_short_or_damaged() {
    let head = gimbal(1);
    let ((line, _a), (module, _b)) =
        (pty([Visca(1, head.clone())]).await, pty([Vc0706(head.clone())]).await);
    let options = [
        ("port", &*line.port()),
        ("places", &aims(&head)),
        ("vc0706.port", &module.port()),
        ("vc0706.size", "320x240"),
        ("vc0706.reply_timeout", "10 seconds"),
    ];
    let camera = Camera::new(Serial::Visca, &options);
    tokio::select! {
        biased;
        () = until(|| head.photos_taken() == 1) => {}
        photo = camera.photo("yard") => assert_eq!(photo, "yard"),
    }
    assert_eq!(camera.photo("vault").await, "vault");
    // The size, resume, freeze and length come first, and then the pieces.
    module.interfere(5, &[0x76, 0x00, 0x32, 0x00, 0x00, 0xFF, 0xD9]);
    assert_eq!(camera.photo("hall").await, "hall");
}

#[tokio::test]
async fn noise_in_a_reply_and_a_dropped_move_spoil_nothing() {
    for adapter in [Serial::Visca, Serial::PelcoD] {
        let head = Gimbal::new(1, &["hall", "yard", "vault"], 100.0).unwrap();
        let device = if adapter == Serial::Visca { Visca } else { PelcoD };
        let ((line, _folder), eye) = (pty([device(1, head.clone())]).await, snapshots(&head).await);
        let options = [
            ("port", &*line.port()),
            ("places", &aims(&head)),
            ("snapshot", &eye.url()),
            ("reply_timeout", "1 second"),
        ];
        let camera = Camera::new(adapter, &options);
        // This leaves both of VISCA's sockets busy.
        let far = [100.0, 0.0, 1.0].map(Value::from);
        tokio::select! {
            () = until(|| head.pose()[2] > 0.0) => {}
            _ = camera.call("shoot", &far) => {}
        }
        line.interfere(1, &[0xFF, 0x90, 0x50, 0x01]);
        assert_eq!(camera.photo("yard").await, "yard");
    }
}

#[tokio::test]
async fn a_photo_that_would_show_the_wrong_place_is_refused() {
    let head = gimbal(1);
    let (line, _folder) = pty([Visca(1, head.clone())]).await;
    let faults = Faults::default();
    let eye = Snapshots::start(head.clone(), LOOPBACK, None, faults.clone()).await.unwrap();
    let places = "empty: preset 9; high: pan 0 tilt 120; yard: preset 2";
    let camera = Camera::new(
        Serial::Visca,
        &[("port", &line.port()), ("places", places), ("snapshot", &eye.url())],
    );
    assert_eq!(camera.photo("empty").await, "the head gave up the move");
    assert!(camera.photo("high").await.ends_with("the target is out of its range"));
    assert_eq!(head.photos_taken(), 0);

    faults.set(Fault::Slow);
    let joystick = async {
        until(|| head.photos_taken() == 1).await;
        head.drive([Some(0.0), None, None]);
    };
    let (photo, ()) = tokio::join!(camera.photo("yard"), joystick);
    assert_eq!(photo, "something else moved the head while the photo was taken");
}

#[tokio::test]
async fn a_head_that_never_answers_is_given_time_and_a_snapshot_its_login() {
    let head = gimbal(1);
    let (line, _folder) = pty([PelcoD(1, head.clone())]).await;
    line.faults().set(Fault::Hung);
    let login = Login { user: "guard".into(), password: "p@ss".into() };
    let eye = Snapshots::start(head, LOOPBACK, Some(login), Faults::default()).await.unwrap();
    let camera = |password: &str| {
        let url = eye.url().replace("://", &format!("://guard:{password}@"));
        let options = [
            ("port", &*line.port()),
            ("places", PLACES),
            ("snapshot", &url),
            ("feedback", "none"),
            ("speed", "200"),
        ];
        Camera::new(Serial::PelcoD, &options)
    };
    assert_eq!(camera("p%40ss").photo("yard").await, "yard");
    let refusal = camera("wrong").photo("yard").await;
    assert!(refusal.contains("401") && !refusal.contains("wrong"), "{refusal}");
}

#[tokio::test]
async fn an_unplugged_head_is_absent_until_it_is_back() {
    let (line, _folder) = pty([Visca(1, gimbal(1))]).await;
    let camera = Camera::new(Serial::Visca, &[("port", &line.port()), ("heartbeat", "20 ms")]);
    let (recorder, host) = (Recorder::new(), TestHost::default().shared());
    let story = async {
        camera.call("position", &[]).await.unwrap();
        line.faults().set(Fault::Off);
        assert!(recorder.next().await.starts_with(&format!("! cannot open {}", line.port())));
        assert_eq!(recorder.next().await, "absent");
        assert!(matches!(camera.call("position", &[]).await, Err(CallError::Unreachable(_))));
        line.faults().set(Fault::None);
        recorder.next().await
    };
    let news = tokio::select! {
        () = camera.0.watch(&host, recorder.clone()) => "the watch ended".into(),
        news = story => news,
    };
    assert_eq!(news, "present");
}

#[tokio::test]
async fn two_statements_take_turns_with_one_vc0706() {
    let head = gimbal(1);
    let (line, _folder) = pty([Vc0706(head.clone())]).await;
    let options = [("port", &*line.port()), ("places", "hall")];
    let [first, second] = [(); 2].map(|()| Camera::new(Serial::Vc0706, &options));
    let photos = tokio::join!(first.photo("hall"), second.photo("hall"));
    assert_eq!((photos, head.photos_taken()), (("hall".into(), "hall".into()), 2));
}

#[tokio::test]
async fn a_bridge_is_looked_up_by_its_name() {
    let line = SerialLine::start(TCP, vec![Vc0706(gimbal(1))]).await.unwrap();
    let address = line.port().replace("tcp://", "").parse().unwrap();
    let mut host = TestHost::default();
    host.sightings = [("other", vec![]), ("Attic", vec![address])]
        .map(|(name, addresses)| Sighting::Seen(Announcement::new(name, addresses, Vec::new())))
        .into();
    let camera = Camera::new(Serial::Vc0706, &[("port", "mdns://attic"), ("places", "hall")]);
    let photo = camera.0.call(&host.shared(), &call("takePhoto", &["hall".into()])).await.unwrap();
    assert_eq!(shown(&photo).as_deref(), Some("hall"));
}

#[test]
fn mistakes_are_found_before_any_port_is_opened() {
    for (adapter, option, why) in [
        (Serial::Visca, ("places", "hall"), "`hall`: say where it is"),
        (Serial::Visca, ("places", "hall: preset 255"), "a preset is a number from 0 to 254"),
        (Serial::Visca, ("address", "8"), "from 1 to 7"),
        (Serial::Visca, ("snapshots", "http://x"), "did you mean `snapshot`?"),
        (Serial::PelcoD, ("places", "hall: preset 0"), "a preset is a number from 1 to 255"),
        (Serial::PelcoD, ("framing", "9N1"), "such as '8N1'"),
        (Serial::Vc0706, ("places", "hall: preset 1"), "a VC0706 cannot move"),
        (Serial::Ld2410, ("report", "all"), "a sensor has only events"),
    ] {
        let made =
            configure(&[("port", "/dev/none"), option], |it| adapter.service(&interface(), it));
        let error = made.err().unwrap();
        assert!(error.contains(why), "{error}");
    }
}
