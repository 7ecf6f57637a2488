//! Threads for work that would hold up the engine. They give way to it on a busy machine.

use std::{io, thread};

use tokio::sync::{Semaphore, oneshot};

use super::{Failure, STACK_BYTES};

/// The threads that requests may have at once. Further requests wait their turn.
static TURNS: Semaphore = Semaphore::const_new(4);

/// How far they give way.
const NICENESS: i32 = 10;

/// Runs `work` on a thread of its own, which nothing waits for.
pub fn detach(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = move || {
        // Only on Linux is a priority that of the one thread.
        if cfg!(target_os = "linux") {
            _ = rustix::process::nice(NICENESS);
        }
        work();
        // The allocator would keep what the work has freed until it next needs as much.
        #[cfg(feature = "mimalloc")]
        mimalloc::collect(true);
    };
    thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES).spawn(run).map(drop)
}

/// Runs `work` on a thread of its own. It is told whether this future has been dropped.
pub async fn spawn<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, result) = oneshot::channel();
    let run = move || {
        let done = work(&|| sender.is_closed());
        _ = sender.send(done);
    };
    detach(run).map_err(|why| Failure::Busy(format!("cannot start a thread: {why}")))?;
    result.await.map_err(|_| Failure::Busy("the thread that did the work has failed".into()))
}

/// [`spawn`] for a request, which waits its turn.
pub async fn spawn_in_turn<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
) -> Result<T, Failure> {
    let _turn = TURNS.acquire().await;
    spawn(work).await
}
