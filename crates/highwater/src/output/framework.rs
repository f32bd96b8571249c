//! The framework whose words the cures use, and the facts of its loop. A process has one of each.

use highwater_runtime::{Lock, ProcessLocal};
use highwater_status::facts::Facts;
use highwater_status::measurements::Framework;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

static CURRENT: AtomicU8 = AtomicU8::new(Framework::Other as u8);
static FACTS: ProcessLocal<Lock<Facts>> = ProcessLocal::new();

#[inline]
pub(crate) fn set(framework: Framework) {
    CURRENT.store(framework as u8, Relaxed);
}

pub(super) fn current() -> Framework {
    Framework::ALL[usize::from(CURRENT.load(Relaxed))]
}

pub(crate) fn update_facts(update: impl FnOnce(&mut Facts)) {
    update(&mut FACTS.lock());
}

pub(super) fn facts() -> Facts {
    FACTS.lock().clone()
}
