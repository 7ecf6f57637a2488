//! One device that follows the plain convention.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::RequestBuilder;
use tokio::time::{sleep, timeout};
use transom_sdk::plain::{Check, Routes};
use transom_sdk::{Call, CallError, Error, Host, Interface, OptionError, Options, Service};
use transom_sdk::{ServiceLink, Text, Value};

use crate::endpoint::Endpoint;
use crate::events::{Listener, Mode};

const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A missed ping is repeated at least this soon.
const PING_AGAIN: Duration = Duration::from_secs(1);
const MISSES_TO_BE_ABSENT: u8 = 3;

/// The convention's routes, with the options that only HTTP has.
pub struct Mapping {
    routes: Routes,
    /// By the name of the function.
    checks: Vec<(Text, Check)>,
    /// In the order of the routes' events.
    modes: Vec<Mode>,
}

impl Mapping {
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        let (routes, common) = (Routes::new(interface, options)?, Check::new(options)?);
        let names = interface.functions.iter().map(|function| &function.name);
        let checks = names.map(|name| Ok((name.clone(), common.of_member(name, options)?)));
        let checks = checks.collect::<Result<_, OptionError>>()?;
        let modes = routes.events().iter().map(|event| Mode::new(&event.name, options));
        Ok(Self { modes: modes.collect::<Result<_, _>>()?, routes, checks })
    }

    fn check(&self, function: &str) -> Option<&Check> {
        let found = self.checks.iter().find(|(name, _)| name.eq_ignore_ascii_case(function));
        found.map(|(_, check)| check)
    }
}

pub struct Device {
    pub endpoint: Endpoint,
    /// `None` where a discovery keeps track of the device.
    pub heartbeat: Option<Duration>,
    pub mapping: Arc<Mapping>,
}

impl Device {
    async fn keep_track(&self, host: &Arc<dyn Host>, link: &dyn ServiceLink) {
        let Some(heartbeat) = self.heartbeat else { return };
        let mut misses = 0_u8;
        loop {
            let was_present = misses < MISSES_TO_BE_ABSENT;
            let is_answered = matches!(timeout(PING_TIMEOUT, self.ping(host)).await, Ok(Ok(())));
            misses = if is_answered { 0 } else { misses.saturating_add(1) };
            let is_present = misses < MISSES_TO_BE_ABSENT;
            if is_present != was_present {
                link.presence(is_present).await;
            }
            let is_in_doubt = is_present && !is_answered;
            sleep(if is_in_doubt { heartbeat.min(PING_AGAIN) } else { heartbeat }).await;
        }
    }
}

#[transom_sdk::async_trait]
impl Service for Device {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let add_key = |request: RequestBuilder| match call.function.is_action {
            true => request.header("Idempotency-Key", call.key.as_str()),
            false => request,
        };
        let routes = &self.mapping.routes;
        let response = self.endpoint.send(&routes.request(call)?, add_key).await?;
        let body = match self.mapping.check(&call.function.name) {
            Some(check) => self.endpoint.client.checked_body(response, check).await?,
            None => self.endpoint.client.body(response).await?,
        };
        routes.answer(call, body)
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.endpoint.client.ping(&self.endpoint.base.clone()?).await.map_err(Error::new)
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let Mapping { routes, modes, .. } = &*self.mapping;
        let events = routes.events().iter().zip(modes);
        let events =
            events.map(|(event, mode)| Listener::new(&self.endpoint, event, &*link).run(mode));
        tokio::join!(join_all(events), self.keep_track(host, &*link));
    }

    fn address(&self) -> String {
        match (&self.endpoint.base, self.heartbeat) {
            (Err(_), _) => "(no URL)".into(),
            // A path that is announced is no secret, unlike one in the rules.
            (Ok(base), None) => base.as_str().trim_end_matches('/').into(),
            (Ok(base), Some(_)) => self.endpoint.client.label(base),
        }
    }
}
