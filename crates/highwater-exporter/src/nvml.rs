//! NVML, read on one thread for each GPU and never by a scrape.
//!
//! A call to a GPU that fell off the bus never returns. That costs its own thread, which is not
//! replaced; the GPU counts as down once its last answer is old.

mod peaks;
mod process;
mod query;

pub use process::Process;

use highwater_runtime::spawn_background;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use parking_lot::{Condvar, Mutex};
use peaks::Peaks;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// The longest pause between attempts to reach a missing driver or GPU.
const MAX_RETRY: Duration = Duration::from_secs(16);
/// A GPU whose last answer is older than this is down.
const STALE: Duration = Duration::from_secs(5);
const MAX_GPUS: u32 = 64;
const SEE: &str = "see what nvidia-smi and dmesg say of that GPU";

/// A GPU or a MIG instance.
#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub uuid: String,
    /// `0`, or `0:1` for a MIG instance.
    pub index: String,
    pub name: String,
    pub driver: String,
    pub up: bool,
    /// Unknown if it is down, shares the host's memory, or is divided into MIG instances.
    pub memory: Option<Memory>,
    pub recent_peak: Option<u64>,
    pub processes: Option<Vec<Process>>,
}

/// A reading in which used, free and reserved sum to the capacity.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub capacity: u64,
    pub used: u64,
    pub free: u64,
    /// Unknown before driver 510, where it is a part of `used`.
    pub reserved: Option<u64>,
}

/// Every GPU that has ever answered.
#[derive(Debug, Default)]
pub struct Gpus {
    pub all: Vec<Gpu>,
    /// Whether the driver and each GPU that it counts answer.
    pub complete: bool,
}

/// The threads, which end soon after this is dropped.
pub struct Watcher(Arc<Shared>);

/// Tells whether the first readings are in.
pub struct Readiness(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    stopping: Condvar,
    started: Instant,
}

#[derive(Default)]
struct State {
    /// For each of NVML's indices that has a thread: how its last attempt went, and when.
    threads: Vec<(Health, Instant)>,
    /// How many GPUs the driver last counted.
    count: u32,
    /// By the whole GPU's UUID, since an index can change when the driver comes back.
    answers: BTreeMap<String, Answer>,
    stopped: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Starting,
    Working,
    Failing,
}

struct Answer {
    thread: u32,
    at: Instant,
    /// The GPU, then its MIG instances.
    gpus: Vec<Gpu>,
}

impl Watcher {
    pub fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            stopping: Condvar::new(),
            started: Instant::now(),
        });
        shared.add_threads(1)?;
        Ok(Self(shared))
    }

    pub fn readiness(&self) -> Readiness {
        Readiness(self.0.clone())
    }

    pub fn gpus(&self) -> Gpus {
        self.0.warn_of_stuck_calls();
        let state = self.0.state.lock();
        let mut all = BTreeMap::new();
        let mut answering = 0;
        for answer in state.answers.values() {
            let up = answer.at.elapsed() < STALE && answer.gpus[0].up;
            answering += u32::from(up);
            for mut gpu in answer.gpus.iter().cloned() {
                gpu.up &= up;
                if !gpu.up {
                    (gpu.memory, gpu.recent_peak, gpu.processes) = (None, None, None);
                }
                all.insert(gpu.uuid.clone(), gpu);
            }
        }
        let mut all: Vec<Gpu> = all.into_values().collect();
        all.sort_by_cached_key(|gpu| {
            gpu.index
                .split(':')
                .map(|part| part.parse::<u32>().ok())
                .collect::<Vec<_>>()
        });
        Gpus {
            complete: answering > 0 && answering >= state.count,
            all,
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.stopping.notify_all();
    }
}

impl Readiness {
    /// Whether each GPU has answered, failed, or had its time.
    pub fn is_ready(&self) -> bool {
        let is_settled = |&(health, _): &(Health, Instant)| health != Health::Starting;
        self.0.started.elapsed() > STALE || self.0.state.lock().threads.iter().all(is_settled)
    }
}

