//! What tells a device from another that takes its name, where a login is at stake.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use tokio::net::UdpSocket;

use crate::{Error, Options, Text};

const NEIGHBOURS: &str = "/proc/self/net/arp";
const DISCARD_PORT: u16 = 9;
/// How often and how long a device is waited for to answer ARP.
const LOOKS: usize = 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Whether a discovery with these options sends its devices anything secret.
pub fn has_login(options: &Options) -> bool {
    options.has("user") || options.has_secrets_besides(&["ca", "browse", "match"])
}

/// The host name that a device announces. If it announces none, as in WS-Discovery, its hardware
/// address. That of a device beyond a router is not known, and then this is empty.
pub async fn identify(host: Option<&Text>, address: IpAddr) -> Result<Text, Error> {
    Ok(match (host, address) {
        (Some(host), _) => format!("the host `{}`", host.to_lowercase()).into(),
        (None, IpAddr::V4(ip)) if !ip.is_loopback() => {
            let hardware = hardware_address(ip).await?;
            hardware.map(|it| format!("the hardware address {it}").into()).unwrap_or_default()
        }
        (None, _) => Text::default(),
    })
}

async fn hardware_address(ip: Ipv4Addr) -> Result<Option<String>, Error> {
    let failed = |why| Error::new(format!("cannot find its hardware address: {why}"));
    // The kernel asks for the hardware address of whatever it has something to send to.
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await.map_err(failed)?;
    socket.send_to(&[], (ip, DISCARD_PORT)).await.map_err(failed)?;
    for _ in 0..LOOKS {
        let table = tokio::fs::read_to_string(NEIGHBOURS).await.unwrap_or_default();
        match neighbour(&table, ip) {
            Some(("0x0", _)) => tokio::time::sleep(LOOK_INTERVAL).await,
            known => return Ok(known.map(|(_, hardware)| hardware.to_owned())),
        }
    }
    Err(Error::new("it does not tell its hardware address"))
}

/// The flags and the hardware address of `ip` in the kernel's table. With no flag it is unanswered.
fn neighbour(table: &str, ip: Ipv4Addr) -> Option<(&str, &str)> {
    let entries = table.lines().filter_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let [address, _, flags, hardware, ..] = words[..] else { return None };
        (address.parse() == Ok(ip)).then_some((flags, hardware))
    });
    entries.max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::configure;

    #[test]
    fn an_authority_alone_is_no_login() {
        let is_login = |given: &[(&str, &str)]| {
            configure(given, |options| {
                given.iter().try_for_each(|(name, _)| options.text(name).map(drop))?;
                Ok(has_login(options))
            })
        };
        assert_eq!(is_login(&[("ca", "secret:pem")]), Ok(false));
        assert_eq!(is_login(&[("ca", "secret:pem"), ("token", "secret:t")]), Ok(true));
        assert_eq!(is_login(&[("user", "guard")]), Ok(true));
    }

    #[test]
    fn a_neighbour_is_found_on_the_interface_where_it_answered() {
        let table = "IP address  HW type  Flags  HW address         Mask  Device
            192.0.2.70  0x1  0x2  02:00:00:00:00:70  *  eth0
            192.0.2.7   0x1  0x2  02:00:00:00:00:07  *  eth0
            192.0.2.7   0x1  0x0  00:00:00:00:00:00  *  eth1";
        assert_eq!(neighbour(table, [192, 0, 2, 7].into()), Some(("0x2", "02:00:00:00:00:07")));
        assert_eq!(neighbour(table, [192, 0, 2, 8].into()), None);
    }
}
