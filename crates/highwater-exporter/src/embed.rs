//! The one-line way for a trainer to serve itself.

use crate::error::Error;
use crate::exporter::Exporter;
use highwater_runtime::{print_warning, uncounted};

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
    uncounted(|| {
        let started = Exporter::embedded().listen_address(address).start();
        let warn = |error: &Error| {
            print_warning(format_args!(
                "{error}. Training goes on without the embedded exporter."
            ));
        };
        started.inspect_err(warn).ok()
    })
}
