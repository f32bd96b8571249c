//! The figures of a job that is running.

use crate::accounting::device::Device;
use crate::tools::watch::Watch;
use highwater_status::{Job, Location, build, unix_now};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

/// One sample of a whole device.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub total: Option<u64>,
    pub free: u64,
}

pub(super) struct RunningJob {
    device: Device,
    watch: Watch,
    /// Whoever resets the allocator's reserved peak leaves it here.
    reserved_peak: Arc<AtomicU64>,
    began: Instant,
    job: Job,
}

impl RunningJob {
    pub fn begin(device: Device, watch: Watch) -> Self {
        let mut running = Self {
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
        running.read_reserved();
        running
            .device
            .meter()
            .follow_reserved(&running.reserved_peak);
        running
    }

    /// Reads the allocator. While it can't be read, the figures stay as they were.
    pub fn refresh(&mut self) -> &Job {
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
        let details = (!self.device.probe().has_host_limits).then(|| self.device.details());
        if let Some(now) = details.and_then(|details| details.reserved) {
            let peak = self.reserved_peak.load(Ordering::Relaxed).max(now);
            self.job.reserved = Some(now);
            self.job.reserved_peak = self.job.reserved_peak.max(Some(peak));
        }
    }

    pub fn add(&mut self, sample: Sample, running: impl FnOnce() -> Option<Location>) {
        let job = &mut self.job;
        job.samples += 1;
        if job.least_free.is_none_or(|least| sample.free < least) {
            job.total = sample.total.or(job.total);
            job.least_free = Some(sample.free);
            job.least_free_at = running();
        }
    }
}
