//! The flags of a simulated device that listens and announces itself.

use std::net::SocketAddr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use transom_devices::{Announce, Protocol};
use transom_mdns::Interfaces;

use crate::cli::values::parse_address;

#[derive(clap::Args)]
pub struct NetworkArgs {
    /// Where it listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_address)]
    pub listen: SocketAddr,
    /// Where it announces itself [default: loopback if it listens there, else all]
    #[arg(long, value_name = "off|loopback|all|IFACE,…")]
    mdns: Option<Interfaces>,
}

impl NetworkArgs {
    pub fn announce(&self) -> Announce {
        match &self.mdns {
            None if self.listen.ip().is_loopback() => Announce::Loopback,
            None | Some(Interfaces::All) => Announce::All,
            Some(Interfaces::Off) => Announce::Off,
            Some(Interfaces::Loopback) => Announce::Loopback,
            Some(Interfaces::Named(names)) => Announce::Named(names.clone()),
        }
    }
}

pub fn protocols() -> impl TypedValueParser<Value = Protocol> {
    let protocol = |word: String| if word == "http" { Protocol::Http } else { Protocol::Coap };
    PossibleValuesParser::new(["coap", "http"]).map(protocol)
}

pub fn scheme(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Coap => "coap",
        Protocol::Http => "http",
    }
}
