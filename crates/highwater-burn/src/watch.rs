//! The devices of one step or evaluation, and how closely each is looked at.

use crate::device::Memory;
use crate::error::StepError;
use crate::gpu::{Gpu, Observing};
use burn::backend::DispatchTensor;
use highwater::DeviceId;
use highwater::adapter::Observation;

/// Which GPUs are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Observed,
    All,
}

#[derive(Default)]
pub(crate) struct Watch {
    has_host: bool,
    is_nested: bool,
    /// Each with whether it is observed.
    gpus: Vec<(&'static Gpu, bool)>,
    observations: Vec<(Observing, Observation)>,
}

impl Watch {
    /// `ask` gives an observation of a GPU, if one is due.
    pub fn begin(devices: &[Memory], ask: fn(DeviceId) -> Option<Observation>) -> Self {
        let mut watch = Self::default();
        for device in devices {
            let Memory::Gpu(gpu) = *device else {
                watch.has_host = true;
                continue;
            };
            let observation = ask(gpu.id()).map(|observation| (gpu.observe(), observation));
            watch.gpus.push((gpu, observation.is_some()));
            watch.observations.extend(observation);
        }
        watch.each(Reach::Observed, Gpu::read);
        watch.each(Reach::Observed, Gpu::show_all);
        watch
    }

    /// The same view, for work inside the watched.
    pub fn nested(&self) -> Self {
        Self {
            has_host: self.has_host,
            is_nested: true,
            gpus: self.gpus.clone(),
            observations: Vec::new(),
        }
    }

    /// Whether layers are worth following. On the host they always are.
    pub fn is_detailed(&self) -> bool {
        self.has_host || self.gpus.is_empty() || self.gpus(Reach::Observed).next().is_some()
    }

    pub fn is_nested(&self) -> bool {
        self.is_nested
    }

    pub fn has_gpu(&self) -> bool {
        !self.gpus.is_empty()
    }

    pub fn each(&self, reach: Reach, work: fn(&'static Gpu)) {
        self.gpus(reach).for_each(work);
    }

    /// Finishes the GPUs, and returns the first error that a witness holds.
    pub fn finish(&self, reach: Reach, witnesses: &[DispatchTensor]) -> Result<(), StepError> {
        let outcomes: Vec<_> = self.gpus(reach).map(|gpu| gpu.finish(witnesses)).collect();
        outcomes.into_iter().collect()
    }

    /// Whether all observed GPUs have come to the oldest border that waits.
    pub fn has_cut(&self) -> bool {
        self.gpus(Reach::Observed).all(Gpu::has_cut)
    }

    fn gpus(&self, reach: Reach) -> impl Iterator<Item = &'static Gpu> {
        let is_reached = move |(_, is_observed): &&(_, bool)| *is_observed || reach == Reach::All;
        self.gpus.iter().filter(is_reached).map(|(gpu, _)| *gpu)
    }
}
