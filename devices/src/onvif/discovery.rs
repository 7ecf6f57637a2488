//! Answers WS-Discovery's probes.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use roxmltree::Document;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::{SOAP, element, escaped};
use crate::Faults;

const GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 255, 250);
const PORT: u16 = 3702;
const ADDRESSING: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing";
const DISCOVERY: &str = "http://schemas.xmlsoap.org/ws/2005/04/discovery";
const NETWORK: &str = "http://www.onvif.org/ver10/network/wsdl";

pub fn respond(
    id: u32,
    uuid: String,
    web: SocketAddr,
    faults: Faults,
) -> io::Result<AbortOnDropHandle<()>> {
    let SocketAddr::V4(own) = web else { return Err(io::Error::other("it needs IPv4")) };
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::from((GROUP, PORT)).into())?;
    socket.join_multicast_v4(&GROUP, own.ip())?;
    let socket = UdpSocket::from_std(socket.into())?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut datagram = vec![0; 8192];
        while let Ok((length, sender)) = socket.recv_from(&mut datagram).await {
            if let Some(probe) = probe_id(&datagram[..length])
                && let Some(answer) = faults.distort(matches(&probe, id, &uuid, web).into()).await
            {
                _ = socket.send_to(&answer, sender).await;
            }
        }
    })))
}

/// The id of a probe for cameras, or for anything.
fn probe_id(datagram: &[u8]) -> Option<String> {
    let message = Document::parse(str::from_utf8(datagram).ok()?).ok()?;
    let types = element(element(message.root(), DISCOVERY, "Probe")?, DISCOVERY, "Types");
    let is_wanted = types.is_none_or(|types| {
        types.text().unwrap_or_default().split_whitespace().all(|name| {
            matches!(name.split_once(':'), Some((prefix, "NetworkVideoTransmitter"))
                if types.lookup_namespace_uri(Some(prefix)) == Some(NETWORK))
        })
    });
    element(message.root(), ADDRESSING, "MessageID")?.text().filter(|_| is_wanted).map(escaped)
}

fn matches(probe: &str, id: u32, uuid: &str, web: SocketAddr) -> String {
    let scopes = [
        "type/ptz".into(),
        "hardware/Simulated".into(),
        format!("name/camera-{id}"),
        format!("id/{id}"),
    ];
    let scopes = scopes.map(|scope| format!("onvif://www.onvif.org/{scope}")).join(" ");
    format!(
        "<?xml version=\"1.0\"?><e:Envelope xmlns:e=\"{SOAP}\" xmlns:w=\"{ADDRESSING}\" \
         xmlns:d=\"{DISCOVERY}\" xmlns:n=\"{NETWORK}\"><e:Header>\
         <w:MessageID>urn:uuid:00000000-0000-4000-8000-{:012x}</w:MessageID>\
         <w:RelatesTo>{probe}</w:RelatesTo><w:To>{ADDRESSING}/role/anonymous</w:To>\
         <w:Action>{DISCOVERY}/ProbeMatches</w:Action></e:Header><e:Body><d:ProbeMatches><d:ProbeMatch>\
         <w:EndpointReference><w:Address>urn:uuid:{uuid}</w:Address></w:EndpointReference>\
         <d:Types>n:NetworkVideoTransmitter</d:Types><d:Scopes>{scopes}</d:Scopes>\
         <d:XAddrs>http://{web}/onvif/device_service</d:XAddrs><d:MetadataVersion>1</d:MetadataVersion>\
         </d:ProbeMatch></d:ProbeMatches></e:Body></e:Envelope>",
        fastrand::u64(..1 << 48)
    )
}
