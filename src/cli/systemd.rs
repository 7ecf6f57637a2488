//! What `transom run` tells systemd, as sd_notify(3) describes it. Elsewhere this does nothing.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio_util::task::AbortOnDropHandle;

use crate::gateway::Handle;

/// How often the engine is checked within the watchdog's timeout.
const CHECKS_PER_TIMEOUT: u32 = 8;

/// The start is over. That does not wait for sources, since a broker that is away must not fail it.
/// If a watchdog is asked for, it is fed until the result is dropped.
pub fn started(gateway: &Handle) -> Option<AbortOnDropHandle<()>> {
    notify(&[NotifyState::Ready]);
    let period = sd_notify::watchdog_enabled()? / CHECKS_PER_TIMEOUT;
    Some(AbortOnDropHandle::new(tokio::spawn(feed_watchdog(gateway.clone(), period))))
}

/// Runs a reload. One that fails shows in `systemctl status` until another succeeds.
pub async fn reloading<T, E>(reload: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
    let outcome = reload.await;
    let status = if outcome.is_ok() { "" } else { "the last reload failed; the old rules go on" };
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
    outcome
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// An engine that is far behind still progresses, and a restart would only set it further back.
async fn feed_watchdog(gateway: Handle, period: Duration) {
    loop {
        if gateway.take_progress() {
            notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(period).await;
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(why) = sd_notify::notify(states) {
        tracing::warn!("cannot reach systemd through NOTIFY_SOCKET: {why}");
    }
}
