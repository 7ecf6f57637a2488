//! How one statement reaches its devices, and which ones it is about.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::SocketAddrV4;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bacnet_encoding::apdu::{Apdu, UnconfirmedRequest};
use bacnet_services::who_is::{DeviceInstanceRange, WhoIsRequest};
use bacnet_types::enums::UnconfirmedServiceChoice;
use bacnet_types::primitives::ObjectIdentifier;
use bytes::BytesMut;
use tokio::sync::mpsc;
use tokio::time::sleep;
use transom_sdk::{Error, OptionError, Options, Text};

use crate::frame::{self, Spread};
use crate::link::{Binding, PORT};
use crate::network::{Bbmd, Network, Networks, REGISTRATION_SECONDS};
use crate::property::{MAX_INSTANCE, device_id};

pub const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// The most properties that can fit in one answer.
const MAX_BATCH: usize = 128;
const MAX_DEVICES: usize = 2048;
/// How many known devices one Who-Is asks for. The answers of many more would be lost in the burst.
const DEVICES_PER_WHO_IS: usize = 25;
const WHO_IS_SPACING: Duration = Duration::from_millis(100);
/// The pause between searches doubles from the first of these to the second, while no device is new.
const SEARCH_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5 * 60)];

pub struct Site {
    pub network: Arc<Network>,
    bbmd: Option<Arc<Bbmd>>,
    /// Where Who-Is goes in the place of a broadcast.
    address: Option<SocketAddrV4>,
    pub reply_timeout: Duration,
    pub max_batch: usize,
}

/// What a search tells.
pub enum Finding {
    Device(ObjectIdentifier),
    Problem(Error),
}

impl Site {
    pub fn new(networks: &Networks, options: &mut Options) -> Result<Arc<Self>, OptionError> {
        Self::read(options, |binding| networks.get(binding))
    }

    /// As [`Self::new`], but it takes no port that a statement might come to need.
    pub fn guest(networks: &Networks, options: &mut Options) -> Result<Arc<Self>, OptionError> {
        Self::read(options, |binding| {
            let own = networks.find(&binding);
            own.unwrap_or_else(|| networks.get(Binding { is_guest: true, ..binding }))
        })
    }

    fn read(
        options: &mut Options,
        network: impl FnOnce(Binding) -> Arc<Network>,
    ) -> Result<Arc<Self>, OptionError> {
        let interface = options.required_with("interface", "eth0", |name| match name.trim() {
            "" => Err("expected the name or the address of a network interface, such as 'eth0'"),
            name => Ok(name.to_owned()),
        })?;
        let port = options.integer("port", 1..=u16::MAX)?.unwrap_or(PORT);
        let network = network(Binding { interface, port, is_guest: false });
        let bbmd = options.parsed_with("bbmd", |text| address(text, port))?;
        let timeout = options.duration("reply_timeout")?.unwrap_or(REPLY_TIMEOUT);
        Ok(Arc::new(Self {
            address: options.parsed_with("address", |text| address(text, port))?,
            reply_timeout: timeout.clamp(Duration::from_millis(10), MAX_REPLY_TIMEOUT),
            max_batch: options.integer("batch", 1..=MAX_BATCH)?.unwrap_or(MAX_BATCH),
            ..Self::on(network, bbmd)
        }))
    }

    /// A site with the default settings.
    pub fn on(network: Arc<Network>, bbmd: Option<SocketAddrV4>) -> Self {
        let bbmd = bbmd.map(|address| network.bbmd(address));
        Self { network, bbmd, address: None, reply_timeout: REPLY_TIMEOUT, max_batch: MAX_BATCH }
    }

