//! What a GPU's memory holds. NVML's reading is joined with the trainers' statuses by UUID.

use crate::nvml::{Gpu, Process};
use highwater_status::{DeviceStatus, Status};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Parts that sum to a GPU's capacity.
#[derive(Debug)]
pub struct Breakdown {
    pub model: u64,
    pub non_model: u64,
    pub cached: u64,
    pub outside: u64,
    pub unattributed: u64,
    /// The driver's reserve. Drivers before 510 don't report it, so it is unattributed there.
    pub driver: Option<u64>,
    pub free: u64,
}

/// One process's allocator on one GPU. All trackers in a process read the same allocator, so its
/// bytes must count only once.
struct Pool<'a> {
    /// The tracker with the latest reading.
    status: &'a Status,
    device: &'a DeviceStatus,
    /// The model data of all the process's trackers together.
    model: u64,
}

impl Breakdown {
    /// `None` if the GPU's memory is unknown.
    pub fn of(gpu: &Gpu, live: &[Arc<Status>]) -> Option<Self> {
        let memory = gpu.memory?;
        let pools = pools(gpu, live);
        let processes = gpu.processes.as_deref().unwrap_or_default();
        let owners: Vec<_> = pools
            .iter()
            .map(|pool| process_of(pool.status, processes))
            .collect();
        let mut claimed = [0_u64; 4];
        for (pool, owner) in pools.iter().zip(&owners) {
            let has_one_pool = |process: &&Process| {
                owners
                    .iter()
                    .flatten()
                    .filter(|o| o.pid == process.pid)
                    .count()
                    == 1
            };
            let process_bytes = owner.filter(has_one_pool).and_then(|process| process.bytes);
            for (sum, bytes) in claimed.iter_mut().zip(pool.claim(process_bytes)) {
                *sum = sum.saturating_add(bytes);
            }
        }
        // The readings are up to a second apart, so the trainers may claim more than NVML saw.
        let mut unattributed = memory.used;
        let [model, non_model, cached, outside] = claimed.map(|bytes| {
            let granted = bytes.min(unattributed);
            unattributed -= granted;
            granted
        });
        Some(Self {
            model,
            non_model,
            cached,
            outside,
            unattributed,
            driver: memory.reserved,
            free: memory.free,
        })
    }
}

impl Pool<'_> {
    /// Returns the pool's model, non-model, cached and outside bytes. `process_bytes` is what NVML
    /// reports for the whole process, if that is known.
    fn claim(&self, process_bytes: Option<u64>) -> [u64; 4] {
        let allocated = self.device.allocated.unwrap_or(0);
        let model = self.model.min(allocated);
        if self.device.sees_whole_device() {
            // The probe's figure includes other processes' memory, so only the model data is
            // known to be this trainer's.
            return [model, 0, 0, 0];
        }
        let cached = self.device.cached.unwrap_or(0);
        let outside = process_bytes
            .unwrap_or(0)
            .saturating_sub(allocated.saturating_add(cached));
        [model, allocated - model, cached, outside]
    }
}

fn pools<'a>(gpu: &Gpu, live: &'a [Arc<Status>]) -> Vec<Pool<'a>> {
    let mut pools = BTreeMap::new();
    for status in live {
        let on_this_gpu = |device: &&DeviceStatus| {
            let uuid = device.uuid.as_deref();
            device.allocated.is_some() && uuid.is_some_and(|uuid| gpu.holds_memory_of(uuid))
        };
        let Some(device) = status.devices.iter().find(on_this_gpu) else {
            continue;
        };
        // A pid identifies a process only with its namespace: every container has a pid 1.
        let is_known = status.pid_namespace.is_some() || device.shared;
        let key = (
            status.pid_namespace,
            status.pid,
            (!is_known).then_some(&status.trainer),
        );
        let pool = pools.entry(key).or_insert(Pool {
            status,
            device,
            model: 0,
        });
        pool.model = pool.model.saturating_add(device.model.total());
        if status.written_at > pool.status.written_at {
            (pool.status, pool.device) = (status, device);
        }
    }
    pools.into_values().collect()
}

/// Finds this trainer in NVML's list of processes, if there is no doubt which one it is.
///
/// NVML's pids may be the host's or the container's. They are taken to be from the
/// exporter's namespace only if every one of them names a process there.
fn process_of<'a>(status: &Status, processes: &'a [Process]) -> Option<&'a Process> {
    let namespace = status.pid_namespace?;
    let mut found = None;
    for process in processes {
        if process.local.as_ref()?.may_be(status.pid, namespace) && found.replace(process).is_some()
        {
            return None;
        }
    }
    found
}
