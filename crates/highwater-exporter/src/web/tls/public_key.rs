//! A certificate's public key, whatever the certificate's version.

use tokio_rustls::rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
};
use tokio_rustls::rustls::{CertificateError, Error};

pub struct PublicKey(pub SubjectPublicKeyInfoDer<'static>);

impl PublicKey {
    pub fn of(certificate: &CertificateDer) -> Result<Self, Error> {
        // Only webpki's parser for authorities reads version 1. Parsing confers no trust.
        let parsed = webpki::anchor_from_trusted_cert(certificate);
        let parsed = parsed.map_err(|_| CertificateError::BadEncoding)?;
        Ok(Self(webpki::spki_for_anchor(&parsed)))
    }

    /// Whether this key made `signature` over `message`, with one of `algorithms`.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        webpki::RawPublicKeyEntity::try_from(&self.0).is_ok_and(|key| {
            (algorithms.iter()).any(|&each| key.verify_signature(each, message, signature).is_ok())
        })
    }
}
