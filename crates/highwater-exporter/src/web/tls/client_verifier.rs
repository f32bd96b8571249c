//! Decides which client certificates are admitted.

use super::certificate::Certificate;
use super::public_key::PublicKey;
use std::sync::Arc;
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};

/// What a client must show. A certificate that it does show is always verified.
#[derive(Debug, PartialEq)]
pub enum Requirement {
    Optional,
    Required,
    /// A certificate with one of these subject alternative names.
    OneOfNames(Vec<String>),
}

/// A trusted certificate has none of the allowed names.
#[derive(Debug, thiserror::Error)]
#[error("the certificate of {subject} has only the alternative names {names:?}")]
pub struct NameNotAllowed {
    subject: String,
    names: Vec<String>,
}

/// Admits a certificate that stands in `client_ca_file` itself, or that an authority there issued.
#[derive(Debug)]
pub struct ClientVerifier {
    pub requirement: Requirement,
    trusted: Vec<Certificate>,
    /// rustls's check of a chain. It is `None` if none of the trusted certificates is an authority.
    chains: Option<Arc<dyn ClientCertVerifier>>,
    /// The trusted subjects, by which a client chooses its certificate.
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        requirement: Requirement,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, Error> {
        let (mut all, mut authorities) = (RootCertStore::empty(), RootCertStore::empty());
        let mut parsed = Vec::new();
        for der in trusted {
            let certificate = Certificate::parse(&der).ok();
            // rustls would let every trusted certificate issue others, even one client's own.
            if !(certificate.as_ref()).is_some_and(Certificate::is_marked_as_no_authority) {
                authorities.add(der.clone())?;
            }
            all.add(der)?;
            parsed.extend(certificate);
        }
        let chains =
            WebPkiClientVerifier::builder_with_provider(Arc::new(authorities), provider.clone());
        Ok(Self {
            requirement,
            trusted: parsed,
            chains: chains.build().ok(),
            subjects: all.subjects(),
            algorithms: provider.signature_verification_algorithms,
        })
    }

    fn check_trust(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if let Some(itself) = self.trusted.iter().find(|each| each.der == *shown) {
            return itself.check_usable_by_client(now);
        }
        let chains = self
            .chains
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?;
        match chains.verify_client_cert(shown, intermediates, now) {
            Err(error) if is_refused_for_its_form(&error) => {
                let shown = Certificate::parse(shown)?;
                let has_issued_it =
                    |each: &Certificate| each.has_issued(&shown, self.algorithms.all);
                if !self.trusted.iter().any(has_issued_it) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                shown.check_usable_by_client(now)
            }
            result => result.map(drop),
        }
    }

    fn check_names(&self, shown: &CertificateDer) -> Result<(), Error> {
        let Requirement::OneOfNames(allowed) = &self.requirement else {
            return Ok(());
        };
        let shown = Certificate::parse(shown)?;
        let names = shown.alternative_names();
        if names.iter().any(|name| allowed.contains(name)) {
            return Ok(());
        }
        let subject = shown.subject();
        let refusal = OtherError(Arc::new(NameNotAllowed { subject, names }));
        Err(CertificateError::Other(refusal).into())
    }
}

/// Whether rustls refused a certificate for having version 1, or for being marked as an authority.
fn is_refused_for_its_form(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) = error else {
        return false;
    };
    matches!(
        cause.downcast_ref(),
        Some(webpki::Error::UnsupportedCertVersion | webpki::Error::CaUsedAsEndEntity)
    )
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.requirement != Requirement::Optional
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_trust(shown, intermediates, now)?;
        self.check_names(shown)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = PublicKey::of(shown)?;
        let is_right = self.algorithms.mapping.iter().any(|(scheme, algorithms)| {
            *scheme == signed.scheme && key.has_signed(message, signed.signature(), algorithms)
        });
        match is_right {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let PublicKey(key) = PublicKey::of(shown)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
