//! How long to wait before a request, as learnt from the requests that went unanswered.

use std::time::Duration;

use tokio_modbus::Request;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Before a request to a unit that is silent, lest it only seem so because it follows another.
const PAUSE_WHILE_SILENT: Duration = Duration::from_millis(250);
/// After this many answers the pause is halved, so that noise does not slow a line for good.
const ANSWERS_TO_RELAX: u32 = 500;
/// The wait on a new connection, by how many in a row before it had no answer.
pub const CONNECT_DELAYS: [Duration; 3] =
    [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(5)];

/// The quiet that one unit needs on its line before it hears a request.
///
/// A request that follows an answer closely and is missed, but is heard after a long pause, shows
/// that the unit needs more.
pub struct Pacing {
    pause: Duration,
    /// The shortest quiet after which the unit is known or assumed to hear.
    proven: Duration,
    /// The request that may have come too soon.
    suspect: Option<Request<'static>>,
    answers: u32,
    silences: u32,
}

impl Default for Pacing {
    fn default() -> Self {
        let pause = Duration::ZERO;
        Self { pause, proven: SHORTEST_PAUSE, suspect: None, answers: 0, silences: 0 }
    }
}

impl Pacing {
    /// A write takes no chances, since one that is missed cannot be repeated.
    pub fn pause_before(&self, request: &Request<'static>, is_write: bool) -> Duration {
        if self.suspect.as_ref() == Some(request) {
            LONGEST_PAUSE
        } else if self.silences > 0 {
            self.pause.max(PAUSE_WHILE_SILENT)
        } else if is_write {
            self.pause.max(self.proven)
        } else {
            self.pause
        }
    }

    /// `quiet` is how long the line had been so when the request left.
    pub fn answered(&mut self, request: &Request<'static>, quiet: Duration) {
        (self.answers, self.silences) = (self.answers + 1, 0);
        self.proven = self.proven.min(quiet);
        if self.suspect.take_if(|suspect| suspect == request).is_some() {
            self.pause = (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            (self.proven, self.answers) = (self.pause, 0);
        } else if self.answers >= ANSWERS_TO_RELAX {
            (self.pause, self.answers) = (self.pause / 2, 0);
        }
    }

    pub fn unanswered(&mut self, request: &Request<'static>, quiet: Duration) {
        self.silences = self.silences.saturating_add(1);
        let was_hasty = self.silences == 1 && quiet < LONGEST_PAUSE;
        self.suspect = was_hasty.then(|| request.clone());
    }
}

/// The wait that a server needs between taking a connection and hearing a request on it.
#[derive(Default)]
pub struct WarmUp {
    /// Connections since the last answer.
    connections: usize,
    /// Whether a connection was ever answered with no wait.
    is_needless: bool,
    /// How many connections it took to get the last answer on a new one.
    needed: usize,
}

impl WarmUp {
    /// How long to wait on the connection that has just been made.
    pub fn connected(&mut self) -> Duration {
        let failures = if self.is_needless { 0 } else { self.connections };
        self.connections = self.connections.saturating_add(1);
        CONNECT_DELAYS[failures.min(CONNECT_DELAYS.len() - 1)]
    }

    /// The same before a write, which cannot be repeated. It skips the waits that have been too
    /// short, and waits if nothing is known.
    pub fn connected_to_write(&mut self) -> Duration {
        if !self.is_needless {
            self.connections = self.connections.max(self.needed.saturating_sub(1)).max(1);
        }
        self.connected()
    }

    pub fn answered(&mut self) {
        if self.connections > 0 {
            self.needed = std::mem::take(&mut self.connections).min(CONNECT_DELAYS.len());
            self.is_needless |= self.needed == 1;
        }
    }

    /// Whether the connection that went unanswered had a shorter wait than the last that did not.
    pub fn was_hasty(&self) -> bool {
        !self.is_needless && (1..self.needed).contains(&self.connections)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: Request = Request::ReadInputRegisters(0, 1);
    const WRITE: Request = Request::WriteSingleCoil(0, true);

    /// Whether a unit that is deaf for so long hears a request that comes as soon as it may.
    fn ask(pacing: &mut Pacing, request: &Request<'static>, deaf_millis: u128) -> bool {
        let quiet = pacing.pause_before(request, *request == WRITE);
        let is_heard = quiet.as_millis() >= deaf_millis;
        if is_heard {
            pacing.answered(request, quiet)
        } else {
            pacing.unanswered(request, quiet)
        }
        is_heard
    }

    #[test]
    fn a_slow_unit_misses_few_reads_and_no_write() {
        for deaf_millis in [0, 60, 300, 850] {
            let (mut pacing, mut missed) = (Pacing::default(), 0);
            for round in 0..2000 {
                if !ask(&mut pacing, &READ, deaf_millis) {
                    missed += 1;
                    assert!(ask(&mut pacing, &READ, deaf_millis));
                }
                let is_learnt = round >= 5 || deaf_millis <= 100;
                assert!(!is_learnt || ask(&mut pacing, &WRITE, deaf_millis), "{deaf_millis} ms");
            }
            assert!(missed <= 15, "{missed} missed at {deaf_millis} ms");
        }
    }

    #[test]
    fn an_outage_teaches_nothing_and_a_lost_frame_is_forgotten() {
        let mut pacing = Pacing::default();
        (0..5).for_each(|_| assert!(!ask(&mut pacing, &READ, u128::MAX)));
        assert!(ask(&mut pacing, &READ, 0));
        assert_eq!(pacing.pause_before(&READ, false), Duration::ZERO);

        assert!(!ask(&mut pacing, &READ, u128::MAX));
        (0..5000).for_each(|_| assert!(ask(&mut pacing, &READ, 0)));
        assert!(pacing.pause_before(&WRITE, true) < Duration::from_millis(1));
    }

    #[test]
    fn only_a_server_that_never_answered_at_once_is_waited_for() {
        let mut server = WarmUp::default();
        assert_eq!([(); 4].map(|()| server.connected().as_secs()), [0, 2, 5, 5]);
        server.answered();
        assert_eq!(server.connected().as_secs(), 0);
        server.answered();
        assert_eq!([(); 3].map(|()| server.connected().as_secs()), [0; 3]);
    }

    #[test]
    fn silence_is_in_doubt_until_the_wait_is_as_long_as_one_that_worked() {
        let miss = |server: &mut WarmUp| {
            server.connected();
            server.was_hasty()
        };
        let mut server = WarmUp::default();
        assert_eq!([(); 4].map(|()| miss(&mut server)), [false; 4]);
        server.answered();
        server.answered();
        assert!(!server.was_hasty());
        assert_eq!([(); 4].map(|()| miss(&mut server)), [true, true, false, false]);
    }
}
