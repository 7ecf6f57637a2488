//! Posting to a provider once, and knowing whether the request left.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Proxy, RequestBuilder, Response, Url};
use transom_sdk::{CallError, Error};
use transom_web::{Holdoff, explain, retry_after_seconds};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 64 << 10;

pub struct Provider {
    pub url: Url,
    /// What messages call it.
    pub label: String,
    proxy: Option<Url>,
    client: OnceLock<Result<Client, Error>>,
    holdoff: Holdoff,
}

impl Provider {
    /// `alias` stands for a URL that is a secret.
    pub fn new(url: Url, alias: Option<&str>, proxy: Option<Url>) -> Self {
        let label = alias.map_or_else(|| url.origin().ascii_serialization(), str::to_owned);
        Self { url, label, proxy, client: OnceLock::new(), holdoff: Holdoff::default() }
    }

    pub fn client(&self) -> Result<&Client, Error> {
        self.client
            .get_or_init(|| {
                self.build().map_err(|why| explain("cannot set up a client for", &self.label, &why))
            })
            .as_ref()
            .map_err(Error::clone)
    }

    fn build(&self) -> reqwest::Result<Client> {
        let mut builder = transom_web::client(CONNECT_TIMEOUT)
            // On a kept connection that the peer has closed, a message's fate would be unknown.
            .pool_max_idle_per_host(0);
        if self.url.scheme() == "http" {
            // It is close by, and needs neither the system's proxy nor a CA bundle.
            builder = builder.no_proxy().tls_certs_only([]);
        }
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(Proxy::all(proxy.clone())?);
        }
        builder.build()
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, CallError> {
        self.holdoff.check(&self.label)?;
        let response = transom_web::send(request, &self.label).await?;
        self.holdoff.note(response.status(), retry_after_seconds(&response));
        Ok(response)
    }

    pub async fn ping(&self) -> Result<(), Error> {
        self.send(self.client()?.head(self.url.clone())).await.map(drop).map_err(Error::new)
    }
}

/// As much of the answer as came, within reason.
pub async fn read(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() <= LARGEST_ANSWER
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    body
}
