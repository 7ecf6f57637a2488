//! TLS in front of the embedded broker, whose own would need a second cryptography library.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::MAX_CLIENTS;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait when the process is out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);

/// Passes each client of `listener` on to `broker`, for ever.
pub async fn serve(listener: TcpListener, acceptor: TlsAcceptor, broker: SocketAddr) {
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((client, peer)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let relay = relay(client, acceptor.clone(), broker);
        tokio::spawn(async move {
            if let Err(why) = relay.await {
                tracing::debug!("lost the MQTT client {peer} on TLS: {why}");
            }
            drop(permit);
        });
    }
}

async fn relay(client: TcpStream, acceptor: TlsAcceptor, broker: SocketAddr) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut from_client, mut to_client) =
        tokio::io::split(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(client)).await??);
    let broker = TcpStream::connect(broker).await?;
    broker.set_nodelay(true)?;
    let (mut from_broker, mut to_broker) = broker.into_split();
    // MQTT has no use for a half-closed connection, and a dead client would hold one for ever.
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_broker) => copied.map(drop),
        copied = tokio::io::copy(&mut from_broker, &mut to_client) => copied.map(drop),
    }
}
