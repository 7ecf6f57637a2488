//! `/v1/hooks/…`, where other systems call the gateway's webhooks.
//!
//! The rules decide which paths there are and what they take, so OpenAPI does not list them.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use transom_sdk::{Declined, Message};

use super::access::{Guard, bearer};
use super::clients::Client;
use super::problem::Problem;
use super::rows::Inserted;
use super::upload::Upload;
use super::{Routes, Shared};
use crate::adapters::webhook::{self, Listener, PREFIX};
use crate::gateway::Handle;

pub fn routes(guard: Guard) -> Routes {
    let methods = get(receive).post(receive).put(receive).layer(Extension(guard));
    Routes::new().route(&format!("{PREFIX}{{*path}}"), methods)
}

async fn receive(
    State(shared): State<Shared>,
    Extension(guard): Extension<Guard>,
    Extension(client): Extension<Arc<Client>>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let call = Call { gateway: &shared.gateway, guard, client, head };
    let answer = async {
        let listeners = call.admit().await?;
        // Some senders try a URL this way before they use it.
        if call.head.method == Method::HEAD {
            return Ok(0);
        }
        match Upload::from_request(Request::new(body), &shared).await {
            Ok(upload) => call.deliver(listeners, &upload.bytes).await,
            Err(problem) => Err(call.refuse(&listeners, problem, true).await),
        }
    };
    let mut response = answer.await.map(|rows| Json(Inserted::rows(rows))).into_response();
    // Many devices send their password only once they are asked for Basic.
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="webhook""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    ([(header::CACHE_CONTROL, "no-store")], response).into_response()
}

/// One request.
struct Call<'a> {
    gateway: &'a Handle,
    guard: Guard,
    client: Arc<Client>,
    head: Parts,
}

impl Call<'_> {
    fn path(&self) -> &str {
        self.head.uri.path().strip_prefix(PREFIX).unwrap_or_default()
    }

    fn query(&self) -> &str {
        self.head.uri.query().unwrap_or_default()
    }

    /// The webhooks at its path that let it in. There is at least one.
    async fn admit(&self) -> Result<Vec<Arc<Listener>>, Problem> {
        let listeners = self.gateway.webhooks_at(self.path()).await?;
        if listeners.is_empty() {
            self.gateway.report_stray_request(self.client.address, self.path()).await;
            return Err(Problem::new(StatusCode::NOT_FOUND, "there is no webhook at this path"));
        }
        let (headers, mut shown) = (&self.head.headers, webhook::secrets_in(self.query()));
        shown.extend(bearer(headers).map(str::to_owned).or_else(|| basic_password(headers)));
        let admits = |listener: &&Arc<Listener>| {
            let by_token = || self.guard.may_write(listener.name(), &shown, headers);
            listener.admits(&shown).unwrap_or_else(by_token)
        };
        let look_up = || {
            let admitting: Vec<_> = listeners.iter().filter(admits).cloned().collect();
            (!admitting.is_empty()).then_some(admitting)
        };
        let admitting = match &shown[..] {
            [] => look_up(),
            [one] => self.guard.throttled(&self.client, one, look_up).await,
            // Together they must not pass for a token that is too random to be a guess.
            several => self.guard.throttled(&self.client, &format!("{several:?}"), look_up).await,
        };
        if let Some(admitting) = admitting {
            self.client.mark_busy();
            return Ok(admitting);
        }
        let why = match (listeners[0].admits(&[]), shown.is_empty()) {
            (Some(_), true) => {
                "it has no secret; send that as ?secret=, a bearer token or a Basic password"
            }
            (Some(_), false) => "its secret is wrong",
            (None, _) => "a webhook with no `secret` takes only what may post rows through the API",
        };
        Err(self.refuse(&listeners, Problem::new(StatusCode::UNAUTHORIZED, why), false).await)
    }

    /// Says how many rows there were, once they are on disk.
    async fn deliver(
        &self,
        mut listeners: Vec<Arc<Listener>>,
        body: &[u8],
    ) -> Result<usize, Problem> {
        let media_type =
            self.head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let is_form = !super::essence(media_type.unwrap_or_default()).contains("json");
        let request = webhook::Request { path: self.path(), query: self.query(), is_form, body };
        loop {
            let (mut rows, mut refusal) = (None, None);
            for listener in &listeners {
                match self.submit(listener, &request).await {
                    Ok(count) => rows = rows.max(Some(count)),
                    Err(Declined::Refused(why)) => refusal = Some(why),
                    Err(_) => {}
                }
            }
            // A request that one stream took and another refused must not be sent again.
            if let Some(rows) = rows {
                let stored = listeners[0].inlet.stored().await;
                stored.map_err(|why| Problem::new(StatusCode::INSUFFICIENT_STORAGE, why))?;
                return Ok(rows);
            } else if let Some(why) = refusal {
                return Err(Problem::bad_request(why));
            }
            // An edit may have given the path to another stream while the rows were on their way.
            listeners = self.admit().await?;
        }
    }

    /// Says how many rows entered the stream or table of this webhook.
    async fn submit(
        &self,
        listener: &Listener,
        request: &webhook::Request<'_>,
    ) -> Result<usize, Declined> {
        let Message { readings, mut problems, .. } =
            tokio::task::block_in_place(|| listener.read(request));
        let rows = readings.len();
        let outcome = match rows {
            0 => problems.pop().map_or(Ok(()), |why| Err(Declined::Refused(why))),
            _ => listener.inlet.submit(readings).await,
        };
        match &outcome {
            Ok(()) => {}
            Err(Declined::Refused(why)) => problems.push(why.clone()),
            Err(_) => problems.clear(),
        }
        for why in problems {
            let (name, from) = (listener.name().clone(), self.client.address);
            self.gateway.report_request(name, from, &why.to_string(), true).await;
        }
        outcome.map(|()| rows)
    }

    async fn refuse(
        &self,
        listeners: &[Arc<Listener>],
        problem: Problem,
        is_admitted: bool,
    ) -> Problem {
        if let Some(name) = listeners.first().map(|listener| listener.name().clone()) {
            let (from, why) = (self.client.address, &problem.details.detail);
            self.gateway.report_request(name, from, why, is_admitted).await;
        }
        problem
    }
}

fn basic_password(headers: &HeaderMap) -> Option<String> {
    let (scheme, login) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let login =
        BASE64.decode(login.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(String::from_utf8(login).ok()?.split_once(':')?.1.to_owned())
}
