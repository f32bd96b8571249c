//! What an adapter can tell so that findings speak of tensors and weights in its framework's words.

use crate::output::framework;
use crate::region::thread::current_job;
use highwater_status::DeviceId;
use highwater_status::facts::Facts;
use highwater_status::measurements::Framework;

/// Names the framework of this process, whose functions the cures then mention. Without this call
/// they use neutral words. It needs no tracker, and is cheap enough to call in each step.
#[inline]
pub fn set_framework(framework: Framework) {
    framework::set(framework);
}

/// Tells what the loop already does, so that no cure advises it. `update` runs under a lock, and
/// must not call Highwater.
pub fn update_facts(update: impl FnOnce(&mut Facts)) {
    framework::update_facts(update);
}

/// Tells the class of the layer at `path`, which reports then show beside it: `3 (GELU)`. It is for
/// layers whose names are only numbers.
pub fn name_class(path: &str, class: &str) {
    if let Some(job) = current_job() {
        job.books.names.set_class(path, class);
    }
}

/// Tells whether a weight that an optimizer holds has a gradient at an update.
///
/// Call it for every weight at the first update, and later for those that have had no gradient
/// yet. A weight that never has one is named in a `no_gradient` finding, so one gradient in the
/// whole run clears it. Each weight needs a `name` of its own.
pub fn note_gradient(device: DeviceId, name: &str, bytes: u64, has_gradient: bool) {
    if let Some(job) = current_job() {
        (job.books.weights.lock()).note(device, name, bytes, has_gradient);
    }
}
