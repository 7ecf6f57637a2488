//! Keeps a wrong clock from ageing retained rows.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::Timestamp;

use crate::engine::saved::ClockJump;

/// A shorter jump is believed at once.
const MIN_DOUBTED: Duration = Duration::from_secs(60);
/// How long the gateway runs before it believes a longer one.
const DOUBTED_FOR: Duration = Duration::from_secs(30 * 86_400);

/// The jumps forward that may be wrong, oldest first. It is cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct ClockJumps(pub Arc<[ClockJump]>);

impl ClockJumps {
    /// The engine's time has gone from `from` to `to` at once. A step back ends the doubt of the
    /// jumps that it undoes.
    pub fn note(&mut self, from: Timestamp, to: Timestamp) {
        let (mut jumps, length) = (self.0.to_vec(), to.since(from));
        jumps.retain(|it| it.to <= to && from < it.doubted_until);
        jumps.iter_mut().for_each(|it| it.doubted_until = it.doubted_until.saturating_add(length));
        let jump = ClockJump { to, length, doubted_until: to.saturating_add(DOUBTED_FOR) };
        jumps.extend((length >= MIN_DOUBTED).then_some(jump));
        self.0 = jumps.into();
    }

    /// `now` less the jumps since `then` that may be wrong. Rows are deleted by this time.
    pub fn sure_time(&self, then: Timestamp, now: Timestamp) -> Timestamp {
        let doubted = self.0.iter().filter(|jump| then < jump.to && now < jump.doubted_until);
        doubted.map(|jump| jump.length).fold(now, Timestamp::saturating_sub)
    }
}
