//! A site's HTTP server.

use std::future::{pending, ready};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{self, HeaderMap, StatusCode, Uri};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::site::perform;
use super::{Answer, Ask, Content, Method, Signal, Site, power_cut};
use crate::{Fault, Faults};

pub async fn listen(
    address: SocketAddr,
    site: Arc<impl Site>,
    faults: Faults,
) -> io::Result<(SocketAddr, JoinHandle<()>)> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    let switch = faults.clone();
    let handle = move |head: Parts, body: Bytes| {
        let (site, faults) = (site.clone(), switch.clone());
        async move {
            match site.challenge(&head) {
                Some(refusal) => refusal,
                None => {
                    respond(&*site, faults, head.method, ask(&head.uri, &head.headers, body)).await
                }
            }
        }
    };
    let routes = Router::new().fallback(handle).layer(DefaultBodyLimit::max(64 * 1024));
    let server = tokio::spawn(async move {
        if let Err(error) = serve(listener, routes, faults).await {
            tracing::error!(%address, %error, "a device's HTTP server stopped");
        }
    });
    Ok((address, server))
}

/// The kernel would answer for an open port, so the port is closed while the device is off.
async fn serve(listener: TcpListener, routes: Router, faults: Faults) -> io::Result<()> {
    let address = listener.local_addr()?;
    let mut open = Some(listener).filter(|_| faults.current() != Fault::Off);
    loop {
        let run = async {
            let listener = match open.take() {
                Some(listener) => listener,
                None => TcpListener::bind(address).await?,
            };
            // The shutdown is what closes idle connections.
            let server = axum::serve(listener, routes.clone());
            server.with_graceful_shutdown(power_cut(faults.clone())).await
        };
        faults.while_powered(run).await.transpose()?;
    }
}

fn ask(uri: &Uri, headers: &HeaderMap, body: Bytes) -> Ask {
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    let path = uri.path().trim_start_matches('/').into();
    Ask { method: Method::Other, path, body: body.into(), key: key.map(String::from) }
}

async fn respond(site: &impl Site, faults: Faults, method: http::Method, mut ask: Ask) -> Response {
    ask.method = match method {
        // A ping is answered by the network stack, whatever ails the firmware.
        http::Method::OPTIONS if faults.current() != Fault::Off => {
            return StatusCode::NO_CONTENT.into_response();
        }
        http::Method::GET => Method::Get,
        http::Method::POST => Method::Post,
        http::Method::PUT => Method::Put,
        _ => Method::Other,
    };
    let work = async {
        match ask.method == Method::Get && ask.path == site.signal().path {
            true => events(site.signal(), site.event_name(), faults.clone()),
            false => response(site.answer(&ask).await),
        }
    };
    match perform(&faults, work).await {
        Some(Ok(response)) => response,
        Some(Err(noise)) => {
            let broken_off = [Ok(noise), Err(io::Error::other("noise"))];
            Body::from_stream(stream::iter(broken_off)).into_response()
        }
        None => pending().await,
    }
}

fn response(answer: Answer) -> Response {
    match answer {
        Answer::Content(Content(media, body)) => ([(CONTENT_TYPE, media.0)], body).into_response(),
        Answer::Done => StatusCode::NO_CONTENT.into_response(),
        Answer::BadRequest(why) => (StatusCode::BAD_REQUEST, why).into_response(),
        Answer::NotFound => StatusCode::NOT_FOUND.into_response(),
        Answer::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        Answer::Fault(why) => (StatusCode::INTERNAL_SERVER_ERROR, why).into_response(),
    }
}

fn events(signal: &Signal, name: Option<&'static str>, faults: Faults) -> Response {
    let cut = power_cut(faults.clone());
    let said = stream::unfold((signal.changes(), faults), |(mut changes, faults)| async {
        let Content(_, body) = changes.recv().await.ok()?;
        Some((faults.distort(body).await, (changes, faults)))
    });
    let events = said.filter_map(ready).flat_map(move |body| {
        let data = String::from_utf8_lossy(&body).replace('\r', "");
        let named = |name, data: &str| Event::default().event(name).data(data);
        stream::iter(match name {
            Some(name) => vec![named("ping", "0"), named("log", "a press"), named(name, &data)],
            None => vec![Event::default().data(data)],
        })
    });
    let events = events.map(io::Result::Ok);
    Sse::new(events.take_until(cut)).keep_alive(KeepAlive::default()).into_response()
}
