//! Tells each device's fold when a collection grows. It lies on the host, but its tensors may not.

use super::{IS_INSIDE, Log};
use crate::source::backtrace::capture;
use crate::source::collections::forget_growth;
use highwater_runtime::{Lock, ProcessLocal, Uncounted};
use std::sync::{Arc, Weak};

static LOGS: ProcessLocal<Lock<Vec<Weak<Log>>>> = ProcessLocal::new();

/// Has the log told of growth from now on.
pub(super) fn listen(log: &Arc<Log>) {
    let (mut logs, log) = (LOGS.lock(), Arc::downgrade(log));
    logs.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&log));
    logs.push(log);
    forget_growth();
}

/// Call this on the thread whose collection has grown. That is rare, so it waits for the folds.
pub(crate) fn note_collection() {
    let Some(logs) = LOGS.get().filter(|_| !IS_INSIDE.get()) else {
        return;
    };
    let _uncounted = Uncounted::begin();
    let mut logs: Vec<_> = logs.lock().iter().filter_map(Weak::upgrade).collect();
    logs.retain(|log| !log.appending.lock().budget.is_off());
    if let Some(stack) = (!logs.is_empty()).then(capture).flatten() {
        (logs.iter()).for_each(|log| log.catch_up().note_collection(stack));
    }
}
