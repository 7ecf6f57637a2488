//! Takes the place of `dtls.rs` in a build without that feature. No session can exist.

use std::io;
use std::time::{Duration, Instant};

use transom_sdk::{OptionError, Options};

#[derive(Clone)]
pub enum Credentials {}

impl Credentials {
    pub fn new(options: &mut Options, _: Duration) -> Result<Option<Self>, OptionError> {
        let key = ["psk_identity", "psk", "psk_hex"].into_iter().find(|name| options.has(name));
        key.map_or(Ok(None), |name| Err(OptionError::invalid(name, crate::NO_DTLS)))
    }
}

pub enum Session {}

#[derive(Default)]
pub struct Effects {
    pub datagrams: Vec<Vec<u8>>,
    pub messages: Vec<Vec<u8>>,
}

impl Session {
    pub fn new(credentials: &Credentials, _: Instant) -> Self {
        match *credentials {}
    }

    pub fn handshake_deadline(&self) -> Option<Instant> {
        match *self {}
    }

    pub fn handle_timeout(&mut self, _: Instant) -> io::Result<Effects> {
        match *self {}
    }

    pub fn handle_datagram(&mut self, _: &[u8]) -> io::Result<Effects> {
        match *self {}
    }

    pub fn send(&mut self, _: &[u8]) -> io::Result<Effects> {
        match *self {}
    }

    pub fn close(&mut self) -> io::Result<Effects> {
        match *self {}
    }
}
