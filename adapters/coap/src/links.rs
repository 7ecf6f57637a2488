//! What a device lists at `/.well-known/core` (RFC 6690).

use coap_lite::link_format::{LINK_ATTR_RESOURCE_TYPE, LinkFormatParser};
use transom_sdk::excerpt;

use crate::client::Client;
use crate::failure::Failure;
use crate::message::Request;
use crate::target::Target;
use crate::transfer::Transfer;

/// The longest list that is kept, in bytes.
const MAX_LIST: usize = 64 << 10;

/// A resource that a device lists.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Its path, as a URL has it.
    pub path: String,
    /// Its resource types: the words of `rt`.
    pub types: Vec<String>,
    /// Whether the device says that it can be observed.
    pub is_observable: bool,
}

pub(crate) async fn fetch(client: &Client) -> Result<Vec<Link>, Failure> {
    let request = &Request::for_links(&client.target);
    let list = async { Transfer { client, peer: client.peer().await?, request }.run().await };
    // Whatever became of this request, the one that it was to prepare has not been made.
    let list = list.await.map_err(|failure| failure.may_be_done(false))?;
    if list.len() > MAX_LIST {
        return Err(Failure::refused(format!("its list of resources is over {MAX_LIST} bytes")));
    }
    let addresses = client.target.resolve().await.unwrap_or_default();
    let is_own = |server: &Target| client.target.is_same_server(server, &addresses);
    parse(&String::from_utf8_lossy(&list), is_own).ok_or_else(|| {
        let quote = if client.tuning.may_quote { excerpt(&list) } else { "…".into() };
        Failure::refused(format!("its list of resources is not in link format: {quote}"))
    })
}

/// Links to other servers are left out.
pub(crate) fn parse(list: &str, is_own: impl Fn(&Target) -> bool) -> Option<Vec<Link>> {
    let mut links = Vec::new();
    for link in LinkFormatParser::new(list.trim()) {
        let (reference, attributes) = link.ok()?;
        let Some(path) = path_of(reference, &is_own) else { continue };
        let mut link = Link { path, types: Vec::new(), is_observable: false };
        for (name, value) in attributes {
            match name {
                LINK_ATTR_RESOURCE_TYPE => {
                    link.types.extend(value.to_string().split_whitespace().map(String::from));
                }
                "obs" => link.is_observable = true,
                _ => {}
            }
        }
        links.push(link);
    }
    Some(links)
}

/// A link may be a whole URI, or relative to the server's root (RFC 6690, section 2.1).
fn path_of(reference: &str, is_own: impl Fn(&Target) -> bool) -> Option<String> {
    let first_segment = reference.split(['/', '?']).next().unwrap_or_default();
    if !first_segment.contains(':') {
        let path = reference.strip_prefix('/').unwrap_or(reference);
        return (!path.starts_with('/')).then(|| format!("/{path}"));
    }
    let (scheme, rest) = reference.split_once("://")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    is_own(&format!("{scheme}://{authority}").parse().ok()?).then(|| format!("/{path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(list: &str) -> Option<Vec<Link>> {
        let (own, address) = ("coap://lamp".parse::<Target>().unwrap(), "[2001:db8::1]:5683");
        super::parse(list, |server| own.is_same_server(server, &[address.parse().unwrap()]))
    }

    #[test]
    fn a_link_is_a_path_or_a_uri_of_the_same_server() {
        let list = "<a/b>,<coap://LAMP:5683/c?d>,<coap://[2001:db8:0::1]/e>,\
                    <coap://lamp:99/f>,<coaps://lamp/g>,<http://lamp/h>,<//other/i>,<urn:j>";
        let paths: Vec<_> = parse(list).unwrap().into_iter().map(|link| link.path).collect();
        assert_eq!(paths, ["/a/b", "/c?d", "/e"]);
    }

    #[test]
    fn commas_in_quotes_part_no_links() {
        let list = r#"</pir>;title="Hall, east; 1";rt="occupancy core.s";obs,
                      <coap://elsewhere/t>;rt=heat,</t>;rt=heat"#;
        let link = |path: &str, types: &[&str], is_observable| {
            let types = types.iter().map(ToString::to_string).collect();
            Link { path: path.into(), types, is_observable }
        };
        let links = [link("/pir", &["occupancy", "core.s"], true), link("/t", &["heat"], false)];
        assert_eq!(parse(list).unwrap(), links);
        assert_eq!(parse(""), Some(Vec::new()));
        assert_eq!(parse("{}"), None);
    }

    #[test]
    fn no_list_is_too_odd() {
        let (mut rng, pieces) = (fastrand::Rng::with_seed(1), ["<", ">", "/", ";", ",", "=", "\""]);
        let pieces = [&pieces[..], &["\\", " ", "é", "rt", "</a>;rt="]].concat();
        for _ in 0..20_000 {
            let list: String =
                (0..rng.usize(..10)).filter_map(|_| rng.choice(&pieces)).copied().collect();
            let links = parse(&list).unwrap_or_default();
            assert!(links.iter().all(|link| link.path.starts_with('/')), "{list}");
        }
    }
}
