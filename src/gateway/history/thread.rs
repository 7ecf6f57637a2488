//! Threads for work that may take minutes, and that stops when no one waits for it any more.

use tokio::sync::{Semaphore, oneshot};

use crate::gateway::{Failure, Handle, STACK_BYTES};

/// The threads that requests may have at once. Further requests wait their turn.
static TURNS: Semaphore = Semaphore::const_new(4);

/// Runs `work` on a thread of its own. It is told whether this future has been dropped.
pub async fn spawn<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, result) = oneshot::channel();
    let run = move || {
        let done = work(&|| sender.is_closed());
        _ = sender.send(done);
    };
    let thread = std::thread::Builder::new().name("history".into()).stack_size(STACK_BYTES);
    thread.spawn(run).map_err(|why| Failure::Busy(format!("cannot start a thread: {why}")))?;
    result.await.map_err(|_| Failure::Busy("the thread that read history has failed".into()))
}

impl Handle {
    /// [`spawn`] for a request. It ends when the gateway stops.
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let in_turn = async {
            let _turn = TURNS.acquire().await;
            spawn(work).await
        };
        tokio::select! {
            done = in_turn => done,
            () = self.closed() => Err(Failure::Stopped),
        }
    }
}
