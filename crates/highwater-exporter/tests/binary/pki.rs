//! A folder with a fresh authority and two certificates from it, a client that trusts it, and
//! pieces of web configurations that use it.

use crate::harness::http;
use crate::harness::process::command;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    self, ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};

pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let pki = Self(TempDir::new().unwrap());
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        pki.write("ca.crt", &authority.pem());
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            pki.write(
                &format!("{name}.crt"),
                &params.signed_by(&key, &authority).unwrap().pem(),
            );
            pki.write(&format!("{name}.key"), &key.serialize_pem());
        }
        pki
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        std::fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// Asks for the metrics, showing the client certificate of `identity`.
    pub fn get(
        &self,
        address: SocketAddr,
        identity: Option<&Pki>,
        version: &'static SupportedProtocolVersion,
    ) -> std::io::Result<http::Response> {
        let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(self.path("ca.crt"))).unwrap();
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(pki) => {
                let key = PrivateKeyDer::from_pem_file(pki.path("client.key")).unwrap();
                // Unlike `with_client_auth_cert`, this lets a test use the wrong key.
                let key = provider.key_provider.load_private_key(key).unwrap();
                let pair = CertifiedKey::new(vec![certificate(pki.path("client.crt"))], key);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
            }
        };
        let client = ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
        http::exchange(
            StreamOwned::new(client, http::connect(address)),
            &http::request("/metrics", ""),
        )
    }
}

pub const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
pub const CLIENTS: &str =
    "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n";

/// A `basic_auth_users` section, with a hash as `htpasswd` writes it.
pub fn user(name: &str, password: &str) -> String {
    let hash = bcrypt::hash_with_result(password, 4).unwrap();
    format!(
        "basic_auth_users:\n  {name}: {}\n",
        hash.format_for_version(bcrypt::Version::TwoY)
    )
}

pub fn login(credentials: &str) -> String {
    format!(
        "Authorization: Basic {}\r\n",
        BASE64_STANDARD.encode(credentials)
    )
}

/// An exporter with this web configuration.
pub fn configured(pki: &Pki, yaml: &str) -> Command {
    let mut command = command(pki.path("status"));
    command
        .arg("--web.config.file")
        .arg(pki.write("web.yml", yaml));
    command
}
