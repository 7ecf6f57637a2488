//! The times in which sources hear nothing: the rows of `sys.outages`, the timers that wait for a
//! source to catch up, and the age of what it then brings.

use std::time::Duration;

use transom_sdk::{Text, Timestamp};

use super::saved::{self, Outage, QueryId};
use super::time::{ClockStep, Timers};
use super::{Effect, Engine, Row};
use crate::catalog::fold_case;
use crate::catalog::system::OUTAGES;

/// How long timers wait for a source to come back. One that stays away must not silence alarms.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long they then wait for the end of its queue.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);
/// How many outages that have ended stay in `sys.outages`.
const MAX_ENDED: usize = 1000;

/// Keys are names in lower case.
#[derive(Debug, Clone, Default)]
pub struct Outages {
    state: saved::Outages,
    /// When the timers stop waiting for each source.
    timeouts: Timers<Text>,
    /// The relations whose readers may have to pause or resume their timers.
    changed: Vec<Text>,
}

impl Outages {
    pub fn save(&self) -> saved::Outages {
        self.state.clone()
    }

    pub fn restore(state: saved::Outages) -> Self {
        let mut outages = Self::default();
        for (key, outage) in &state.latest {
            outage.awaited_until.into_iter().for_each(|at| outages.timeouts.set(at, key.clone()));
        }
        Self { changed: state.latest.keys().cloned().collect(), state, ..outages }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timeouts.next()
    }

    /// The query that fills `key` has started or stopped.
    pub fn note_query(&mut self, key: &Text) {
        if self.timeouts.next().is_some() || !self.changed.is_empty() {
            self.changed.push(key.clone());
        }
    }

    pub fn rename(&mut self, old: &Text, new: &Text) {
        let until = self.state.latest.get(old).and_then(|outage| outage.awaited_until);
        self.await_until(old, None);
        if let Some(outage) = self.state.latest.remove(old) {
            self.state.latest.insert(new.clone(), outage);
            self.await_until(new, until);
        }
    }

    fn is_awaited(&self, key: &str) -> bool {
        self.state.latest.get(key).is_some_and(|outage| outage.awaited_until.is_some())
    }

    fn await_until(&mut self, key: &Text, until: Option<Timestamp>) {
        if let Some(outage) = self.state.latest.get_mut(key) {
            self.timeouts.reset(&mut outage.awaited_until, until, key);
            self.changed.push(key.clone());
        }
    }
}

impl Outage {
    fn row(&self) -> Row {
        let Self { source, started, ended, reason, .. } = self.clone();
        Row::from([source.into(), started.into(), ended.into(), reason.into()])
    }
}

impl Engine {
    /// Whether this source is in an outage.
    pub fn is_interrupted(&self, source: &str) -> bool {
        self.outages.state.latest.get(&fold_case(source)).is_some_and(|it| it.ended.is_none())
    }

    /// An outage that is under way goes on, with its first reason.
    pub(super) fn begin_outage(
        &mut self,
        source: Text,
        since: Timestamp,
        reason: Text,
        awaits: bool,
    ) {
        let key = fold_case(&source);
        if !self.is_interrupted(&key) {
            let earlier = self.outages.state.latest.get(&key).and_then(|it| it.ended);
            let earlier = earlier.filter(|ended| *ended <= self.now.time);
            let started = earlier.map_or(since, |ended| ended.max(since));
            let (ended, awaited_until, has_reconnected, origin) = (None, None, false, None);
            let outage =
                Outage { source, started, ended, reason, awaited_until, has_reconnected, origin };
            self.outages.state.latest.insert(key.clone(), outage);
        }
        let Some(outage) = self.outages.state.latest.get_mut(&key) else { return };
        outage.has_reconnected = false;
        self.tables.upsert(OUTAGES, outage.row());
        self.outages
            .await_until(&key, awaits.then(|| self.now.time.saturating_add(RECONNECT_TIMEOUT)));
        self.note_effect(Effect::Lasting);
    }

