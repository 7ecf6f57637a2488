//! The embedded broker's settings.

use std::net::SocketAddr;

use tokio_rustls::TlsAcceptor;
use transom_sdk::Error;

use super::passwords::Passwords;

/// Where an embedded broker listens, and whom it admits.
#[derive(Clone)]
pub struct BrokerConfig {
    pub(super) address: SocketAddr,
    pub(super) passwords: Option<Passwords>,
    pub(super) tls: Option<(SocketAddr, TlsAcceptor)>,
}

impl BrokerConfig {
    /// A broker on `address`, where port 0 means any free port. Off loopback it needs passwords.
    pub fn new(address: SocketAddr, passwords: Option<Passwords>) -> Result<Self, Error> {
        Self { address, passwords, tls: None }.check_exposure(address)
    }

    /// Has it also listen for TLS, with this certificate chain and key in PEM form.
    pub fn with_tls(self, address: SocketAddr, cert: &str, key: &str) -> Result<Self, Error> {
        Self { tls: Some((address, crate::tls::acceptor(cert, key)?)), ..self }
            .check_exposure(address)
    }

    fn check_exposure(self, address: SocketAddr) -> Result<Self, Error> {
        if self.passwords.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error::new(format!("a broker on {address} needs passwords")));
        }
        Ok(self)
    }
}
