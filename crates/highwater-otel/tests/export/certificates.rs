//! Certificates for tests, and a receiver that uses TLS.

use crate::receiver::Receiver;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use std::sync::Arc;
use tempfile::TempDir;

pub const CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_CERTIFICATE";
pub const CLIENT_CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE";
pub const CLIENT_KEY: &str = "OTEL_EXPORTER_OTLP_CLIENT_KEY";

/// A certificate and its key. Their files have a byte order mark and Windows line ends.
pub struct Identity {
    pub der: CertificateDer<'static>,
    pub certificate_file: String,
    pub key_file: String,
    issuer: Issuer<'static, KeyPair>,
    _folder: TempDir,
}

#[allow(deprecated, reason = "ring is the only provider here")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn for_host(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

/// `openssl req -x509` marks every certificate as an authority's.
pub fn like_openssl(name: &str) -> CertificateParams {
    let mut params = for_host(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, name);
    params
}

impl Identity {
    pub fn new(params: CertificateParams, signer: Option<&Identity>) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = match signer {
            Some(signer) => params.signed_by(&key, &signer.issuer).unwrap(),
            None => params.self_signed(&key).unwrap(),
        };
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, pem: String| {
            let path = folder.path().join(name);
            std::fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
            path.into_os_string().into_string().unwrap()
        };
        Self {
            der: certificate.der().clone(),
            certificate_file: file("server.pem", certificate.pem()),
            key_file: file("server.key", key.serialize_pem()),
            issuer: Issuer::new(params, key),
            _folder: folder,
        }
    }

    /// The TLS settings of a server that shows this certificate, and admits only `client`, if any.
    pub fn server_config(&self, client: Option<&Identity>) -> ServerConfig {
        let verifier = client.map_or(WebPkiClientVerifier::no_client_auth(), |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.der.clone()).unwrap();
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            builder.build().unwrap()
        });
        let key = PrivateKeyDer::Pkcs8(self.issuer.key().serialize_der().into());
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.der.clone()], key)
            .unwrap()
    }

    pub fn receiver(&self, client: Option<&Identity>) -> Receiver {
        let config = Arc::new(self.server_config(client));
        Receiver::behind(move |stream| {
            StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream)
        })
    }
}
