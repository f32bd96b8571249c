//! How much of a status the exporter keeps. Rows are most of its memory.

use highwater_status::Status;

/// What a status is read for. Each level includes the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Metrics,
    /// The live page also shows the rows of the worst moment and of a failure, and older deaths.
    Page,
}

impl Detail {
    /// Frees the rows that nothing at this level shows.
    pub(super) fn trim(self, status: &mut Status) {
        let has_ended = status.exit.is_some();
        if has_ended {
            status.chunks = None;
        }
        for device in &mut status.devices {
            if has_ended {
                (device.scopes, device.unscoped) = (Vec::new(), Vec::new());
            }
            if self == Self::Metrics {
                (device.failure, device.in_progress) = (None, None);
                if let Some(worst) = &mut device.worst {
                    (worst.scopes, worst.blocks) = (Vec::new(), Vec::new());
                }
            }
        }
    }
}
