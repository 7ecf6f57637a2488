//! Packets to and from bytes. The rest of the crate sees MQTT 5's, whichever version is spoken.

use bytes::{Buf, BufMut, BytesMut};
use rumqttc as v4;
use rumqttc_v5::{self as v5, ConnectReturnCode, Packet, SubscribeReasonCode};
use transom_sdk::Error;

use crate::LARGEST_PACKET;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// MQTT 3.1.1.
    V4,
    V5,
}

impl Version {
    pub const CHOICES: &[(&str, Self)] = &[("3.1.1", Self::V4), ("5", Self::V5)];

    /// Appends the packet to `output`, whole or not at all.
    pub fn write(self, packet: &Packet, output: &mut BytesMut) -> Result<(), Error> {
        let start = output.len();
        let written = match self {
            Self::V4 => downgrade(packet)?.write(output, usize::MAX).map_err(Error::new),
            Self::V5 => packet.write(output, None).map_err(Error::new),
        };
        written.map(drop).inspect_err(|_| output.truncate(start))
    }
}

/// What has been read from a socket and not yet made into packets.
pub struct Decoder {
    version: Version,
    pub bytes: BytesMut,
    /// How much of an oversized packet is still to be thrown away.
    excess: usize,
}

impl Decoder {
    pub fn new(version: Version) -> Self {
        Self { version, bytes: BytesMut::new(), excess: 0 }
    }

    /// The next packet, if all of it is there. An oversized message comes with its payload cut.
    pub fn next_packet(&mut self) -> Result<Option<Packet>, Error> {
        let skipped = self.excess.min(self.bytes.len());
        self.bytes.advance(skipped);
        self.excess -= skipped;
        let Some((header, length)) = packet_lengths(&self.bytes)? else { return Ok(None) };
        if self.bytes.len() < header + length.min(LARGEST_PACKET) {
            return Ok(None);
        } else if length > LARGEST_PACKET {
            self.excess = length - LARGEST_PACKET;
            // Any length this large takes four bytes.
            let mut digits = self.bytes.get_mut(1..).unwrap_or_default();
            for (shift, more) in [(0, 0x80), (7, 0x80), (14, 0x80), (21, 0)] {
                digits.put_u8((LARGEST_PACKET >> shift) as u8 & 0x7F | more);
            }
        }
        // The codec wants the length of a DISCONNECT's properties, which may be left out.
        if let (Version::V5, &[0xE0, 1, reason, ..]) = (self.version, &self.bytes[..]) {
            self.bytes.advance(3);
            let whole = &mut BytesMut::from(&[0xE0, 2, reason, 0][..]);
            return Packet::read(whole, None).map(Some).map_err(malformed);
        }
        // A broker that has only 3.1.1 turns version 5 down in its own terms.
        let is_v4 = self.version == Version::V4 || self.bytes.starts_with(&[0x20, 2]);
        let packet = match is_v4 {
            true => upgrade(v4::Packet::read(&mut self.bytes, usize::MAX).map_err(malformed)?),
            false => Packet::read(&mut self.bytes, None).map_err(malformed)?,
        };
        Ok(Some(packet))
    }

    /// Makes room for a read, and gives back what a large packet took.
    pub fn reserve(&mut self) {
        const CHUNK: usize = 32 << 10;
        if self.bytes.capacity() - self.bytes.len() < CHUNK / 8 {
            self.bytes.reserve(CHUNK);
        } else if self.bytes.is_empty() && self.bytes.capacity() > CHUNK * 8 {
            self.bytes = BytesMut::with_capacity(CHUNK);
        }
    }
}

/// The lengths of a packet's fixed header and of what follows it.
pub fn packet_lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>, Error> {
    let mut length = 0;
    for (place, digit) in bytes.iter().skip(1).take(4).enumerate() {
        length |= usize::from(digit & 0x7F) << (7 * place);
        if digit & 0x80 == 0 {
            return Ok(Some((place + 2, length)));
        }
    }
    if bytes.len() > 4 { Err(malformed("its length has no end")) } else { Ok(None) }
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::new(format!("it sent something that is not MQTT ({why})"))
}

