//! The engine's thread.
//!
//! Waking another thread costs more than all else that is done for a message. So this one has a
//! runtime of its own, on which the driver takes turns with the sources and sinks that are light.

use std::io;

use tokio::runtime::Builder;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::STACK_BYTES;

/// The thread outlasts `driver`, since connections may have their last bytes to write. It ends,
/// with all its tasks, when the result is dropped.
pub fn start(driver: impl Future<Output = ()> + Send + 'static) -> io::Result<DropGuard> {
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
