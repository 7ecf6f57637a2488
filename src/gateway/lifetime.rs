//! The driver's loop, from the first instant of a run to the last.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::Receiver;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::clock::Readings;
use super::driver::Driver;
use super::inbox::Job;
use super::pace::{PAUSE, Pace};
use super::rules::Rules;
use crate::catalog::system::CALLS;
use crate::engine::{Reconnect, ReloadError};

/// Timers run on the monotonic clock, so a far one is cut into waits this long, in case the wall
/// clock is stepped meanwhile. With no timer set, nothing wakes the driver.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How long a gateway that is stopping goes on with the calls that events have led to.
const CALLING: Duration = Duration::from_secs(2);
/// How long it then waits for their answers, and sends nothing more.
const ANSWERING: Duration = Duration::from_secs(5);
/// How long sources are given to acknowledge what has been stored.
const ACKNOWLEDGING: Duration = Duration::from_millis(100);

struct Inbox {
    jobs: Receiver<Job>,
    pace: Pace,
}

impl Driver {
    /// The first instant. Timers that fell due meanwhile fire under the new rules, not the old.
    /// After an error nothing has been stored or sent, and the driver is of no more use.
    pub fn start(&mut self, rules: &Rules) -> Result<Vec<String>, ReloadError> {
        let (began, zone) = (Instant::now(), self.facilities.zone.clone());
        let (now, _) = self.clock.tick(Readings::now(self.started));
        self.journal.restart(&mut self.engine, now, self.clock.schedule_skew(), zone);
        self.drop_live_queries();
        let changes = self.follow(rules, Reconnect::All)?;
        // For the meters. The rules come first, since they may renew the system tables.
        self.engine.watch(CALLS);
        self.end_instant(began);
        Ok(changes)
    }

    pub async fn run(mut self, jobs: Receiver<Job>) {
        let mut inbox = Inbox { jobs, pace: Pace::new(Instant::now()) };
        while !self.facilities.status.is_stopping() {
            self.turn(&mut inbox).await;
        }
        _ = timeout(CALLING, self.settle(&mut inbox)).await;
        self.instant(|driver| driver.journal.hold_calls(&mut driver.engine));
        _ = timeout(ANSWERING, self.settle(&mut inbox)).await;

        let store = self.journal.store().clone();
        _ = store.barrier().wait().await;
        if self.links.has_sources() {
            let serve = async {
                loop {
                    self.turn(&mut inbox).await;
                }
            };
            _ = timeout(ACKNOWLEDGING, serve).await;
        }
        // With no journal to read, the next start is quick, and the same in any later version.
        self.instant(|driver| driver.journal.checkpoint());
        drop((inbox, self.services, self.subscribers, self.tickets));
        store.drain();
        self.links.finish().await;
        for (sink, waiting) in store.backlogs() {
            tracing::warn!("{sink}: rows that wait for the next start: {waiting}");
        }
    }

    /// Goes on until there is no input to take and no call under way.
    async fn settle(&mut self, inbox: &mut Inbox) {
        while !inbox.jobs.is_empty() || !self.services.is_idle() {
            self.turn(inbox).await;
        }
    }

    /// Waits for one thing to happen, and attends to it. Safe to cancel.
    async fn turn(&mut self, Inbox { jobs, pace }: &mut Inbox) {
        let now = Instant::now();
        let should_pause = jobs.is_empty() && pace.should_pause(now);
        if pace.must_give_way(now) || should_pause {
            yield_now().await;
        }
        // Sinks have written by now. The thread itself sleeps, or each packet would wake it.
        if should_pause && jobs.is_empty() && self.services.is_idle() {
            std::thread::sleep(PAUSE);
        }
        let wait = self.engine.next_deadline().map(|deadline| {
            self.clock.uptime_at(deadline).saturating_sub(self.started.elapsed()).min(LONGEST_WAIT)
        });
        tokio::select! {
            // Answers go first, or a flood of messages would make calls time out.
            biased;
            Some(inputs) = self.services.finished() => self.feed("gateway", inputs),
            () = std::future::ready(()), if wait == Some(Duration::ZERO) && jobs.is_empty() => {
                self.instant(|_| ());
            }
            Some(job) = jobs.recv() => {
                pace.count_input();
                job.run(self);
            }
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {
                self.instant(|_| ());
            }
        }
    }
}
