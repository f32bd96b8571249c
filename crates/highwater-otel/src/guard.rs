//! The trainer's handle on the export.

use crate::queue::{Counts, Queue};
use highwater_runtime::{ProcessMark, warn_process};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Sends the last spans when it is dropped, and ends the export. It waits for the collector no
/// longer than the [flush timeout](crate::Builder::flush_timeout).
///
/// `std::process::exit` runs no destructors, so call [`flush`](Self::flush) before it.
///
/// ```
/// # unsafe { std::env::set_var("OTEL_SDK_DISABLED", "true") };
/// use tracing_subscriber::prelude::*;
///
/// let (layer, guard) = highwater_otel::layer();
/// tracing_subscriber::registry().with(layer).init();
/// // ... train ...
/// guard.flush();
/// println!("{} spans sent, {} dropped", guard.exported(), guard.dropped());
/// ```
#[must_use = "the export ends when this is dropped"]
pub struct FlushGuard {
    export: Option<Export>,
    process: ProcessMark,
}

/// What the guard needs of an export that has started.
pub(crate) struct Export {
    pub queue: Arc<Queue>,
    pub flush_timeout: Duration,
    /// What the user should change if the last flush runs out of time.
    pub timeout_advice: String,
}

impl FlushGuard {
    pub(crate) fn new(export: Option<Export>) -> Self {
        Self {
            export,
            process: ProcessMark::current(),
        }
    }

    /// Returns `None` in a forked child, which has no sending thread, and may have inherited the
    /// queue's lock while it was held.
    fn export(&self) -> Option<&Export> {
        self.export.as_ref().filter(|_| self.process.is_current())
    }

    fn counts(&self) -> Counts {
        let counts = self.export().map(|export| export.queue.counts());
        counts.unwrap_or_default()
    }

    /// Whether this process exports spans. It doesn't if no collector is named.
    pub fn is_exporting(&self) -> bool {
        self.export().is_some()
    }

    /// Sends all spans that have ended, and waits until each is counted as exported or dropped.
    /// A request that fails is repeated only once. Returns false if the flush timeout ran out.
    pub fn flush(&self) -> bool {
        (self.export()).is_none_or(|export| export.queue.flush(export.flush_timeout))
    }

    /// How many spans the collector has accepted.
    pub fn exported(&self) -> u64 {
        self.counts().exported
    }

    /// How many spans were lost: the queue was full, or the collector didn't take them.
    pub fn dropped(&self) -> u64 {
        self.counts().dropped
    }
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        let Some(export) = self.export() else {
            return;
        };
        export.queue.flush(export.flush_timeout);
        let unsent = export.queue.close();
        export.queue.report_overflow();
        if unsent > 0 {
            warn_process(
                "otlp_export",
                format_args!(
                    "the last {unsent} spans were dropped, because the collector didn't take them \
                     in {:?}: {}",
                    export.flush_timeout, export.timeout_advice
                ),
            );
        }
    }
}

impl fmt::Debug for FlushGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FlushGuard").field(&self.counts()).finish()
    }
}