    /// The options that make this site again.
    pub fn options(&self) -> Vec<(Text, Text)> {
        let Binding { interface, port, .. } = self.network.binding();
        let options = [
            ("interface", Some(interface.clone())),
            ("port", Some(port.to_string())),
            ("bbmd", self.bbmd.as_ref().map(|bbmd| bbmd.address.to_string())),
            ("address", self.address.map(|address| address.to_string())),
            ("reply_timeout", Some(format!("{} milliseconds", self.reply_timeout.as_millis()))),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
    }

    /// Says that `who` has not been found, and where it was looked for.
    pub fn unanswered(&self, who: &str) -> Error {
        let place = match self.address {
            Some(address) => format!("at {address}"),
            None => format!("on {}", self.network.binding()),
        };
        let bbmd = self.bbmd.as_ref().map(|bbmd| match *bbmd.is_accepted.lock() {
            Some(true) => format!(", or through the BBMD at {}", bbmd.address),
            Some(false) => {
                format!("; the BBMD at {} refuses to register the gateway", bbmd.address)
            }
            None => format!("; the BBMD at {} does not answer", bbmd.address),
        });
        Error::new(format!("{who} Who-Is {place}{}", bbmd.unwrap_or_default()))
    }

    pub async fn who_is(&self, instances: RangeInclusive<u32>) -> Result<(), Error> {
        let range = DeviceInstanceRange::new(*instances.start(), *instances.end());
        let range = Some(range.map_err(Error::new)?).filter(|_| instances != (0..=MAX_INSTANCE));
        let mut request = BytesMut::new();
        WhoIsRequest { range }.encode(&mut request);
        let apdu = Apdu::UnconfirmedRequest(UnconfirmedRequest {
            service_choice: UnconfirmedServiceChoice::WHO_IS,
            service_request: request.freeze(),
        });
        let link = self.network.link().await?;
        self.network.note_who_is(range);
        let sent = match self.address {
            Some(address) => link.send(&frame::to_all(Spread::Unicast, &apdu)?, address).await,
            None => link.send(&frame::to_all(Spread::Broadcast, &apdu)?, link.broadcast).await,
        };
        let Some(bbmd) = &self.bbmd else { return sent };
        // It may have restarted, and forgotten the registration.
        link.send(&frame::registration(REGISTRATION_SECONDS), bbmd.address).await?;
        link.send(&frame::to_all(Spread::ThroughBbmd, &apdu)?, bbmd.address).await
    }

    /// Searches for ever, and tells of each device once, and of each problem when it begins.
    pub async fn search(&self, wanted: &Instances, findings: mpsc::Sender<Finding>) -> Infallible {
        let report = async {
            let (mut arrivals, mut told) = (self.network.arrivals(), HashSet::new());
            loop {
                for device in self.heard(wanted) {
                    if told.len() <= MAX_DEVICES && told.insert(device) {
                        let finding = match told.len() {
                            ..=MAX_DEVICES => Finding::Device(device),
                            _ => Finding::Problem(Error::new(format!(
                                "over {MAX_DEVICES} devices answer; the rest are ignored"
                            ))),
                        };
                        _ = findings.send(finding).await;
                    }
                }
                _ = arrivals.changed().await;
            }
        };
        let ask = async {
            let ([mut pause, longest], mut problem) = (SEARCH_PAUSES, None);
            loop {
                let known = self.heard(wanted).len();
                let sent = self.sweep(wanted).await;
                if sent.is_ok() {
                    sleep(pause).await;
                }
                let now_known = self.heard(wanted).len();
                let is_overdue =
                    now_known == 0 && pause > self.reply_timeout && !wanted.0.is_empty();
                let nobody = || is_overdue.then(|| self.unanswered("no device answers"));
                let latest = sent.clone().err().or_else(nobody);
                if let Some(why) = latest.clone().filter(|_| latest != problem) {
                    _ = findings.send(Finding::Problem(why)).await;
                }
                problem = latest;
                match sent {
                    Ok(()) if now_known == known => pause = longest.min(pause * 2),
                    Ok(()) => {}
                    // Nothing was broadcast, so it costs nothing to try again soon.
                    Err(_) => sleep(SEARCH_PAUSES[0]).await,
                }
            }
        };
        tokio::select! {
            never = report => never,
            never = ask => never,
        }
    }

    pub fn heard(&self, wanted: &Instances) -> Vec<ObjectIdentifier> {
        let mut heard = self.network.heard();
        heard.retain(|device| wanted.contains(*device));
        heard.sort_by_key(ObjectIdentifier::instance_number);
        heard
    }

    /// Asks for all that are wanted, in ranges that each hold few of the devices that are known.
    async fn sweep(&self, wanted: &Instances) -> Result<(), Error> {
        let heard = self.heard(wanted);
        for range in &wanted.0 {
            let known = heard.iter().map(|it| it.instance_number()).filter(|it| range.contains(it));
            let mut first = *range.start();
            for next in known.step_by(DEVICES_PER_WHO_IS).skip(1).chain([range.end() + 1]) {
                self.who_is(first..=next - 1).await?;
                sleep(WHO_IS_SPACING).await;
                first = next;
            }
        }
        Ok(())
    }
}

/// `192.0.2.1`, or `192.0.2.1:47809`.
fn address(text: &str, port: u16) -> Result<SocketAddrV4, &'static str> {
    let text = text.trim();
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddrV4::new(ip, port)));
    address.map_err(|_| "expected an IPv4 address, such as '192.0.2.1' or '192.0.2.1:47808'")
}

