//! The night surveillance from end to end, and what else speaks mDNS.

use expect_test::expect;
use futures_util::StreamExt;
use serde_json::{Value, json};
use transom_devices::{
    Announce, Camera, CameraConfig, Carrier, CarrierConfig, Sensor, place_shown,
};
use transom_mdns::{Interfaces, Mdns};
use transom_sdk::Sighting;

use crate::support::{Ended, Gateway, Process, client, project, transom, within};

const EXAMPLE: &str = "examples/night-surveillance";

/// The example's gateway, in a zone where it is night.
async fn night_gateway(carrier: &str) -> Gateway {
    night_gateway_with(carrier, "").await
}

/// The same, with more statements after the example's.
pub async fn night_gateway_with(carrier: &str, more: &str) -> Gateway {
    let read = |name| std::fs::read_to_string(project(EXAMPLE).join(name)).unwrap();
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    // These zones' names give the hours west of Greenwich.
    let zone = format!("Etc/GMT{:+}", (hour + 11) % 24 - 12);
    Gateway::start_with(&(read("rules.sql") + &read("sender.sql") + more), |command| {
        command
            .env("MMS_URL", carrier)
            .env("MMS_ACCOUNT", "ACsimulated")
            .env("MMS_TOKEN", "simulated");
        command.args(["--mdns", "loopback", "--zone", &zone])
    })
    .await
}

async fn camera(id: u32, places: [&str; 2]) -> Camera {
    let mut config = CameraConfig::new(id, places);
    (config.announce, config.speed) = (Announce::Loopback, 400.0);
    Camera::start(config).await.unwrap()
}

#[tokio::test]
async fn motion_brings_a_photo_from_the_best_camera_that_is_left() {
    let Some(_network) = transom_netns::confine() else { return };
    let carrier = Carrier::start(CarrierConfig::new("ACsimulated", "simulated")).await.unwrap();
    let gateway = night_gateway(&carrier.url()).await;
    let (mut watching, mut shots) = (gateway.watch("watching").await, gateway.watch("shots").await);
    let near = camera(1, ["hall", "vault"]).await;
    let far = camera(2, ["entrance", "hall"]).await;
    let blind = camera(3, ["yard", "vault"]).await;
    for _ in 0..3 {
        watching.row("+").await;
    }

    let sensor = Sensor::new(&gateway.broker().await, 7, "hall").unwrap();
    let mut walk = async || {
        let delivered = carrier.inbox().len() as u64;
        sensor.report(100.0).await.unwrap();
        sensor.report(800.0).await.unwrap();
        let camera = shots.row("+").await["camera"].as_u64();
        let message = within("the message", carrier.delivery_after(delivered)).await;
        assert_eq!((&*message.to, &*message.body), ("+15555550101", "Motion: hall"));
        (camera, message.media.first().and_then(|photo| place_shown(&photo.content)))
    };
    assert_eq!(walk().await, (Some(1), Some("hall".into())));
    assert_eq!([&near, &far, &blind].map(Camera::photos_taken), [1, 0, 0]);

    near.goodbye();
    assert_eq!(watching.row("-").await, json!({ "service": "camera-1", "id": 1 }));
    assert_eq!(walk().await, (Some(2), Some("hall".into())));

    far.unplug();
    assert_eq!(walk().await, (None, None));
}

