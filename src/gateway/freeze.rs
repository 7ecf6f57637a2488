//! A gateway that was frozen, as in a paused process or a suspended machine, has been deaf as if it
//! were down. It knows by waking far later than it meant to, and takes that for an outage of its sources.

use std::time::{Duration, Instant};

use super::clock::{Readings, boot};
use super::driver::Driver;
use super::sources::Thaw;

/// The longest sleep while a freeze could do harm. One within a sleep would go unseen.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A wake-up that is later than this is more than a busy machine explains.
const MAX_OVERSLEEP: Duration = Duration::from_secs(2);
/// How long after a freeze messages count as having waited through it: at least the first, and up
/// to the second while the driver is behind.
const MIN_THAW: Duration = Duration::from_secs(1);
const MAX_THAW: Duration = Duration::from_secs(30);

impl Driver {
    /// How long the driver may sleep and still notice a freeze, if one would matter.
    pub(super) fn heartbeat(&self, has_timers: bool) -> Option<Duration> {
        let is_timed = || has_timers || self.instance.engine.services().has_stated_expire();
        (self.thaw.is_some() || (!self.sources.is_empty() && is_timed())).then_some(HEARTBEAT)
    }

    /// The driver has woken, having meant to sleep `since` then until no later than `due`.
    pub(super) fn note_waking(
        &mut self,
        readings: Readings,
        (since, due): (Duration, Option<Duration>),
    ) {
        let engine = &self.instance.engine;
        let mut slept = readings.uptime.saturating_sub(since);
        if self.clock.step(readings).is_some() {
            slept +=
                self.clock.add_suspension(readings, [engine.boot(), boot(readings.wall).as_ref()]);
        }
        if due.is_some_and(|due| since + slept >= due.max(since) + MAX_OVERSLEEP) {
            self.begin_thaw(readings, slept);
        } else {
            self.woke = Some(readings);
        }
    }

    fn begin_thaw(&mut self, readings: Readings, frozen_for: Duration) {
        tracing::warn!("the gateway was frozen for {frozen_for:.1?}");
        let (began, now) = (Instant::now(), self.clock.advance(readings.uptime));
        let mut sources = self.thaw.take().map(|thaw| thaw.sources).unwrap_or_default();
        let listening = self.sources.keys().filter(|it| !self.instance.engine.is_interrupted(it));
        sources.extend(listening.cloned());
        self.thaw = Some(Thaw { began, sources });
        self.instance.thaw(now.saturating_sub(frozen_for), now);
        self.journal.checkpoint();
        self.end_instant(began);
    }

    /// Ends the outages of a freeze, once what waited through it has been read.
    pub(super) fn end_thaw_if_due(&mut self, is_behind: bool) {
        let length = if is_behind { MAX_THAW } else { MIN_THAW };
        let thaw = self.thaw.take_if(|thaw| thaw.began.elapsed() >= length);
        if let Some(thaw) = thaw.filter(|_| !self.shared.status.is_stopping()) {
            thaw.sources.into_iter().for_each(|source| self.end_outage(source));
        }
    }
}
