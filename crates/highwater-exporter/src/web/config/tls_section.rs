//! Turns `tls_server_config` into rustls's settings.

use super::document::{Curve, Switch, TlsSection, TlsVersion};
use super::files::Files;
use crate::web::tls::{self, ClientVerifier, Tls};
use std::path::Path;
use std::sync::Arc;
use tokio_rustls::rustls::crypto::{CryptoProvider, SupportedKxGroup, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

/// The toolkit takes these too. As in Go, the list doesn't apply to TLS 1.3.
const TLS13_SUITES: [&str; 3] = [
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
];
/// Suites that the toolkit takes or has taken, and that rustls leaves out as too weak.
const OBSOLETE_SUITES: [&str; 8] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
];

struct Loader<'a> {
    section: &'a TlsSection,
    folder: &'a Path,
    files: &'a mut Files,
    notices: &'a mut Vec<String>,
}

/// Relative paths start at `folder`. What is passed over is added to `notices`.
pub fn load(
    section: &TlsSection,
    folder: &Path,
    files: &mut Files,
    notices: &mut Vec<String>,
) -> Result<Tls, String> {
    let mut loader = Loader {
        section,
        folder,
        files,
        notices,
    };
    let chain = loader.pem("cert", &section.cert, &section.cert_file)?;
    let chain = certificates("cert_file", &chain.ok_or("cert_file is missing")?)?;
    let key = loader.pem("key", &section.key, &section.key_file)?;
    let key = PrivateKeyDer::from_pem_slice(key.ok_or("key_file is missing")?.as_bytes()).map_err(
        |_| "key_file holds no unencrypted private key in PEM form; `openssl pkey` decrypts one",
    )?;

    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds anywhere"
    )]
    let mut provider = ring::default_provider();
    provider.cipher_suites = loader.cipher_suites(provider.cipher_suites)?;
    provider.kx_groups = loader.curves()?.unwrap_or(provider.kx_groups);
    let provider = Arc::new(provider);
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&loader.versions(&provider))
        .map_err(|_| {
            "min_version, max_version and cipher_suites leave nothing to use; allow TLS12 or TLS13"
        })?;
    let clients = loader.client_verifier(&provider)?.map(Arc::new);
    let builder = match &clients {
        Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
        None => builder.with_no_client_auth(),
    };
    let mut config = builder.with_cert_resolver(tls::server_identity(chain, key, &provider)?);
    config.ignore_client_order = section.prefer_server_cipher_suites != Some(Switch::Off);
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Tls::new(config, clients))
}

