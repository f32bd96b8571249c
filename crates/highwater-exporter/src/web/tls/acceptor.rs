//! The server's side of a handshake, and what the log says when one fails.

use super::client_verifier::{ClientVerifier, NameNotAllowed, Requirement};
use super::public_key::PublicKey;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{CertificateError, Error, ServerConfig};
use tokio_rustls::server::TlsStream;

/// Each kind of failure is logged at most this often, so that clients can't flood the log.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub struct Tls {
    acceptor: TlsAcceptor,
    clients: Option<Arc<ClientVerifier>>,
    /// When each explanation was last logged.
    logged: Mutex<HashMap<&'static str, Instant>>,
}

impl Tls {
    /// `clients` is the verifier that `config` uses.
    pub fn new(config: ServerConfig, clients: Option<Arc<ClientVerifier>>) -> Self {
        Self {
            acceptor: Arc::new(config).into(),
            clients,
            logged: Mutex::default(),
        }
    }

    pub fn requires_certificate(&self) -> bool {
        (self.clients.as_ref()).is_some_and(|clients| clients.requirement != Requirement::Optional)
    }

    pub fn restricts_names(&self) -> bool {
        (self.clients.as_ref())
            .is_some_and(|clients| matches!(clients.requirement, Requirement::OneOfNames(_)))
    }

    pub async fn accept(
        &self,
        stream: TcpStream,
        client: SocketAddr,
    ) -> io::Result<TlsStream<TcpStream>> {
        self.acceptor.accept(stream).await.inspect_err(|error| {
            // Other errors are clients that hang up, as a probe of the port does.
            if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
                self.log_failure(error, client);
            }
        })
    }

    fn log_failure(&self, error: &Error, client: SocketAddr) {
        let explanation = explain(error);
        let mut logged = self.logged.lock();
        if (logged.get(explanation)).is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            logged.insert(explanation, Instant::now());
            let error = match error {
                Error::InvalidCertificate(CertificateError::Other(cause)) => cause.to_string(),
                other => other.to_string(),
            };
            tracing::warn!(%client, error, "a TLS handshake failed: {explanation}");
        }
    }
}

/// The likely cause of a failed handshake, and its cure.
fn explain(error: &Error) -> &'static str {
    use CertificateError as Why;
    match error {
        Error::NoCertificatesPresented => {
            "the client showed no certificate; give it one whose issuer is in client_ca_file"
        }
        Error::InvalidCertificate(why) => match why {
            Why::UnknownIssuer | Why::BadSignature => {
                "the client's certificate isn't trusted; add it, or the authority that signed it \
                 with SHA-256 or better, to client_ca_file"
            }
            Why::Expired
            | Why::ExpiredContext { .. }
            | Why::NotValidYet
            | Why::NotValidYetContext { .. } => {
                "the client's certificate has expired or isn't valid yet; renew it, or check the \
                 clocks"
            }
            Why::InvalidPurpose | Why::InvalidPurposeContext { .. } => {
                "the client's certificate isn't meant for clients; issue it with \
                 extendedKeyUsage=clientAuth"
            }
            Why::Other(cause) if cause.0.is::<NameNotAllowed>() => {
                "the client's certificate has no allowed name; add one of its subject alternative \
                 names to client_allowed_sans"
            }
            _ => {
                "the client's certificate can't be used; issue one with an RSA key of 2048 bits or \
                 more, or a P-256, P-384 or Ed25519 key, signed with SHA-256 or better"
            }
        },
        Error::AlertReceived(_) => {
            "the client gave up; make it trust cert_file, whose subjectAltName must hold the name \
             that the client connects to"
        }
        Error::InvalidMessage(_) => "the client doesn't speak TLS; make it use https",
        _ => {
            "the client and the exporter didn't agree; compare its settings with min_version, \
             cipher_suites and curve_preferences"
        }
    }
}

/// The server's certificate and key. rustls's own check of the pair refuses version 1.
pub fn server_identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>, &'static str> {
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        "key_file holds a kind of key that isn't supported; use RSA with 2048 to 4096 bits, P-256, \
         P-384 or Ed25519"
    })?;
    let certified = chain.first().and_then(|first| PublicKey::of(first).ok());
    let PublicKey(certified) = certified.ok_or("cert_file holds a damaged certificate")?;
    if key.public_key().is_some_and(|own| own != certified) {
        return Err(
            "cert_file and key_file aren't a pair; the key's certificate must come first in \
             cert_file",
        );
    }
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}
