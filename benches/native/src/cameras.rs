//! Ten cameras. Which of them cover a place, and at what cost, follows from its number.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::routing::post;
use coap_lite::MessageType;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use crate::{coap, now};

const COUNT: u16 = 10;
const FIRST_PORT: u16 = 9000;

#[derive(Clone, Copy)]
pub struct Camera(u16);

#[derive(Clone, Copy, Deserialize)]
pub struct Place {
    place: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Answer<T> {
    pub answer: T,
}

pub fn all() -> impl Iterator<Item = Camera> {
    (0..COUNT).map(Camera)
}

impl Place {
    pub fn winner(self) -> Option<Camera> {
        all().filter(|camera| camera.covers(self)).min_by_key(|camera| camera.cost(self))
    }
}

impl Camera {
    pub fn at(address: SocketAddr) -> Self {
        Self(address.port() - FIRST_PORT)
    }

    pub fn address(self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, FIRST_PORT + self.0).into()
    }

    fn covers(self, Place { place }: Place) -> bool {
        self.0 % 2 == place % 2
    }

    fn cost(self, Place { place }: Place) -> u16 {
        (3 * self.0 + place % COUNT) % COUNT
    }

    fn call(self, function: &str, inputs: &[u8]) -> io::Result<Vec<u8>> {
        let (at, place) = (now(), serde_json::from_slice::<Place>(inputs)?);
        let answer = match function {
            "checkCoverage" => json!(self.covers(place)),
            "checkCost" => json!(self.cost(place)),
            _ => {
                let is_right = place.winner().is_some_and(|winner| winner.0 == self.0);
                println!("{}", json!({ "place": place.place, "at": at, "is_right": is_right }));
                json!(true)
            }
        };
        Ok(serde_json::to_vec(&Answer { answer })?)
    }

    async fn serve_coap(self, socket: UdpSocket) -> io::Result<()> {
        let mut datagram = [0; 1500];
        loop {
            let (length, sender) = socket.recv_from(&mut datagram).await?;
            let request = coap::read(&datagram[..length])?;
            let reply = match coap::path(&request).filter(|_| !request.payload.is_empty()) {
                Some(function) => {
                    let answer = self.call(function, &request.payload)?;
                    coap::answer(MessageType::Acknowledgement, &request, answer)
                }
                None => coap::empty(MessageType::Reset, &request),
            };
            socket.send_to(&reply?, sender).await?;
        }
    }

    async fn serve_http(self, listener: TcpListener) -> io::Result<()> {
        let call = async move |Path(function): Path<String>, inputs: Bytes| {
            let answer = self.call(&function, &inputs).unwrap_or_default();
            ([(CONTENT_TYPE, "application/json")], answer)
        };
        axum::serve(listener, axum::Router::new().route("/{function}", post(call))).await
    }
}

pub async fn run() -> Result<()> {
    let mut servers = JoinSet::new();
    for camera in all() {
        servers.spawn(camera.serve_coap(UdpSocket::bind(camera.address()).await?));
        servers.spawn(camera.serve_http(TcpListener::bind(camera.address()).await?));
    }
    while let Some(ended) = servers.join_next().await {
        ended??;
    }
    Ok(())
}
