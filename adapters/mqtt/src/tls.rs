//! TLS, to a broker and as one.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::load_native_certs;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use transom_sdk::Error;

/// Trusts `ca`, or else the system's authorities. `identity` is a certificate and its key.
pub async fn connect(
    tcp: TcpStream,
    host: &str,
    ca: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<TlsStream<TcpStream>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(pem) => certificates(pem)?,
        None => spawn_blocking(load_native_certs).await.map_err(Error::new)?.certs,
    });
    if roots.is_empty() {
        return Err(Error::new("there is no certificate authority to trust; give one as `ca`"));
    }
    let config = ClientConfig::builder_with_provider(provider());
    let config = config.with_safe_default_protocol_versions().map_err(Error::new)?;
    let config = config.with_root_certificates(roots);
    let config = match identity {
        Some((cert, key)) => config
            .with_client_auth_cert(certificates(cert)?, private_key(key)?)
            .map_err(Error::new)?,
        None => config.with_no_client_auth(),
    };
    let name = ServerName::try_from(host.to_owned()).map_err(Error::new)?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, tcp).await;
    handshake.map_err(|why| Error::new(format!("TLS failed: {why}")))
}

#[cfg(feature = "broker")]
pub fn acceptor(cert: &str, key: &str) -> Result<tokio_rustls::TlsAcceptor, Error> {
    let config = rustls::ServerConfig::builder_with_provider(provider());
    let config = config.with_safe_default_protocol_versions().map_err(Error::new)?;
    let config =
        config.with_no_client_auth().with_single_cert(certificates(cert)?, private_key(key)?);
    let config = config.map_err(|why| Error::new(format!("cannot use the certificate: {why}")))?;
    Ok(Arc::new(config).into())
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| Error::new("expected a certificate in PEM form"))
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| Error::new("expected a private key in PEM form, with no passphrase"))
}
