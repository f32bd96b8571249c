//! The handle of a running exporter.

use crate::{Builder, web};
use highwater_runtime::{Uncounted, embedding::Embedded};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

/// Serves this process's trackers at `address`, with the local rank added to its port.
///
/// This never stops a trainer: if the exporter can't start, it prints one warning and returns
/// `None`. [`Exporter::embedded`] has more settings, and returns the error instead.
///
/// ```
/// let exporter = highwater_exporter::embed("127.0.0.1:0");
/// if let Some(exporter) = &exporter {
///     println!("watch at {}", exporter.url());
/// }
/// // Train here, while `exporter` lives.
/// ```
#[must_use = "the exporter stops when this is dropped"]
pub fn embed(address: &str) -> Option<Exporter> {
    let _own = Uncounted::begin();
    let started = Exporter::embedded().listen_address(address).start();
    started
        .inspect_err(|error| {
            // Not `eprintln!`, which panics when standard error is closed.
            let _ = writeln!(
                std::io::stderr(),
                "highwater: {error}. Training goes on without the embedded exporter."
            );
        })
        .ok()
}

/// A running exporter. Dropping it closes the port, after at most two seconds for the requests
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
    /// Settings for an exporter inside a trainer, which serves the trackers of this process.
    ///
    /// While it runs, a node's exporter publishes only how those trackers end, so that nothing is
    /// counted twice. It leaves NVML alone unless [`Collector::Gpu`](crate::Collector::Gpu) or
    /// [`Collector::Process`](crate::Collector::Process) is enabled.
    pub fn embedded() -> Builder {
        Builder::embedded()
    }

    /// Settings for a node's exporter, which serves its GPUs and the trainers in its status
    /// directories. This is what the binary runs.
    ///
    /// ```
    /// use highwater_exporter::Exporter;
    ///
    /// let exporter = Exporter::node()
    ///     .status_dir("/run/highwater")
    ///     .listen_address("127.0.0.1:0")
    ///     .start()?;
    /// assert_ne!(exporter.address().port(), 0);
    /// # Ok::<(), highwater_exporter::Error>(())
    /// ```
    pub fn node() -> Builder {
        Builder::node()
    }

    pub(crate) fn new(server: web::Server, embedded: Option<Embedded>) -> Self {
        Self {
            server,
            _embedded: embedded,
        }
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.server.address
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