fn device(options: &mut Options) -> Result<Option<u32>, OptionError> {
    // One from `env()` that is left unread counts as given.
    let given = options.has("device").then_some(0);
    Ok(options.integer("device", 0..=MAX_INSTANCE)?.or(given))
}

pub fn required_device(options: &mut Options) -> Result<ObjectIdentifier, OptionError> {
    device(options)?.and_then(device_id).ok_or_else(|| options.missing("device", "1001"))
}

/// Devices' instance numbers.
#[derive(Debug, Clone)]
pub struct Instances(Vec<RangeInclusive<u32>>);

impl Instances {
    pub fn all() -> Self {
        Self(vec![0..=MAX_INSTANCE])
    }

    /// The options `device` and `devices`. With neither, it is all.
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        match (device(options)?, options.parsed_with("devices", Self::parse)?) {
            (Some(_), Some(_)) => Err(OptionError::invalid("device", "`devices` is given too")),
            (Some(one), None) => Ok(Self(vec![one..=one])),
            (None, many) => Ok(many.unwrap_or_else(Self::all)),
        }
    }

    /// `1001-1060, 2001`
    fn parse(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            match [first, last].map(|it| it.trim().parse::<u32>()) {
                [Ok(first), Ok(last)] if first <= last && last <= MAX_INSTANCE => Ok(first..=last),
                _ if part.trim().eq_ignore_ascii_case("all") => Ok(0..=MAX_INSTANCE),
                _ => Err(format!("expected numbers up to {MAX_INSTANCE}, as in '1001-1060, 2001'")),
            }
        };
        text.split(',').map(range).collect::<Result<_, _>>().map(Self)
    }

    pub fn contains(&self, device: ObjectIdentifier) -> bool {
        self.0.iter().any(|range| range.contains(&device.instance_number()))
    }

    /// All but those that are named one by one.
    pub fn ranges(&self) -> Self {
        Self(self.0.iter().filter(|it| it.start() != it.end()).cloned().collect())
    }

    /// Those that are named one by one, and so must be there.
    pub fn named(&self) -> impl Iterator<Item = ObjectIdentifier> {
        self.0.iter().filter(|it| it.start() == it.end()).filter_map(|it| device_id(*it.start()))
    }
}

/// The option `every`.
pub fn period(options: &mut Options, usual: Duration) -> Result<Duration, OptionError> {
    let every = options.duration("every")?.unwrap_or(usual);
    Ok(every.clamp(Duration::from_millis(10), Duration::from_secs(366 * 24 * 3600)))
}