fn upgrade(packet: v4::Packet) -> Packet {
    match packet {
        v4::Packet::Publish(v4::Publish { dup, qos, retain, topic, pkid, payload }) => {
            Packet::Publish(v5::Publish {
                dup,
                qos,
                retain,
                topic,
                pkid,
                payload,
                properties: None,
            })
        }
        v4::Packet::ConnAck(v4::ConnAck { session_present, code }) => {
            use v4::ConnectReturnCode as Old;
            let code = match code {
                Old::Success => ConnectReturnCode::Success,
                Old::RefusedProtocolVersion => ConnectReturnCode::UnsupportedProtocolVersion,
                Old::BadClientId => ConnectReturnCode::ClientIdentifierNotValid,
                Old::ServiceUnavailable => ConnectReturnCode::ServerUnavailable,
                Old::BadUserNamePassword => ConnectReturnCode::BadUserNamePassword,
                Old::NotAuthorized => ConnectReturnCode::NotAuthorized,
            };
            Packet::ConnAck(v5::ConnAck { session_present, code, properties: None })
        }
        v4::Packet::SubAck(v4::SubAck { pkid, return_codes }) => {
            let codes = return_codes.into_iter().map(|code| match code {
                v4::SubscribeReasonCode::Success(qos) => SubscribeReasonCode::Success(qos),
                v4::SubscribeReasonCode::Failure => SubscribeReasonCode::Failure,
            });
            Packet::SubAck(v5::SubAck { pkid, return_codes: codes.collect(), properties: None })
        }
        v4::Packet::UnsubAck(v4::UnsubAck { pkid }) => {
            Packet::UnsubAck(v5::UnsubAck { pkid, reasons: Vec::new(), properties: None })
        }
        v4::Packet::PubAck(ack) => Packet::PubAck(v5::PubAck::new(ack.pkid, None)),
        v4::Packet::PubRec(ack) => Packet::PubRec(v5::PubRec::new(ack.pkid, None)),
        v4::Packet::PubRel(ack) => Packet::PubRel(v5::PubRel::new(ack.pkid, None)),
        v4::Packet::PubComp(ack) => Packet::PubComp(v5::PubComp::new(ack.pkid, None)),
        v4::Packet::PingResp => Packet::PingResp,
        v4::Packet::PingReq => Packet::PingReq,
        v4::Packet::Connect(connect) => upgrade_connect(connect),
        v4::Packet::Subscribe(v4::Subscribe { pkid, filters }) => {
            let filters = filters.into_iter().map(|it| v5::SubscribeFilter::new(it.path, it.qos));
            Packet::Subscribe(v5::Subscribe { pkid, filters: filters.collect(), properties: None })
        }
        v4::Packet::Unsubscribe(v4::Unsubscribe { pkid, topics }) => {
            Packet::Unsubscribe(v5::Unsubscribe { pkid, filters: topics, properties: None })
        }
        v4::Packet::Disconnect => {
            Packet::Disconnect(v5::Disconnect::new(v5::DisconnectReasonCode::NormalDisconnection))
        }
    }
}

fn upgrade_connect(connect: v4::Connect) -> Packet {
    let v4::Connect { keep_alive, client_id, clean_session: clean_start, last_will, auth } =
        connect;
    let will = last_will.map(|v4::LastWill { topic, message, qos, retain }| v5::LastWill {
        topic: topic.into(),
        message,
        qos,
        retain,
        properties: None,
    });
    let login = match auth {
        v4::ConnectAuth::None => v5::ConnectAuth::None,
        v4::ConnectAuth::Username { username } => v5::ConnectAuth::Username { username },
        v4::ConnectAuth::UsernamePassword { username, password } => {
            v5::ConnectAuth::UsernamePassword { username, password }
        }
    };
    Packet::Connect(
        v5::Connect { keep_alive, client_id, clean_start, properties: None },
        will,
        login,
    )
}

