//! The devices that a tracker measures. The list only grows, so a scope reads it without a lock.

use crate::DeviceId;
use crate::meter::{Device, Meter};
use crate::own::lock;
use crate::probe::{self, Probe};
use crate::problem::{self, Problems};
use highwater_runtime::Uncounted;
use highwater_status::black_box::MAX_DEVICES;
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

/// A device that the builder named.
pub(crate) struct Wanted {
    pub device: DeviceId,
    pub probe: Option<Box<dyn Probe>>,
}

impl fmt::Debug for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.fmt(f)
    }
}

/// A set of a tracker's devices: a bit for each index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceSet(u32);

impl DeviceSet {
    pub const ALL: Self = Self(u32::MAX);
    pub const NONE: Self = Self(0);

    pub fn only(index: usize) -> Self {
        Self(1 << index)
    }

    #[inline]
    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }
}

impl Iterator for DeviceSet {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let index = (self.0 != 0).then(|| self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        index
    }
}

#[derive(Default)]
pub(crate) struct Devices {
    list: [OnceLock<Device>; MAX_DEVICES],
    present: AtomicU32,
    slow: AtomicU32,
    main: AtomicUsize,
    /// Whether the builder, or model data on a GPU, has settled which device is the main one.
    main_is_settled: AtomicBool,
    discovers: bool,
    adding: Mutex<()>,
}

impl Devices {
    pub fn new(wanted: Vec<Wanted>, problems: &Problems) -> Self {
        let discovers = wanted.is_empty();
        let devices = Self {
            discovers,
            main_is_settled: (!discovers).into(),
            ..Self::default()
        };
        for Wanted { device, probe } in wanted {
            devices.add(device, probe, problems);
        }
        if devices.present.load(Relaxed) == 0 {
            devices.add(DeviceId::Cpu, None, problems);
        }
        devices.discover(problems);
        devices
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&Device> {
        self.list.get(index)?.get()
    }

    #[inline]
    pub fn main(&self) -> usize {
        self.main.load(Acquire)
    }

    /// All of them, the main one first.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Device)> {
        let main = self.main();
        let others = DeviceSet(self.present.load(Acquire)).filter(move |&index| index != main);
        [main]
            .into_iter()
            .chain(others)
            .filter_map(|index| Some((index, self.get(index)?)))
    }

    /// Those of `set` that exist.
    #[inline]
    pub fn present(&self, set: DeviceSet) -> DeviceSet {
        DeviceSet(set.0 & self.present.load(Acquire))
    }

    /// Those of `set` that are cheap enough for a scope, and `main`.
    #[inline]
    pub fn quick(&self, set: DeviceSet, main: usize) -> DeviceSet {
        self.present(DeviceSet(set.0 & (!self.slow.load(Relaxed) | 1 << main)))
    }

    pub fn position(&self, device: DeviceId) -> Option<usize> {
        self.iter()
            .find(|(_, known)| known.meter.device == device)
            .map(|(index, _)| index)
    }

    /// The index of `device`, which is measured from now on if it wasn't.
    pub fn require(&self, device: DeviceId, problems: &Problems) -> Option<usize> {
        self.position(device)
            .or_else(|| self.add(device, None, problems))
    }

    /// A process can have a stray context on another GPU: the one with model data is the main one.
    pub fn note_model_data(&self, index: usize) {
        let is_gpu = self
            .get(index)
            .is_some_and(|device| device.meter.device != DeviceId::Cpu);
        if is_gpu && !self.main_is_settled.swap(true, Relaxed) {
            self.main.store(index, Release);
        }
    }

    /// Adds the GPUs on which the process has made a context since the last look.
    pub fn discover(&self, problems: &Problems) {
        if self.discovers {
            let _own = Uncounted::begin();
            for device in probe::gpus_in_use() {
                self.require(device, problems);
            }
        }
    }

    fn add(
        &self,
        device: DeviceId,
        probe: Option<Box<dyn Probe>>,
        problems: &Problems,
    ) -> Option<usize> {
        let _own = Uncounted::begin();
        let adding = lock(&self.adding);
        if let Some(index) = self.position(device) {
            return Some(index);
        }
        let index = self.present.load(Relaxed).count_ones() as usize;
        let meter = match probe {
            _ if index == MAX_DEVICES => Err(format!("the limit is {MAX_DEVICES} devices").into()),
            Some(probe) => Ok(Arc::new(Meter::new(device, probe))),
            None => Meter::built_in(device),
        };
        match meter {
            Ok(meter) => {
                self.slow
                    .fetch_or(u32::from(meter.is_slow()) << index, Relaxed);
                self.list[index].get_or_init(|| Device::open(meter));
                self.present.fetch_or(1 << index, Release);
                if self.discovers && self.main() == 0 {
                    self.main.store(index, Release);
                }
                Some(index)
            }
            Err(error) => {
                drop(adding);
                problems.report(
                    problem::PROBE,
                    format_args!("{device} is not measured: {error}"),
                );
                None
            }
        }
    }
}
