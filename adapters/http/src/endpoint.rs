//! Where a device's requests go.

use std::sync::Arc;

use reqwest::{RequestBuilder, Response, StatusCode};
use transom_sdk::plain::Request;
use transom_sdk::{CallError, Error};
use transom_web::{Holdoff, is_busy};
use url::Url;

use crate::client::{Client, retry_after};

pub struct Endpoint {
    /// An error for an announced address that no URL can spell, such as a link-local IPv6 one.
    pub base: Result<Url, Error>,
    pub client: Arc<Client>,
    pub holdoff: Holdoff,
}

impl Endpoint {
    /// Sends a request, and gives the answer if that is a success.
    pub async fn send(
        &self,
        Request { method, target, body, .. }: &Request,
        add_headers: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, CallError> {
        let url = join(self.base.clone().map_err(CallError::Unreachable)?, target);
        self.holdoff.check(&self.client.label(&url))?;
        let response = self.client.send(*method, &url, body.as_ref(), add_headers).await?;
        self.holdoff.note(response.status(), retry_after(&response));
        match response.status() {
            status if status.is_success() => Ok(response),
            status if is_busy(status) => {
                Err(CallError::Unreachable(self.client.complaint(response).await))
            }
            status if means_not_done(status) => {
                Err(CallError::Refused(self.client.complaint(response).await))
            }
            _ => Err(CallError::Unclear(self.client.complaint(response).await)),
        }
    }
}

/// The other redirections are also how a server says "done, now look here".
fn means_not_done(status: StatusCode) -> bool {
    status.is_client_error() || matches!(status.as_u16(), 307 | 308 | 501)
}

/// `target` below `base`, with the queries of both.
fn join(mut base: Url, target: &str) -> Url {
    let (path, query) = target.split_once('?').map_or((target, None), |(p, q)| (p, Some(q)));
    base.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    let query = base.query().into_iter().chain(query).collect::<Vec<_>>().join("&");
    base.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    base
}