fn downgrade(packet: &Packet) -> Result<v4::Packet, Error> {
    Ok(match packet {
        &Packet::Publish(v5::Publish {
            dup, qos, retain, ref topic, pkid, ref payload, ..
        }) => {
            let (topic, payload) = (topic.clone(), payload.clone());
            v4::Packet::Publish(v4::Publish { dup, qos, retain, topic, pkid, payload })
        }
        Packet::Connect(connect, _, login) => v4::Packet::Connect(v4::Connect {
            keep_alive: connect.keep_alive,
            client_id: connect.client_id.clone(),
            clean_session: connect.clean_start,
            last_will: None,
            auth: match login.clone() {
                v5::ConnectAuth::Username { username } => v4::ConnectAuth::Username { username },
                v5::ConnectAuth::UsernamePassword { username, password } => {
                    v4::ConnectAuth::UsernamePassword { username, password }
                }
                _ => v4::ConnectAuth::None,
            },
        }),
        Packet::Subscribe(v5::Subscribe { pkid, filters, .. }) => {
            let filters =
                filters.iter().map(|it| v4::SubscribeFilter::new(it.path.clone(), it.qos));
            v4::Packet::Subscribe(v4::Subscribe { pkid: *pkid, filters: filters.collect() })
        }
        Packet::Unsubscribe(v5::Unsubscribe { pkid, filters, .. }) => {
            v4::Packet::Unsubscribe(v4::Unsubscribe { pkid: *pkid, topics: filters.clone() })
        }
        Packet::PubAck(ack) => v4::Packet::PubAck(v4::PubAck::new(ack.pkid)),
        Packet::PubRec(ack) => v4::Packet::PubRec(v4::PubRec::new(ack.pkid)),
        Packet::PubRel(ack) => v4::Packet::PubRel(v4::PubRel::new(ack.pkid)),
        Packet::PubComp(ack) => v4::Packet::PubComp(v4::PubComp::new(ack.pkid)),
        Packet::PingReq => v4::Packet::PingReq,
        Packet::Disconnect(_) => v4::Packet::Disconnect,
        Packet::PingResp => v4::Packet::PingResp,
        Packet::ConnAck(answer) => {
            use v4::ConnectReturnCode as Old;
            let code = match answer.code {
                ConnectReturnCode::Success => Old::Success,
                ConnectReturnCode::UnsupportedProtocolVersion => Old::RefusedProtocolVersion,
                ConnectReturnCode::ClientIdentifierNotValid => Old::BadClientId,
                ConnectReturnCode::BadUserNamePassword => Old::BadUserNamePassword,
                _ => Old::NotAuthorized,
            };
            v4::Packet::ConnAck(v4::ConnAck::new(code, answer.session_present))
        }
        Packet::SubAck(answer) => {
            let codes = answer.return_codes.iter().map(|code| match *code {
                SubscribeReasonCode::Success(qos) => v4::SubscribeReasonCode::Success(qos),
                _ => v4::SubscribeReasonCode::Failure,
            });
            v4::Packet::SubAck(v4::SubAck::new(answer.pkid, codes.collect()))
        }
        Packet::UnsubAck(answer) => v4::Packet::UnsubAck(v4::UnsubAck::new(answer.pkid)),
        Packet::Auth(_) => return Err(Error::new("MQTT 3.1.1 has no AUTH")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_packets_are_errors_or_packets_and_never_a_panic() {
        let mut message = v5::Publish::new("a/b", v5::QoS::AtLeastOnce, "payload", None);
        message.pkid = 7;
        let mut rng = fastrand::Rng::with_seed(1);
        for version in [Version::V4, Version::V5] {
            let mut good = BytesMut::new();
            version.write(&Packet::Publish(message.clone()), &mut good).unwrap();
            let mut decoder = Decoder { bytes: good.clone(), ..Decoder::new(version) };
            assert_eq!(decoder.next_packet(), Ok(Some(Packet::Publish(message.clone()))));
            for _ in 0..20_000 {
                let mut decoder = Decoder { bytes: good.clone(), ..Decoder::new(version) };
                for _ in 0..rng.usize(1..5) {
                    let byte = if rng.bool() { rng.u8(..) } else { rng.u8(..16) };
                    decoder.bytes[rng.usize(..good.len())] = byte;
                }
                while let Ok(Some(_)) = decoder.next_packet() {}
            }
        }
    }
}