    pub(super) fn end_outage(&mut self, source: &str) {
        let key = fold_case(source);
        let saved::Outages { latest, ended } = &mut self.outages.state;
        let Some(outage) = latest.get_mut(&key).filter(|it| it.ended.is_none()) else { return };
        outage.ended = Some(self.now.time);
        self.tables.upsert(OUTAGES, outage.row());
        ended.push_back((outage.source.clone(), outage.started));
        for (source, started) in ended.drain(..ended.len().saturating_sub(MAX_ENDED)) {
            self.tables.delete(OUTAGES, &[source.into(), started.into()]);
        }
        self.outages.await_until(&key, None);
        self.note_effect(Effect::Lasting);
    }

    /// The relation is gone. The rows of its outages stay.
    pub(super) fn forget_outages(&mut self, key: &Text) {
        self.end_outage(key);
        self.outages.state.latest.remove(key);
    }

    /// What the open instant brings has waited at the sender of `source`. With no outage to date it
    /// by, it can be of any age.
    pub(super) fn take_queued(&mut self, source: &str) {
        let key = fold_case(source);
        let outage = self.outages.state.latest.get_mut(&key);
        let since = outage.as_ref().map_or(Timestamp::from_nanos(0), |it| it.started);
        let origin = outage.as_ref().and_then(|it| it.origin);
        self.origin = origin.or(Some(self.dispatcher.own_time(since)));
        if let Some(outage) = outage.filter(|it| it.ended.is_none() && !it.has_reconnected) {
            outage.has_reconnected = true;
            self.outages.await_until(&key, Some(self.now.time.saturating_add(CATCH_UP_TIMEOUT)));
            self.note_effect(Effect::Lasting);
        }
    }

    /// The clock is about to be stepped, which makes no outage longer or shorter. Their rows stay.
    pub(super) fn keep_outage_ages(&mut self, step: ClockStep) {
        let mut state = self.outages.save();
        for outage in state.latest.values_mut() {
            outage.origin.get_or_insert(self.dispatcher.own_time(outage.started));
            outage.awaited_until.iter_mut().for_each(|until| step.shift(until));
        }
        self.outages = Outages::restore(state);
    }

    /// Has no timer wait for any source, so that an edit at the start finds the overdue ones.
    pub(super) fn stop_awaiting_sources(&mut self) {
        for key in self.outages.state.latest.keys().cloned().collect::<Vec<_>>() {
            self.outages.await_until(&key, None);
        }
        self.update_pauses();
    }

    /// Pauses and resumes timers to match the outages, before any query runs.
    pub(super) fn update_pauses(&mut self) {
        while let Some(key) = self.outages.timeouts.pop_due(self.now.time) {
            self.outages.await_until(&key, None);
        }
        while let Some(key) = self.outages.changed.pop() {
            let readers = self.tables.get(&key).into_iter().flat_map(|it| it.readers.iter());
            for id in self.queries.id_of(&key).into_iter().chain(readers).collect::<Vec<_>>() {
                self.update_pause(id);
            }
        }
    }

    fn update_pause(&mut self, id: QueryId) {
        let is_behind = |key: &str| {
            self.outages.is_awaited(key)
                || self.queries.find(key).is_some_and(|it| it.circuit.is_behind())
        };
        // A bridge carries rows in the order of their times, which a late timer would break.
        let Some(query) = self.queries.get(id).filter(|it| it.exchange.is_none()) else { return };
        let sources = query.feed.sources.iter().filter(|source| is_behind(&source.relation));
        let scans: Vec<_> = sources.map(|source| source.node).collect();
        let Some(query) = self.queries.get_mut(id) else { return };
        if query.circuit.is_behind() == scans.is_empty() {
            self.outages.changed.extend(query.table.clone());
        }
        if query.circuit.pause_timers(&scans, query.feed.behind(self.now)) {
            self.queries.wake(id);
        }
    }
}
