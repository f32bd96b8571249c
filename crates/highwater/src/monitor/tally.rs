//! The figures of a job that is running.

use crate::status::Job;
use crate::tracker::Core;
use crate::{DeviceId, Watch};
use highwater_runtime::Uncounted;
use highwater_status::{build, unix_now};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

/// One look at a whole device.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub total: Option<u64>,
    pub free: u64,
}

pub(super) struct Tally {
    core: Arc<Core>,
    device: usize,
    watch: Watch,
    /// Whoever resets the allocator's reserved peak leaves it here.
    reserved_peak: Arc<AtomicU64>,
    began: Instant,
    job: Job,
}

impl Tally {
    pub fn begin(core: &Arc<Core>, device: usize, watch: Watch) -> Self {
        let mut tally = Self {
            core: Arc::clone(core),
            device,
            reserved_peak: Arc::default(),
            began: Instant::now(),
            job: build!(Job {
                started_at: unix_now(),
                sampled: watch.is_sampled(),
                total: watch.capacity(),
            }),
            watch,
        };
        // This resets the reserved peak, so that what came before the job stays out of it.
        tally.read_reserved();
        if let Some(device) = core.devices.get(device) {
            device.follow_reserved(&tally.reserved_peak);
        }
        tally
    }

    /// Reads the allocator. While it can't be read, the figures stay as they were.
    pub fn refresh(&mut self) -> &Job {
        let _own = Uncounted::begin();
        self.job.seconds = self.began.elapsed().as_secs_f64();
        if let Some(lap) = self.watch.try_lap() {
            let job = &mut self.job;
            job.start.get_or_insert(lap.start);
            job.end = Some(lap.end);
            if job.peak < Some(lap.peak) {
                job.peak = Some(lap.peak);
                job.peak_model = Some(lap.peak_model.total());
                job.peak_at = Some(lap.peak_at);
            }
            self.read_reserved();
        }
        &self.job
    }

    fn read_reserved(&mut self) {
        // The host's own probes reserve nothing, and their details take file reads.
        let device = (self.core.devices.get(self.device))
            .filter(|device| !device.meter.built_in || device.meter.device != DeviceId::Cpu);
        if let Some(now) = device.and_then(|d| d.details(&self.core.problems).0.reserved) {
            let peak = self.reserved_peak.load(Ordering::Relaxed).max(now);
            self.job.reserved = Some(now);
            self.job.reserved_peak = self.job.reserved_peak.max(Some(peak));
        }
    }

    pub fn add(&mut self, sample: Sample) {
        let job = &mut self.job;
        job.samples += 1;
        if job.least_free.is_none_or(|least| sample.free < least) {
            job.total = sample.total.or(job.total);
            job.least_free = Some(sample.free);
            job.least_free_at = (self.core.black_box.as_ref()).and_then(|b| b.running().location);
        }
    }
}
