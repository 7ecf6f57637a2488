//! The camera's CoAP server.

mod blocks;
mod messages;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use coap_lite::{CoapOption, ContentFormat, MessageClass, MessageType, Packet};
use coap_lite::{RequestType, ResponseType};
use tokio::net::UdpSocket;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::firmware::{Answer, Condition, Firmware, Function};
use blocks::Transfers;
use messages::{Messages, Request};

const LINKS: &str = concat!(
    r#"</checkCoverage>;rt="camera.coverage";ct=50,</checkCost>;rt="camera.cost";ct=50,"#,
    r#"</takePhoto>;rt="camera.photo";ct=22,</tampered>;rt="camera.tamper";ct=50;obs"#
);
const MAX_OBSERVERS: usize = 32;
const MAX_CALLS: usize = 256;

pub async fn listen(
    address: SocketAddr,
    firmware: Arc<Firmware>,
) -> io::Result<(SocketAddr, JoinHandle<()>)> {
    let socket = UdpSocket::bind(address).await?;
    Ok((socket.local_addr()?, tokio::spawn(serve(socket, firmware))))
}

async fn serve(socket: UdpSocket, firmware: Arc<Firmware>) {
    let mut condition = firmware.condition();
    let (state, mut tamperings) = firmware.tamperings();
    let mut server = Server::new(firmware.clone(), state.clone());
    let mut buffer = [0; 2048];
    loop {
        let deadline = server.messages.next_deadline();
        tokio::select! {
            Ok(()) = condition.changed() => {}
            received = socket.recv_from(&mut buffer) => {
                if let Ok((length, peer)) = received {
                    server.receive(peer, &buffer[..length]).await;
                }
            }
            Some(ended) = server.calls.join_next() => {
                if let Ok((request, Some(answer))) = ended {
                    server.respond_later(&request, answer);
                }
            }
            Ok(event) = tamperings.recv() => server.notify(event),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                server.messages.handle_timeout();
            }
        }
        if *condition.borrow() == Condition::Unplugged {
            server = Server::new(firmware.clone(), state.clone());
        }
        while let Some((peer, datagram)) = server.messages.poll_transmit() {
            _ = socket.send_to(&datagram, peer).await;
        }
        while let Some(refusal) = server.messages.poll_refusal() {
            server.observers.retain(|observer| *observer != refusal);
        }
    }
}

struct Server {
    firmware: Arc<Firmware>,
    messages: Messages,
    transfers: Transfers,
    calls: JoinSet<(Request, Option<Answer>)>,
    /// The address and token of each observer of `tampered`, newest first.
    observers: VecDeque<(SocketAddr, Vec<u8>)>,
    /// The latest value of `tampered`, and its sequence number.
    tampered: (String, u32),
}

impl Server {
    fn new(firmware: Arc<Firmware>, tampered: String) -> Self {
        Self {
            firmware,
            messages: Messages::new(),
            transfers: Transfers::default(),
            calls: JoinSet::new(),
            observers: VecDeque::new(),
            tampered: (tampered, 1),
        }
    }

    async fn receive(&mut self, peer: SocketAddr, datagram: &[u8]) {
        let Some(mut request) = self.messages.receive(peer, datagram) else { return };
        if let Some(reply) = self.transfers.intercept(&mut request) {
            return self.messages.respond(&request, reply);
        }
        let MessageClass::Request(method) = request.packet.header.code else { return };
        let path = request.texts(CoapOption::UriPath).join("/");
        let reply = match (method, path.as_str(), Function::named(&path)) {
            _ if request.has_unknown_critical_option() => bare(ResponseType::BadOption),
            (RequestType::Post, _, Some(function)) => return self.call(function, request).await,
            (RequestType::Get, ".well-known/core", _) => {
                content(ContentFormat::ApplicationLinkFormat, LINKS)
            }
            (RequestType::Get, "tampered", _) => self.observe(&request),
            (_, ".well-known/core" | "tampered", _) | (_, _, Some(_)) => {
                bare(ResponseType::MethodNotAllowed)
            }
            _ => bare(ResponseType::NotFound),
        };
        self.respond(&request, reply);
    }

    async fn call(&mut self, function: Function, request: Request) {
        if function != Function::TakePhoto {
            match self.firmware.call(function, &request.packet.payload, None).await {
                Some(answer) => self.respond(&request, response(answer)),
                None => self.messages.defer(&request),
            }
        } else if self.calls.len() >= MAX_CALLS {
            self.respond(&request, bare(ResponseType::ServiceUnavailable));
        } else {
            self.messages.defer(&request);
            let firmware = self.firmware.clone();
            self.calls.spawn(async move {
                let query = request.texts(CoapOption::UriQuery);
                let key = query.iter().find_map(|part| part.strip_prefix("key="));
                let answer = firmware.call(function, &request.packet.payload, key).await;
                (request, answer)
            });
        }
    }

    fn respond(&mut self, request: &Request, reply: Packet) {
        let first_block = self.transfers.start(request, reply);
        self.messages.respond(request, first_block);
    }

    fn respond_later(&mut self, request: &Request, answer: Answer) {
        let first_block = self.transfers.start(request, response(answer));
        self.messages.respond_later(request, first_block);
    }

    fn observe(&mut self, request: &Request) -> Packet {
        let observer = (request.peer, request.packet.get_token().to_vec());
        self.observers.retain(|known| *known != observer);
        if request.number(CoapOption::Observe) != Some(0) {
            return content(ContentFormat::ApplicationJSON, self.tampered.0.clone());
        }
        self.observers.push_front(observer);
        self.observers.truncate(MAX_OBSERVERS);
        self.notification()
    }

    fn notify(&mut self, event: String) {
        self.tampered = (event, (self.tampered.1 + 1) % (1 << 24));
        for (peer, token) in &self.observers {
            self.messages.send(*peer, token, self.notification());
        }
    }

    fn notification(&self) -> Packet {
        let mut packet = content(ContentFormat::ApplicationJSON, self.tampered.0.clone());
        packet.set_observe_value(self.tampered.1);
        packet
    }
}

fn response(answer: Answer) -> Packet {
    let (code, why) = match answer {
        Answer::Json(json) => return content(ContentFormat::ApplicationJSON, json),
        Answer::Jpeg(jpeg) => return content(ContentFormat::ImageJpeg, jpeg),
        Answer::BadRequest(why) => (ResponseType::BadRequest, why),
        Answer::Fault(why) => (ResponseType::InternalServerError, why),
    };
    let mut packet = bare(code);
    packet.payload = why.into();
    packet
}

fn content(format: ContentFormat, payload: impl Into<Vec<u8>>) -> Packet {
    let mut packet = bare(ResponseType::Content);
    packet.set_content_format(format);
    packet.payload = payload.into();
    packet
}

fn bare(code: ResponseType) -> Packet {
    let mut packet = Packet::new();
    packet.header.set_type(MessageType::Acknowledgement);
    packet.header.code = MessageClass::Response(code);
    packet
}
