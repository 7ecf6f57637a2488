//! A device whose every message a test scripts.

use std::net::SocketAddr;

use coap_lite::{CoapOption, MessageClass, MessageType, Packet};
use tokio::net::UdpSocket;

use crate::gateway::soon;

pub const CONTENT: u8 = 0x45;

pub struct Puppet {
    socket: UdpSocket,
    client: Option<SocketAddr>,
    pub address: SocketAddr,
}

impl Puppet {
    pub async fn new() -> Self {
        Self::at("127.0.0.1:0".parse().unwrap()).await.unwrap()
    }

    pub async fn at(address: SocketAddr) -> std::io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        Ok(Self { address: socket.local_addr()?, socket, client: None })
    }

    pub async fn receive_any(&mut self) -> Packet {
        let mut buffer = [0; 1152];
        let (length, client) = soon(self.socket.recv_from(&mut buffer)).await.unwrap();
        self.client = Some(client);
        Packet::from_bytes(&buffer[..length]).unwrap()
    }

    /// The next message that is no ping.
    pub async fn receive(&mut self) -> Packet {
        loop {
            let packet = self.receive_any().await;
            if packet.header.get_type() != MessageType::Confirmable
                || !packet.get_token().is_empty()
            {
                return packet;
            }
            self.send(&empty(MessageType::Reset, &packet)).await;
        }
    }

    pub async fn send(&self, packet: &Packet) {
        self.send_bytes(&packet.to_bytes().unwrap()).await;
    }

    pub async fn send_bytes(&self, datagram: &[u8]) {
        self.socket.send_to(datagram, self.client.unwrap()).await.unwrap();
    }

    /// Answers the next request in its ACK, and returns the request.
    pub async fn answer(
        &mut self,
        code: u8,
        options: &[(CoapOption, &[u8])],
        body: &str,
    ) -> Packet {
        let request = self.receive().await;
        self.send(&response(&request, code, options, body)).await;
        request
    }

    /// Sends a confirmable message, and tells what it drew.
    pub async fn confirm(&mut self, packet: &Packet) -> MessageType {
        self.send(packet).await;
        let reply = self.receive().await;
        assert_eq!(reply.header.message_id, packet.header.message_id);
        reply.header.get_type()
    }
}

pub fn empty(kind: MessageType, to: &Packet) -> Packet {
    let mut packet = Packet::new();
    packet.header.set_type(kind);
    packet.header.code = MessageClass::Empty;
    packet.header.message_id = to.header.message_id;
    packet
}

pub fn response(to: &Packet, code: u8, options: &[(CoapOption, &[u8])], body: &str) -> Packet {
    let mut packet = empty(MessageType::Acknowledgement, to);
    packet.header.code = code.into();
    packet.set_token(to.get_token().to_vec());
    options.iter().for_each(|(option, value)| packet.add_option(*option, value.to_vec()));
    packet.payload = body.into();
    packet
}

/// Makes a response a confirmable message of its own.
pub fn separate(mut response: Packet, id: u16) -> Packet {
    response.header.set_type(MessageType::Confirmable);
    response.header.message_id = id;
    response
}

pub fn option(packet: &Packet, option: CoapOption) -> Vec<&[u8]> {
    packet.get_option(option).into_iter().flatten().map(Vec::as_slice).collect()
}
