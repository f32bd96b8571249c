//! The fields of a certificate that rustls doesn't expose.

use super::public_key::PublicKey;
use std::net::IpAddr;
use tokio_rustls::rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use tokio_rustls::rustls::{CertificateError, Error};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5280::ID_KP_CLIENT_AUTH;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, NameConstraints, SubjectAltName};

#[derive(Debug)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    parsed: x509_cert::Certificate,
}

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Result<Self, Error> {
        Ok(Self {
            parsed: Decode::from_der(der).map_err(|_| CertificateError::BadEncoding)?,
            der: der.clone().into_owned(),
        })
    }

    /// The subject, such as `CN=prometheus`.
    pub fn subject(&self) -> String {
        self.parsed.tbs_certificate.subject.to_string()
    }

    /// Whether it says `CA:FALSE`. A certificate of version 1 can't say either.
    pub fn is_marked_as_no_authority(&self) -> bool {
        matches!(
            self.extension(),
            Ok(Some(BasicConstraints { ca: false, .. }))
        )
    }

    /// Its DNS names, email addresses, URIs and IP addresses.
    pub fn alternative_names(&self) -> Vec<String> {
        let text = |name: GeneralName| match name {
            GeneralName::DnsName(text)
            | GeneralName::Rfc822Name(text)
            | GeneralName::UniformResourceIdentifier(text) => Some(text.to_string()),
            GeneralName::IpAddress(octets) => {
                let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                let v6 = <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from);
                Some(v4.or(v6).ok()?.to_canonical().to_string())
            }
            _ => None,
        };
        match self.extension() {
            Ok(Some(SubjectAltName(names))) => names.into_iter().filter_map(text).collect(),
            _ => Vec::new(),
        }
    }

    /// Checks its dates, and that it isn't restricted to other purposes.
    pub fn check_usable_by_client(&self, now: UnixTime) -> Result<(), Error> {
        let validity = &self.parsed.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        match self.extension()? {
            Some(ExtendedKeyUsage(purposes)) if !purposes.contains(&ID_KP_CLIENT_AUTH) => {
                Err(CertificateError::InvalidPurpose.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether this is an authority that signed `other`. An authority with name constraints doesn't
    /// count, since only rustls's own check of a chain enforces those.
    pub fn has_issued(
        &self,
        other: &Self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let signed = &other.parsed.tbs_certificate;
        let is_signature_right = || {
            let (message, signature) = (signed.to_der().ok()?, other.parsed.signature.as_bytes()?);
            Some(
                PublicKey::of(&self.der)
                    .ok()?
                    .has_signed(&message, signature, algorithms),
            )
        };
        signed.issuer == self.parsed.tbs_certificate.subject
            && !self.is_marked_as_no_authority()
            && matches!(self.extension::<NameConstraints>(), Ok(None))
            && is_signature_right() == Some(true)
    }

    fn extension<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> Result<Option<T>, Error> {
        let found = self.parsed.tbs_certificate.get::<T>();
        let found = found.map_err(|_| CertificateError::BadEncoding)?;
        Ok(found.map(|(_is_critical, value)| value))
    }
}
