//! Turns sightings and ping results into found and lost devices. It does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::device::{Device, Endpoint, Row};
use super::selector::Selector;
use crate::{Announcement, Error, Sighting, Text, Value, excerpt};

/// The most service names that one discovery holds.
pub const MAX_DEVICES: usize = 2048;
/// The most instances that may claim one name.
pub const MAX_CLAIMS: usize = 4;
/// The most TXT that an instance may have, in bytes.
pub const MAX_TXT: usize = 2048;
/// The most addresses that are kept for an instance.
const MAX_ADDRESSES: usize = 8;
/// Announcements past a bound are counted for this long, and reported together.
const REPORT_AFTER: Duration = Duration::from_secs(1);

/// Makes whatever stands for the device at an address.
pub type Connect<S> = Box<dyn Fn(SocketAddr, &Announcement) -> S + Send>;

/// What the tracker wants done.
pub enum Output<S> {
    Found {
        name: Text,
        attributes: Vec<(Text, Value)>,
        service: S,
        rival: Option<Text>,
        host: Option<Text>,
        ip: IpAddr,
    },
    Lost(Text),
    Ping(Ping, S),
    Problem(Error),
}

/// Tells which ping a result belongs to.
pub struct Ping {
    key: Text,
    address: SocketAddr,
    sent: Instant,
}

struct Entry<S> {
    /// As it was first spelt.
    name: Text,
    device: Device<S>,
    /// What the gateway was last told.
    shown: Option<Row>,
    /// Its place in `Tracker::timers`.
    deadline: Instant,
}

/// Announcements that were turned away and are yet to be reported.
struct Overflow {
    count: u64,
    first: String,
    report_at: Instant,
}

/// The devices of one discovery. Names are keyed in lower case, as they ignore case.
pub struct Tracker<S> {
    selector: Selector,
    connect: Connect<S>,
    rng: Rng,
    entries: BTreeMap<Text, Entry<S>>,
    /// The name that each instance claims.
    claims: BTreeMap<Text, Text>,
    timers: BTreeSet<(Instant, Text)>,
    overflow: Option<Overflow>,
    outputs: VecDeque<Output<S>>,
}

impl<S: Clone> Tracker<S> {
    pub fn new(selector: Selector, connect: Connect<S>, rng: Rng) -> Self {
        Self {
            selector,
            connect,
            rng,
            entries: BTreeMap::new(),
            claims: BTreeMap::new(),
            timers: BTreeSet::new(),
            overflow: None,
            outputs: VecDeque::new(),
        }
    }

    pub fn handle_sighting(&mut self, sighting: Sighting, now: Instant) {
        match sighting {
            Sighting::Seen(seen) if self.selector.accepts(&seen) => self.claim(seen, now),
            Sighting::Seen(Announcement { instance, .. }) | Sighting::Gone(instance) => {
                self.withdraw(&instance, now);
            }
            Sighting::Problem(problem) => self.outputs.push_back(Output::Problem(problem)),
        }
    }

