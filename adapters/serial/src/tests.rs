use transom_sdk::testing::configure;

use crate::sensor::Dialect;
use crate::{pelco, vc0706, visca};

/// The bytes that `text` spells in hexadecimal, as protocol documents write them.
pub fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

#[test]
fn a_whole_message_is_found_after_any_scraps_of_others() {
    let [zoom, pan, length, report] = [
        "90 50 01 02 03 04 FF",
        "FF 02 00 59 30 39 C4",
        "76 00 34 00 04 00 00 2E E0",
        "F4 F3 F2 F1 0D 00 02 AA 03 96 00 48 36 01 28 A0 00 55 00 F8 F7 F6 F5",
    ]
    .map(hex);
    let others = hex("01 11 00 03 00 00 00 01 90 41 FF 76 00 32 00 00 22 2C 0D 0A");
    let all = [&zoom[..], &pan, &length, &report, &others].concat();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut scraps = Vec::<u8>::new();
        for _ in 0..random.usize(..12) {
            scraps.extend(all.iter().skip(random.usize(..all.len())).take(random.usize(..7)));
        }
        let then = |message: &[u8]| [&scraps, message].concat();

        let last = visca::codec::replies(&then(&zoom), Some(1)).last();
        assert_eq!(last, Some(visca::codec::Reply::Data(vec![1, 2, 3, 4])));
        assert!(visca::codec::datagrams(&scraps).len() <= scraps.len() / 9);
        // Scraps can make up a message by chance, or promise a body and hold back what might be it.
        assert!(pelco::codec::PAN.find(&then(&pan), 2).is_some());
        assert!(vc0706::codec::Request::Length.find_reply(&then(&length.repeat(3)), 0).is_some());
        let mut radar = configure(&[], Dialect::ld2410).unwrap().reader();
        assert!(matches!(radar.feed(&then(&report.repeat(4))).last(), Some(Ok(_))));
    }
}
