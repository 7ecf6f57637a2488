//! Accepts connections, and serves each until it ends or must make way for another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::clients::{Client, Clients};
use super::health;
use super::problem::Problem;
use super::tls::Tls;

/// How long a connection may take over its handshake, or to come out with its next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer may take nothing of what is sent to it, or be gone without a word.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The most that the kernel holds for a peer that does not read.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;
/// How often the log says that connections are closed for want of room.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

pub struct Acceptor {
    pub router: Router,
    pub tls: Option<Tls>,
    pub clients: Clients,
    pub stop: CancellationToken,
}

impl Acceptor {
    /// Ends after `stop`, once the responses under way have been sent.
    pub async fn serve(self, listener: TcpListener) {
        let acceptor = Arc::new(self);
        let mut connections = JoinSet::new();
        let (mut closed, mut next_warning) = (0_u64, Instant::now());
        loop {
            let accepted = tokio::select! {
                biased;
                () = acceptor.stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let why = match accepted {
                Ok((tcp, peer)) => {
                    let (client, has_evicted) = acceptor.clients.add(peer.ip().to_canonical());
                    let evicted = client.evicted.clone();
                    connections.spawn(
                        evicted.run_until_cancelled_owned(acceptor.clone().connect(tcp, client)),
                    );
                    if !has_evicted {
                        continue;
                    }
                    "too many are open".to_owned()
                }
                Err(why) => {
                    // Out of file descriptors, most likely.
                    acceptor.clients.evict();
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    why.to_string()
                }
            };
            closed += 1;
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_PERIOD;
                tracing::warn!("idle connections are closed to make room ({closed} in all): {why}");
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn connect(self: Arc<Self>, tcp: TcpStream, client: Arc<Client>) {
        set_socket_options(&tcp);
        let Some(tls) = &self.tls else { return self.serve_connection(tcp, client).await };
        let handshake = timeout(IDLE_TIMEOUT, TlsAcceptor::from(tls.get()).accept(tcp));
        match self.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.serve_connection(stream, client).await,
            Some(Ok(Err(why))) => tracing::debug!("a TLS handshake failed: {why}"),
            Some(Err(_)) | None => {}
        }
    }

    async fn serve_connection(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: Arc<Client>,
    ) {
        let router = self.router.clone();
        let service = service_fn(move |request| answer(router.clone(), client.clone(), request));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        if self.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}

async fn answer(
    router: Router,
    client: Arc<Client>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    // A probe is never refused. It stays a waiting connection, so probes cannot pile up either.
    let response = if health::is_probe(request.uri().path()) || client.begin_request() {
        let mut request = request.map(|body| client.clone().track_request(Body::new(body)));
        request.extensions_mut().insert(client.clone());
        TowerToHyperService::new(router).call(request).await?
    } else {
        let detail = "too many requests are under way; try again";
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).into_response()
    };
    Ok(response.map(|body| client.track_answer(body)))
}

/// A connection works without any of these options, so a refusal is no reason to drop it.
fn set_socket_options(tcp: &TcpStream) {
    let socket = SockRef::from(tcp);
    _ = tcp.set_nodelay(true);
    _ = socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(IDLE_TIMEOUT).with_interval(IDLE_TIMEOUT),
    );
    #[cfg(target_os = "linux")]
    let _ = (
        socket.set_tcp_user_timeout(Some(DEAD_PEER_TIMEOUT)),
        socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES),
    );
}