impl Shared {
    fn add_threads(self: &Arc<Self>, count: u32) -> io::Result<()> {
        let mut state = self.state.lock();
        for index in state.threads.len() as u32..count.min(MAX_GPUS) {
            let shared = self.clone();
            spawn_background("hw-nvml", move || shared.watch(index))?;
            state.threads.push((Health::Starting, Instant::now()));
        }
        Ok(())
    }

    /// Each failure lets go of NVML: only a fresh start finds a driver that was reloaded.
    fn watch(self: Arc<Self>, index: u32) {
        let mut peaks = Peaks::default();
        let mut retry = INTERVAL;
        while let Err(error) = self.poll(index, &mut peaks) {
            self.withdraw(index);
            if self.set_health(index, Health::Failing) != Health::Failing {
                retry = INTERVAL;
                let count = self.state.lock().count;
                warn(index, count, &error);
            }
            if !self.pause(retry) {
                return;
            }
            retry = MAX_RETRY.min(retry * 2);
        }
    }

    /// Reads one GPU until it fails or the watcher is dropped.
    fn poll(self: &Arc<Self>, index: u32, peaks: &mut Peaks) -> Result<(), NvmlError> {
        let nvml = Nvml::init()?;
        let count = nvml.device_count()?;
        self.state.lock().count = count;
        (self.add_threads(count)).map_err(|_| NvmlError::OperatingSystem)?;
        let card = query::Card::open(&nvml, index)?;
        // Known from here on, even if the first question about its memory never returns.
        self.publish(index, vec![card.identity()]);
        loop {
            let mut gpus = card.read()?;
            peaks.update(&mut gpus, Instant::now());
            self.publish(index, gpus);
            if self.set_health(index, Health::Working) != Health::Working {
                tracing::info!(
                    index,
                    uuid = card.identity().uuid,
                    "reading a GPU through NVML"
                );
            }
            if !self.pause(INTERVAL) {
                return Ok(());
            }
        }
    }

    fn publish(&self, thread: u32, gpus: Vec<Gpu>) {
        let Some(whole) = gpus.first() else { return };
        let mut state = self.state.lock();
        // A GPU that doesn't answer yet keeps the MIG instances that it last had.
        if whole.up || !state.answers.contains_key(&whole.uuid) {
            let (uuid, at) = (whole.uuid.clone(), Instant::now());
            state.answers.insert(uuid, Answer { thread, at, gpus });
        }
    }

    /// For good: when this thread works again, its index may be another GPU's.
    fn withdraw(&self, thread: u32) {
        let mut state = self.state.lock();
        for answer in state
            .answers
            .values_mut()
            .filter(|answer| answer.thread == thread)
        {
            answer.gpus[0].up = false;
        }
    }

    /// A thread that is stuck can't say so itself.
    fn warn_of_stuck_calls(&self) {
        let mut stuck = Vec::new();
        for (index, (health, since)) in self.state.lock().threads.iter_mut().enumerate() {
            if *health != Health::Failing && since.elapsed() >= STALE {
                *health = Health::Failing;
                stuck.push(index);
            }
        }
        for index in stuck {
            tracing::warn!(index, "a call to NVML is stuck: {SEE}");
        }
    }

    fn set_health(&self, index: u32, health: Health) -> Health {
        let thread = &mut self.state.lock().threads[index as usize];
        std::mem::replace(thread, (health, Instant::now())).0
    }

    /// Returns whether to go on.
    fn pause(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.stopping
            .wait_while_for(&mut state, |state| !state.stopped, time);
        !state.stopped
    }
}

fn warn(index: u32, count: u32, error: &NvmlError) {
    if count == 0 {
        tracing::warn!(
            %error,
            "no GPU answers NVML, so only trainers are served until one does: install NVIDIA's \
             driver, give the container its GPUs, or turn the gpu collector off"
        );
    } else {
        tracing::warn!(index, %error, "a GPU doesn't answer NVML: {SEE}");
    }
}
