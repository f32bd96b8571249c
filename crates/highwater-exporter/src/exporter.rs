//! The handle of a running exporter.

use crate::web;
use highwater_runtime::embedding::Embedded;
use std::net::{Ipv4Addr, SocketAddr};

/// A running exporter. Dropping it closes its ports, after at most two seconds for the requests
/// under way.
///
/// ```
/// use highwater_exporter::Exporter;
/// use std::io::{Read, Write};
///
/// let exporter = Exporter::embedded().listen_address("127.0.0.1:0").start()?;
///
/// let mut stream = std::net::TcpStream::connect(exporter.address())?;
/// stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
/// let mut response = String::new();
/// stream.read_to_string(&mut response)?;
/// assert!(response.contains("highwater_build_info"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "the exporter stops when this is dropped"]
pub struct Exporter {
    server: web::Server,
    _embedded: Option<Embedded>,
}

impl Exporter {
    pub(crate) fn new(server: web::Server, embedded: Option<Embedded>) -> Self {
        Self {
            server,
            _embedded: embedded,
        }
    }

    /// The address that the exporter listens on, or the first of several.
    pub fn address(&self) -> SocketAddr {
        self.server.addresses[0]
    }

    /// Every address that the exporter listens on, in the order in which they were given.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.server.addresses
    }

    /// The URL of the live page from this machine, such as `http://127.0.0.1:10091/`.
    pub fn url(&self) -> String {
        let mut address = self.address();
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}/", self.server.scheme)
    }
}
