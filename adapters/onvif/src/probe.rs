//! WS-Discovery's Probe, and its answer. It does no I/O.

use std::net::{IpAddr, SocketAddr};

use percent_encoding::percent_decode_str;
use roxmltree::Node;
use transom_sdk::{Announcement, Text};
use transom_web::parse_url;
use url::Url;

use crate::soap::{self, all, text};

const ADDRESSING: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing";
const DISCOVERY: &str = "http://schemas.xmlsoap.org/ws/2005/04/discovery";
const SCOPE: &str = "onvif://www.onvif.org/";

pub fn encode(id: &str) -> String {
    let to = "urn:schemas-xmlsoap-org:ws:2005:04:discovery";
    let header = soap::addressing(ADDRESSING, id, to, &format!("{DISCOVERY}/Probe"));
    let body = format!(
        "<d:Probe xmlns:d=\"{DISCOVERY}\" xmlns:dn=\"http://www.onvif.org/ver10/network/wsdl\">\
         <d:Types>dn:NetworkVideoTransmitter</d:Types></d:Probe>"
    );
    soap::envelope(&header, &body)
}

/// A camera that answered.
#[derive(Debug, PartialEq)]
pub struct Match {
    pub announcement: Announcement,
    pub address: SocketAddr,
    pub url: Url,
}

/// The cameras in an answer to the probe `id`.
pub fn matches(datagram: &[u8], id: &str, sender: IpAddr) -> Vec<Match> {
    let read = |root: Node| {
        let found = all(root, "ProbeMatch").filter_map(|node| read_match(node, sender));
        (text(root, "RelatesTo")? == id).then(|| found.collect())
    };
    soap::parse(datagram, read).unwrap_or_default()
}

fn read_match(node: Node, sender: IpAddr) -> Option<Match> {
    let identity = text(node, "Address")?.trim_start_matches("urn:").trim_start_matches("uuid:");
    // A camera is called only where it spoke from, whatever other addresses it lists.
    let urls = text(node, "XAddrs")?.split_whitespace().filter_map(|url| parse_url(url).ok());
    let mut url = urls.min_by_key(|url| url.host_str() != Some(&sender.to_string()))?;
    url.set_ip_host(sender).and(url.set_username("")).and(url.set_password(None)).ok()?;
    let address = SocketAddr::new(sender, url.port_or_known_default()?);

    let mut txt = vec![("uid".into(), Some(identity.into()))];
    for (key, value) in
        text(node, "Scopes").unwrap_or_default().split_whitespace().filter_map(scope)
    {
        if txt.iter().all(|(known, _): &(Text, _)| *known != key) {
            txt.push((key, Some(value)));
        }
    }
    let announcement = Announcement::new(identity, vec![address], txt);
    (!identity.is_empty()).then_some(Match { announcement, address, url })
}

/// `onvif://www.onvif.org/name/Back%20door` is the attribute `name`.
fn scope(uri: &str) -> Option<(Text, Text)> {
    let (key, value) = uri.strip_prefix(SCOPE)?.split_once('/')?;
    Some((key.to_ascii_lowercase().into(), (*percent_decode_str(value).decode_utf8_lossy()).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = "<E><RelatesTo>p</RelatesTo><ProbeMatch><Address>urn:uuid:c1</Address>
        <Scopes>onvif://www.onvif.org/Name/Back%20door onvif://www.onvif.org/uid/x other:y</Scopes>
        <XAddrs>ftp://x http://198.51.100.1/a http://192.0.2.7:8000/b</XAddrs></ProbeMatch></E>";

    #[test]
    fn a_camera_is_called_where_it_spoke_from() {
        let from =
            |sender: &str| matches(ANSWER.as_bytes(), "p", sender.parse().unwrap()).remove(0);
        assert_eq!(from("192.0.2.7").url.as_str(), "http://192.0.2.7:8000/b");
        assert_eq!(from("192.0.2.8").url.as_str(), "http://192.0.2.8/a");
        let seen = from("192.0.2.7").announcement;
        assert_eq!((seen.name().as_str(), seen.txt.len()), ("c1", 2));
        assert_eq!(seen.get("name").map(Text::as_str), Some("Back door"));
    }

    #[test]
    fn an_answer_to_another_probe_is_ignored() {
        assert_eq!(matches(ANSWER.as_bytes(), "q", [192, 0, 2, 7].into()), []);
    }
}
