//! What a device lists at `/.well-known/core` (RFC 6690).

use coap_lite::link_format::{LINK_ATTR_RESOURCE_TYPE, LinkFormatParser};
use transom_sdk::excerpt;

use crate::client::Client;
use crate::failure::Failure;
use crate::message::Request;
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
    parse(&String::from_utf8_lossy(&list)).ok_or_else(|| {
        let quote = if client.tuning.may_quote { excerpt(&list) } else { "…".into() };
        Failure::refused(format!("its list of resources is not in link format: {quote}"))
    })
}

/// Links to other hosts are left out.
pub(crate) fn parse(list: &str) -> Option<Vec<Link>> {
    let mut links = Vec::new();
    for link in LinkFormatParser::new(list.trim()) {
        let (path, attributes) = link.ok()?;
        let mut link = Link { path: path.into(), types: Vec::new(), is_observable: false };
        for (name, value) in attributes {
            match name {
                LINK_ATTR_RESOURCE_TYPE => {
                    link.types.extend(value.to_string().split_whitespace().map(String::from));
                }
                "obs" => link.is_observable = true,
                _ => {}
            }
        }
        links.extend((path.starts_with('/') && !path.starts_with("//")).then_some(link));
    }
    Some(links)
}

#[cfg(test)]
mod tests {
    use super::*;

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
