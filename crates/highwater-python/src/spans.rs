//! Sends the spans over OTLP. This library has its own copy of `tracing`, so no other library of the
//! process sees its subscriber.

use highwater_otel::{Builder, FlushGuard};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tracing_subscriber::prelude::*;

/// No Python runs under this lock, so a fork, which needs the GIL, never finds it taken.
fn export() -> MutexGuard<'static, Option<FlushGuard>> {
    static EXPORT: Mutex<Option<FlushGuard>> = Mutex::new(None);
    EXPORT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Installs a subscriber only if the environment names a collector, so spans cost nothing otherwise.
pub fn start(program: &str) {
    let builder = Builder::new().program(program).transitions(true);
    let (layer, guard) = builder.build();
    if guard.is_exporting()
        && tracing_subscriber::registry()
            .with(layer)
            .try_init()
            .is_ok()
    {
        *export() = Some(guard);
    }
}

/// Sends the last spans.
pub fn end() {
    export().take();
}
