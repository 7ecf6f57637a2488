//! What a camera offers, and where: its services, the profile to use, and its coordinates.

use transom_pantilt::{refused, unclear};
use transom_sdk::{CallError, Text, excerpt};
use url::Url;

use crate::client::{Client, Failure};
use crate::operation::{self, Media, Profile, Services};
use crate::space::{Ranges, Space, SpaceOptions};

pub struct Session {
    pub media: (Media, Url),
    pub profile: Text,
    /// None for a camera that cannot move.
    pub ptz: Option<Ptz>,
    pub events: Option<Url>,
    pub locator: Locator,
}

pub struct Ptz {
    pub url: Url,
    pub space: Space,
}

impl Session {
    /// Asks the camera. `wanted` is the name or token of a profile.
    pub async fn open(
        client: &Client,
        wanted: Option<&str>,
        spans: SpaceOptions,
    ) -> Result<Self, CallError> {
        let services = services(client).await?;
        let main = services.media.first().and_then(|(_, url)| parse(url));
        let claimed_port = main.and_then(|url| url.port_or_known_default());
        let locator = Locator { device: client.device.clone(), claimed_port };
        let locate = |given: &str| {
            let why = || unclear(format!("{} names a service by no http:// URL", client.label()));
            locator.service(given).ok_or_else(why)
        };

        // Some cameras with both services list an H.265 profile only in Media2.
        let mut chosen = Err(refused("the camera has no Media service"));
        for (media, url) in &services.media {
            let url = locate(url)?;
            chosen = match client.call(&url, &operation::profiles(*media)).await {
                Ok(all) => choose(all, wanted).map(|profile| (*media, url, profile)),
                Err(Failure::Fault(error)) => Err(error),
                Err(failure) => return Err(failure.into()),
            };
            if chosen.is_ok() {
                break;
            }
        }
        let (media, url, profile) = chosen?;

        let ptz = match services.ptz.as_deref().zip(profile.ptz) {
            Some((ptz, configuration)) => {
                let url = locate(ptz)?;
                let ranges = ranges(client, &url, &configuration.token).await?;
                Some(Ptz { url, space: spans.space(ranges.or(configuration.limits)) })
            }
            None => None,
        };
        let events = services.events.and_then(|url| locator.service(&url));
        Ok(Self { media: (media, url), profile: profile.id.token, ptz, events, locator })
    }
}

async fn services(client: &Client) -> Result<Services, Failure> {
    match client.call(&client.device, &operation::services()).await {
        Ok(services) if !services.media.is_empty() => Ok(services),
        Ok(_) | Err(Failure::Fault(_) | Failure::Other(CallError::Refused(_))) => {
            client.call(&client.device, &operation::capabilities()).await
        }
        failed => failed,
    }
}

fn choose(mut all: Vec<Profile>, wanted: Option<&str>) -> Result<Profile, CallError> {
    let position = match wanted {
        Some(wanted) => all.iter().position(|it| *it.id.token == *wanted || *it.id.name == *wanted),
        None => all.iter().position(|it| it.ptz.is_some()).or((!all.is_empty()).then_some(0)),
    };
    let Some(position) = position else {
        let names: Vec<_> = all.iter().map(|it| it.id.name.as_str()).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        return Err(refused(format!("no such profile; the camera has: {}", excerpt(names))));
    };
    Ok(all.swap_remove(position))
}

/// Cheap cameras answer an operation that they lack with anything, or hang up.
async fn ranges(client: &Client, ptz: &Url, configuration: &str) -> Result<Ranges, Failure> {
    match client.call(ptz, &operation::ranges(configuration)).await {
        Err(failure @ (Failure::NotAuthorized | Failure::Other(CallError::Unreachable(_)))) => {
            Err(failure)
        }
        outcome => Ok(outcome.unwrap_or_default()),
    }
}

/// Finds where the URLs that a camera gives really are.
///
/// Behind a router or after a move, a camera names an address that is not its own. So no other host
/// is ever called, and a login that was to travel encrypted never travels bare.
pub struct Locator {
    device: Url,
    /// The port at which the camera believes that its services are.
    claimed_port: Option<u16>,
}

impl Locator {
    pub fn service(&self, given: &str) -> Option<Url> {
        self.candidates(given).into_iter().next().filter(|url| url.scheme() != "rtsp")
    }

    /// The URLs that `given` may stand for, the likeliest first.
    pub fn candidates(&self, given: &str) -> Vec<Url> {
        let Some(given) = parse(given) else { return Vec::new() };
        let is_safe = given.scheme() == "https" || self.device.scheme() == "http";
        let mut on_own_port = transom_web::without_login(&given);
        let on_own_port = on_own_port.set_host(self.device.host_str()).map(|()| on_own_port);
        let on_own_port = on_own_port.ok().filter(|_| is_safe);
        if given.scheme() == "rtsp" {
            return on_own_port.into_iter().collect();
        }
        let mut on_device_port = transom_web::without_login(&self.device);
        on_device_port.set_path(given.path());
        on_device_port.set_query(given.query());
        // A router may forward another port to the one that the camera knows.
        let is_forwarded = given.host() != self.device.host()
            && given.port_or_known_default() == self.claimed_port;
        let mut urls: Vec<_> = on_own_port.filter(|_| !is_forwarded).into_iter().collect();
        urls.push(on_device_port);
        urls.dedup();
        urls
    }
}

/// Some cameras write their port twice, as in `http://192.0.2.7:80:80/`.
fn parse(given: &str) -> Option<Url> {
    let with_one_port = || {
        let (scheme, rest) = given.split_once("://")?;
        let (authority, path) = rest.split_once('/')?;
        Url::parse(&format!("{scheme}://{}/{path}", authority.rsplit_once(':')?.0)).ok()
    };
    let url = Url::parse(given).ok().or_else(with_one_port)?;
    ["http", "https", "rtsp"].contains(&url.scheme()).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_own_port_but_cannot_send_the_gateway_elsewhere() {
        for (device, given, expected) in [
            ("http://a:8000/d", "http://a/s?n=1", "http://a/s?n=1 http://a:8000/s?n=1"),
            ("http://a:8000/d", "http://b:81/s", "http://a:81/s http://a:8000/s"),
            ("http://a:9000/d", "http://b:8000/s", "http://a:9000/s"),
            ("http://a:8000/d", "http://u:p@a:8000:8000/s", "http://a:8000/s"),
            ("http://a/d", "rtsp://b:8554/main", "rtsp://a:8554/main"),
            ("https://a/d", "http://a:80/ptz", "https://a/ptz"),
            ("https://a/d", "rtsp://a/main", ""),
            ("http://a/d", "file:///etc/passwd", ""),
            ("http://a/d", "", ""),
        ] {
            let locator = Locator { device: device.parse().unwrap(), claimed_port: Some(8000) };
            let urls: Vec<String> = locator.candidates(given).into_iter().map(Into::into).collect();
            assert_eq!(urls.join(" "), expected, "{given} from {device}");
        }
    }
}
