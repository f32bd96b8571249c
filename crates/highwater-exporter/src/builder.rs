//! An exporter's settings.

use crate::collector::Sources;
use crate::trainers::{Scanner, StatusSource};
use crate::{Collector, Error, Exporter, address, nvml, web};
use highwater_runtime::{Environment, Launch, Uncounted, embedding::Embedded};
use highwater_status::directory;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// An exporter's settings. [`Exporter::embedded`] and [`Exporter::node`] make one.
///
/// ```
/// use highwater_exporter::{Collector, Exporter};
///
/// let exporter = Exporter::embedded()
///     .listen_address("127.0.0.1:0")
///     .enable(Collector::Gpu)
///     .disable(Collector::Scope)
///     .start()?;
/// println!("watch at {}", exporter.url());
/// # Ok::<(), highwater_exporter::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is served before `start`"]
pub struct Builder {
    serves: Serves,
    listen_address: String,
    telemetry_path: String,
    web_config_file: Option<PathBuf>,
    max_requests: usize,
    collectors: BTreeSet<Collector>,
}

#[derive(Clone, Debug)]
enum Serves {
    ThisProcess,
    Directories(Vec<PathBuf>),
}

impl Builder {
    pub(crate) fn embedded() -> Self {
        Self {
            serves: Serves::ThisProcess,
            listen_address: "127.0.0.1:10091".to_owned(),
            ..Self::node().disable(Collector::Gpu)
        }
    }

    pub(crate) fn node() -> Self {
        Self {
            serves: Serves::Directories(Vec::new()),
            listen_address: "127.0.0.1:10090".to_owned(),
            telemetry_path: "/metrics".to_owned(),
            web_config_file: None,
            max_requests: 40,
            collectors: Collector::ALL.iter().copied().collect(),
        }
        .disable(Collector::Process)
    }

    /// Where to listen: `HOST:PORT`, or `:PORT` for all interfaces. Port 0 takes any free one.
    ///
    /// The default is `127.0.0.1:10090` for a node, and `127.0.0.1:10091` when embedded. An
    /// embedded exporter adds the process's local rank to any port but 0.
    pub fn listen_address(mut self, address: impl Into<String>) -> Self {
        self.listen_address = address.into();
        self
    }

    /// The path of the metrics. The default is `/metrics`.
    pub fn telemetry_path(mut self, path: impl Into<String>) -> Self {
        self.telemetry_path = path.into();
        self
    }

    /// A file that sets up TLS and passwords, in the format of Prometheus's exporter toolkit.
    pub fn web_config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.web_config_file = Some(path.into());
        self
    }

    /// How many scrapes may wait at once; the rest get status 503. The default is 40, and 0
    /// means no limit.
    pub fn max_requests(mut self, limit: usize) -> Self {
        self.max_requests = limit;
        self
    }

    /// Adds a status directory for a node's exporter to read. An embedded one reads none.
    ///
    /// The default is `HIGHWATER_DIR` if that is set, else both `/run/highwater` and
    /// `/dev/shm/highwater`.
    pub fn status_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        if let Serves::Directories(dirs) = &mut self.serves {
            dirs.push(directory.into());
        }
        self
    }

    /// Turns a collector on.
    pub fn enable(mut self, collector: Collector) -> Self {
        self.collectors.insert(collector);
        self
    }

    /// Turns a collector off.
    pub fn disable(mut self, collector: Collector) -> Self {
        self.collectors.remove(&collector);
        self
    }

    /// Listens, and serves on threads of its own until the returned handle is dropped.
    ///
    /// A missing GPU, driver or status directory is no error.
    pub fn start(self) -> Result<Exporter, Error> {
        let _own = Uncounted::begin();
        let security = web::Security::load(self.web_config_file.as_deref())?;
        let (statuses, port_offset, max_connections) = match &self.serves {
            // Connections use up the trainer's own file descriptors.
            Serves::ThisProcess => (StatusSource::ThisProcess, local_rank(), 64),
            Serves::Directories(dirs) => {
                let scanner = Scanner::new(or_default_dirs(dirs.clone()));
                (StatusSource::Directories(scanner.into()), 0, 768)
            }
        };
        let settings = web::Settings {
            telemetry_path: web::telemetry_path(&self.telemetry_path)?,
            max_requests: self.max_requests,
            max_connections,
            security,
        };
        let listener = address::listen(&self.listen_address, port_offset)?;
        let embedded = matches!(statuses, StatusSource::ThisProcess).then(Embedded::begin);
        let needs_nvml = self.collectors.iter().any(|c| c.reads_nvml());
        let nvml = needs_nvml.then(nvml::Watcher::start).transpose();
        let sources = Sources {
            collectors: self.collectors.clone(),
            statuses,
            nvml: nvml.map_err(Error::Resources)?,
        };
        let server = web::Server::start(listener, settings, sources).map_err(Error::Resources)?;
        Ok(Exporter::new(server, embedded))
    }
}

fn or_default_dirs(mut dirs: Vec<PathBuf>) -> Vec<PathBuf> {
    if dirs.is_empty() {
        let chosen = Environment::of_process().path("HIGHWATER_DIR");
        dirs = chosen.map_or_else(directory::default_roots, |dir| vec![dir]);
    }
    dirs
}

fn local_rank() -> u32 {
    Launch::read(&mut Environment::of_process()).local_rank
}
