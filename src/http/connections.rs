//! Accepts connections, so that no client can keep one from the others for good.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::tls::Tls;

/// How long a connection may take over its handshake, or to come out with its next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer may take nothing of what is sent to it, or be gone without a word.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How often the log says that connections are turned away.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

pub struct Acceptor {
    pub router: Router,
    pub tls: Option<Tls>,
    pub max_connections: usize,
    pub stop: CancellationToken,
}

impl Acceptor {
    /// Ends after `stop`, once the responses under way have been sent.
    pub async fn serve(self, listener: TcpListener) {
        let acceptor = Arc::new(self);
        let mut connections = JoinSet::new();
        let (mut refused, mut next_warning) = (0_u64, Instant::now());
        loop {
            let accepted = tokio::select! {
                biased;
                () = acceptor.stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let why = match accepted {
                Ok((tcp, _)) if connections.len() < acceptor.max_connections => {
                    connections.spawn(acceptor.clone().connect(tcp));
                    continue;
                }
                Ok(_) => format!("{} are open already", acceptor.max_connections),
                Err(why) => {
                    // Out of file descriptors, most likely, which takes a moment to pass.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    why.to_string()
                }
            };
            refused += 1;
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_PERIOD;
                tracing::warn!("a connection was turned away ({refused} in all): {why}");
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn connect(self: Arc<Self>, tcp: TcpStream) {
        set_socket_options(&tcp);
        let Some(tls) = &self.tls else { return self.serve_connection(tcp).await };
        let handshake = timeout(IDLE_TIMEOUT, TlsAcceptor::from(tls.get()).accept(tcp));
        match self.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.serve_connection(stream).await,
            Some(Ok(Err(why))) => tracing::debug!("a TLS handshake failed: {why}"),
            Some(Err(_)) | None => {}
        }
    }

    async fn serve_connection(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.router.clone()));
        let mut connection = std::pin::pin!(connection);
        if self.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}

/// A connection works without any of these options, so a refusal is no reason to drop it.
fn set_socket_options(tcp: &TcpStream) {
    let socket = SockRef::from(tcp);
    _ = tcp.set_nodelay(true);
    _ = socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(IDLE_TIMEOUT).with_interval(IDLE_TIMEOUT),
    );
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(DEAD_PEER_TIMEOUT));
}
