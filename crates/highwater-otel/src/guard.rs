//! The trainer's handle on the export.

use crate::queue::{Counts, Queue};
use highwater_runtime::ProcessMark;
use highwater_runtime::Uncounted;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Sends the last spans when it is dropped, and ends the export. It waits for the collector no
/// longer than the [flush timeout](crate::Builder::flush_timeout).
///
/// `std::process::exit` drops nothing: call [`flush`](Self::flush) before it.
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
    queue: Option<Arc<Queue>>,
    timeout: Duration,
    birth: ProcessMark,
}

impl FlushGuard {
    pub(crate) fn new(queue: Option<Arc<Queue>>, timeout: Duration) -> Self {
        Self {
            queue,
            timeout,
            birth: ProcessMark::current(),
        }
    }

    /// A forked child has no thread that sends, and may find the queue locked for good.
    fn queue(&self) -> Option<&Queue> {
        self.queue.as_deref().filter(|_| self.birth.is_current())
    }

    fn counts(&self) -> Counts {
        self.queue().map(Queue::counts).unwrap_or_default()
    }

    /// Whether the settings named a collector, and could be used.
    pub fn is_exporting(&self) -> bool {
        self.queue().is_some()
    }

    /// Sends all spans that have ended, without retries, and waits. Each is then counted as
    /// exported or dropped, unless this returns false: the time ran out.
    pub fn flush(&self) -> bool {
        self.queue().is_none_or(|queue| queue.flush(self.timeout))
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
        let Some(queue) = self.queue() else {
            return;
        };
        let _own = Uncounted::begin();
        queue.flush(self.timeout);
        let unsent = queue.close();
        queue.report_overflow();
        if unsent > 0 {
            highwater_runtime::warn_process(
                "otlp_export",
                format_args!(
                    "the last {unsent} spans were dropped, because the collector didn't take them \
                     in {:?}: check the collector, or raise OTEL_BSP_EXPORT_TIMEOUT",
                    self.timeout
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
