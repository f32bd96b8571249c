//! A GPU that burn drives through cubecl.

mod gauge;
mod launches;
mod probe;
mod queue;

use crate::error::StepError;
use burn::backend::{BackendTensor, Cube, DispatchDevice, DispatchTensor, DispatchTensorKind};
use burn_cubecl::CubeDevice;
use burn_fusion::stream::StreamId;
use gauge::{Gauge, Position};
use highwater::DeviceId;
use highwater::adapter::{register_probe, uncounted};
pub(crate) use launches::Observing;
use parking_lot::Mutex;
use probe::CubeProbe;
use queue::Queue;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// cubecl keeps a device for the life of the process, and so does Highwater its probe.
static GPUS: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

pub(crate) struct Gpu {
    id: DeviceId,
    device: CubeDevice,
    gauge: Gauge,
}

impl Gpu {
    /// The first call for a device gives it its probe.
    pub fn of(device: &DispatchDevice) -> Option<&'static Self> {
        let DispatchDevice::Cube(device) = device else {
            return None;
        };
        let mut gpus = GPUS.lock();
        if let Some(known) = gpus.iter().find(|gpu| gpu.device == *device) {
            return Some(known);
        }
        let is_wgpu = |gpu: &&&Self| matches!(gpu.id, DeviceId::Wgpu(_));
        let id = match device {
            CubeDevice::Cuda(cuda) => DeviceId::Cuda(cuda.index.try_into().ok()?),
            CubeDevice::Wgpu(_) => DeviceId::Wgpu(gpus.iter().filter(is_wgpu).count() as u32),
            _ => return None,
        };
        let (device, gauge) = (device.clone(), Gauge::new(device.client()));
        uncounted(|| {
            let gpu: &'static Self = Box::leak(Box::new(Self { id, device, gauge }));
            gpu.read();
            gpu.show_all();
            register_probe(id, CubeProbe::new(id, &gpu.gauge));
            gpus.push(gpu);
            Some(gpu)
        })
    }

    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// Reads the memory at each kernel launch, until the result is dropped.
    pub fn observe(&'static self) -> Observing {
        Observing::begin(&self.gauge)
    }

    /// Reads the memory after the operations so far, and passes all borders. Operations that wait to
    /// be fused stay waiting, since running them now would change the kernels, and so the results.
    pub fn read(&self) {
        survive(|| Cube::in_order(&self.device, || self.gauge.cut(|_| true)));
    }

    /// Launches the operations that wait. That is only for places that no kernel would span.
    pub fn drain(&self) {
        survive(|| Cube::drain(&self.device));
    }

    /// Asks for a cut in the figures when the operations so far have run.
    pub fn add_border(&self) {
        let (stream, tensor) = (StreamId::current(), Cube::next_tensor(&self.device));
        self.gauge.add_border(Position {
            stream,
            tensor: tensor.unwrap_or(0),
        });
        match tensor {
            Some(_) => _ = survive(|| Cube::in_order(&self.device, || ())),
            None => self.read(),
        }
    }

    pub fn has_cut(&self) -> bool {
        self.gauge.has_cut()
    }

    /// Brings the probe up to the oldest cut.
    pub fn show_cut(&self) {
        self.gauge.show_cut();
    }

    /// Brings the probe up to the last reading.
    pub fn show_all(&self) {
        self.gauge.show_all();
    }
}

/// The error of any work that these tensors depend on. It launches what waits to be fused, but
/// doesn't wait for the GPU.
pub(crate) fn check(tensors: Vec<DispatchTensor>) -> Result<(), StepError> {
    let resolve = |tensor: DispatchTensor| {
        let tensor = match tensor.kind {
            DispatchTensorKind::Autodiff(inner) => *inner,
            plain => plain,
        };
        let tensor = match tensor {
            DispatchTensorKind::Cube(BackendTensor::Autodiff(it)) => it.into_primitive(),
            DispatchTensorKind::Cube(BackendTensor::Float(it)) => it,
            _ => return None,
        };
        survive(|| Cube::resolve(tensor))
    };
    for tensor in tensors.into_iter().filter_map(resolve) {
        if let Some(Err(error)) = survive(|| tensor.client.check([&tensor.handle])) {
            return Err(StepError(cause_first(&error.to_string())));
        }
    }
    Ok(())
}

/// If a device's thread has died, the trainer's own next operation should be the one to say so.
fn survive<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// cubecl begins with how the error travelled, and reports show an error's first line.
fn cause_first(text: &str) -> String {
    let cause = text.lines().find(|line| line.contains("allocat"));
    cause.map_or(text.to_owned(), |cause| format!("{}\n{text}", cause.trim()))
}
