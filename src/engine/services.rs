//! The services that are known, and which of them may be called.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp, Value};

use super::batch::Map;
use super::decision::Fields;
use crate::catalog::fold_case;

/// Names are in lower case.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Services {
    pub known: BTreeMap<Text, Service>,
    /// What `ADMIT` and `REVOKE` said. It outlasts the service's coming and going.
    pub verdicts: BTreeMap<Text, Verdict>,
    /// The virtual tables and event streams of each interface.
    pub followers: Map<Text, Vec<Text>>,
    /// The services of each interface, by its name as declared: those not present, then the others.
    members: Map<Text, [BTreeSet<Text>; 2]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Service {
    pub name: Text,
    pub interface: Text,
    pub provenance: Provenance,
    pub concurrency: usize,
    pub sighting: Sighting,
    pub is_reachable: bool,
    /// Whether its discovery has started again and has yet to find it.
    pub is_awaited: bool,
    pub last_seen: Option<Timestamp>,
    /// As of its last change.
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Provenance {
    /// `CREATE SERVICE`, with its attributes.
    Declared(Fields),
    Discovered {
        by: Text,
        is_admitted: bool,
    },
    /// A line of a replay.
    StandIn,
}

/// What was last heard of a service.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sighting {
    pub address: Text,
    pub attributes: Fields,
    /// Another live address that claims its name.
    pub rival: Option<Text>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Verdict {
    Admitted {
        attributes: Fields,
        /// Its address when a rival turned up. From then on the name is trusted at no other.
        pinned: Option<Text>,
    },
    Revoked,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Present { since: Timestamp },
    Unreachable,
    Hung,
    Unadmitted,
    Displaced,
    Revoked,
}

impl State {
    /// Its word in `sys.services`, and why the service is not called if it is not.
    pub fn describe(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Present { .. } => ("present", None),
            Self::Unreachable => ("absent", Some("it cannot be reached")),
            Self::Hung => ("absent", Some("it left three calls in a row unanswered")),
            Self::Unadmitted => ("waiting", Some("it has not been admitted")),
            Self::Displaced => (
                "waiting",
                Some(
                    "its name was claimed at a second address and has moved, so it must be admitted again",
                ),
            ),
            Self::Revoked => ("waiting", Some("it was revoked")),
        }
    }
}

impl Service {
    pub fn new(name: Text, interface: Text, provenance: Provenance, concurrency: usize) -> Self {
        let (sighting, state) = (Sighting::default(), State::Unreachable);
        Self {
            name,
            interface,
            provenance,
            concurrency,
            sighting,
            is_reachable: false,
            is_awaited: false,
            last_seen: None,
            state,
        }
    }

    pub fn judge(&self, verdict: Option<&Verdict>, is_hung: bool, now: Timestamp) -> State {
        match (verdict, &self.provenance, self.state) {
            (Some(Verdict::Revoked), ..) => State::Revoked,
            _ if !self.is_reachable => State::Unreachable,
            (None, Provenance::Discovered { is_admitted: false, .. }, _) => State::Unadmitted,
            (Some(Verdict::Admitted { pinned: Some(address), .. }), ..)
                if *address != self.sighting.address =>
            {
                State::Displaced
            }
            _ if is_hung => State::Hung,
            (.., present @ State::Present { .. }) => present,
            _ => State::Present { since: now },
        }
    }

    /// Its attributes, the weightiest first: those of `ADMIT`, its own, then those declared for it.
    pub fn attributes<'a>(
        &'a self,
        verdict: Option<&'a Verdict>,
    ) -> impl DoubleEndedIterator<Item = &'a (Text, Value)> {
        let admitted = if let Some(Verdict::Admitted { attributes, .. }) = verdict {
            &attributes[..]
        } else {
            &[]
        };
        let declared = if let Provenance::Declared(attributes) = &self.provenance {
            &attributes[..]
        } else {
            &[]
        };
        admitted.iter().chain(&self.sighting.attributes).chain(declared)
    }
}

impl Services {
    pub fn get(&self, name: &str) -> Option<&Service> {
        self.known.get(&fold_case(name))
    }

    /// The names, in lower case, of the services that `is_wanted` picks.
    pub fn names(&self, is_wanted: impl Fn(&Service) -> bool) -> Vec<Text> {
        self.known
            .iter()
            .filter(|(_, service)| is_wanted(service))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Notes a sign of life.
    pub fn saw(&mut self, name: &str, now: Timestamp) {
        if let Some(service) = self.known.get_mut(&fold_case(name)) {
            service.last_seen = Some(now);
        }
    }

    /// Files a service under its state, which has just been judged.
    pub fn file(&mut self, key: &Text) {
        let Some(service) = self.known.get(key) else { return };
        let is_present = matches!(service.state, State::Present { .. });
        let members = self.members.entry(service.interface.clone()).or_default();
        members[usize::from(!is_present)].remove(key);
        members[usize::from(is_present)].insert(key.clone());
    }

    pub fn remove(&mut self, key: &Text) -> Option<Service> {
        let service = self.known.remove(key)?;
        let members = self.members.get_mut(&service.interface).into_iter().flatten();
        members.for_each(|members| _ = members.remove(key));
        Some(service)
    }

    /// How many services of an interface are known.
    pub fn count(&self, interface: &Text) -> usize {
        self.members.get(interface).into_iter().flatten().map(BTreeSet::len).sum()
    }

    /// The services of an interface that are present, or those that are not.
    pub fn of_interface<'a>(
        &'a self,
        interface: &Text,
        is_present: bool,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        let members = self.members.get(interface).map(|members| &members[usize::from(is_present)]);
        members.into_iter().flatten().filter_map(|key| self.known.get(key))
    }
}
