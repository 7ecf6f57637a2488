//! DNS-SD over multicast DNS: browsing for devices, and announcing the gateway.
//!
//! This crate is a part of Transom's insides, and may change in any version.
//!
//! ```no_run
//! use futures_util::StreamExt;
//! use transom_mdns::{Interfaces, Mdns};
//!
//! # async fn example() -> Result<(), transom_sdk::Error> {
//! let mdns = Mdns::new(Interfaces::All);
//! let _announced = mdns.announce("_transom._tcp", "Boiler room", 7420, &[("api", "/v1")])?;
//! let mut sightings = mdns.browse("_coap._udp")?;
//! while let Some(sighting) = sightings.next().await {
//!     println!("{sighting:?}");
//! }
//! # Ok(())
//! # }
//! ```

mod announce;
mod browser;
mod daemon;
mod directory;
mod interfaces;
mod records;

use std::collections::{BTreeSet, HashMap};
use std::future::ready;
use std::sync::{Arc, Weak};

use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use transom_sdk::{Error, Sighting, Text};

pub use announce::Announced;
use browser::Browser;
use daemon::Daemon;
pub use interfaces::Interfaces;

/// The most service types that are browsed at once. Each costs two threads and six descriptors.
const MAX_TYPES: usize = 64;
/// The most spellings of one service type that are browsed.
const MAX_SPELLINGS: usize = 4;

/// Multicast DNS on some interfaces. It opens no socket until it is used; clones share their work.
#[derive(Clone)]
pub struct Mdns(Arc<Shared>);

struct Shared {
    interfaces: Interfaces,
    browsers: Mutex<HashMap<String, Weak<Browser>>>,
    responder: Mutex<Weak<Daemon>>,
}

impl Mdns {
    /// Multicast DNS on these interfaces. With [`Interfaces::Off`] every method fails.
    pub fn new(interfaces: Interfaces) -> Self {
        Self(Arc::new(Shared {
            interfaces,
            browsers: Mutex::default(),
            responder: Mutex::default(),
        }))
    }

    /// Browses for a service type, such as `_coap._udp`, in any case, until the stream is dropped.
    ///
    /// The stream starts with what is known already. A slow reader misses only states that have
    /// since been superseded. An unchanged instance may be reported again, once a minute at most.
    pub fn browse(&self, service_type: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        // Names ignore case, but mdns-sd matches them letter for letter. So the network's own
        // spellings are looked up in its list of types, and each is browsed.
        let written = records::domain(service_type)?;
        let mut spellings = BTreeSet::from([written.to_ascii_lowercase(), written.clone()]);
        let known = spellings.iter().map(|spelling| self.browse_exactly(spelling));
        let known = stream::select_all(known.collect::<Result<Vec<_>, _>>()?);
        let types = stream::iter(self.browse_exactly(records::ALL_TYPES)).flatten();
        let mdns = self.clone();
        let others = types.filter_map(move |sighting| {
            let listed = match sighting {
                Sighting::Seen(seen) => records::domain(&seen.instance).ok(),
                _ => None,
            };
            let is_new = |listed: &String| {
                listed.eq_ignore_ascii_case(&written)
                    && spellings.len() < MAX_SPELLINGS
                    && spellings.insert(listed.clone())
            };
            ready(listed.filter(is_new).and_then(|it| mdns.browse_exactly(&it).ok()))
        });
        Ok(stream::select(known, others.flatten_unordered(None)).boxed())
    }

    /// Browses for one spelling of a service type.
    fn browse_exactly(&self, service_type: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        let domain = records::domain(service_type)?;
        let mut browsers = self.0.browsers.lock();
        browsers.retain(|_, browser| browser.strong_count() > 0);
        if let Some(browser) = browsers.get(&domain).and_then(Weak::upgrade) {
            return Ok(browser.sightings());
        }
        if browsers.len() >= MAX_TYPES {
            return Err(Error::new(format!(
                "cannot browse for `{service_type}`: {MAX_TYPES} types are being browsed already"
            )));
        }
        let browser = Browser::start(&self.0.interfaces, &domain)?;
        browsers.insert(domain, Arc::downgrade(&browser));
        Ok(browser.sightings())
    }

    /// Browses for every service type on the network. Each sighting comes with its type.
    pub fn browse_all(&self) -> Result<BoxStream<'static, (Text, Sighting)>, Error> {
        let mdns = self.clone();
        let mut browsed = BTreeSet::new();
        let types = self.browse_exactly(records::ALL_TYPES)?.filter_map(move |sighting| {
            ready(match sighting {
                Sighting::Seen(seen) if !browsed.contains(&seen.instance) => {
                    let browse = mdns.browse_exactly(&seen.instance);
                    browsed.extend(browse.is_ok().then(|| seen.instance.clone()));
                    Some((seen.instance, browse))
                }
                Sighting::Problem(problem) => Some((records::ALL_TYPES.into(), Err(problem))),
                _ => None,
            })
        });
        let sightings = types.flat_map_unordered(None, |(service_type, browse)| {
            browse
                .unwrap_or_else(|problem| stream::iter([Sighting::Problem(problem)]).boxed())
                .map(move |sighting| (service_type.clone(), sighting))
        });
        Ok(sightings.boxed())
    }

    /// Announces a service on this machine's addresses, until the result is dropped.
    pub fn announce(
        &self,
        service_type: &str,
        instance: &str,
        port: u16,
        txt: &[(&str, &str)],
    ) -> Result<Announced, Error> {
        let domain = records::domain(service_type)?;
        Announced::new(self.responder()?, &domain, instance, port, txt)
    }

    fn responder(&self) -> Result<Arc<Daemon>, Error> {
        let mut responder = self.0.responder.lock();
        if let Some(daemon) = responder.upgrade() {
            return Ok(daemon);
        }
        let daemon = Arc::new(Daemon::start(&self.0.interfaces)?);
        *responder = Arc::downgrade(&daemon);
        Ok(daemon)
    }
}
