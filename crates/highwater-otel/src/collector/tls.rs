//! Reading the certificate settings, which `opentelemetry-otlp` ignores.

use super::verifier::Verifier;
use crate::environment::Environment;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::sync::Arc;

pub(crate) struct Tls {
    pub config: ClientConfig,
    /// tonic takes no `ClientConfig`, only a verifier and an identity.
    #[cfg(feature = "grpc")]
    pub for_grpc: (Arc<Verifier>, Option<tonic::transport::Identity>),
}

impl Tls {
    pub fn read(env: &Environment) -> Result<Self, String> {
        #[allow(
            deprecated,
            reason = "the other provider takes CMake and minutes to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let trusted = match PemFile::read(env, "CERTIFICATE")? {
            Some(file) => file.certificates()?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let verifier = Arc::new(Verifier::new(trusted, Arc::clone(&provider)).ok_or_else(
            || {
                let setting = env.otlp_name("CERTIFICATE");
                format!("no certificate is trusted: set {setting} to a PEM file with a valid one")
            },
        )?);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());

        let both = client_settings(env);
        let chain = PemFile::read(env, "CLIENT_CERTIFICATE")?;
        let key = PemFile::read(env, "CLIENT_KEY")?;
        let config = match (&chain, &key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => builder
                .with_client_auth_cert(chain.certificates()?, key.private_key()?)
                .map_err(|error| format!("{both} are no pair ({error}): name files that match"))?,
            _ => return Err(format!("only one of {both} is set: set both")),
        };
        Ok(Self {
            config,
            #[cfg(feature = "grpc")]
            for_grpc: (
                verifier,
                (chain.zip(key))
                    .map(|(chain, key)| tonic::transport::Identity::from_pem(chain.pem, key.pem)),
            ),
        })
    }
}

/// Names the two variables that give the client's certificate and key.
pub(super) fn client_settings(env: &Environment) -> String {
    let names = ["CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|suffix| env.otlp_name(suffix));
    names.join(" and ")
}

struct PemFile {
    /// The variable and its value, for messages.
    setting: String,
    pem: Vec<u8>,
}

impl PemFile {
    /// Reads the file that `OTEL_EXPORTER_OTLP_{suffix}` names, if that variable is set.
    fn read(env: &Environment, suffix: &str) -> Result<Option<Self>, String> {
        let name = env.otlp_name(suffix);
        let Some(path) = env.text(&name) else {
            return Ok(None);
        };
        // Such a value may be a private key, which must stay out of the log.
        if path.contains("-----BEGIN") {
            return Err(format!("{name} holds PEM text: give the path of a file"));
        }
        let setting = format!("{name}={path:?}");
        let bytes = std::fs::read(&path)
            .map_err(|error| format!("{setting} can't be read ({error}): check the path"))?;
        let without_bom = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let pem = without_bom.to_vec();
        Ok(Some(Self { setting, pem }))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.pem).collect();
        (all.ok().filter(|all| !all.is_empty())).ok_or_else(|| self.lacks("a certificate"))
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        PrivateKeyDer::from_pem_slice(&self.pem).map_err(|_| self.lacks("an unencrypted key"))
    }

    fn lacks(&self, content: &str) -> String {
        let setting = &self.setting;
        format!("{setting} can't be used: name a PEM file that holds {content}")
    }
}