impl Loader<'_> {
    /// The PEM text of `key` or `key_file`. As in the toolkit, `""` is unset, and the file wins.
    fn pem(
        &mut self,
        key: &str,
        inline: &Option<String>,
        file: &Option<String>,
    ) -> Result<Option<String>, String> {
        let inline = inline.clone().filter(|text| !text.is_empty());
        if (inline.as_ref()).is_some_and(|text| !text.contains("-----BEGIN")) {
            return Err(format!(
                "{key} holds no PEM text; give the text as {key} or a path as {key}_file, not both"
            ));
        }
        let Some(file) = file.as_deref().filter(|path| !path.is_empty()) else {
            return Ok(inline);
        };
        if inline.is_some() {
            (self.notices).push(format!("{key} isn't used, because {key}_file is given too"));
        }
        let text = self.files.read(&self.folder.join(file));
        (text.map(Some)).map_err(|reason| format!("{key}_file: {reason}"))
    }

    fn versions(&mut self, provider: &CryptoProvider) -> Vec<&'static SupportedProtocolVersion> {
        let min = self.section.min_version.unwrap_or(TlsVersion::Tls12);
        let max = self.section.max_version.unwrap_or(TlsVersion::Tls13);
        if min < TlsVersion::Tls12 {
            let notice = "min_version: the oldest version that the exporter offers is TLS12";
            self.notices.push(notice.to_owned());
        }
        let has_suite = |version| {
            provider
                .cipher_suites
                .iter()
                .any(|s| s.version() == version)
        };
        [(TlsVersion::Tls13, &TLS13), (TlsVersion::Tls12, &TLS12)]
            .into_iter()
            .filter(|&(name, version)| (min..=max).contains(&name) && has_suite(version))
            .map(|(_, version)| version)
            .collect()
    }

    fn cipher_suites(
        &mut self,
        supported: Vec<SupportedCipherSuite>,
    ) -> Result<Vec<SupportedCipherSuite>, String> {
        let wanted = self.section.cipher_suites.as_deref().unwrap_or_default();
        if wanted.is_empty() {
            return Ok(supported);
        }
        let name_of = |suite: &SupportedCipherSuite| suite.suite().as_str().unwrap_or_default();
        let (mut chosen, tls12): (Vec<_>, Vec<_>) =
            (supported.into_iter()).partition(|suite| suite.tls13().is_some());
        for name in wanted.iter().map(String::as_str) {
            if let Some(suite) = tls12.iter().find(|suite| name_of(suite) == name) {
                chosen.push(*suite);
            } else if OBSOLETE_SUITES.contains(&name) {
                (self.notices).push(format!(
                    "cipher_suites: {name} is obsolete, and isn't offered"
                ));
            } else if !TLS13_SUITES.contains(&name) {
                let names = tls12.iter().map(name_of).collect::<Vec<_>>().join(", ");
                return Err(format!(
                    "cipher_suites: {name} is not supported; use {names}"
                ));
            }
        }
        Ok(chosen)
    }

    fn curves(&mut self) -> Result<Option<Vec<&'static dyn SupportedKxGroup>>, String> {
        let wanted = self
            .section
            .curve_preferences
            .as_deref()
            .unwrap_or_default();
        let group = |curve: &Curve| match curve {
            Curve::X25519 => Some(ring::kx_group::X25519),
            Curve::P256 => Some(ring::kx_group::SECP256R1),
            Curve::P384 => Some(ring::kx_group::SECP384R1),
            Curve::P521 => None,
        };
        let groups: Vec<_> = wanted.iter().filter_map(group).collect();
        if groups.len() < wanted.len() {
            let problem = "curve_preferences: the exporter can't offer CurveP521";
            if groups.is_empty() {
                return Err(format!("{problem}; add CurveP384, CurveP256 or X25519"));
            }
            self.notices.push(problem.to_owned());
        }
        Ok(Some(groups).filter(|groups| !groups.is_empty()))
    }

    fn client_verifier(
        &mut self,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Option<ClientVerifier>, String> {
        const CURE: &str = "`client_auth_type: RequireAndVerifyClientCert`";
        let section = self.section;
        let trusted = self.pem("client_ca", &section.client_ca, &section.client_ca_file)?;
        let requirement = match section.client_auth_type.as_deref().unwrap_or_default() {
            "" | "NoClientCert" => None,
            // These admit a client without a certificate, and there is nothing to check one against.
            name @ ("RequestClientCert" | "VerifyClientCertIfGiven") if trusted.is_none() => {
                let notice =
                    format!("client_auth_type: {name} keeps no client out; to do so, set {CURE}");
                self.notices.push(notice);
                None
            }
            "VerifyClientCertIfGiven" => Some(tls::Requirement::Optional),
            "RequireAndVerifyClientCert" => Some(tls::Requirement::Required),
            name @ ("RequestClientCert" | "RequireAnyClientCert" | "RequireClientCert") => {
                return Err(format!(
                    "client_auth_type: {name} admits a certificate that anyone can make; set {CURE}"
                ));
            }
            name => return Err(format!("client_auth_type: {name} is unknown; set {CURE}")),
        };
        let requirement = match (requirement, &section.client_allowed_sans) {
            (requirement, None) => requirement,
            (Some(tls::Requirement::Required), Some(names)) => {
                Some(tls::Requirement::OneOfNames(names.clone()))
            }
            (_, Some(_)) => return Err(format!("client_allowed_sans needs {CURE}")),
        };
        match (requirement, trusted) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(format!("client_ca_file does nothing alone; add {CURE}")),
            (Some(_), None) => Err("client_auth_type needs client_ca_file".to_owned()),
            (Some(requirement), Some(pem)) => {
                let trusted = certificates("client_ca_file", &pem)?;
                (ClientVerifier::new(trusted, requirement, provider).map(Some))
                    .map_err(|error| format!("client_ca_file: {error}"))
            }
        }
    }
}

fn certificates(key: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    (found.ok().filter(|found| !found.is_empty()))
        .ok_or_else(|| format!("{key} holds no certificate in PEM form"))
}
