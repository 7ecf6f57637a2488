//! One service name: who claims it, and which address it is called at.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::pulse::{Pulse, SILENT};
use crate::{Announcement, Text};

/// How long a name outlasts its last instance, in case the goodbye was half of a rename.
/// mDNS has already held the goodbye back for a second.
const LINGER: Duration = Duration::from_millis(800);
/// How long two addresses must both answer before they are two devices, and not one that moves.
const SETTLE: Duration = Duration::from_secs(2);

/// An address that the name has been announced at.
pub struct Endpoint<S> {
    pub address: SocketAddr,
    pub service: S,
    pulse: Pulse,
    since: Instant,
}

impl<S> Endpoint<S> {
    pub fn new(address: SocketAddr, service: S, now: Instant, rng: &mut Rng) -> Self {
        Self { address, service, pulse: Pulse::new(now, rng), since: now }
    }
}

/// What the gateway is told about a device that is there.
#[derive(PartialEq)]
pub struct Row {
    pub address: SocketAddr,
    pub host: Option<Text>,
    pub txt: Vec<(Text, Option<Text>)>,
    pub rival: Option<SocketAddr>,
}

/// A service name, with the instances that claim it.
pub struct Device<S> {
    /// The instances that announce the name, oldest first.
    claims: Vec<Announcement>,
    /// The address that is called. It may no longer be announced.
    home: Endpoint<S>,
    /// The latest claim that named `home`.
    owner: Announcement,
    /// The other announced addresses.
    others: Vec<Endpoint<S>>,
    /// When it goes, since nothing claims it.
    leaves_at: Option<Instant>,
}

impl<S> Device<S> {
    /// A device that is yet to be given `owner` as a [`claim`](Self::claim).
    pub fn new(owner: Announcement, home: Endpoint<S>) -> Self {
        Self { claims: Vec::new(), home, owner, others: Vec::new(), leaves_at: None }
    }

    /// How many instances other than this one claim the name.
    pub fn claims_besides(&self, instance: &str) -> usize {
        self.claims.iter().filter(|claim| !claim.instance.eq_ignore_ascii_case(instance)).count()
    }

    pub fn service(&self) -> &S {
        &self.home.service
    }

    /// Takes in a new or changed instance.
    pub fn claim(
        &mut self,
        seen: Announcement,
        connect: impl Fn(SocketAddr, &Announcement) -> S,
        now: Instant,
        rng: &mut Rng,
    ) {
        if self.claims.contains(&seen) {
            return;
        }
        let known = self.claims.iter().position(|claim| is_same_instance(claim, &seen));
        self.leaves_at = None;
        // A new instance is believed at once, even at an address that was silent.
        if known.is_none() && seen.addresses.contains(&self.home.address) {
            self.home.pulse.misses = 0;
        }
        let has_new_path = known.map_or(&self.owner, |at| &self.claims[at]).path() != seen.path();
        for &address in &seen.addresses {
            match self.endpoint(address) {
                Some(endpoint) if has_new_path => endpoint.service = connect(address, &seen),
                Some(_) => {}
                None => {
                    let mut endpoint = Endpoint::new(address, connect(address, &seen), now, rng);
                    endpoint.pulse.hurry(now);
                    self.others.push(endpoint);
                }
            }
        }
        // With a choice of addresses, find out soon which one works.
        if !self.others.is_empty() || self.home.pulse.is_silent() {
            self.home.pulse.hurry(now);
        }
        match known {
            Some(position) => self.claims[position] = seen,
            None => self.claims.push(seen),
        }
    }

    /// Forgets an instance.
    pub fn withdraw(&mut self, instance: &str, now: Instant) {
        self.claims.retain(|claim| !claim.instance.eq_ignore_ascii_case(instance));
        if self.claims.is_empty() {
            self.leaves_at = Some(now + LINGER);
        }
    }

    pub fn pulse(&mut self, address: SocketAddr) -> Option<&mut Pulse> {
        self.endpoint(address).map(|endpoint| &mut endpoint.pulse)
    }

    /// Hands each address whose turn it is to `ping`.
    pub fn send_pings(&mut self, now: Instant, rng: &mut Rng, mut ping: impl FnMut(&Endpoint<S>)) {
        if self.home.pulse.take_turn(now, rng) {
            ping(&self.home);
        }
        for position in 0..self.others.len() {
            if self.is_watched(&self.others[position])
                && self.others[position].pulse.take_turn(now, rng)
            {
                ping(&self.others[position]);
            }
        }
    }

