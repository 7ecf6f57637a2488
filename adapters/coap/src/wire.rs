//! Datagrams to and from one device, in the clear or through DTLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::dtls::{Credentials, Effects, Session};
use crate::socket::Socket;

pub struct Wire {
    socket: Arc<Socket>,
    address: SocketAddr,
    session: Option<Box<Mutex<Session>>>,
}

impl Wire {
    pub fn new(socket: Arc<Socket>, address: SocketAddr, psk: Option<&Credentials>) -> Self {
        let session = psk.map(|psk| Mutex::new(Session::new(psk, Instant::now())).into());
        Self { socket, address, session }
    }

    pub fn is_secure(&self) -> bool {
        self.session.is_some()
    }

    /// When to call [`shake_hands`](Self::shake_hands), or `None` once messages can be sent.
    pub fn handshake_deadline(&self) -> Option<Instant> {
        self.session.as_ref()?.lock().handshake_deadline()
    }

    /// Sends whatever part of the handshake is due.
    pub async fn shake_hands(&self) -> io::Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let effects = session.lock().handle_timeout(Instant::now())?;
        self.carry_out(effects).await.map(drop)
    }

    pub async fn send(&self, message: &[u8]) -> io::Result<()> {
        let Some(session) = &self.session else {
            return self.socket.send(message, self.address).await;
        };
        let effects = session.lock().send(message)?;
        self.carry_out(effects).await.map(drop)
    }

    /// The messages in a datagram from the device.
    pub async fn receive(&self, datagram: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let Some(session) = &self.session else { return Ok(vec![datagram.into()]) };
        let effects = session.lock().handle_datagram(datagram)?;
        self.carry_out(effects).await
    }

    async fn carry_out(&self, effects: Effects) -> io::Result<Vec<Vec<u8>>> {
        for datagram in &effects.datagrams {
            self.socket.send(datagram, self.address).await?;
        }
        Ok(effects.messages)
    }
}

impl Drop for Wire {
    /// A small device has room for few sessions, so it is told that this one is over.
    fn drop(&mut self) {
        let closing = self.session.as_ref().and_then(|session| session.lock().close().ok());
        for datagram in closing.unwrap_or_default().datagrams {
            self.socket.send_or_drop(&datagram, self.address);
        }
    }
}
