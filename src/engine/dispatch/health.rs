//! Noticing that a device hangs, and that it answers again.

use std::time::Duration;

use transom_sdk::{Text, Timestamp};

use super::{Dispatcher, Report, Timer};
use crate::engine::saved::{Attempt, Request};

/// How many unanswered calls in a row make a service absent.
const MAX_UNANSWERED: u32 = 3;
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest pause between the probes of a device for which an action waits.
const AWAITED_PROBE_PAUSE: Duration = Duration::from_secs(10);

/// 1, 2, 4… seconds.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(32))
}

/// Likewise up to a minute, for what is tried for ever.
pub fn capped_backoff(failures: u32) -> Duration {
    backoff(failures).min(Duration::from_secs(60))
}

impl Dispatcher {
    /// Takes note of whether the device answered an attempt, which has just ended.
    pub(super) fn judge_health(&mut self, attempt: &Attempt, was_answered: bool) {
        let request = attempt.call.and_then(|call| self.calls.get(&call)).map(|call| &call.request);
        let device = self.devices.get_mut(&attempt.service).filter(|device| device.is_open);
        let Some(health) = device.map(|device| &mut device.health) else { return };
        // One that was answered is preferred, lest an input that hangs the device keep it out for good.
        if let Some(Request { method, target, .. }) = request.filter(|request| !request.is_action())
            && (was_answered || health.sample.is_none())
        {
            health.sample = Some((method.clone(), target.clone()));
        }
        if was_answered && !attempt.is_probe {
            (health.unanswered, health.probes) = (0, 0);
        } else if was_answered {
            health.unanswered = 0;
        } else if !attempt.is_probe {
            health.unanswered += 1;
        }
        let was_hung = std::mem::replace(&mut health.is_hung, health.unanswered >= MAX_UNANSWERED);
        let (service, is_hung) = (attempt.service.clone(), health.is_hung);
        if was_hung != is_hung || attempt.is_probe {
            health.probes = health.probes.saturating_add(u32::from(is_hung));
            let at = (is_hung && !self.is_winding_down)
                .then(|| self.now.saturating_add(capped_backoff(health.probes)));
            self.timers.reset(&mut health.probe_at, at, &Timer::Probe(service.clone()));
        }
        if self.parked_for(&service).next().is_some() {
            self.probe_more_often(&service);
        }
        if was_hung != is_hung {
            self.reports.push_back(Report::Health { service });
        }
    }

    pub(super) fn probe_more_often(&mut self, service: &Text) {
        self.probe_by(service, self.now.saturating_add(AWAITED_PROBE_PAUSE));
    }

    /// Probes a hung device now, because there is news of it.
    pub fn probe_soon(&mut self, service: &Text) {
        self.probe_by(service, self.now);
    }

    fn probe_by(&mut self, service: &Text, latest: Timestamp) {
        let health = self.devices.get_mut(service).map(|device| &mut device.health);
        if let Some(health) = health.filter(|health| health.probe_at > Some(latest)) {
            self.timers.reset(&mut health.probe_at, Some(latest), &Timer::Probe(service.clone()));
        }
    }

    pub(super) fn probe(&mut self, service: Text) {
        let Some(health) = self.devices.get_mut(&service).map(|device| &mut device.health) else {
            return;
        };
        health.probe_at = None;
        let sample = health.sample.clone();
        let timeout = sample.as_ref().map_or(PING_TIMEOUT, |(method, _)| method.policy.timeout);
        let attempt = self.start_attempt(service.clone(), None, timeout);
        self.reports.push_back(match sample {
            Some((method, target)) => {
                let key = format!("{}-probe-{}", self.key_prefix, attempt.0).into();
                Report::Send { attempt, method, target, key }
            }
            None => Report::Ping { attempt, service },
        });
    }
}
