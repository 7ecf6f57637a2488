//! An MMS carrier that speaks Twilio's Messages API, takes M-Send.req, and takes mail.

mod api;
mod inbox;
mod mmsc;
mod smtp;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::port::Port;
use crate::{Error, Faults};
use inbox::Inbox;
pub use inbox::{Media, Message};

/// How to set up a [`Carrier`].
#[derive(Clone)]
#[non_exhaustive]
pub struct CarrierConfig {
    /// Where it listens: a free port of 127.0.0.1 by default.
    pub listen: SocketAddr,
    /// Where it takes mail: another free port by default.
    pub smtp_listen: SocketAddr,
    /// The account's SID, which is also the user name.
    pub account: String,
    /// The account's password.
    ///
    /// It is also the secret of any API key, whose user name starts with `SK`.
    pub token: String,
    /// None by default.
    pub quirks: Vec<CarrierQuirk>,
}

/// A way in which real carriers and their links are reported to behave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CarrierQuirk {
    /// Twilio's API accepts each message, and the carrier then filters it out.
    Filtering,
    /// Twilio's API accepts a message with a picture, and then cannot fetch that.
    NoFetch,
    /// Twilio's API refuses a message with a picture, as for a country with no MMS.
    NoMms,
    /// The MMSC and the mail relay are behind a link of 180 kbit/s.
    SlowUplink,
    /// The mail relay turns away a client that does not greet it with a host's full name.
    NamedGreeting,
}

impl CarrierQuirk {
    /// Each by its name on the command line.
    pub const ALL: &[(&str, Self)] = &[
        ("filtering", Self::Filtering),
        ("no-fetch", Self::NoFetch),
        ("no-mms", Self::NoMms),
        ("slow-uplink", Self::SlowUplink),
        ("named-greeting", Self::NamedGreeting),
    ];
}

impl CarrierConfig {
    /// A carrier with one account.
    pub fn new(account: impl Into<String>, token: impl Into<String>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let (account, token) = (account.into(), token.into());
        Self { listen, smtp_listen: listen, account, token, quirks: Vec::new() }
    }
}

/// A running carrier, which stops when it is dropped.
///
/// It accepts a message, fetches its pictures, and only then delivers it. The inbox holds the
/// latest 1,000 messages, or 64 MB of pictures, and is also at `GET /inbox`.
pub struct Carrier {
    address: SocketAddr,
    inbox: Arc<Inbox>,
    smtp_address: SocketAddr,
    faults: Faults,
    _running: JoinSet<()>,
}

impl Carrier {
    /// Starts to listen.
    pub async fn start(config: CarrierConfig) -> Result<Self, Error> {
        let (mut web, mail) =
            (Port::bind(config.listen).await?, Port::bind(config.smtp_listen).await?);
        let (address, smtp_address, faults) = (web.address, mail.address, Faults::default());
        let inbox = Inbox::new(config.quirks.clone());
        let inbox = Arc::new(inbox.map_err(Error::cannot("set up an HTTP client"))?);
        let (routes, power) = (api::routes(config, inbox.clone(), faults.clone()), faults.clone());
        let mut running = JoinSet::new();
        running.spawn(async move {
            loop {
                power
                    .while_powered(async { axum::serve(web.open().await, routes.clone()).await })
                    .await;
            }
        });
        let (mailbox, manners) = (inbox.clone(), faults.clone());
        let converse = move |socket| smtp::converse(socket, mailbox.clone(), manners.clone());
        running.spawn(mail.serve(faults.clone(), converse));
        Ok(Self { address, smtp_address, inbox, faults, _running: running })
    }

    /// Its faults.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Where it takes mail.
    pub fn smtp_address(&self) -> SocketAddr {
        self.smtp_address
    }

    /// What stands in for `https://api.twilio.com`. Its MMSC is at `/mmsc`.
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
