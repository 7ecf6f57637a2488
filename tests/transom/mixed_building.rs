//! The night surveillance, unchanged, over every kind of camera and motion sensor.

use serde_json::json;
use transom_devices::SerialDevice::{Ld2410, Lines, PelcoD, Vc0706, Visca};
use transom_devices::{
    Announce, Camera, CameraConfig, Carrier, CarrierConfig, CoapSensor, CoapSensorConfig, Fault,
    Faults, Gimbal, Occupant, OnvifCamera, OnvifConfig, Plug, Printer, Room, Sensor, SerialLine,
    Snapshots, place_shown,
};

use crate::support::{self, Gateway, folder, until, within};
use crate::surveillance::night_gateway_with;

/// All that is added to the example: more cameras, and sensors that are passed on to its topic.
const DEVICES: &str = "
CREATE SERVICE lobby IMPLEMENTS cameraInterface USING visca WITH (
  port = 'VISCA_PORT', snapshot = 'SNAPSHOT', places = 'yard: preset 1; garage: preset 2'
) ATTRIBUTES (id = 2);
CREATE DISCOVERY masts IMPLEMENTS cameraInterface USING pelco_d WITH (admit = 'auto', baud = 9600,
  vc0706.port = 'VC0706_PORT', places = 'vault: preset 1; garage: preset 2');
CREATE DISCOVERY domes IMPLEMENTS cameraInterface USING onvif
  WITH (admit = 'auto', interfaces = 'loopback');

CREATE SERVICE INTERFACE mover { EVENT motion : (accel_x FLOAT) };
CREATE DISCOVERY movers IMPLEMENTS mover USING coap WITH (match = 'kind=motion', admit = 'auto');
CREATE SERVICE porch IMPLEMENTS mover USING serial WITH (port = 'PRINTER_PORT', format = 'csv')
  ATTRIBUTES (id = 12, location = 'vault');
CREATE STREAM motion (id INTEGER, accel_x FLOAT, location TEXT) FROM EVENT mover.motion;
CREATE SINK relayed FROM motion USING mqtt WITH (topic = 'sensors/{id}');

CREATE STREAM radar (moving BOOLEAN) USING ld2410 WITH (port = 'RADAR_PORT');
CREATE QUERY stirring AS SELECT 900.0 AS accel_x, 'office' AS location FROM radar WHERE moving;
CREATE SINK relayed_radar FROM stirring USING mqtt WITH (topic = 'sensors/13');
";

struct Guard {
    carrier: Carrier,
    shots: support::Lines,
    messages: u64,
}

impl Guard {
    /// The camera of the next shot, and the place that the next message shows.
    async fn sees(&mut self) -> (Option<u64>, Option<String>) {
        let camera = self.shots.row("+").await["camera"].as_u64();
        let message = within("the message", self.carrier.delivery_after(self.messages)).await;
        self.messages += 1;
        (camera, message.media.first().and_then(|photo| place_shown(&photo.content)))
    }
}

async fn count(gateway: &Gateway, query: &str) -> usize {
    gateway.sql(query).await.as_array().unwrap().len()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_sensor_brings_a_photo_from_every_camera() {
    let Some(_network) = transom_netns::confine() else { return };
    let (ports, loopback) = (folder(&[]), "127.0.0.1:0".parse().unwrap());
    let pty = async |name: &str, device| {
        SerialLine::start(Plug::Pty(ports.path().join(name)), vec![device]).await.unwrap()
    };
    let gimbal = |id, place| Gimbal::new(id, &[place, "garage"], 400.0).unwrap();

    let mut config = CameraConfig::new(1, ["hall", "garage"]);
    config.announce = Announce::Loopback;
    let coap = Camera::start(config).await.unwrap();
    let head = gimbal(2, "yard");
    let visca = pty("visca", Visca(1, head.clone())).await;
    let snapshots = Snapshots::start(head, loopback, None, Faults::default()).await.unwrap();
    let head = gimbal(3, "vault");
    let vc0706 = pty("vc0706", Vc0706(head.clone())).await;
    let mut pelco = SerialLine::start(Plug::Tcp(loopback), vec![PelcoD(1, head)]).await.unwrap();
    pelco.announce(&Announce::Loopback, "mast", &[("id", "3")]).unwrap();
    let mut config = OnvifConfig::new(gimbal(4, "office"));
    config.is_discoverable = true;
    let onvif = OnvifCamera::start(config).await.unwrap();

    let mut config = CoapSensorConfig::new(11, "yard");
    config.announce = Announce::Loopback;
    let coap_sensor = CoapSensor::start(config).await.unwrap();
    let (printer, room) = (Printer::default(), Room::default());
    let printer_line = pty("printer", Lines(printer.clone())).await;
    let radar_line = pty("radar", Ld2410(room.clone())).await;

    let devices = DEVICES
        .replace("VISCA_PORT", &visca.port())
        .replace("SNAPSHOT", &snapshots.url())
        .replace("VC0706_PORT", &vc0706.port())
        .replace("PRINTER_PORT", &printer_line.port())
        .replace("RADAR_PORT", &radar_line.port());
    let carrier = Carrier::start(CarrierConfig::new("ACsimulated", "simulated")).await.unwrap();
    let gateway = night_gateway_with(&carrier.url(), &devices).await;
    let covering = "SELECT id FROM camera WHERE location = 'garage' AND covers";
    until("four cameras", async || count(&gateway, covering).await == 4).await;
    let mut readings = gateway.watch("sensor").await;
    let tremble = async {
        loop {
            coap_sensor.report(10.0);
            printer.print("10");
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    let heard = async {
        for id in [11, 12] {
            readings.find(|reading| reading["id"] == json!(id)).await;
        }
    };
    tokio::select! { () = tremble => {}, () = heard => {} }

    let mut guard = Guard { carrier, shots: gateway.watch("shots").await, messages: 0 };
    let broker = gateway.broker().await;
    Sensor::new(&broker, 10, "hall").unwrap().report(800.0).await.unwrap();
    assert_eq!(guard.sees().await, (Some(1), Some("hall".into())));
    coap_sensor.report(800.0);
    assert_eq!(guard.sees().await, (Some(2), Some("yard".into())));
    printer.print("800");
    assert_eq!(guard.sees().await, (Some(3), Some("vault".into())));
    room.set(Occupant::Moving(200));
    assert_eq!(guard.sees().await, (Some(4), Some("office".into())));

    // All cover the garage. Each that is chosen loses its power, until none is left.
    let garage = Sensor::new(&broker, 14, "garage").unwrap();
    let mut left =
        vec![(1, coap.faults()), (2, visca.faults()), (3, pelco.faults()), (4, onvif.faults())];
    while !left.is_empty() {
        garage.report(800.0).await.unwrap();
        let (camera, place) = guard.sees().await;
        assert_eq!(place.as_deref(), Some("garage"));
        let chosen = left.iter().position(|(id, _)| camera == Some(*id)).unwrap();
        left.remove(chosen).1.set(Fault::Off);
    }
    garage.report(800.0).await.unwrap();
    assert_eq!(guard.sees().await, (None, None));
}
