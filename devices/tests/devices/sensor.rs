use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use transom_devices::Sensor;

use crate::soon;

/// The first byte and the body of an MQTT packet of under 128 bytes.
async fn packet(stream: &mut TcpStream) -> (u8, Vec<u8>) {
    let kind = stream.read_u8().await.unwrap();
    let mut body = vec![0; stream.read_u8().await.unwrap().into()];
    stream.read_exact(&mut body).await.unwrap();
    (kind, body)
}

#[tokio::test]
async fn a_reading_is_published_at_qos_1() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("mqtt://me:p%40ss@{}", listener.local_addr().unwrap());
    let broker = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(packet(&mut stream).await.1.ends_with(b"\0\x02me\0\x04p@ss"));
        stream.write_all(b"\x20\x02\0\0").await.unwrap();
        let publish = b"\0\x09sensors/4\0\x01{\"accel_x\":612.5,\"location\":\"hall\"}";
        assert_eq!(packet(&mut stream).await, (0x32, publish.into()));
        stream.write_all(b"\x40\x02\0\x01").await.unwrap();
        assert_eq!(packet(&mut stream).await.0, 0xe0);
    };
    let sensor = Sensor::new(&url, 4, "hall").unwrap();
    assert_eq!(tokio::join!(sensor.report(612.5), soon(broker)).0, Ok(()));
}
