//! The steps in which an adapter looks for peaks, where that is too costly to do in all of them.

use crate::accounting::device::Device;
use crate::accounting::observation::Subject;
use crate::region::thread::current_job;
use highwater_status::DeviceId;
use std::fmt;

/// While this lives, the readings of a device are taken to hold its peaks. It is for a probe that
/// has an [`observation_point`](crate::probe::Probe::observation_point).
///
/// Ask for one just before each step and each evaluation, and drop it just after. If you get one,
/// keep the probe's readings current at every boundary. If you don't, the probe need only be current
/// when the backward pass begins and when the step ends. Such a step has no peak and no rows, and
/// those of the last observed step stand.
#[must_use = "the observation ends when this is dropped"]
pub struct Observation(Device);

impl Observation {
    /// An observation of the step that begins next, if one is due: for the first two steps, then
    /// [now and then](crate::Builder::observe_every), and after memory has grown.
    pub fn of_step(device: DeviceId) -> Option<Self> {
        Self::if_due(device, Subject::Step)
    }

    /// An observation of the evaluation that begins next, if one is due: for the first after each
    /// observed step, and after the allocator's reserve has grown.
    pub fn of_evaluation(device: DeviceId) -> Option<Self> {
        Self::if_due(device, Subject::Evaluation)
    }

    fn if_due(device: DeviceId, subject: Subject) -> Option<Self> {
        let job = current_job()?;
        let device = job.books.devices.get(job.books.devices.require(device)?)?;
        let (period, reserved) = (job.observation_period, device.details().reserved);
        let ask = device.read(|it, _| it.observe_if_due(subject, period, reserved.unwrap_or(0)));
        ask?.then(|| Self(device.clone()))
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        self.0.with(|account| account.end_observation());
    }
}

impl fmt::Debug for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Observation").field(&self.0.id()).finish()
    }
}
