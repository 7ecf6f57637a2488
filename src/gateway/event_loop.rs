//! The engine's thread and its loop, from the first instant of a run to the last.
//!
//! Waking another thread costs more than all else that is done for a message. So this one has a
//! runtime of its own, on which the driver takes turns with the sources and sinks that are light.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;
use tokio::sync::mpsc::Receiver;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::STACK_BYTES;
use super::clock::{Readings, boot};
use super::driver::Driver;
use super::handle::Job;
use super::reload::Rules;
use crate::catalog::system::CALLS;
use crate::ddl::{Outcome, Reconnect, ReloadError};
use crate::engine::Input;

/// Timers run on the monotonic clock, so a far one is cut into waits this long, in case the wall
/// clock is stepped meanwhile.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// How long a gateway that is stopping goes on with the calls that events have led to.
const STOP_CALLS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the gateway then waits for their answers, and sends nothing more.
const STOP_ANSWERS_TIMEOUT: Duration = Duration::from_secs(5);
/// How long sources are given to acknowledge what has been stored.
const STOP_ACKS_TIMEOUT: Duration = Duration::from_millis(100);

/// Starts the engine's thread. It outlasts `driver`, since connections may have their last bytes to write. It ends,
/// with all its tasks, when the result is dropped.
pub fn spawn_thread(driver: impl Future<Output = ()> + Send + 'static) -> io::Result<DropGuard> {
    let end = CancellationToken::new();
    let ended = end.clone().cancelled_owned();
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            // A task, unlike the future that the thread blocks on, is woken without a system call.
            runtime.spawn(driver);
            runtime.block_on(ended);
        }
        Err(why) => tracing::error!("cannot start the engine: {why}"),
    };
    std::thread::Builder::new().name("engine".into()).stack_size(STACK_BYTES).spawn(run)?;
    Ok(end.drop_guard())
}

struct Inbox {
    jobs: Receiver<Job>,
    pacer: Pacer,
}

impl Driver {
    /// The first instant. Timers that fell due meanwhile fire under the new rules, not the old.
    /// After an error nothing has been stored or sent, and the driver is of no more use.
    pub fn start(&mut self, rules: &Rules) -> Result<Vec<Outcome>, ReloadError> {
        let (began, zone) = (Instant::now(), self.shared.zone.clone());
        let (now, step) = self.clock.tick(Readings::now(self.started));
        self.instance.engine.set_boot(boot(now));
        if let Some(step) = step {
            tracing::warn!("the wall clock was stepped from {} to {}", step.from, step.to);
            self.instance.engine.move_clock(step);
        }
        self.journal.restart(&mut self.instance, now, Duration::ZERO, zone);
        self.drop_live_queries();
        let outcomes = self.apply_rules(rules, Reconnect::All)?;
        // For the metrics. The rules come first, since they may renew the system tables.
        self.instance.engine.watch(CALLS);
        self.end_instant(began);
        Ok(outcomes)
    }

    pub async fn run(mut self, jobs: Receiver<Job>) {
        let mut inbox = Inbox { jobs, pacer: Pacer::new(Instant::now()) };
        while !self.shared.status.is_stopping() {
            self.turn(&mut inbox).await;
        }
        self.instant(|driver| {
            driver.instance.downtime().into_iter().for_each(|outage| _ = driver.admit(outage));
        });
        _ = timeout(STOP_CALLS_TIMEOUT, self.run_until_idle(&mut inbox)).await;
        self.instant(|driver| driver.journal.hold_calls(&mut driver.instance.engine));
        _ = timeout(STOP_ANSWERS_TIMEOUT, self.run_until_idle(&mut inbox)).await;

        let store = self.journal.store().clone();
        _ = store.barrier().wait().await;
        if !self.sources.is_empty() {
            let serve = async {
                loop {
                    self.turn(&mut inbox).await;
                }
            };
            _ = timeout(STOP_ACKS_TIMEOUT, serve).await;
        }
        // With no journal to read, the next start is quick, and the same in any later version.
        self.instant(|driver| driver.journal.checkpoint());
        drop((inbox, self.services, self.watchers, self.tickets));
        store.drain();
        self.sinks.finish().await;
        for (sink, waiting) in store.backlogs() {
            tracing::warn!("{sink}: rows that wait for the next start: {waiting}");
        }
    }

    /// Goes on until there is no input to take and no call under way.
    async fn run_until_idle(&mut self, inbox: &mut Inbox) {
        while !inbox.jobs.is_empty() || !self.services.is_idle() {
            self.turn(inbox).await;
        }
    }

