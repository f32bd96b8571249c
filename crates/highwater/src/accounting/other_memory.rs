//! One tracker's samples of the memory that no tensor accounts for, and when the next one is due.

use highwater_runtime::{BackgroundThread, Lock};
use highwater_status::other_memory::{Card, Curve, Memory, Resident};
use highwater_status::trend::Trend;
use highwater_status::{DeviceId, build};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// So many steps wake the sampler while the run's length doubles, beside one in each second.
const SAMPLES: u64 = 64;
/// The sets of workers whose curves are kept: the newest ones, and the one that has grown most.
const WORKER_SETS: usize = 4;

#[derive(Default)]
pub(crate) struct OtherMemory {
    pub samples: Lock<Samples>,
    /// The thread that takes the samples.
    pub thread: Arc<BackgroundThread>,
    /// The first step whose end wakes that thread.
    due: AtomicU64,
    /// One more than the number of the step that has last woken it.
    ended: AtomicU64,
}

#[derive(Clone, Default)]
pub(crate) struct Samples {
    pub resident: Option<Resident>,
    /// The highest of each figure.
    pub resident_peak: Option<Resident>,
    /// Each GPU at the sample at which this process held most of it.
    pub fullest_cards: BTreeMap<DeviceId, Card>,
    /// Oldest first.
    curves: Vec<(Owner, Curve)>,
}

/// Whose memory a curve tells of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// This process's on a device.
    Process(DeviceId),
    /// A set of workers, by a number that tells it from others.
    Workers(u64),
}

impl OtherMemory {
    /// Wakes the sampler if a sample is due. Memory is most alike from step to step at a step's end.
    #[inline]
    pub fn note_step_end(&self, step: u64) {
        if step >= self.due.load(Relaxed) {
            let spacing = spacing(step);
            self.due.store((step / spacing + 1) * spacing, Relaxed);
            self.ended.store(step + 1, Relaxed);
            self.thread.wake();
        }
    }

    /// Has the next step's end wake the sampler.
    pub fn ask_for_step(&self) {
        self.due.store(0, Relaxed);
    }

    /// The last step that has woken the sampler.
    pub fn last_step(&self) -> Option<u64> {
        self.ended.load(Relaxed).checked_sub(1)
    }
}

impl Samples {
    pub fn note_resident(&mut self, now: Resident) {
        let peak = self.resident_peak.get_or_insert(now);
        peak.process = peak.process.max(now.process);
        peak.mapped = peak.mapped.max(now.mapped);
        peak.pinned = peak.pinned.max(now.pinned);
        if now.workers > peak.workers {
            (peak.workers, peak.worker_count) = (now.workers, now.worker_count);
        }
        self.resident = Some(now);
    }

    pub fn note_card(&mut self, device: DeviceId, card: Card) {
        let held = |it: &Card| it.tensors + it.cache + it.graph_pools + it.outside.unwrap_or(0);
        let fullest = self.fullest_cards.entry(device).or_insert(card);
        if (held(&card), card.tensors) >= (held(fullest), fullest.tensors) {
            *fullest = card;
        }
    }

    /// The most that the process has held on the host, and on GPUs outside its allocators.
    pub fn highest(&self) -> u64 {
        let outside = self.fullest_cards.values().filter_map(|card| card.outside);
        self.resident_peak.map_or(0, |it| it.process) + outside.sum::<u64>()
    }

    /// Adds a sample to a curve, and returns that curve.
    pub fn add(&mut self, owner: Owner, memory: Memory, step: u64, bytes: u64) -> &mut Curve {
        let is_it =
            |(its_owner, curve): &(Owner, Curve)| (*its_owner, curve.memory) == (owner, memory);
        let index = self.curves.iter().position(is_it).unwrap_or_else(|| {
            self.forget_old_workers();
            let bytes = Trend::starting_at(bytes);
            self.curves.push((owner, build!(Curve { memory, bytes })));
            self.curves.len() - 1
        });
        let (_, curve) = &mut self.curves[index];
        curve.bytes.sample(step, bytes);
        curve.step = step;
        curve
    }

    fn forget_old_workers(&mut self) {
        let curves = self.curves.iter().map(|(_, curve)| curve).enumerate();
        let mut sets: Vec<_> = curves.filter(|it| it.1.memory == Memory::Workers).collect();
        if sets.len() >= WORKER_SETS {
            sets.sort_by_key(|(_, curve)| curve.step);
            let gain = |(_, curve): &&(usize, &Curve)| curve.bytes.high() - curve.bytes.start;
            if let Some(&(index, _)) = sets[..2].iter().min_by_key(gain) {
                self.curves.remove(index);
            }
        }
    }

    /// Takes out the curves of one device. The workers' are the host's.
    pub fn take_curves(&mut self, device: DeviceId) -> Vec<Curve> {
        let is_on_device = |(owner, _): &mut (Owner, Curve)| match *owner {
            Owner::Process(its_device) => its_device == device,
            Owner::Workers(_) => device == DeviceId::Cpu,
        };
        Vec::from_iter(self.curves.extract_if(.., is_on_device).map(|it| it.1))
    }
}

/// The steps from one sample to the next, in a run that has come to this step.
fn spacing(step: u64) -> u64 {
    1 << (step / SAMPLES).max(1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_wakes_the_sampler_rarely() {
        let other = OtherMemory::default();
        let wakes = |&step: &u64| {
            other.note_step_end(step);
            other.last_step() == Some(step)
        };
        let woken: Vec<_> = (0..100_000).filter(wakes).collect();
        assert_eq!(
            (woken.len(), woken[127], woken[128], woken[129]),
            (738, 127, 128, 130)
        );
        other.ask_for_step();
        assert!(wakes(&100_000) && !wakes(&100_001));
    }

    #[test]
    fn the_workers_that_have_grown_most_outlast_many_epochs() {
        let mut samples = Samples::default();
        for epoch in 0..100 {
            let gain = if epoch == 7 { 500 } else { 1 };
            samples.add(Owner::Workers(epoch), Memory::Workers, 2 * epoch, 10);
            samples.add(
                Owner::Workers(epoch),
                Memory::Workers,
                2 * epoch + 1,
                10 + gain,
            );
        }
        let curves = samples.take_curves(DeviceId::Cpu);
        assert!(
            curves
                .iter()
                .map(|curve| curve.step / 2)
                .eq([7, 97, 98, 99])
        );
    }
}
