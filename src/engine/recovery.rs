//! Carrying on after time was lost: a restart, or a step of the wall clock.

use std::time::Duration;

use serde::Serialize;
use transom_sdk::{Text, Timestamp, Zone};

use super::Engine;
use super::operator::Evaluator;
use super::query::Destination;
use super::services::{Provenance, Service, State};
use super::time::WallClock;

/// How long discovered services keep their rows while their discovery starts again. Were they to
/// leave and return, every standing row would act again.
const GRACE: Duration = Duration::from_secs(5);

/// What instants did to the state that must survive a restart.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Effect {
    /// Later inputs do the same with or without them.
    None,
    /// They changed a window, a timer or the like, and nothing that can be seen.
    Inner,
    /// They changed a table, a call, a service or the catalog.
    Lasting,
}

impl Engine {
    /// The effect of the instants since this was last asked.
    pub fn take_effect(&mut self) -> Effect {
        let is_lasting = std::mem::take(&mut self.has_lasting_change);
        let is_inner = std::mem::take(&mut self.has_inner_change);
        match (is_lasting | self.dispatcher.take_was_used(), is_inner) {
            (true, _) => Effect::Lasting,
            (false, true) => Effect::Inner,
            (false, false) => Effect::None,
        }
    }

    /// Every value that can still be read or sent. Decision records only tell of the past.
    pub fn live_values(&mut self) -> impl Serialize {
        let (now, zone) = (self.now.time, &self.evaluator.env.zone);
        self.tables.values_mut().for_each(|table| table.forget_expired(now, zone));
        (&self.tables, &self.queries, &self.dispatcher, &self.services, &self.campus)
    }

    /// Gives a restored engine this zone, if its own had no name to be saved by.
    pub fn assume_zone(&mut self, zone: &Zone) {
        if self.zone().is_unknown() {
            self.evaluator = Evaluator::resume(&self.evaluator, zone.clone());
        }
    }

    /// From now on `prefix` starts the key of every call.
    pub fn change_keys(&mut self, prefix: &str) {
        self.dispatcher.key_prefix = prefix.into();
    }

    /// The gateway is stopping, so calls that have not been sent wait for [`Self::restart`].
    pub fn hold_calls(&mut self) {
        self.has_lasting_change = true;
        for service in self.services.known.values() {
            if matches!(service.state, State::Present { .. } | State::Hung) {
                self.dispatcher.open_lane(&service.name, service.concurrency, true);
            }
        }
    }

    /// The wall clock was stepped: the next instant is `now`, and it is `skew` ahead of the wall.
    pub fn clock_stepped(&mut self, now: Timestamp, skew: Duration) {
        // No time has really passed, so no call is the nearer to its timeout.
        self.dispatcher.ignore_time(now.since(self.now.time));
        self.leap(now, skew);
    }

    /// The gateway has been down, and the next instant is `now`.
    pub fn restart(&mut self, now: Timestamp, skew: Duration, zone: Zone) {
        self.evaluator = Evaluator::resume(&self.evaluator, zone);
        self.leap(now, skew);
        let unheard = self
            .queries
            .iter()
            .filter(|(_, query)| matches!(query.destination, Destination::Answer(_)))
            .map(|(id, _)| id);
        for id in unheard.chain(self.manual_calls.keys()).copied().collect::<Vec<_>>() {
            self.remove_query(id);
        }
        self.manual_calls.clear();
        self.await_services(|service| matches!(service.provenance, Provenance::Discovered { .. }));
        for name in
            self.services.names(|service| matches!(service.provenance, Provenance::Declared(_)))
        {
            self.update_service(&name, |service| service.is_reachable = true);
        }
        self.dispatcher.interrupt();
        self.forsake_copied_bridges();
    }

    /// Goes straight to `now`. Each query catches up by itself, so its calls are made in the present.
    fn leap(&mut self, now: Timestamp, skew: Duration) {
        self.set_time(now.into());
        self.clock = WallClock { skew, stepped_at: Some(self.now.time) };
        self.has_lasting_change = true;
        for (id, query) in &mut self.queries {
            query.feed.wake_all(self.now);
            self.agenda.reset(&mut query.timer, Some(self.now), id);
        }
    }

    /// Holds back the calls of some services until they are found again, or are given up for lost.
    pub(super) fn await_services(&mut self, is_awaited: impl Fn(&Service) -> bool) {
        for name in self.services.names(|service| service.is_reachable && is_awaited(service)) {
            self.update_service(&name, |service| service.is_awaited = true);
            self.grace = Some(self.now.time.saturating_add(GRACE));
        }
    }

    pub(super) fn end_grace(&mut self) {
        let missing: Vec<Text> = self.services.names(|service| service.is_awaited);
        missing.iter().for_each(|name| self.lost(name));
    }
}
