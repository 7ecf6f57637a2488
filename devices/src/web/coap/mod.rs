//! A site's CoAP server.

mod blocks;
mod messages;
mod port;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use coap_lite::option_value::OptionValueU32;
use coap_lite::{CoapOption, MessageClass, MessageType, Packet, RequestType, ResponseType};
use tokio::net::UdpSocket;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::site::{Said, perform};
use super::{Answer, Ask, Content, Media, Method, Site, power_cut};
use crate::{Fault, Faults};
use blocks::Transfers;
use messages::{Messages, Request};
use port::Port;
pub use port::Psk;

const MAX_OBSERVERS: usize = 32;
const MAX_TASKS: usize = 256;

pub async fn listen(
    address: SocketAddr,
    psk: Option<Psk>,
    site: Arc<impl Site>,
    faults: Faults,
) -> io::Result<(SocketAddr, JoinHandle<()>)> {
    let mut port = Port::new(psk).map_err(io::Error::other)?;
    let socket = UdpSocket::bind(address).await?;
    let address = socket.local_addr()?;
    let serve = async move {
        loop {
            Server::new(site.clone(), faults.clone()).run(&socket, &mut port).await;
            port.forget_sessions();
        }
    };
    Ok((address, tokio::spawn(serve)))
}

/// All that the server forgets when its power is cut.
struct Server<S> {
    site: Arc<S>,
    faults: Faults,
    messages: Messages,
    transfers: Transfers,
    tasks: JoinSet<Option<Work>>,
    /// The address and token of each observer, newest first.
    observers: VecDeque<(SocketAddr, Vec<u8>)>,
    /// The number of the latest notification.
    sequence: u32,
}

/// What a task has to say.
enum Work {
    Answer(Box<Request>, Said<Answer>),
    Event(Said<Content>),
}

impl<S: Site> Server<S> {
    fn new(site: Arc<S>, faults: Faults) -> Self {
        let (messages, transfers, tasks) = (Messages::new(), Transfers::default(), JoinSet::new());
        Self { site, faults, messages, transfers, tasks, observers: VecDeque::new(), sequence: 1 }
    }

