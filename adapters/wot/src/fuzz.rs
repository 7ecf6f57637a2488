//! What the targets in `fuzz/` do with their input. A panic is a finding.

use std::sync::Arc;

use crate::description::Description;
use crate::home::Home;
use crate::offer;
use crate::transports::{Protocols, Transports};

/// A Thing Description, with the way to each thing that it offers. Nothing is sent.
pub fn wot(data: &[u8]) {
    let home = Home::declared("http://127.0.0.1/td");
    let (Ok(description), Ok(home)) = (Description::parse(data), home) else { return };
    let (http, coap) = (transom_http::Http::default(), transom_coap::Coap::default());
    let protocols = Arc::new(Protocols { http: Box::new(http), coap: Box::new(coap) });
    offer::widest(&"thing".into(), &description, &home, &Transports::without_options(protocols));
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn wot() {
        mutate("../../fuzz/seeds/wot", 2000, super::wot);
    }
}
