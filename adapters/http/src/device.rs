//! One device that follows the plain convention.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::header::ACCEPT;
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::time::{sleep, timeout};
use transom_sdk::plain::{EventRoute, Request, Routes};
use transom_sdk::{Backoff, Call, CallError, Error, Host, Service, ServiceLink, Text, Value};
use url::Url;

use crate::client::Client;
use crate::sse;

const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A missed ping is repeated at least this soon.
const PING_AGAIN: Duration = Duration::from_secs(1);
/// Keeps a device that answers each poll at once from being asked in a tight loop.
const SHORTEST_POLL: Duration = Duration::from_millis(20);
const MISSES_TO_BE_ABSENT: u8 = 3;

pub struct Device {
    /// An error for an announced address that no URL can spell, such as a link-local IPv6 one.
    pub base: Result<Url, Error>,
    /// `None` where a discovery keeps track of the device.
    pub heartbeat: Option<Duration>,
    pub client: Arc<Client>,
    pub routes: Arc<Routes>,
    /// The events that come by long polling, and not as server-sent events.
    pub polled: Arc<[Text]>,
}

impl Device {
    async fn send(
        &self,
        request: Request,
        add_headers: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, CallError> {
        let url = join(self.base.clone().map_err(CallError::Unreachable)?, &request.target);
        let request = add_headers(self.client.request(request.method, &url, request.body)?);
        let response = self.client.send(request, &url).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if means_not_done(status) => {
                Err(CallError::Refused(self.client.complaint(response).await))
            }
            _ => Err(CallError::Unclear(self.client.complaint(response).await)),
        }
    }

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

    async fn keep_listening(&self, event: &EventRoute, link: &dyn ServiceLink) {
        let mut backoff = Backoff::default();
        let mut parser = sse::Parser::default();
        let mut reported = None;
        loop {
            let problem = match self.subscribe(event, &parser).await {
                Ok(stream) => {
                    reported = None;
                    self.listen(stream, event, &mut parser, link).await.err()
                }
                Err(why) => Some(why),
            };
            if let Some(why) = problem.as_ref().filter(|_| problem != reported) {
                link.report(Error::new(format!("event `{}`: {why}", event.name))).await;
            }
            reported = problem;
            parser.restart();
            backoff.wait().await;
        }
    }

    /// Asks again after each answer. What is raised between an answer and the next poll is missed.
    async fn keep_polling(&self, event: &EventRoute, link: &dyn ServiceLink) {
        let mut backoff = Backoff::default();
        let mut reported = None;
        loop {
            let pause = sleep(SHORTEST_POLL);
            let problem = self.poll(event, link).await.err();
            if let Some(why) = problem.as_ref().filter(|_| problem != reported) {
                link.report(Error::new(format!("event `{}`: {why}", event.name))).await;
            }
            reported = problem;
            match reported {
                Some(_) => backoff.wait().await,
                None => pause.await,
            }
        }
    }

    async fn poll(&self, event: &EventRoute, link: &dyn ServiceLink) -> Result<(), CallError> {
        let response = self.send(event.request.clone(), |request| request).await?;
        if response.status() != StatusCode::NO_CONTENT {
            event.deliver(self.client.body(response).await?, link).await;
        }
        Ok(())
    }

    async fn subscribe(&self, event: &EventRoute, parser: &sse::Parser) -> Result<Response, Error> {
        let add_headers = |request: RequestBuilder| match parser.last_id() {
            Some(id) => request.header(ACCEPT, sse::MEDIA_TYPE).header("Last-Event-ID", id),
            None => request.header(ACCEPT, sse::MEDIA_TYPE),
        };
        let response = self.send(event.request.clone(), add_headers).await.map_err(Error::new)?;
        if !sse::is_stream(response.headers()) {
            return Err(Error::new(format!("the answer is not {}", sse::MEDIA_TYPE)));
        }
        Ok(response)
    }

    async fn listen(
        &self,
        mut stream: Response,
        event: &EventRoute,
        parser: &mut sse::Parser,
        link: &dyn ServiceLink,
    ) -> Result<(), Error> {
        while let Some(chunk) = self.client.chunk(&mut stream).await? {
            for data in parser.feed(&chunk) {
                event.deliver(data?, link).await;
            }
        }
        Ok(())
    }
}

#[transom_sdk::async_trait]
impl Service for Device {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let add_key = |request: RequestBuilder| match call.function.is_action {
            true => request.header("Idempotency-Key", call.key.as_str()),
            false => request,
        };
        let response = self.send(self.routes.request(call)?, add_key).await?;
        self.routes.answer(call, self.client.body(response).await?)
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.client.ping(&self.base.clone()?).await.map_err(Error::new)
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let events = self.routes.events().iter().map(|event| async {
            match self.polled.contains(&event.name) {
                true => self.keep_polling(event, &*link).await,
                false => self.keep_listening(event, &*link).await,
            }
        });
        tokio::join!(join_all(events), self.keep_track(host, &*link));
    }

    fn address(&self) -> String {
        self.base.as_ref().map_or_else(|_| "(no URL)".into(), |base| self.client.label(base))
    }
}

/// The other redirections are also how a server says "done, now look here".
fn means_not_done(status: StatusCode) -> bool {
    status.is_client_error() || matches!(status.as_u16(), 307 | 308 | 501 | 503)
}

/// `target` below `base`, with the queries of both.
fn join(mut base: Url, target: &str) -> Url {
    let (path, query) = target.split_once('?').map_or((target, None), |(p, q)| (p, Some(q)));
    base.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    let query = base.query().into_iter().chain(query).collect::<Vec<_>>().join("&");
    base.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    base
}
