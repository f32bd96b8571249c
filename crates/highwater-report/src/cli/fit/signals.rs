//! The signals that ask a process to end, which must wait until the command has been stopped.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// An ignored signal, as under `nohup`, gets no handler. So the command ignores it too.
    pub fn catch() -> std::io::Result<Self> {
        let (latest, ignored) = (Arc::<AtomicUsize>::default(), ignored().unwrap_or(0));
        for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            if ignored & (1 << (number - 1)) == 0 {
                signal_hook::flag::register_usize(number, Arc::clone(&latest), number as usize)?;
            }
        }
        Ok(Self(latest))
    }

    pub fn received(&self) -> Option<u8> {
        Some(self.0.load(Relaxed) as u8).filter(|&number| number != 0)
    }
}

/// The signals that this process ignores, with signal 1 in the lowest bit.
fn ignored() -> Option<u128> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|it| it.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}
