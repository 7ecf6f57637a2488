//! Trusts a camera's certificate by its fingerprint.
//!
//! The certificate that a camera leaves the factory with is signed by itself, names no address that
//! the camera has, and has often expired. Only knowing it exactly makes it safe.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};
use transom_sdk::{OptionError, Options};

/// The SHA-256 of a certificate.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Fingerprint([u8; 32]);

impl Fingerprint {
    fn of(certificate: &CertificateDer) -> Self {
        Self(Sha256::digest(certificate).into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// Browsers part the bytes by colons or spaces, and OpenSSL puts a label and `=` before them.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.rsplit('=').next().unwrap_or(text);
        let digits = digits.replace(|c: char| c == ':' || c == '\u{feff}' || c.is_whitespace(), "");
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| "expected a SHA-256 fingerprint of 64 hexadecimal digits")?;
        Ok(Self(bytes))
    }
}

/// The certificates that the options `fingerprint` and `ca` trust. By default it is none.
#[derive(Debug, Clone)]
pub struct Trust {
    pinned: Vec<Fingerprint>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    crypto: Arc<CryptoProvider>,
}

impl Default for Trust {
    fn default() -> Self {
        Self { pinned: Vec::new(), authorities: None, crypto: transom_web::crypto().into() }
    }
}

impl Trust {
    /// Gives nothing if neither option is there, which leaves it to the system's authorities.
    pub fn new(options: &mut Options) -> Result<Option<Self>, OptionError> {
        let mut trust = Self::default();
        let pinned = options.parsed_with("fingerprint", |list| {
            let entries = list.trim().split([',', ';', '\n']);
            entries
                .filter(|it| !it.trim().is_empty())
                .map(Fingerprint::from_str)
                .collect::<Result<Vec<_>, _>>()
        })?;
        let ca = options.parsed_with("ca", |pem| {
            trust.add_authorities(pem).ok_or("expected a PEM certificate, as file('ca.pem') gives")
        })?;
        let is_given = pinned.is_some() || ca.is_some();
        trust.pinned.extend(pinned.into_iter().flatten());
        Ok(is_given.then_some(trust))
    }

    /// A certificate in `ca` may also be the camera's own.
    fn add_authorities(&mut self, pem: &str) -> Option<()> {
        let pem = pem.trim_start_matches('\u{feff}').as_bytes();
        let certificates =
            CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok()?;
        self.pinned.extend(certificates.iter().map(Fingerprint::of));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), self.crypto.clone());
        self.authorities = Some(verifier.build().ok()?);
        Some(())
    }

    pub fn into_config(self) -> Result<ClientConfig, rustls::Error> {
        Ok(ClientConfig::builder_with_provider(self.crypto.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self))
            .with_no_client_auth())
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let fingerprint = Fingerprint::of(certificate);
        if self.pinned.contains(&fingerprint) {
            return Ok(ServerCertVerified::assertion());
        }
        let verify = |by: &Arc<WebPkiServerVerifier>| {
            by.verify_server_cert(certificate, chain, name, ocsp, now).ok()
        };
        let untrusted = || rustls::Error::General(format!("{UNTRUSTED}{fingerprint}"));
        self.authorities.as_ref().and_then(verify).ok_or_else(untrusted)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.crypto.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.crypto.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto.signature_verification_algorithms.supported_schemes()
    }
}

/// Precedes the fingerprint in the error for a certificate that a [`Trust`] turns down.
const UNTRUSTED: &str = "untrusted certificate ";

/// The fingerprint of the certificate that a [`Trust`] turned down with this error.
pub fn untrusted_in(error: &str) -> Option<&str> {
    Some(error.split_once(UNTRUSTED)?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_read_as_tools_print_it() {
        let pairs = ["AB"; 32];
        let labelled = format!("sha256 Fingerprint={}\r", pairs.join(":"));
        for text in [labelled, pairs.join(" "), pairs.concat().to_lowercase()] {
            assert_eq!(text.parse(), Ok(Fingerprint([0xAB; 32])), "{text}");
        }
        assert!(pairs[..20].join(":").parse::<Fingerprint>().is_err());
    }
}
