//! What the targets in `fuzz/` do with their input. A panic is a finding.

use transom_sdk::Error;

use crate::sensor::lines::Format;
use crate::sensor::{ld2410, lines};
use crate::{pelco, vc0706, visca};

/// What is heard on a line, as each kind of camera's replies.
pub fn serial_cameras(data: &[u8]) {
    use pelco::codec::{PAN, TILT, ZOOM, degrees};
    use vc0706::codec::Request::{Length, Read, Version};
    use visca::codec::{Datagram, Reply, Sockets, datagrams, number, replies};

    for angle in [PAN, TILT, ZOOM].into_iter().filter_map(|axis| axis.find(data, 2)) {
        assert!(degrees(angle).abs() <= 180.0);
    }
    for request in [Version, Length, Read { offset: 0, count: 8 }] {
        request.find_reply(data, 0);
    }
    vc0706::codec::has_started(data);

    let in_datagrams = datagrams(data).into_iter().filter_map(|datagram| match datagram {
        Datagram::Reply { packet, .. } => Some(packet),
        _ => None,
    });
    for heard in in_datagrams.chain([data]) {
        Sockets::after(replies(heard, Some(1)).inspect(|reply| {
            if let Reply::Data(nibbles) = reply {
                number(nibbles);
            }
        }));
    }
}

/// A sensor's readings are the same wherever its bytes are cut.
pub fn serial_sensors(data: &[u8]) {
    let csv = Format::Csv { delimiter: b',', names: ["a", "", "c"].map(Into::into).into() };
    let read = |size: usize| -> Vec<Result<String, Error>> {
        let mut radar = ld2410::Reader::default();
        let mut all: Vec<_> = data.chunks(size).flat_map(|piece| radar.feed(piece)).collect();
        for format in [Format::Json, csv.clone()] {
            let mut reader = lines::Reader::new(format);
            all.extend(data.chunks(size).flat_map(|piece| reader.feed(piece)));
            reader.pause();
        }
        all.into_iter().map(|reading| reading.map(|reading| reading.json)).collect()
    };
    assert_eq!(read(3), read(usize::MAX));
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn serial_cameras() {
        mutate("../../fuzz/seeds/serial_cameras", 2000, super::serial_cameras);
    }

    #[test]
    fn serial_sensors() {
        mutate("../../fuzz/seeds/serial_sensors", 2000, super::serial_sensors);
    }
}
