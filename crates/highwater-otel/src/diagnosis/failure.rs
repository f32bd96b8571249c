//! The ways in which a request fails, and the cause that each one points to.

use super::port::asks_for_https;
use http::StatusCode;
use std::error::Error;
use std::fmt;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The server answered over HTTP with this status and body.
    Status(StatusCode, String),
    /// The server answered with success, but its body is something else, such as a login page.
    NotOtlp,
    /// A connection failed, or a gRPC call did. For gRPC the library gives nothing but text.
    Error(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Proxy,
    UnknownHost,
    Unreachable,
    Timeout,
    NeedsTls,
    UntrustedCertificate,
    CertificateForOtherHost,
    CertificateDates,
    ClientCertificate,
    Credentials,
    WrongPath,
    WrongProtocol,
    TooLarge,
    Busy,
    /// The server understood the request, and failed or refused it.
    Server,
    /// The connection broke, or the server sent bytes that make no sense.
    Broken,
}

/// Words in the errors of hyper, rustls and tonic, in lower case. The first row that matches wins.
const SIGNS: &[(Cause, &[&str])] = &[
    (Cause::Proxy, &["tunnel error"]),
    (Cause::UnknownHost, &["dns error"]),
    (Cause::Unreachable, &["tcp connect error"]),
    (Cause::CertificateForOtherHost, &["not valid for"]),
    (
        Cause::CertificateDates,
        &["certificate expired", "not valid yet"],
    ),
    (Cause::UntrustedCertificate, &["invalid peer certificate"]),
    (
        Cause::ClientCertificate,
        &[
            "alert: certificate",
            "alert: badcertificate",
            "alert: unknownca",
            "alert: decrypterror",
        ],
    ),
    (
        Cause::WrongProtocol,
        &["noapplicationprotocol", "not negotiated", "unimplemented"],
    ),
    (Cause::Timeout, &["deadline", "timeout", "timed out"]),
    (Cause::Credentials, &["unauthenticated", "permissiondenied"]),
    (Cause::TooLarge, &["resourceexhausted", "outofrange"]),
];

impl Failure {
    pub fn from_error(error: &(dyn Error + 'static)) -> Self {
        let chain = std::iter::successors(Some(error), |&error| error.source());
        let texts: Vec<_> = chain.map(ToString::to_string).collect();
        Self::Error(texts.join(": "))
    }

    pub(super) fn cause(&self) -> Cause {
        match self {
            Self::NotOtlp => Cause::WrongPath,
            Self::Status(status, body) => match status.as_u16() {
                400 if asks_for_https(body) => Cause::NeedsTls,
                401 | 403 => Cause::Credentials,
                300..=399 | 404 | 405 => Cause::WrongPath,
                413 => Cause::TooLarge,
                415 | 505 => Cause::WrongProtocol,
                429 | 503 => Cause::Busy,
                _ => Cause::Server,
            },
            Self::Error(text) => {
                let text = text.to_ascii_lowercase();
                let matches = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
                // A status that a gRPC server sent has no further error after its code.
                let code = text.split_once("grpc code: ").map(|(_, code)| code);
                match (SIGNS.iter().find(|(_, signs)| matches(signs)), code) {
                    (Some((cause, _)), _) => *cause,
                    (None, Some("unavailable")) => Cause::Busy,
                    (None, Some(code)) if !code.contains(':') => Cause::Server,
                    (None, _) => Cause::Broken,
                }
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status, _) => write!(f, "the server answered {status}"),
            Self::NotOtlp => f.write_str("the server's answer is not OTLP"),
            Self::Error(text) => {
                // The outer errors of a chain name only the libraries' layers, and some repeat.
                let mut parts = Vec::new();
                for part in text.split(": ") {
                    let is_layer =
                        part.contains("TonicTracesClient") || part.contains("client error");
                    if !is_layer && !parts.contains(&part) {
                        parts.push(part);
                    }
                }
                f.write_str(&parts.join(": "))
            }
        }
    }
}
