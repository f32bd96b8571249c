//! The sampled probe for the host: the process's resident memory.

use super::probe::{Probe, ProbeError, Reading};
use std::fs::File;
use std::os::unix::fs::FileExt;

pub(super) struct Resident {
    statm: File,
    most_ever: u64,
}

impl Resident {
    pub fn open() -> Result<Self, ProbeError> {
        let statm = File::open("/proc/self/statm")
            .map_err(|error| format!("/proc/self/statm can't be read ({error}): mount /proc"))?;
        Ok(Self {
            statm,
            most_ever: most_ever(),
        })
    }
}

impl Probe for Resident {
    fn name(&self) -> &str {
        "rss"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        let mut line = [0; 160];
        let length = self.statm.read_at(&mut line, 0)?;
        let pages = str::from_utf8(&line[..length])?
            .split(' ')
            .nth(1)
            .unwrap_or_default();
        let reading = Reading::new(pages.parse::<u64>()? * super::host::page_size() as u64);
        // The kernel's mark can't be reset without harm to others, but a new record is our peak.
        let before = std::mem::replace(&mut self.most_ever, most_ever());
        Ok(if self.most_ever > before {
            reading.peak(self.most_ever)
        } else {
            reading
        })
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn is_sampled(&self) -> bool {
        true
    }
}

#[allow(unsafe_code)]
fn most_ever() -> u64 {
    // SAFETY: `rusage` is plain integers, and the call writes only to it. The mark is the
    // process's, also when asked for one thread, which saves a walk over all of them.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * 1024
}
