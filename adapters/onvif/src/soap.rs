//! SOAP envelopes, and the WS-Security token in them. It does no I/O.
//!
//! Elements are found by their local names: makers differ in prefixes, and some err in namespaces.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use roxmltree::{Document, Node, ParsingOptions};
use sha1::{Digest, Sha1};
use transom_web::Login;

const WSS: &str = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss";
const MOST_NODES: u32 = 200_000;

pub fn envelope(header: &str, body: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
         <s:Envelope xmlns:s=\"http://www.w3.org/2003/05/soap-envelope\">\
         <s:Header>{header}</s:Header><s:Body>{body}</s:Body></s:Envelope>"
    )
}

/// The header that proves a login. `created` is by the camera's clock.
pub fn security(login: &Login, nonce: &[u8], created: Timestamp) -> String {
    let created = created.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let digest = Sha1::digest([nonce, created.as_bytes(), login.password.as_bytes()].concat());
    let (user, digest, nonce) = (escape(&login.user), BASE64.encode(digest), BASE64.encode(nonce));
    format!(
        "<wsse:Security xmlns:wsse=\"{WSS}-wssecurity-secext-1.0.xsd\" \
         xmlns:wsu=\"{WSS}-wssecurity-utility-1.0.xsd\"><wsse:UsernameToken>\
         <wsse:Username>{user}</wsse:Username>\
         <wsse:Password Type=\"{WSS}-username-token-profile-1.0#PasswordDigest\">{digest}</wsse:Password>\
         <wsse:Nonce EncodingType=\"{WSS}-soap-message-security-1.0#Base64Binary\">{nonce}</wsse:Nonce>\
         <wsu:Created>{created}</wsu:Created></wsse:UsernameToken></wsse:Security>"
    )
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Hands the root of an XML message to `read`. A DTD is refused.
pub fn parse<T>(message: &[u8], read: impl FnOnce(Node) -> Option<T>) -> Option<T> {
    let text = String::from_utf8_lossy(message);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    let limits = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    read(Document::parse_with_options(text, limits).ok()?.root())
}

/// The elements of this name, at any depth below `node`.
pub fn all<'a, 'x>(node: Node<'a, 'x>, name: &str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.descendants().filter(move |it| it.is_element() && it.tag_name().name() == name)
}

pub fn children<'a, 'x>(node: Node<'a, 'x>, name: &str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(move |it| it.is_element() && it.tag_name().name() == name)
}

pub fn find<'a, 'x>(node: Node<'a, 'x>, name: &str) -> Option<Node<'a, 'x>> {
    all(node, name).next()
}

pub fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    find(node, name)?.text().map(str::trim)
}

/// A camera's refusal.
#[derive(Debug, PartialEq)]
pub struct Fault {
    /// Without their prefixes, from the general to the particular.
    pub codes: Vec<String>,
    pub reason: String,
}

impl Fault {
    pub fn within(message: Node) -> Option<Self> {
        let fault = find(find(message, "Body")?.first_element_child()?, "Fault")?;
        let codes = all(fault, "Value").filter_map(|value| value.text()?.trim().rsplit(':').next());
        let reason = text(fault, "Text").unwrap_or_default().into();
        Some(Self { codes: codes.map(Into::into).collect(), reason })
    }

    pub fn is(&self, code: &str) -> bool {
        self.codes.iter().any(|known| known == code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_the_one_that_zeep_computes() {
        let login = Login { user: "a<b".into(), password: "example-pass".into() };
        let nonce: Vec<u8> = (0..16).collect();
        let header = security(&login, &nonce, "2026-01-15T10:00:00.5Z".parse().unwrap());
        let read = |name| parse(header.as_bytes(), |it| text(it, name).map(String::from)).unwrap();
        assert_eq!(read("Password"), "+uHpnzSkwOxWBwXD8h+Mg9vbVCQ=");
        assert_eq!(read("Username"), "a<b");
    }

    #[test]
    fn what_could_exhaust_the_parser_is_refused() {
        let is_read = |xml: &str| parse(xml.as_bytes(), |_| Some(())).is_some();
        assert!(is_read("\n<?xml version='1.0'?><a/>\0"));
        assert!(!is_read("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>"));
        assert!(!is_read(&("<a>".repeat(250_000) + &"</a>".repeat(250_000))));
    }
}