#[tokio::test]
async fn the_simulators_play_their_parts_from_the_command_line() {
    let Some(_network) = transom_netns::confine() else { return };
    let sim = |args: &[&str]| Process::start(transom(project(""), &["sim"]).args(args));
    let carrier = sim(&["carrier", "--listen", "127.0.0.1:0"]);
    let gateway = night_gateway(&carrier.stderr.after("listening on ").await).await;
    let mut watching = gateway.watch("watching").await;
    let camera = sim(&["camera", "--id", "4"]);
    watching.row("+").await;

    let motion =
        sim(&["motion", "--location", "vault", "--mqtt", &gateway.broker().await, "--once"]);
    motion.end().await.expect(0, &[]);
    carrier.stdout.after(r#""shows":"vault""#).await;
    camera.signal("INT").await.expect(0, &[]);
    assert_eq!(watching.row("-").await["id"], 4);
}

#[tokio::test]
async fn the_demo_tells_the_whole_story_though_its_ports_are_taken() {
    let Some(_network) = transom_netns::confine() else { return };
    let _taken = ["127.0.0.1:7420", "127.0.0.1:1883"].map(std::net::TcpListener::bind);
    let ended = Ended::of(&mut transom(project(""), &["demo", "--once"])).await;
    ended.expect(0, &[]);
    assert_eq!(ended.stderr, "");
    let beats =
        ended.stdout.lines().filter_map(|line| line.split_once(" s  ")?.1.split(' ').next());
    expect!["found found found motion asked asked asked chose photo delivered leaving gone motion asked asked chose photo delivered"]
        .assert_eq(&beats.collect::<Vec<_>>().join(" "));
    assert_eq!(ended.stdout.matches("with a photo of the hall").count(), 2);
}

#[tokio::test]
async fn the_demo_goes_on_and_serves_its_photos_until_it_is_interrupted() {
    let Some(_network) = transom_netns::confine() else { return };
    let demo = Process::start(&mut transom(project(""), &["demo"]));
    demo.stdout.after("goes on until Ctrl-C").await;
    let photo = client().get(demo.stdout.after("by CoAP: ").await).send().await.unwrap();
    assert_eq!(place_shown(&photo.bytes().await.unwrap()).as_deref(), Some("hall"));
    demo.signal("INT").await.expect(0, &[]);
}

#[tokio::test]
async fn what_discover_prints_brings_the_device_in() {
    let Some(_network) = transom_netns::confine() else { return };
    let _camera = camera(1, ["hall", "vault"]).await;
    let gateway = Gateway::start_with("", |command| command.args(["--mdns", "loopback"])).await;
    let found = Ended::of(&mut gateway.command(&["discover", "--mdns", "loopback"])).await.stdout;
    assert!(found.contains(&format!("-- transom sql --url {}", gateway.url)), "{found}");

    let mut services = gateway.watch("sys.services").await;
    gateway.sql(&found).await;
    services.find(|service| service["name"] == "camera-1" && service["state"] == "present").await;
    gateway.sql("DROP DISCOVERY camera_by_coap").await;
    assert_eq!(gateway.rows("sys.services").await, json!([]));
}

#[tokio::test]
async fn the_gateway_announces_itself_and_says_goodbye() {
    let Some(_network) = transom_netns::confine() else { return };
    let gateway = Gateway::start_with("", |command| command.args(["--mdns", "loopback"])).await;
    let mut sightings = Mdns::new(Interfaces::Loopback).browse("_transom._tcp").unwrap();
    let seen = within("the announcement", sightings.next()).await;
    let Some(Sighting::Seen(seen)) = seen else { panic!("{seen:?}") };
    assert_eq!(format!("http://{}", seen.addresses[0]), gateway.url);

    gateway.process.signal("TERM").await.expect(0, &[]);
    let goodbye = Sighting::Gone(seen.instance);
    assert!(within("the goodbye", sightings.any(async |sighting| sighting == goodbye)).await);
}

#[tokio::test]
async fn a_broker_is_found_by_mdns() {
    let Some(_network) = transom_netns::confine() else { return };
    let rules = "CREATE STREAM s (location TEXT) USING mqtt WITH (topic = 'sensors/1')";
    let broker = Gateway::start(rules).await;
    let url = broker.broker().await;
    let port = url.rsplit(':').next().unwrap().parse().unwrap();
    let _announced =
        Mdns::new(Interfaces::Loopback).announce("_mqtt._tcp", "b", port, &[]).unwrap();

    let gateway =
        Gateway::start_with(rules, |c| c.args(["--mdns", "loopback", "--mqtt", "mdns"])).await;
    let mut readings = gateway.watch("s").await;
    Sensor::new(&url, 1, "yard").unwrap().report(1.0).await.unwrap();
    assert_eq!(readings.row("+").await, json!({ "location": "yard" }));
}

#[tokio::test]
async fn the_example_s_night_replays() {
    let args = ["replay", ".", "--events", "events.jsonl", "--why"];
    let ended = Ended::of(&mut transom(project(EXAMPLE), &args)).await;
    ended.expect(0, &["chose camera-1", "chose camera-2"]);
    let lines = ended.stdout.lines().map(|line| line.parse::<Value>().unwrap());
    let (shots, alerts): (Vec<_>, Vec<_>) =
        lines.filter(|line| line["table"] != "watching").partition(|line| line["table"] == "shots");
    let cameras: Value = shots.iter().map(|shot| shot["row"]["camera"].clone()).collect();
    assert_eq!((cameras, alerts.len()), (json!([1, 2, null]), 3));
}
