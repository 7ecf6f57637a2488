//! What the targets in `fuzz/` do with their input. A panic is a finding.

use std::net::{Ipv4Addr, SocketAddrV4};

use bacnet_encoding::apdu::Apdu;
use bacnet_services::cov::COVNotificationRequest;
use bacnet_services::read_property::ReadPropertyACK;
use bacnet_services::who_is::{IAmRequest, WhoIsRequest};

use crate::device::samples_in;
use crate::frame::{self, Frame};
use crate::property::{self, Property};

/// A datagram, which is read as each thing that a device may send. It is also read as a place.
pub fn bacnet(data: &[u8]) {
    if let Ok(place) = Property::parse(&String::from_utf8_lossy(data)) {
        assert_eq!(Property::parse(&place.to_string()), Ok(place));
    }
    let parameters = match frame::decode(data, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1)) {
        Some(Frame::Apdu(_, Apdu::ComplexAck(ack))) => ack.service_ack,
        Some(Frame::Apdu(_, Apdu::UnconfirmedRequest(request))) => request.service_request,
        _ => return,
    };
    _ = (IAmRequest::decode(&parameters), WhoIsRequest::decode(&parameters));
    _ = samples_in(&parameters, &[]);
    let read = ReadPropertyACK::decode(&parameters).map(|ack| ack.property_value);
    let notified = COVNotificationRequest::decode(&parameters).into_iter();
    for value in notified.flat_map(|it| it.list_of_values).map(|it| it.value).chain(read) {
        _ = property::decode(&value).map(|value| property::plain(&value));
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn bacnet() {
        mutate("../../fuzz/seeds/bacnet", 5000, super::bacnet);
    }
}
