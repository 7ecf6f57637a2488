//! Slows down the guessing of tokens.
//!
//! A late refusal alone would slow nobody, since a guesser need not wait for it. So after a wrong
//! token the next one is not even looked up for a while. A token skips that queue if it cannot be a
//! guess: it is too random, or it has already been right from the same address.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::sleep;

use super::tokens::{Fingerprint, has_issued_form};

/// The time after a wrong token before the next is looked up.
const GUESS_INTERVAL: Duration = Duration::from_millis(50);
/// How long a refusal is held back, which keeps a client that waits for it out of the queue.
const REFUSAL_DELAY: Duration = Duration::from_millis(500);
const LANES: usize = 64;
const MAX_KNOWN: usize = 4096;
/// How often the log tells of wrong tokens.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

pub struct Throttle {
    /// Addresses are hashed to these, and the lanes take turns. So one guesser holds up few others.
    lanes: [Mutex<()>; LANES],
    hasher: RandomState,
    next_guess: Mutex<Instant>,
    known: parking_lot::Mutex<HashSet<(IpAddr, [u8; 32])>>,
    /// How many tokens were wrong, and when the log may next say so.
    refusals: parking_lot::Mutex<(u64, Instant)>,
}

impl Throttle {
    pub fn new() -> Self {
        Self {
            lanes: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
            next_guess: Instant::now().into(),
            known: Default::default(),
            refusals: (0, Instant::now()).into(),
        }
    }

    /// Gives what `look_up` finds for `token`, in its turn. It calls `on_delay` before any long wait.
    pub async fn check<T>(
        &self,
        (address, token): (IpAddr, &str),
        look_up: impl FnOnce() -> Option<T>,
        on_delay: impl Fn(),
    ) -> Option<T> {
        let key = (address, Fingerprint::of(token).0);
        let is_no_guess = has_issued_form(token) || self.known.lock().contains(&key);
        let found = if is_no_guess {
            look_up()
        } else {
            on_delay();
            self.in_turn(address, look_up).await.inspect(|_| self.remember(key))
        };
        if found.is_none() {
            self.warn(address);
            on_delay();
            sleep(REFUSAL_DELAY).await;
        }
        found
    }

    async fn in_turn<T>(&self, address: IpAddr, look_up: impl FnOnce() -> Option<T>) -> Option<T> {
        let _lane = self.lanes[self.hasher.hash_one(address) as usize % LANES].lock().await;
        let mut next_guess = self.next_guess.lock().await;
        if let Some(wait) = next_guess.checked_duration_since(Instant::now()) {
            sleep(wait).await;
        }
        let found = look_up();
        if found.is_none() {
            *next_guess = Instant::now() + GUESS_INTERVAL;
        }
        found
    }

    fn remember(&self, key: (IpAddr, [u8; 32])) {
        let mut known = self.known.lock();
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(key);
    }

    fn warn(&self, address: IpAddr) {
        let ((count, next_warning), now) = (&mut *self.refusals.lock(), Instant::now());
        *count += 1;
        if now >= *next_warning {
            *next_warning = now + WARNING_PERIOD;
            tracing::warn!("a wrong token came from {address} ({count} in all)");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn after_a_wrong_token_only_those_that_are_no_guess_are_looked_up_at_once() {
        let (throttle, here, there) = (Throttle::new(), [192, 0, 2, 1], [192, 0, 2, 2]);
        // As a guesser would, this gives up on an answer that does not come at once.
        let is_looked_up = |address: [u8; 4], token: &str| {
            let was_asked = Cell::new(false);
            let look_up = || {
                was_asked.set(true);
                (token != "wrong").then_some(())
            };
            throttle.check((address.into(), token), look_up, || ()).now_or_never();
            was_asked.get()
        };
        let before = Instant::now();
        assert!(is_looked_up(here, "right") && is_looked_up(here, "wrong"));
        assert!(*throttle.next_guess.lock().await >= before + GUESS_INTERVAL);

        *throttle.next_guess.lock().await += Duration::from_secs(3600);
        assert!(!is_looked_up(here, "wrong") && !is_looked_up(there, "right"));
        assert!(is_looked_up(here, "right"));
        assert!(is_looked_up(there, &format!("transom_{}", "0".repeat(64))));

        *throttle.next_guess.lock().await = Instant::now() + GUESS_INTERVAL;
        assert_eq!(throttle.check((there.into(), "right"), || Some(7), || ()).await, Some(7));
    }
}