    /// Decides which address is called, after anything has changed.
    pub fn settle(&mut self, now: Instant) {
        self.others
            .retain(|other| self.claims.iter().any(|c| c.addresses.contains(&other.address)));
        if let Some(position) = self.successor(now) {
            let old = std::mem::replace(&mut self.home, self.others.remove(position));
            if self.is_announced(old.address) {
                self.others.push(old);
            }
        }
        let naming_home = self.claims.iter().filter(|c| c.addresses.contains(&self.home.address));
        if let Some(owner) = naming_home.min_by_key(|claim| !is_same_instance(claim, &self.owner)) {
            self.owner.clone_from(owner);
        }
    }

    /// What the gateway should see, if the device is there.
    pub fn row(&self, now: Instant) -> Option<Row> {
        (!self.has_left(now) && !self.home.pulse.is_silent()).then(|| Row {
            address: self.home.address,
            host: self.owner.host.clone(),
            txt: self.owner.txt.clone(),
            rival: self.others.iter().find(|other| self.is_rival(other)).map(|rival| rival.address),
        })
    }

    pub fn has_left(&self, now: Instant) -> bool {
        self.leaves_at.is_some_and(|at| at <= now)
    }

    pub fn deadline(&self) -> Instant {
        let watched = self.others.iter().filter(|other| self.is_watched(other));
        let pings = watched.map(|other| other.pulse.due);
        pings.chain(self.leaves_at).fold(self.home.pulse.due, Instant::min)
    }

    /// The position among `others` of the address that should become `home`.
    fn successor(&self, now: Instant) -> Option<usize> {
        let home = &self.home;
        let find = |wanted: &dyn Fn(&Endpoint<S>) -> bool| self.others.iter().position(wanted);
        if !self.is_announced(home.address) {
            let Some(owner) = self.claims.iter().find(|claim| is_same_instance(claim, &self.owner))
            else {
                // It said goodbye, so whoever is left has the name.
                return (0..self.others.len()).min_by_key(|&i| self.others[i].pulse.misses);
            };
            let is_new_port = |other: &Endpoint<S>| {
                other.address.ip() == home.address.ip() && owner.addresses.contains(&other.address)
            };
            if let Some(position) = find(&is_new_port) {
                return Some(position);
            }
        }
        find(&|other| {
            let is_answering =
                other.pulse.misses == 0 && other.pulse.answered > home.pulse.answered;
            (is_answering && home.pulse.misses >= self.misses_to_yield_to(other))
                || (home.pulse.is_silent() && other.since == now)
        })
    }

    /// One lost packet must not hand a working device's name to a stranger.
    fn misses_to_yield_to(&self, other: &Endpoint<S>) -> u8 {
        let is_stranger = self.is_announced(self.home.address) && self.is_foreign(other);
        if is_stranger || self.is_rival(other) {
            SILENT
        } else if self.home.pulse.answered.is_some() {
            2
        } else {
            1
        }
    }

    /// A device's spare addresses are pinged only while its first is in doubt.
    fn is_watched(&self, other: &Endpoint<S>) -> bool {
        self.home.pulse.misses > 0 || self.is_foreign(other)
    }

    fn is_rival(&self, other: &Endpoint<S>) -> bool {
        let settled = Some(other.since.max(self.home.since) + SETTLE);
        self.is_foreign(other)
            && !other.pulse.is_silent()
            && other.pulse.answered >= settled
            && self.home.pulse.answered >= settled
    }

    /// Whether no instance announces it together with `home`.
    fn is_foreign(&self, other: &Endpoint<S>) -> bool {
        !self.claims.iter().any(|claim| {
            claim.addresses.contains(&other.address) && claim.addresses.contains(&self.home.address)
        })
    }

    fn is_announced(&self, address: SocketAddr) -> bool {
        self.claims.iter().any(|claim| claim.addresses.contains(&address))
    }

    fn endpoint(&mut self, address: SocketAddr) -> Option<&mut Endpoint<S>> {
        std::iter::once(&mut self.home).chain(&mut self.others).find(|e| e.address == address)
    }
}

fn is_same_instance(a: &Announcement, b: &Announcement) -> bool {
    a.instance.eq_ignore_ascii_case(&b.instance)
}
