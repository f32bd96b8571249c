//! The thread that samples the memory that no tensor accounts for. It reads once a second, and at
//! the ends of some steps.

use crate::accounting::books::Books;
use crate::accounting::device::Device;
use crate::accounting::other_memory::Owner;
use crate::region::job::Job;
use crate::source::built_in::BuiltIn;
use crate::source::resident::{FreeHeap, Pages, pinned};
use crate::source::workers::{Pass, SAMPLER_THREAD, Workers};
use highwater_runtime::problem;
use highwater_status::other_memory::{Memory, Resident};
use highwater_status::trend::Trend;
use highwater_status::{DeviceId, build};
use std::sync::Arc;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
/// A call of NVML holds up the trainer's kernel launches. So once the memory outside the allocators
/// has been the same in this many samples, it is read only once in each period.
const UNCHANGED_SAMPLES: u32 = 8;

pub(super) fn start(job: &Arc<Job>) {
    let (thread, weak) = (&job.books.other_memory.thread, Arc::downgrade(job));
    let spawned = thread.spawn(SAMPLER_THREAD, move |thread| {
        let mut sampler = Sampler {
            workers: Workers::new(),
            free_heap: FreeHeap::new(),
            last_pass: None,
            last_step: None,
            last_workers_step: None,
            asked_at: Instant::now(),
            outside: 0,
            unchanged_samples: 0,
            gpus_read_at: Instant::now(),
        };
        loop {
            let sampled = weak.upgrade().map(|job| sampler.sample(&job.books));
            if sampled.is_none() || !thread.rest(PERIOD) {
                break;
            }
        }
    });
    match spawned {
        Ok(()) => thread.wait_until_ready(PERIOD),
        Err(error) => job.warnings.report(
            problem::PROBE,
            format_args!("only tensors are measured, since a thread can't be started ({error})"),
        ),
    }
}

struct Sampler {
    workers: Workers,
    free_heap: FreeHeap,
    last_pass: Option<Pass>,
    last_step: Option<u64>,
    /// The step of the last sample of workers.
    last_workers_step: Option<u64>,
    /// When the sampler last asked to be woken by the next step.
    asked_at: Instant,
    /// The memory outside the allocators of all GPUs, for how many samples it has been so, and when
    /// the last was taken.
    outside: u64,
    unchanged_samples: u32,
    gpus_read_at: Instant,
}

impl Sampler {
    fn sample(&mut self, books: &Books) {
        let last_step = books.other_memory.last_step();
        let ended = last_step.filter(|_| self.last_step != last_step);
        self.last_step = last_step;
        if self.asked_at.elapsed() >= PERIOD {
            self.asked_at = Instant::now();
            books.other_memory.ask_for_step();
        }
        self.sample_host(books, ended);
        self.sample_gpus(books, ended);
    }

    fn sample_gpus(&mut self, books: &Books, ended: Option<u64>) {
        let is_due =
            self.unchanged_samples < UNCHANGED_SAMPLES || self.gpus_read_at.elapsed() >= PERIOD;
        let ended = ended.filter(|_| is_due);
        let gpus = books.devices.iter().map(|(_, device)| device);
        let gpus: Vec<_> = gpus.filter(|it| it.probe().uuid.is_some()).collect();
        if ended.is_some() && !gpus.is_empty() {
            crate::source::refresh_gpus();
        }
        let outside = (gpus.iter())
            .filter_map(|gpu| sample_gpu(books, gpu, ended))
            .sum();
        if ended.is_some() {
            let is_same = std::mem::replace(&mut self.outside, outside) == outside;
            self.unchanged_samples = if is_same {
                self.unchanged_samples + 1
            } else {
                0
            };
            self.gpus_read_at = Instant::now();
        }
    }

    /// `ended` is the step that has just ended, if one has.
    fn sample_host(&mut self, books: &Books, ended: Option<u64>) {
        let Some(pages) = Pages::of("self") else {
            return;
        };
        let (tensors, pinned) = (host_tensors(books), pinned());
        let free = ended.and_then(|_| self.free_heap.bytes(pages.private));
        let allocated = (pages.allocated.zip(free)).map(|(all, free)| all.saturating_sub(free));
        let pass = self.workers.read();
        self.last_pass = pass.or(self.last_pass);

        let mut samples = books.other_memory.samples.lock();
        samples.note_resident(build!(Resident {
            process: pages.private,
            mapped: pages.mapped,
            workers: self.last_pass.map(|pass| pass.bytes),
            worker_count: self.last_pass.map(|pass| pass.count),
            pinned,
        }));
        if let Some(step) = ended {
            let host = Owner::Process(DeviceId::Cpu);
            let curve = samples.add(host, Memory::Process, step, pages.private);
            sample(&mut curve.tensors, step, tensors);
            sample(&mut curve.allocated, step, allocated);
            if let Some(bytes) = pinned {
                samples.add(host, Memory::Pinned, step, bytes);
            }
        }
        // Workers that grow while no step ends are only starting.
        let is_new = |step: &u64| self.last_workers_step < Some(*step);
        if let Some(step) = self.last_step.filter(is_new)
            && let Some(pass) = pass.filter(|pass| pass.count > 0)
        {
            let curve = samples.add(Owner::Workers(pass.id), Memory::Workers, step, pass.bytes);
            sample(&mut curve.allocated, step, Some(pass.anonymous));
            (curve.worker_count, self.last_workers_step) = (Some(pass.count), Some(step));
        }
    }
}

fn sample(trend: &mut Option<Trend>, step: u64, bytes: Option<u64>) {
    if let Some(bytes) = bytes {
        let trend = trend.get_or_insert(Trend::starting_at(bytes));
        trend.sample(step, bytes);
    }
}

/// The peak of the host's tensors in the last step, if a probe counts them.
fn host_tensors(books: &Books) -> Option<u64> {
    let host = books.devices.get(books.devices.index_of(DeviceId::Cpu)?)?;
    let counts_tensors = host.probe().built_in != Some(BuiltIn::ResidentMemory);
    let last_step = host.with(|account| account.history.last_step)?;
    Some(last_step.filter(|_| counts_tensors)?.peaks.peak.allocated)
}

/// Returns the memory outside the GPU's allocator, if that is known.
fn sample_gpu(books: &Books, gpu: &Device, ended: Option<u64>) -> Option<u64> {
    let details = gpu.details();
    let card = gpu.with(|account| account.card(&details))??;
    let mut samples = books.other_memory.samples.lock();
    samples.note_card(gpu.id(), card);
    if let Some((step, bytes)) = ended.zip(card.outside) {
        samples.add(Owner::Process(gpu.id()), Memory::Outside, step, bytes);
    }
    card.outside
}
