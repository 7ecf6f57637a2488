//! A TCP port that closes when its device loses power, and opens again when that returns.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::{Error, Faults};

const MOST_CONNECTIONS: usize = 256;
const PAUSE: Duration = Duration::from_millis(100);

pub struct Port {
    pub address: SocketAddr,
    listener: Option<TcpListener>,
}

impl Port {
    pub async fn bind(address: SocketAddr) -> Result<Self, Error> {
        let cannot_listen = || Error::cannot(format!("listen on {address}"));
        let listener = TcpListener::bind(address).await.map_err(cannot_listen())?;
        Ok(Self {
            address: listener.local_addr().map_err(cannot_listen())?,
            listener: Some(listener),
        })
    }

    /// The listener, which is opened again if it has been taken before.
    pub async fn open(&mut self) -> TcpListener {
        loop {
            match self.listener.take() {
                Some(listener) => return listener,
                None => self.listener = TcpListener::bind(self.address).await.ok(),
            }
            if self.listener.is_none() {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// Has `converse` deal with each connection, for ever.
    pub async fn serve<F>(mut self, faults: Faults, converse: impl Fn(TcpStream) -> F)
    where
        F: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        loop {
            let serve = async {
                let (listener, mut connections) = (self.open().await, JoinSet::new());
                while let Ok((socket, _)) = listener.accept().await {
                    while connections.try_join_next().is_some() {}
                    if connections.len() < MOST_CONNECTIONS {
                        connections.spawn(converse(socket));
                    }
                }
                tokio::time::sleep(PAUSE).await;
            };
            faults.while_powered(serve).await;
        }
    }
}
