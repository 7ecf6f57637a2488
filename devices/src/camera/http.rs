//! The camera's HTTP server.

use std::future::{pending, ready};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::stream::{self, StreamExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::firmware::{Answer, Condition, Firmware, Function};

pub async fn listen(
    address: SocketAddr,
    firmware: Arc<Firmware>,
) -> io::Result<(SocketAddr, JoinHandle<()>)> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    let server = tokio::spawn(async move {
        if let Err(error) = serve(listener, address, firmware).await {
            tracing::error!(%address, %error, "the camera's HTTP server stopped");
        }
    });
    Ok((address, server))
}

/// The kernel would answer for an open port, so the port is closed while the camera is unplugged.
async fn serve(
    mut listener: TcpListener,
    address: SocketAddr,
    firmware: Arc<Firmware>,
) -> io::Result<()> {
    let routes = Router::new()
        .route("/", get("A simulated pan/tilt camera\n"))
        .route("/tampered", get(tampered))
        .route("/{function}", post(call))
        .layer(DefaultBodyLimit::max(64 * 1024))
        .with_state(firmware.clone());
    loop {
        let server = axum::serve(listener, routes.clone());
        // It closes the port at once, but would wait for ever for the calls that were cut off.
        let server = server.with_graceful_shutdown(unplugged(firmware.clone()));
        let plugged_in_again = async {
            unplugged(firmware.clone()).await;
            _ = firmware.condition().wait_for(|now| *now != Condition::Unplugged).await;
        };
        tokio::select! {
            () = async { _ = server.await; pending().await } => {}
            () = plugged_in_again => {}
        }
        listener = TcpListener::bind(address).await?;
    }
}

async fn unplugged(firmware: Arc<Firmware>) {
    _ = firmware.condition().wait_for(|now| *now == Condition::Unplugged).await;
}

async fn call(
    State(firmware): State<Arc<Firmware>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Some(function) = Function::named(&name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    match firmware.call(function, &body, key).await {
        Some(Answer::Json(json)) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Some(Answer::Jpeg(jpeg)) => ([(CONTENT_TYPE, "image/jpeg")], jpeg).into_response(),
        Some(Answer::BadRequest(why)) => (StatusCode::BAD_REQUEST, why).into_response(),
        Some(Answer::Fault(why)) => (StatusCode::INTERNAL_SERVER_ERROR, why).into_response(),
        None => pending().await,
    }
}

async fn tampered(State(firmware): State<Arc<Firmware>>) -> Response {
    let (state, events) = firmware.tamperings();
    let events =
        stream::unfold(events, |mut events| async { Some((events.recv().await.ok()?, events)) });
    let events = stream::once(ready(state))
        .chain(events)
        .map(|json| io::Result::Ok(Event::default().data(json)))
        .take_until(unplugged(firmware));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
