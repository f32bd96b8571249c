//! TLS, with the certificates that OpenSSL's usual recipes make.
//!
//! rustls follows the rules of the public web, and refuses two kinds that Go's exporters take.
//! `openssl req -x509` marks its certificate as an authority's, even when a client is to use it.
//! `openssl x509 -req` makes a certificate of version 1 before OpenSSL 3.2. These modules add both.

mod acceptor;
mod certificate;
mod client_verifier;
mod public_key;

pub use acceptor::{Tls, server_identity};
pub use client_verifier::{ClientVerifier, Requirement};
