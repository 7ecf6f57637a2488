//! A broker that has only MQTT 3.1.1, and says only what a test tells it to.

use bytes::BytesMut;
use rumqttc::{
    ConnAck, Connect, ConnectReturnCode, Packet, Publish, QoS, SubAck, Subscribe,
    SubscribeReasonCode,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{ANY_PORT, Running, within};

pub struct Puppet {
    listener: TcpListener,
    pub url: String,
}

pub struct Talk {
    socket: TcpStream,
    input: BytesMut,
}

impl Puppet {
    pub async fn new() -> Self {
        let listener = TcpListener::bind(ANY_PORT).await.unwrap();
        Self { url: format!("mqtt://{}", listener.local_addr().unwrap()), listener }
    }

    /// Admits the next client that asks for 3.1.1.
    pub async fn admit(&self, is_resumed: bool) -> (Talk, Connect) {
        loop {
            let socket = within(self.listener.accept()).await.unwrap().0;
            let mut talk = Talk::new(socket);
            let Ok(Packet::Connect(connect)) = talk.read().await else {
                talk.say(Packet::ConnAck(ConnAck::new(
                    ConnectReturnCode::RefusedProtocolVersion,
                    false,
                )))
                .await;
                continue;
            };
            talk.say(Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, is_resumed))).await;
            return (talk, connect);
        }
    }
}

impl Talk {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, input: BytesMut::new() }
    }

    async fn read(&mut self) -> Result<Packet, rumqttc::Error> {
        loop {
            match Packet::read(&mut self.input, usize::MAX) {
                Err(rumqttc::Error::InsufficientBytes(_)) => {
                    assert_ne!(within(self.socket.read_buf(&mut self.input)).await.unwrap(), 0);
                }
                Ok(Packet::PingReq) => self.say(Packet::PingResp).await,
                other => return other,
            }
        }
    }

    pub async fn receive(&mut self) -> Packet {
        self.read().await.unwrap()
    }

    pub async fn say(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, usize::MAX).unwrap();
        self.socket.write_all(&bytes).await.unwrap();
    }

    pub async fn grant(&mut self, filter: &str) {
        let Packet::Subscribe(request) = self.receive().await else { panic!("no subscription") };
        assert_eq!(request.filters[0].path, filter);
        self.accept(request).await;
    }

    pub async fn accept(&mut self, request: Subscribe) {
        let granted = vec![SubscribeReasonCode::Success(QoS::AtLeastOnce)];
        self.say(Packet::SubAck(SubAck::new(request.pkid, granted))).await;
    }

    /// Answers pings, and expects nothing else, until `source` has reported `line`.
    pub async fn until(&mut self, source: &Running, line: &str) {
        tokio::select! {
            biased;
            () = source.expect_after_problems(line) => {}
            packet = self.receive() => panic!("{packet:?} came before `{line}`"),
        }
    }

    /// Sends `{"v": ID}` on `s/a`.
    pub async fn publish(&mut self, pkid: u16, qos: QoS, dup: bool) {
        let message = Publish::new("s/a", qos, format!(r#"{{"v":{pkid}}}"#));
        self.say(Packet::Publish(Publish { pkid, dup, ..message })).await;
    }
}