    /// A ping was answered, or surely will not be. Silence needs no call.
    pub fn handle_ping(&mut self, ping: &Ping, is_answered: bool, now: Instant) {
        let entry = self.entries.get_mut(&ping.key);
        let Some(pulse) = entry.and_then(|entry| entry.device.pulse(ping.address)) else { return };
        if is_answered {
            pulse.answer(now, &mut self.rng)
        } else {
            pulse.refuse(ping.sent)
        }
        self.update(&ping.key, now);
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while self.timers.first().is_some_and(|(deadline, _)| *deadline <= now)
            && let Some((_, key)) = self.timers.pop_first()
            && let Some(entry) = self.entries.get_mut(&key)
        {
            entry.device.send_pings(now, &mut self.rng, |endpoint| {
                let ping = Ping { key: key.clone(), address: endpoint.address, sent: now };
                self.outputs.push_back(Output::Ping(ping, endpoint.service.clone()));
            });
            self.update(&key, now);
        }
        if let Some(Overflow { count, first, .. }) = self.overflow.take_if(|o| o.report_at <= now) {
            let more = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            self.outputs.push_back(Output::Problem(Error::new(format!("ignored {first}{more}"))));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let device = self.timers.first().map(|(deadline, _)| *deadline);
        device.into_iter().chain(self.overflow.as_ref().map(|overflow| overflow.report_at)).min()
    }

    pub fn poll(&mut self) -> Option<Output<S>> {
        self.outputs.pop_front()
    }

    fn claim(&mut self, mut seen: Announcement, now: Instant) {
        seen.addresses.truncate(MAX_ADDRESSES);
        let (instance, key) = (key_of(&seen.instance), key_of(seen.name()));
        let Some(&address) = seen.addresses.first() else { return self.withdraw(&instance, now) };
        if let Some(bound) = self.bound_passed_by(&seen, &key) {
            let first = format!("the announcement `{}`: {bound}", excerpt(seen.instance.as_str()));
            let fresh = Overflow { count: 0, first, report_at: now + REPORT_AFTER };
            self.overflow.get_or_insert(fresh).count += 1;
            return self.withdraw(&instance, now);
        }
        if self.claims.get(&instance) != Some(&key) {
            self.withdraw(&instance, now);
            self.claims.insert(instance, key.clone());
        }
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            let home = Endpoint::new(address, (self.connect)(address, &seen), now, &mut self.rng);
            let device = Device::new(seen.clone(), home);
            Entry { name: seen.name().clone(), device, shown: None, deadline: now }
        });
        entry.device.claim(seen, &self.connect, now, &mut self.rng);
        self.update(&key, now);
    }

    fn bound_passed_by(&self, seen: &Announcement, key: &Text) -> Option<String> {
        let txt =
            seen.txt.iter().map(|(key, value)| key.len() + value.as_deref().map_or(0, str::len));
        match self.entries.get(key) {
            _ if txt.sum::<usize>() > MAX_TXT => Some(format!("its TXT is over {MAX_TXT} bytes")),
            None if self.entries.len() >= MAX_DEVICES => {
                Some(format!("a discovery holds at most {MAX_DEVICES} devices"))
            }
            Some(entry) if entry.device.claims_besides(&seen.instance) >= MAX_CLAIMS => {
                Some(format!("{MAX_CLAIMS} instances claim its name already"))
            }
            _ => None,
        }
    }

    fn withdraw(&mut self, instance: &str, now: Instant) {
        if let Some(key) = self.claims.remove(&key_of(instance))
            && let Some(entry) = self.entries.get_mut(&key)
        {
            entry.device.withdraw(instance, now);
            self.update(&key, now);
        }
    }

    /// Tells the gateway what has changed about a device, and sets its timer.
    fn update(&mut self, key: &Text, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.device.settle(now);
        entry.show(now, &mut self.outputs);
        self.timers.remove(&(entry.deadline, key.clone()));
        if entry.device.has_left(now) {
            self.entries.remove(key);
        } else {
            entry.deadline = entry.device.deadline();
            self.timers.insert((entry.deadline, key.clone()));
        }
    }
}

impl<S: Clone> Entry<S> {
    fn show(&mut self, now: Instant, outputs: &mut VecDeque<Output<S>>) {
        let row = self.device.row(now);
        if row == self.shown {
            return;
        }
        let name = self.name.clone();
        if let (Some(old), Some(new)) = (&self.shown, &row)
            && old.rival == Some(new.address)
        {
            outputs.push_back(Output::Problem(Error::new(format!(
                "`{name}` has left {}, and its name has passed to its rival at {}",
                old.address, new.address
            ))));
        }
        outputs.push_back(match &row {
            None => Output::Lost(name),
            Some(row) => Output::Found {
                name,
                attributes: row.txt.iter().cloned().map(attribute).collect(),
                service: self.device.service().clone(),
                rival: row.rival.map(|address| address.to_string().into()),
                host: row.host.clone(),
                ip: row.address.ip(),
            },
        });
        self.shown = row;
    }
}

/// A TXT key with no value is a flag that is set.
fn attribute((key, value): (Text, Option<Text>)) -> (Text, Value) {
    (key, value.map_or(Value::Boolean(true), Value::Text))
}

fn key_of(name: &str) -> Text {
    name.to_ascii_lowercase().into()
}
