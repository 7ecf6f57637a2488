//! The gateway's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::reloading::Reloading;

/// A renewed certificate is used from the next connection on.
pub type Tls = Arc<Reloading<ServerConfig>>;

pub fn open(chain: PathBuf, key: PathBuf) -> Result<Tls> {
    Reloading::new(vec![chain.clone(), key.clone()], move || configure(&chain, &key)).map(Arc::new)
}

fn configure(chain_file: &Path, key_file: &Path) -> Result<ServerConfig> {
    let read = |file: &Path| {
        std::fs::read(file).with_context(|| format!("cannot read `{}`", file.display()))
    };
    let (chain, key) = (read(chain_file)?, read(key_file)?);
    let (chain_file, key_file) = (chain_file.display(), key_file.display());

    // The causes are left out, because they can quote a line of a key.
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "`{chain_file}` holds no PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| anyhow!("`{key_file}` holds no PEM private key without a passphrase"))?;

    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = rustls::crypto::ring::default_provider();
    ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .with_context(|| format!("`{chain_file}` cannot be used with the key in `{key_file}`"))
}
