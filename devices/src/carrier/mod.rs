//! An MMS carrier that speaks Twilio's Messages API.

mod api;
mod inbox;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Error;
use inbox::Inbox;
pub use inbox::{Media, Message};

/// How to set up a [`Carrier`].
#[derive(Clone)]
#[non_exhaustive]
pub struct CarrierConfig {
    /// Where it listens: a free port of 127.0.0.1 by default.
    pub listen: SocketAddr,
    /// The account's SID, which is also the user name.
    pub account: String,
    /// The account's password.
    pub token: String,
}

impl CarrierConfig {
    /// A carrier with one account.
    pub fn new(account: impl Into<String>, token: impl Into<String>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self { listen, account: account.into(), token: token.into() }
    }
}

/// A running carrier, which stops when it is dropped.
///
/// It accepts a message, fetches its pictures, and only then delivers it. The inbox holds the
/// latest 1,000 messages, or 64 MB of pictures, and is also at `GET /inbox`.
pub struct Carrier {
    address: SocketAddr,
    inbox: Arc<Inbox>,
    _running: DropGuard,
}

impl Carrier {
    /// Starts to listen.
    pub async fn start(config: CarrierConfig) -> Result<Self, Error> {
        let cannot_listen = || Error::cannot(format!("listen on {}", config.listen));
        let listener = TcpListener::bind(config.listen).await.map_err(cannot_listen())?;
        let address = listener.local_addr().map_err(cannot_listen())?;
        let inbox = Arc::new(Inbox::new().map_err(Error::cannot("set up an HTTP client"))?);
        let running = CancellationToken::new();
        let server = axum::serve(listener, api::routes(config, inbox.clone()));
        tokio::spawn(
            server.with_graceful_shutdown(running.clone().cancelled_owned()).into_future(),
        );
        Ok(Self { address, inbox, _running: running.drop_guard() })
    }

    /// What stands in for `https://api.twilio.com`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The messages that were delivered, oldest first.
    pub fn inbox(&self) -> Vec<Arc<Message>> {
        self.inbox.delivered()
    }

    /// Waits for the delivery that follows the one of this [`Message::number`]; 0 for the first.
    pub async fn delivery_after(&self, number: u64) -> Arc<Message> {
        self.inbox.delivery_after(number).await
    }
}
