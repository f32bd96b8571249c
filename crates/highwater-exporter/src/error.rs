//! Why an exporter could not start.

use std::io;
use std::path::PathBuf;

/// Why an exporter could not start. Each message names the cause and the cure.
///
/// ```
/// use highwater_exporter::{Error, Exporter};
///
/// let result = Exporter::embedded().listen_address("no port").start();
/// assert!(matches!(result, Err(Error::Address { .. })));
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The listen address doesn't parse or resolve, or its port can't be offset.
    #[error("can't listen on {address:?}: {reason}")]
    #[non_exhaustive]
    Address {
        /// The address as it was given.
        address: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The operating system refused the address, usually because the port is in use.
    #[error("can't listen on {address}: {cause}; free that address or choose another")]
    #[non_exhaustive]
    Bind {
        /// The address, with its port already offset.
        address: std::net::SocketAddr,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The path of the metrics isn't a valid path, or belongs to another route.
    #[error(
        "can't serve metrics at {0:?}: choose a path such as /metrics, other than /, /-/healthy \
         and /-/ready"
    )]
    TelemetryPath(String),
    /// The web configuration, or a file that it names, can't be used.
    #[error("can't use the web configuration {}: {reason}", path.display())]
    #[non_exhaustive]
    WebConfig {
        /// The configuration file.
        path: PathBuf,
        /// What is wrong, with the name of the key.
        reason: String,
    },
    /// A thread or the event loop couldn't be made.
    #[error("can't start the exporter's threads: {0}; raise the limits on threads and open files")]
    Resources(io::Error),
}
