//! One device that follows the plain convention.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use transom_sdk::plain::{self, Routes};
use transom_sdk::{Call, CallError, Error, Host, Service, ServiceLink, Value, async_trait};

use crate::client::Client;
use crate::failure::Failure;
use crate::message::Request;
use crate::observe::Observer;
use crate::transfer::Transfer;

/// How long a declared device has to answer a ping, and how many it may miss in a row.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const MISSES_TO_BE_ABSENT: u8 = 3;

pub struct Device {
    pub client: Client,
    pub routes: Arc<Routes>,
    /// `None` where a discovery keeps track of the device.
    pub heartbeat: Option<Duration>,
}

impl Device {
    async fn request(&self, request: plain::Request, key: Option<&str>) -> Result<Bytes, Failure> {
        let request = &Request::new(request, &self.client.target, key)?;
        Transfer { client: &self.client, peer: self.client.peer().await?, request }.run().await
    }

    async fn keep_track(&self, host: &Arc<dyn Host>, link: &dyn ServiceLink) {
        let Some(heartbeat) = self.heartbeat else { return };
        let mut is_present = true;
        loop {
            let is_answering = self.is_answering(host, heartbeat).await;
            if is_answering != is_present {
                is_present = is_answering;
                link.presence(is_present).await;
            }
            if !is_present {
                self.client.look_up_again().await;
            }
            sleep(heartbeat).await;
        }
    }

    async fn is_answering(&self, host: &Arc<dyn Host>, heartbeat: Duration) -> bool {
        for _ in 0..MISSES_TO_BE_ABSENT {
            match timeout(PING_TIMEOUT, self.ping(host)).await {
                Ok(Ok(())) => return true,
                // A closed port says so at once. Give a restart the time to open it.
                Ok(Err(_)) => sleep(heartbeat.min(PING_TIMEOUT)).await,
                Err(_) => {}
            }
        }
        false
    }
}

#[async_trait]
impl Service for Device {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let key = call.function.is_action.then_some(call.key.as_str());
        let body = self.request(self.routes.request(call)?, key).await;
        self.routes.answer(call, body.map_err(|failure| failure.at(&self.client.target))?)
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        let ping = async { self.client.peer().await?.ping().await };
        ping.await.map_err(|failure| Error::new(failure.at(&self.client.target)))
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let observe = |event| Observer { client: &self.client, event, link: &*link }.run();
        let events = join_all(self.routes.events().iter().map(observe));
        tokio::join!(events, self.keep_track(host, &*link));
    }

    fn address(&self) -> String {
        self.client.target.to_string()
    }
}
