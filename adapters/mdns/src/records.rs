//! Between mdns-sd's names and records and the SDK's.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use mdns_sd::{InterfaceId, ResolvedService, ScopedIp, TxtProperties, instance_name_unescaped};
use transom_sdk::{Announcement, Error, Text};

/// The service type whose instances are the other service types.
pub const ALL_TYPES: &str = "_services._dns-sd._udp";

/// The most addresses that are kept for an instance.
const MAX_ADDRESSES: usize = 8;

/// `_coap._udp.local.` for `_coap._udp`. mdns-sd wants the protocol in lower case.
pub fn domain(service_type: &str) -> Result<String, Error> {
    let bare = without_domain(service_type);
    let (name, protocol) = bare.rsplit_once('.').unwrap_or_default();
    let protocol = protocol.to_ascii_lowercase();
    let has_labels = name.split('.').all(|label| (1..=63).contains(&label.len()));
    if !has_labels || !matches!(&*protocol, "_tcp" | "_udp") {
        let found = service_type.escape_debug();
        return Err(Error::new(format!("`{found}` is not a service type such as `_coap._udp`")));
    }
    Ok(format!("{name}.{protocol}.local."))
}

/// `_coap._udp` for `_coap._udp.local.`.
pub fn without_domain(name: &str) -> &str {
    let name = name.strip_suffix('.').unwrap_or(name);
    let parts = name.rsplit_once('.').filter(|(_, last)| last.eq_ignore_ascii_case("local"));
    parts.map_or(name, |(bare, _)| bare)
}

/// `Hall` for `Hall._coap._udp.local.`.
pub fn instance(full_name: &str) -> Text {
    instance_name_unescaped(full_name).into()
}

/// What a resolved instance says. It has no addresses if none can be used.
pub fn announcement(service: &ResolvedService) -> Announcement {
    let mut addresses: Vec<_> =
        service.addresses.iter().filter_map(|ip| socket_address(ip, service.port)).collect();
    addresses.sort_by_key(|address| (is_link_local(address.ip()), *address));
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    let mut seen =
        Announcement::new(instance(&service.fullname), addresses, txt(&service.txt_properties));
    seen.host = Some(service.host.trim_end_matches('.').into());
    seen
}

fn socket_address(scoped: &ScopedIp, port: u16) -> Option<SocketAddr> {
    let ip = scoped.to_ip_addr().to_canonical();
    let heard_on = match scoped {
        ScopedIp::V4(v4) => v4.interface_ids(),
        ScopedIp::V6(v6) => std::slice::from_ref(v6.scope_id()),
        _ => return None,
    };
    let is_broadcast = matches!(ip, IpAddr::V4(v4) if v4.is_broadcast());
    // Another machine must not be able to point the gateway at its own private services.
    let is_forged = ip.is_loopback() && !heard_on.iter().any(is_loopback);
    if port == 0 || ip.is_unspecified() || ip.is_multicast() || is_broadcast || is_forged {
        return None;
    }
    Some(match ip {
        IpAddr::V6(v6) if v6.is_unicast_link_local() => {
            SocketAddrV6::new(v6, port, 0, heard_on.first()?.index).into()
        }
        _ => SocketAddr::new(ip, port),
    })
}

fn is_loopback(interface: &InterfaceId) -> bool {
    interface.name == "lo" || interface.get_addrs().iter().any(IpAddr::is_loopback)
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

/// Keys ignore case, and only the first of a repeated key counts (RFC 6763, section 6.4).
fn txt(properties: &TxtProperties) -> Vec<(Text, Option<Text>)> {
    let mut txt: Vec<(Text, Option<Text>)> = Vec::new();
    for property in properties.iter() {
        let key = Text::from(property.key().to_ascii_lowercase());
        if !key.is_empty() && txt.iter().all(|(earlier, _)| *earlier != key) {
            txt.push((key, property.val().map(|bytes| (*String::from_utf8_lossy(bytes)).into())));
        }
    }
    txt
}

#[cfg(test)]
mod tests {
    use mdns_sd::{ScopedIpV4, ServiceInfo};

    use super::*;

    fn resolved(addresses: &str, txt: &[(&str, &str)]) -> ResolvedService {
        ServiceInfo::new("_coap._udp.local.", "Hall v1.2", "hall.local.", addresses, 5683, txt)
            .unwrap()
            .as_resolved_service()
    }

    #[test]
    fn service_types_are_taken_with_or_without_their_domain() {
        for written in ["_coap._udp", "_coap._UDP.Local", "_coap._udp.local."] {
            assert_eq!(domain(written).unwrap(), "_coap._udp.local.");
        }
        for written in ["", "coap", "._udp", "_a.._tcp", "_coap._sctp"] {
            assert!(domain(written).is_err(), "{written}");
        }
    }

    #[test]
    fn routable_addresses_come_first_and_useless_ones_are_left_out() {
        let service = resolved("fe80::1,2001:db8::1,192.0.2.7,0.0.0.0,224.0.0.1", &[]);
        let seen = announcement(&service);
        let addresses: Vec<_> = seen.addresses.iter().map(ToString::to_string).collect();
        assert_eq!(addresses, ["192.0.2.7:5683", "[2001:db8::1]:5683", "[fe80::1]:5683"]);
        assert_eq!(seen.instance.as_str(), "Hall v1.2");
        assert_eq!(seen.host.as_deref(), Some("hall.local"));
    }

    #[test]
    fn a_loopback_address_counts_only_if_it_was_heard_on_loopback() {
        let heard_on = |name: &str, index| {
            let interface = InterfaceId { name: name.into(), index };
            socket_address(&ScopedIp::V4(ScopedIpV4::new([127, 0, 0, 1].into(), interface)), 80)
        };
        assert!(heard_on("lo", 1).is_some());
        assert!(heard_on("eth9", 9999).is_none());
    }

    #[test]
    fn the_first_of_a_repeated_key_counts() {
        let seen = announcement(&resolved("192.0.2.7", &[("UID", "a=b"), ("uid", "c")]));
        assert_eq!(seen.txt, [("uid".into(), Some("a=b".into()))]);
    }
}
