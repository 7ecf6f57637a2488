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
pub const ADDRESSING: &str = "http://www.w3.org/2005/08/addressing";
const MOST_NODES: u32 = 200_000;

pub fn envelope(header: &str, body: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
         <s:Envelope xmlns:s=\"http://www.w3.org/2003/05/soap-envelope\">\
         <s:Header>{header}</s:Header><s:Body>{body}</s:Body></s:Envelope>"
    )
}

pub fn random() -> Result<[u8; 16], getrandom::Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map(|()| bytes)
}

/// The `MessageID` for these random bits.
pub fn message_id(random: [u8; 16]) -> String {
    let hex = hex::encode(random);
    let [a, b, c, d, e] = [0..8, 8..12, 13..16, 17..20, 20..32].map(|digits| &hex[digits]);
    format!("urn:uuid:{a}-{b}-4{c}-8{d}-{e}")
}

/// The headers of WS-Addressing, in the version that `namespace` names.
pub fn addressing(namespace: &str, id: &str, to: &str, action: &str) -> String {
    [("MessageID", id), ("To", to), ("Action", action)]
        .map(|(name, value)| {
            format!("<a:{name} xmlns:a=\"{namespace}\">{}</a:{name}>", escape(value))
        })
        .concat()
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
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Hands the root of an XML message to `read`. A DTD is refused.
pub fn parse<T>(message: &[u8], read: impl FnOnce(Node) -> Option<T>) -> Option<T> {
    let text = String::from_utf8_lossy(message);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    let limits = || ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    match Document::parse_with_options(text, limits()) {
        Ok(document) => read(document.root()),
        Err(_) => {
            read(Document::parse_with_options(&escape_ampersands(text), limits()).ok()?.root())
        }
    }
}

/// Cheap cameras put URIs and names into their XML as they are.
fn escape_ampersands(xml: &str) -> String {
    const REFERENCES: [&str; 6] = ["amp;", "lt;", "gt;", "quot;", "apos;", "#"];
    let mut pieces = xml.split('&');
    let mut escaped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        escaped += if REFERENCES.iter().any(|it| piece.starts_with(it)) { "&" } else { "&amp;" };
        escaped += piece;
    }
    escaped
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
        // SOAP 1.1 has other names.
        let codes = all(fault, "Value").chain(all(fault, "faultcode"));
        let codes = codes.filter_map(|value| value.text()?.trim().rsplit(':').next());
        let reason = text(fault, "Text").or(text(fault, "faultstring")).unwrap_or_default().into();
        Some(Self { codes: codes.map(Into::into).collect(), reason })
    }

    pub fn is(&self, code: &str) -> bool {
        self.codes.iter().any(|known| known == code)
    }

    /// Makers use any of WS-Security's codes for a bad token, or only words.
    pub fn is_about_login(&self) -> bool {
        const CODES: [&str; 6] = [
            "NotAuthorized",
            "FailedAuthentication",
            "FailedCheck",
            "InvalidSecurity",
            "InvalidSecurityToken",
            "MessageExpired",
        ];
        let reason = self.reason.to_lowercase();
        CODES.iter().any(|code| self.is(code))
            || ["not authorized", "authority failure", "security token"]
                .iter()
                .any(|it| reason.contains(it))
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
    fn a_bare_ampersand_is_text() {
        let uri = parse(b"<Uri>/s?a=1&b=2&amp;c</Uri>", |it| text(it, "Uri").map(String::from));
        assert_eq!(uri.unwrap(), "/s?a=1&b=2&c");
    }

    #[test]
    fn a_refused_login_is_known_by_its_code_or_its_words() {
        for (fault, is_about_login) in [
            ("<Code><Value>wsse:InvalidSecurity</Value></Code>", true),
            ("<faultcode>Client</faultcode><faultstring>Sender not Authorized</faultstring>", true),
            ("<Code><Value>ter:NoToken</Value></Code><Text>no such token</Text>", false),
        ] {
            let message = format!("<Body><Fault>{fault}</Fault></Body>");
            let fault = parse(message.as_bytes(), Fault::within).unwrap();
            assert_eq!(fault.is_about_login(), is_about_login, "{message}");
        }
    }

    #[test]
    fn what_could_exhaust_the_parser_is_refused() {
        let is_read = |xml: &str| parse(xml.as_bytes(), |_| Some(())).is_some();
        assert!(is_read("\n<?xml version='1.0'?><a/>\0"));
        assert!(!is_read("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>"));
        assert!(!is_read(&("<a>".repeat(250_000) + &"</a>".repeat(250_000))));
    }
}
