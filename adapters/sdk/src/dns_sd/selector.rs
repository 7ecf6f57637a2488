//! The options `browse` and `match`.

use std::str::FromStr;

use crate::{Announcement, Text};

/// Checks a service type such as `_coap._udp`, or a subtype such as `_lamp._sub._http._tcp`.
pub fn service_type(text: &str) -> Result<Text, &'static str> {
    let name = text.trim().trim_end_matches('.');
    let lower_case = name.to_ascii_lowercase();
    let bare = lower_case.trim_end_matches(".local");
    // Its case is kept, as a guess at how devices spell it.
    let written = name.get(..bare.len()).unwrap_or(bare);
    let is_label = |label: &str| (1..=63).contains(&label.len());
    match bare.split('.').collect::<Vec<_>>()[..] {
        [name, "_tcp" | "_udp"] if name.starts_with('_') && is_label(name) => Ok(written.into()),
        [subtype, "_sub", name, "_tcp" | "_udp"] if is_label(subtype) && is_label(name) => {
            Ok(written.into())
        }
        _ => Err("expected a DNS-SD service type, such as '_coap._udp' or '_http._tcp'"),
    }
}

/// TXT keys that an announcement must have, each with the value that it must have, if any.
#[derive(Default)]
pub struct Selector(Vec<(Text, Option<Text>)>);

impl Selector {
    pub fn accepts(&self, seen: &Announcement) -> bool {
        self.0.iter().all(|(key, wanted)| {
            seen.txt.iter().any(|(k, value)| k == key && (wanted.is_none() || wanted == value))
        })
    }
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let terms = text.split(',').map(|term| {
            let (key, value) = term.split_once('=').map_or((term, None), |(k, v)| (k, Some(v)));
            match key.trim() {
                "" => Err("expected TXT keys and values, such as 'kind=camera,floor=2'"),
                key => Ok((key.to_ascii_lowercase().into(), value.map(|v| v.trim().into()))),
            }
        });
        terms.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_term_must_hold() {
        let txt = vec![("kind".into(), Some("camera".into())), ("ptz".into(), None)];
        let seen = Announcement::new("hall", Vec::new(), txt);
        let accepts = |text: &str| text.parse::<Selector>().unwrap().accepts(&seen);
        assert!(accepts("Kind = camera, ptz"));
        assert!(accepts("kind"));
        assert!(!accepts("kind=cam"));
        assert!(!accepts("kind=camera,floor"));
        assert!(!accepts("ptz="));
        assert!("=camera".parse::<Selector>().is_err());
    }

    #[test]
    fn service_types_are_checked() {
        assert_eq!(service_type("_coap._udp.local.").unwrap().as_str(), "_coap._udp");
        assert_eq!(service_type("_CoAP._UDP.Local").unwrap().as_str(), "_CoAP._UDP");
        assert!(service_type("_directory._sub._wot._tcp").is_ok());
        for wrong in ["", "coap", "coap._udp", "_coap", "_coap.udp", "a._coap._udp"] {
            assert!(service_type(wrong).is_err(), "{wrong}");
        }
    }
}
