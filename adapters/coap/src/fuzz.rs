//! What the targets in `fuzz/` do with their input. A panic is a finding.

use coap_lite::{CoapOption, Packet};

use crate::block::Block;
use crate::{content, links, message};

/// A datagram as an answer, and as a list of resources.
pub fn coap(data: &[u8]) {
    links::parse(&String::from_utf8_lossy(data), |_| true);
    let Ok(packet) = Packet::from_bytes(data) else { return };
    for option in [CoapOption::Block1, CoapOption::Block2] {
        if let Ok(Some(block)) = Block::of(&packet, option) {
            let mut echo = Packet::new();
            assert!(block.put(&mut echo, option).is_ok());
            assert_eq!(Block::of(&echo, option).ok(), Some(Some(block)));
        }
    }
    message::number(&packet, CoapOption::Observe);
    _ = message::success(packet, true);
}

/// A body as CBOR, and as SenML in JSON and in CBOR.
pub fn coap_content(data: &[u8]) {
    for &(_, format) in content::CHOICES {
        _ = content::decode(Some(format), data.to_vec());
    }
    _ = content::json_as_cbor(data);
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn coap() {
        mutate("../../fuzz/seeds/coap", 5000, super::coap);
    }

    #[test]
    fn coap_content() {
        mutate("../../fuzz/seeds/coap_content", 5000, super::coap_content);
    }
}
