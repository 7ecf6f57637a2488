//! The adapter against small servers on loopback.

#![cfg(test)]

mod conformance;
mod device;
mod influxdb;
mod webhook;

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A server that always gives the same answer.
struct Mock {
    address: SocketAddr,
    url: String,
    /// Each request as a line: method, target, the headers that matter, and body.
    requests: mpsc::Receiver<String>,
}

async fn mock(status: u16, answer: impl Into<Vec<u8>>) -> Mock {
    let answer = answer.into();
    let (sender, requests) = mpsc::channel(64);
    let handle = async move |request: Request| {
        let (head, body) = request.into_parts();
        let mut words = vec![head.method.to_string(), head.uri.to_string()];
        let headers = ["authorization", "x-api-key", "idempotency-key", "last-event-id"];
        let values = headers.iter().filter_map(|name| head.headers.get(*name));
        words.extend(values.map(|value| value.to_str().unwrap().to_owned()));
        words.push(transom_sdk::excerpt(axum::body::to_bytes(body, 1 << 20).await.unwrap()));
        _ = sender.try_send(words.join(" ").trim().to_owned());
        let media_type = head.headers["accept"].to_str().unwrap().replace("*/*", "text/plain");
        let headers = [("location", "/again".to_owned()), ("content-type", media_type)];
        (StatusCode::from_u16(status).unwrap(), headers, answer)
    };
    let (listener, url) = listen().await;
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
    Mock { address, url, requests }
}