    /// Waits for one thing to happen, and handles it. Safe to cancel.
    async fn turn(&mut self, Inbox { jobs, pacer }: &mut Inbox) {
        let now = Instant::now();
        let should_pause = jobs.is_empty() && pacer.should_pause(now);
        if pacer.must_yield(now) || should_pause {
            yield_now().await;
        }
        // Sinks have written by now. The thread itself sleeps, or each packet would wake it.
        if should_pause && jobs.is_empty() && self.services.is_idle() {
            std::thread::sleep(BATCHING_PAUSE);
        }
        let wait = self.instance.engine.next_deadline().map(|deadline| {
            self.clock.uptime_at(deadline).saturating_sub(self.started.elapsed()).min(MAX_SLEEP)
        });
        let wait = wait.into_iter().chain(self.heartbeat(wait.is_some())).min();
        let wake = tokio::select! {
            // Answers go first, or a flood of messages would make calls time out.
            biased;
            Some(inputs) = self.services.finished() => Wake::Answers(inputs),
            () = std::future::ready(()), if wait == Some(Duration::ZERO) && jobs.is_empty() => Wake::Timer,
            Some(job) = jobs.recv() => Wake::Job(job),
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => Wake::Timer,
        };
        self.note_waking(now, wait);
        match wake {
            Wake::Answers(inputs) => self.feed("gateway", inputs),
            Wake::Job(job) => {
                pacer.count_input();
                job.run(self);
            }
            Wake::Timer => self.instant(|_| ()),
        }
        self.end_thaw_if_due(!jobs.is_empty());
    }
}

/// What has woken the driver.
enum Wake {
    Answers(Vec<Input>),
    Job(Job),
    Timer,
}

/// How long the driver works before the sockets of its thread are looked at.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// How long input is left to gather, so that one wake-up, one read and one write serve several.
const BATCHING_PAUSE: Duration = Duration::from_millis(1);
/// The time between inputs at which that pays. Sparser ones would wait alone, and denser ones
/// gather by themselves.
const STEADY_SPACING: Range<Duration> = Duration::from_micros(25)..Duration::from_micros(250);
/// How many inputs it takes to show a steady stream. A few alarms at once are not one.
const MIN_STEADY_INPUTS: u32 = 64;

/// Decides when the driver yields to the other tasks of its thread, and when it lets input gather.
struct Pacer {
    slice_began: Instant,
    /// How many inputs there have been since then.
    counted: (Instant, u32),
    is_steady: bool,
}

impl Pacer {
    fn new(now: Instant) -> Self {
        Self { slice_began: now, counted: (now, 0), is_steady: false }
    }

    /// Whether the driver has had its slice. If so, the next one begins.
    fn must_yield(&mut self, now: Instant) -> bool {
        let is_over = now - self.slice_began >= TIME_SLICE;
        if is_over {
            self.slice_began = now;
        }
        is_over
    }

    fn count_input(&mut self) {
        self.counted.1 = self.counted.1.saturating_add(1);
    }

    /// Whether a driver that has run out of input should pause before it looks for more.
    fn should_pause(&mut self, now: Instant) -> bool {
        let (since, inputs) = self.counted;
        if self.is_steady || inputs >= MIN_STEADY_INPUTS {
            self.is_steady =
                (now - since).checked_div(inputs).is_some_and(|it| STEADY_SPACING.contains(&it));
            self.counted = (now, 0);
        }
        self.is_steady
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a driver pauses while `inputs` come `micros` apart. If each is the answer to
    /// the last, none comes during a pause.
    fn pauses(inputs: u32, micros: u64, are_answers: bool) -> u32 {
        let (spacing, mut now) = (Duration::from_micros(micros), Instant::now());
        let (mut pacer, mut next, mut pauses) = (Pacer::new(now), now + spacing, 0);
        for _ in 0..inputs {
            now = now.max(next);
            next = if are_answers { now } else { next } + spacing;
            pacer.count_input();
            if next > now && pacer.should_pause(now) {
                (now, pauses) = (now + BATCHING_PAUSE, pauses + 1);
            }
        }
        pauses
    }

    #[test]
    fn only_a_steady_stream_is_left_to_gather() {
        assert_eq!(pauses(1064, 100, false), 101);
        assert_eq!(pauses(1000, 1000, false), 0, "sparse");
        assert_eq!(pauses(1000, 5, false), 0, "a flood");
        assert_eq!(pauses(50, 100, false), 0, "a burst");
    }

    #[test]
    fn a_peer_that_waits_for_each_answer_is_seldom_held_up() {
        assert_eq!(pauses(1000, 100, true), 1000 / (MIN_STEADY_INPUTS + 1));
    }
}
