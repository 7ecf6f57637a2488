//! One device that follows the plain convention.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use transom_sdk::{Call, CallError, Candidate, Error, Host, Service, ServiceLink, Text, Value};
use transom_sdk::{async_trait, plain};

use crate::client::Client;
use crate::failure::Failure;
use crate::observe::Observer;
use crate::resources::Resources;
use crate::transfer::Transfer;

/// How long a declared device has to answer a ping, and how many it may miss in a row.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const MISSES_TO_BE_ABSENT: u8 = 3;

pub struct Device {
    pub client: Client,
    pub resources: Resources,
    /// `None` where a discovery keeps track of the device.
    pub heartbeat: Option<Duration>,
}

impl Device {
    async fn request(&self, call: &Call, request: plain::Request) -> Result<Bytes, Failure> {
        let key = call.function.is_action.then_some(call.key.as_str());
        let request =
            &self.resources.request(&self.client, &call.function.name, request, key).await?;
        Transfer { client: &self.client, peer: self.client.peer().await?, request }.run().await
    }

    fn error(&self, failure: Failure) -> Error {
        Error::new(failure.at(&self.client.target))
    }

    async fn keep_track(&self, host: &Arc<dyn Host>, link: &dyn ServiceLink) {
        let Some(heartbeat) = self.heartbeat else { return };
        let (mut is_present, mut reported) = (true, None);
        loop {
            let is_answering = self.is_answering(host, heartbeat).await;
            if is_answering != is_present {
                is_present = is_answering;
                link.presence(is_present).await;
            }
            let rejection = self.client.rejection();
            if let Some(why) = rejection.as_ref().filter(|_| rejection != reported) {
                link.report(Error::new(why)).await;
            }
            reported = rejection;
            // Under DTLS each handshake that fails leads to a new look-up.
            if !is_present && !self.client.target.is_secure {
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
        let routes = &self.resources.mapping.routes;
        let body = self.request(call, routes.request(call)?).await.map_err(|failure| {
            self.resources.forget();
            failure.at(&self.client.target)
        });
        routes.answer(call, body?)
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        let ping = async { self.client.peer().await?.ping().await };
        ping.await.map_err(|failure| self.error(failure))
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let Self { client, resources, .. } = self;
        let observe = |event| Observer::new(client, resources, event, &*link).run();
        let events = join_all(resources.mapping.routes.events().iter().map(observe));
        tokio::join!(events, self.keep_track(host, &*link));
    }

    fn address(&self) -> String {
        self.client.target.to_string()
    }
}

/// A device that is found once it has taken our key, and lists the resources that are asked for.
pub struct Announced(pub Arc<Device>);

#[async_trait]
impl Candidate for Announced {
    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        // A device that refuses our key is there all the same, and its examination says so.
        let answer = self.0.ping(host).await;
        answer.or_else(|why| self.0.client.rejection().map(drop).ok_or(why))
    }

    async fn examine(
        &self,
        _: &Arc<dyn Host>,
        _: &mut Vec<(Text, Value)>,
    ) -> Result<Option<Arc<dyn Service>>, Error> {
        let Device { client, resources, .. } = &*self.0;
        if client.target.is_secure {
            client.peer().await.map_err(|failure| self.0.error(failure))?;
        }
        match resources.are_listed(client).await {
            Ok(are_listed) => Ok(are_listed.then(|| self.0.clone() as _)),
            Err(failure) if failure.is_refusal() => Ok(None),
            Err(failure) => Err(self.0.error(failure)),
        }
    }
}