    /// Serves until the next power cut. The socket stays open, so that off is silent.
    async fn run(mut self, socket: &UdpSocket, port: &mut Port) {
        let mut cut = std::pin::pin!(power_cut(self.faults.clone()));
        let mut changes = self.site.signal().changes();
        let mut buffer = [0; 2048];
        loop {
            let deadline = self.messages.next_deadline();
            tokio::select! {
                biased;
                () = &mut cut => return,
                Some(ended) = self.tasks.join_next() => ended.into_iter().flatten().for_each(|work| self.finish(work)),
                Ok(event) = changes.recv() => self.notify(event),
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.messages.handle_timeout();
                }
                received = socket.recv_from(&mut buffer) => {
                    if let Ok((length, peer)) = received && self.faults.current() != Fault::Off {
                        port.receive(peer, &buffer[..length]).iter().for_each(|it| self.receive(peer, it));
                    }
                }
            }
            while let Some((peer, message)) = self.messages.poll_transmit() {
                port.send(peer, message);
            }
            while let Some((peer, datagram)) = port.transmits.pop_front() {
                _ = socket.send_to(&datagram, peer).await;
            }
            while let Some(refusal) = self.messages.poll_refusal() {
                self.observers.retain(|observer| *observer != refusal);
            }
        }
    }

    fn receive(&mut self, peer: SocketAddr, message: &[u8]) {
        let Some(mut request) = self.messages.receive(peer, message) else { return };
        let at_once = match self.transfers.intercept(&mut request) {
            None if request.has_unknown_critical_option() => Some(bare(ResponseType::BadOption)),
            None if self.tasks.len() >= MAX_TASKS => Some(bare(ResponseType::ServiceUnavailable)),
            reply => reply,
        };
        if let Some(reply) = at_once {
            return self.messages.respond(&request, reply);
        }
        self.messages.defer(&request);
        let (site, faults) = (self.site.clone(), self.faults.clone());
        self.tasks.spawn(async move {
            let said = perform(&faults, answer(&*site, ask(&request))).await?;
            Some(Work::Answer(request.into(), said))
        });
    }

    fn notify(&mut self, event: Content) {
        if self.tasks.len() < MAX_TASKS {
            let faults = self.faults.clone();
            self.tasks
                .spawn(async move { perform(&faults, async { event }).await.map(Work::Event) });
        }
    }

    fn finish(&mut self, work: Work) {
        match work {
            Work::Answer(request, Ok(answer)) => {
                let mut reply = response(answer);
                if self.registers(&request) {
                    reply.set_observe_value(self.sequence);
                }
                let first_block = self.transfers.start(&request, reply);
                self.messages.respond_later(&request, first_block);
            }
            Work::Answer(request, Err(noise)) => self.messages.babble(request.peer, noise),
            Work::Event(Ok(event)) => {
                self.sequence = (self.sequence + 1) % (1 << 24);
                let mut notification = response(Answer::Content(event));
                notification.set_observe_value(self.sequence);
                for (peer, token) in &self.observers {
                    self.messages.send(*peer, token, notification.clone());
                }
            }
            Work::Event(Err(noise)) => {
                self.observers
                    .iter()
                    .for_each(|(peer, _)| self.messages.babble(*peer, noise.clone()));
            }
        }
    }

    /// Starts, renews or ends an observation, and tells whether there now is one.
    fn registers(&mut self, request: &Request) -> bool {
        let Ask { method, path, .. } = ask(request);
        if method != Method::Get || path != self.site.signal().path {
            return false;
        }
        let observer = (request.peer, request.packet.get_token().to_vec());
        self.observers.retain(|known| *known != observer);
        let registers = request.number(CoapOption::Observe) == Some(0);
        if registers {
            self.observers.push_front(observer);
            self.observers.truncate(MAX_OBSERVERS);
        }
        registers
    }
}

fn ask(request: &Request) -> Ask {
    let query = request.texts(CoapOption::UriQuery);
    Ask {
        method: match request.packet.header.code {
            MessageClass::Request(RequestType::Get) => Method::Get,
            MessageClass::Request(RequestType::Post) => Method::Post,
            MessageClass::Request(RequestType::Put) => Method::Put,
            _ => Method::Other,
        },
        path: request.texts(CoapOption::UriPath).join("/"),
        body: request.packet.payload.clone(),
        key: query.iter().find_map(|part| part.strip_prefix("key=")).map(String::from),
    }
}

async fn answer(site: &impl Site, ask: Ask) -> Answer {
    let content = match ask.path.as_str() {
        ".well-known/core" => Content(Media::LINKS, site.links().into()),
        path if path == site.signal().path => site.signal().state(),
        _ => return site.answer(&ask).await,
    };
    if ask.method == Method::Get { Answer::Content(content) } else { Answer::MethodNotAllowed }
}

fn response(answer: Answer) -> Packet {
    let (code, format, payload) = match answer {
        Answer::Content(Content(media, body)) => (ResponseType::Content, Some(media.1), body),
        Answer::Done => (ResponseType::Changed, None, Vec::new()),
        Answer::BadRequest(why) => (ResponseType::BadRequest, None, why.into()),
        Answer::NotFound => (ResponseType::NotFound, None, Vec::new()),
        Answer::MethodNotAllowed => (ResponseType::MethodNotAllowed, None, Vec::new()),
        Answer::Fault(why) => (ResponseType::InternalServerError, None, why.into()),
    };
    let mut packet = bare(code);
    if let Some(format) = format {
        packet.add_option_as(CoapOption::ContentFormat, OptionValueU32(format));
    }
    packet.payload = payload;
    packet
}

fn bare(code: ResponseType) -> Packet {
    let mut packet = Packet::new();
    packet.header.set_type(MessageType::Acknowledgement);
    packet.header.code = MessageClass::Response(code);
    packet
}
