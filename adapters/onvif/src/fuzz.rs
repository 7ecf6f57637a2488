//! What the targets in `fuzz/` do with their input. A panic is a finding.

use std::net::Ipv4Addr;
use std::time::Duration;

use crate::events::message;
use crate::operation::Media;
use crate::operation::Reference;
use crate::soap::{self, Fault};
use crate::{operation, probe};

/// A message as the answer to a probe, and to each operation.
pub fn onvif(data: &[u8]) {
    let sender = Ipv4Addr::LOCALHOST.into();
    for found in probe::matches(data, "id", sender) {
        assert_eq!(found.url.host_str(), Some("127.0.0.1"), "a sender named another host");
    }
    soap::parse(data, |message| {
        operation::time().answer_in(message);
        operation::services().answer_in(message);
        operation::capabilities().answer_in(message);
        operation::profiles(Media::V1).answer_in(message);
        operation::snapshot_uri(Media::V1, "p").answer_in(message);
        operation::ranges("c").answer_in(message);
        let subscription = Reference { address: String::new(), parameters: String::new() };
        subscription.pull(Duration::ZERO).answer_in(message);
        message::subscribe("", Duration::ZERO).answer_in(message);
        operation::presets("p").answer_in(message);
        operation::status("p").answer_in(message);
        Fault::within(message)
    });
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn onvif() {
        mutate("../../fuzz/seeds/onvif", 2000, super::onvif);
    }
}
