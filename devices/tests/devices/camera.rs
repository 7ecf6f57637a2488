use std::time::Duration;

use tokio::net::{TcpStream, UdpSocket};
use transom_devices::{Camera, CameraConfig, Protocol, place_shown};

use crate::{http, soon};

/// CON POST /takePhoto, with the id 0x1234 and the token 0xab.
const TAKE_PHOTO: &[u8] = b"\x41\x02\x12\x34\xab\xb9takePhoto\xff{\"target\":\"hall\"}";

async fn start(protocol: Protocol) -> Camera {
    let mut config = CameraConfig::new(1, ["yard", "hall"]);
    (config.protocol, config.speed) = (protocol, 10_000.0);
    Camera::start(config).await.unwrap()
}

async fn client_of(camera: &Camera) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(camera.address()).await.unwrap();
    socket
}

async fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut datagram = Vec::with_capacity(1152);
    soon(socket.recv_buf(&mut datagram)).await.unwrap();
    datagram
}

async fn ask(socket: &UdpSocket, datagram: &[u8]) -> Vec<u8> {
    socket.send(datagram).await.unwrap();
    receive(socket).await
}

#[tokio::test]
async fn a_slow_photo_comes_separately_and_a_duplicate_takes_no_second() {
    let mut config = CameraConfig::new(1, ["hall"]);
    // Settling alone takes two seconds.
    config.speed = 6.0;
    let camera = Camera::start(config).await.unwrap();
    let client = client_of(&camera).await;
    assert_eq!(ask(&client, TAKE_PHOTO).await, b"\x60\x00\x12\x34");
    let photo = receive(&client).await;
    assert_eq!((&photo[..2], photo[4]), (&b"\x41\x45"[..], 0xab));
    assert_eq!(ask(&client, TAKE_PHOTO).await, b"\x60\x00\x12\x34");
    assert_eq!(receive(&client).await, photo, "it is repeated until it is acknowledged");
    assert_eq!(camera.photos_taken(), 1);
}

#[tokio::test]
async fn a_later_block_of_no_photo_takes_none() {
    let camera = start(Protocol::Coap).await;
    let reply = ask(&client_of(&camera).await, b"\x40\x02\x00\x01\xb9takePhoto\xc1\x16").await;
    assert_eq!((reply, camera.photos_taken()), (b"\x60\x88\x00\x01".into(), 0));
}

#[tokio::test]
async fn a_hung_camera_answers_pings_and_finishes_nothing() {
    let camera = start(Protocol::Coap).await;
    let client = client_of(&camera).await;
    camera.hang();
    let cost = b"\x40\x02\x00\x01\xb9checkCost\xff{\"target\":\"hall\"}";
    assert_eq!(ask(&client, cost).await, b"\x60\x00\x00\x01");
    assert_eq!(ask(&client, b"\x40\x00\x00\x02").await, b"\x70\x00\x00\x02");
    camera.resume();
    let cost = b"\x40\x02\x00\x03\xb9checkCost\xff{\"target\":\"yard\"}";
    assert!(ask(&client, cost).await.ends_with(br#"{"seconds":0.001}"#));
}

#[tokio::test]
async fn over_http_it_photographs_and_streams_events() {
    let camera = start(Protocol::Http).await;
    let url = format!("http://{}", camera.address());
    let photo = http().post(format!("{url}/takePhoto")).body(r#"{"target":"hall"}"#).send();
    assert_eq!(place_shown(&photo.await.unwrap().bytes().await.unwrap()).unwrap(), "hall");

    let mut events = http().get(format!("{url}/tampered")).send().await.unwrap();
    camera.tamper(0.5);
    assert_eq!(soon(events.chunk()).await.unwrap().unwrap(), "data: {\"level\":0.5}\n\n");
}

#[tokio::test]
async fn over_http_the_port_follows_the_plug() {
    let Some(_network) = transom_netns::confine() else { return };
    let camera = start(Protocol::Http).await;
    let until_open = async |is_open| {
        while TcpStream::connect(camera.address()).await.is_ok() != is_open {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    camera.unplug();
    soon(until_open(false)).await;
    camera.resume();
    soon(until_open(true)).await;
}

#[tokio::test]
async fn a_head_that_cannot_turn_and_a_long_name_are_refused() {
    for speed in [0.0, -1.0, f64::NAN] {
        let mut config = CameraConfig::new(1, ["hall"]);
        config.speed = speed;
        assert!(Camera::start(config).await.is_err());
    }
    assert!(Camera::start(CameraConfig::new(1, ["x".repeat(46)])).await.is_err());
}
