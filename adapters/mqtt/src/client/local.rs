//! The way to a broker in this process, which needs no socket.

use tokio::io::DuplexStream;
use tokio::sync::watch;
use transom_sdk::Error;

use super::listener::Listeners;

pub trait LocalBroker: Send + Sync {
    /// Starts it, if it has not started.
    fn url(&self) -> Result<String, Error>;

    /// It calls these itself, and acknowledges a message to its publisher once they have stored it.
    fn listeners(&self) -> watch::Sender<Listeners>;

    /// A connection for all but sources.
    fn connect(&self) -> DuplexStream;
}
