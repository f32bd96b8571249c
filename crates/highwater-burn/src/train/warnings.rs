//! The `Learner` installs a subscriber that writes to `experiment.log`, where nobody would see a
//! warning. Its dashboard also draws over standard error.

use parking_lot::Mutex;
use std::io::Write;

/// The warnings that wait for the dashboard to leave the screen, while it may be on it.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Has the warnings that go to a subscriber also go to standard error.
pub(super) fn echo() {
    highwater::adapter::copy_warnings(|message| match &mut *HELD.lock() {
        Some(held) => held.push(message.to_owned()),
        None => print(message),
    });
}

pub(super) fn print(message: &str) {
    // Not `eprintln!`, which panics on a closed pipe.
    let _ = writeln!(std::io::stderr(), "highwater: warning: {message}");
}

/// The warnings that are being held back.
pub(super) fn held() -> Vec<String> {
    HELD.lock().clone().unwrap_or_default()
}

/// Holds warnings back until it is dropped.
pub(super) struct Hold(());

impl Hold {
    pub fn begin() -> Self {
        HELD.lock().get_or_insert_default();
        Self(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let held = HELD.lock().take();
        held.into_iter()
            .flatten()
            .for_each(|message| print(&message));
    }
}
