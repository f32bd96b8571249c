//! `leak` in the memory that no tensor accounts for: the process's, its workers', pinned memory, and
//! a GPU's outside the allocator.
//!
//! These figures overlap with the tensors and with each other. The more specific kind of memory gets
//! the finding, so that one leak is reported once.

use super::leak::holders;
use super::run::{MIB, Run, total};
use crate::growth::{Course, Growth, gain_since};
use crate::words::holders as words;
use highwater_status::other_memory::{AUTOGRAD_GRAPH, Curve, Memory};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, build};

/// Libraries load code and fill caches for a while, and a heap keeps some of what is freed.
const LEAST_BYTES: u64 = 64 * MIB;
const LEAST_STEPS: u64 = 24;
/// A leak of graphs is known by other means, so less is enough to measure it.
const LEAST_OF_GRAPHS: u64 = 8 * MIB;
/// Each worker warms up in its own first batches.
const LEAST_COPIED_BY_WORKER: u64 = 48 * MIB;
const LEAST_STEPS_OF_WORKER: u64 = 4;
/// The holes in a worker's heap can't be seen from outside it.
const LEAST_ALLOCATED_BY_WORKER: u64 = 512 * MIB;

/// Growth in one kind of memory.
#[derive(Clone, Copy)]
struct Rise<'a> {
    curve: &'a Curve,
    growth: Growth,
}

impl<'a> Rise<'a> {
    fn all(run: &Run<'a>, memory: Memory) -> impl Iterator<Item = Self> {
        let curves = (run.measured.curves.iter()).filter(move |curve| curve.memory == memory);
        curves.filter_map(|curve| {
            let growth = Growth::of(&curve.bytes, curve.step)?;
            Some(Self { curve, growth })
        })
    }

    fn largest_leak(run: &Run<'a>, memory: Memory) -> Option<Self> {
        let leaks = Self::all(run, memory).filter(Self::is_leak);
        leaks.max_by_key(|leak| leak.growth.gain)
    }

    fn is_leak(&self) -> bool {
        let (growth, workers) = (self.growth, self.curve.worker_count.unwrap_or(0));
        let steps = growth.last.saturating_sub(growth.first);
        // Workers that copy slow down and stop only because each has the whole data set.
        let are_copying = workers > 0 && !self.is_newly_allocated();
        let of_worker = if are_copying {
            LEAST_COPIED_BY_WORKER
        } else {
            LEAST_ALLOCATED_BY_WORKER
        };
        (growth.course == Course::Rising || are_copying)
            && growth.is_steady()
            && growth.gain >= LEAST_BYTES.max(workers.saturating_mul(of_worker))
            && steps >= LEAST_STEPS.max(workers.saturating_mul(LEAST_STEPS_OF_WORKER))
    }

    /// How much higher the steps of the host's tensors have come to peak meanwhile.
    fn gain_of_tensors(&self) -> u64 {
        self.curve.tensors.as_ref().map_or(0, |tensors| {
            let earlier = (tensors.points.iter()).rfind(|it| it.step < self.growth.first);
            (tensors.high()).saturating_sub(earlier.map_or(tensors.start, |point| point.low))
        })
    }

    /// Whether more is allocated than before. If not, pages were only touched, copied or left free.
    fn is_newly_allocated(&self) -> bool {
        self.curve.allocated.as_ref().is_none_or(|allocated| {
            let meanwhile = self.growth.measured_by(allocated, self.curve.step);
            meanwhile.is_some_and(|it| it.gain >= self.growth.gain / 2)
        })
    }

    /// `grows by 2.00 MiB a step. It has added 594 MiB since about step 0.`
    fn sentences(&self) -> String {
        format!(
            "grows by {} a step. It has added {} since about step {}.",
            size(self.growth.per_step),
            size(self.growth.gain),
            self.growth.first.saturating_sub(1)
        )
    }

    /// A finding, or else a note if a buffer with a limit is filling. `cure` is for no known holder.
    fn tell(
        &self,
        run: &Run<'_>,
        subject: &str,
        cure: &str,
        notes: &mut Vec<String>,
    ) -> Option<Finding> {
        let mut finding = build!(Finding {
            kind: FindingKind::Leak,
            memory: Some(self.curve.memory),
            bytes: self.growth.gain,
            bytes_per_step: Some(self.growth.per_step),
            text: format!("{subject} {}", self.sentences()),
            cure: cure.to_owned(),
        });
        // The search sees only this process's objects.
        let holding = holders::of_objects(run, self.growth.per_step)
            .or_else(|| holders::of_graphs(run).filter(|_| self.curve.memory == Memory::Process));
        if let Some(holding) = holding.filter(|_| self.curve.memory != Memory::Workers) {
            if let Some(note) = holders::filling(run, holding, holding.object_bytes) {
                notes.push(note);
                return None;
            }
            finding.text += &format!(
                " {} keeps more with each step.{}",
                words::subject(holding),
                words::reasons(holding)
            );
            finding.holder = Some(holding.holder.clone());
            finding.cure = words::cure(holding, run.is_training());
        }
        Some(finding)
    }
}

/// Adds these leaks to those of the device's tensors.
pub(super) fn add_leaks(run: &Run<'_>, leaks: &mut Vec<Finding>, notes: &mut Vec<String>) {
    let (cures, is_host) = (run.cures(), !run.is_on_gpu());
    // That probe reads resident memory with mapped files, and the curve has it without them.
    if is_host && run.measured.is_coarse && !run.measured.curves.is_empty() {
        leaks.clear();
        notes.clear();
    }
    for leak in leaks.iter_mut().filter(|leak| is_of_graphs(leak)) {
        leak.memory = Some(Memory::Process);
    }
    let pinned = Rise::largest_leak(run, Memory::Pinned).map_or(0, |leak| leak.growth.gain);
    // The counting allocator counts pinned buffers, but lists no block for them.
    leaks.retain(|leak| !is_host || leak.phase.is_some() || leak.bytes / 2 >= pinned);
    let of_host = if is_host { &mut leaks[..] } else { &mut [] };
    let process = process_leak(run, of_host, notes);
    leaks.extend(process);
    let outside = "The GPU memory that this process holds outside its allocator";
    let kinds = [
        (Memory::Pinned, "Pinned memory on the host", cures.pinned),
        (
            Memory::Workers,
            "The worker processes' own memory",
            cures.workers,
        ),
        (Memory::Outside, outside, cures.outside),
    ];
    for (memory, subject, cure) in kinds {
        leaks.extend(
            Rise::largest_leak(run, memory).and_then(|it| it.tell(run, subject, cure, notes)),
        );
    }
}

/// The process's own leak. If the host's tensors leak too, their finding tells of it.
fn process_leak(
    run: &Run<'_>,
    of_tensors: &mut [Finding],
    notes: &mut Vec<String>,
) -> Option<Finding> {
    let rise = Rise::all(run, Memory::Process).next()?;
    let (Growth { gain, first, .. }, start) = (rise.growth, rise.curve.bytes.start);
    let tensors_rate = total(of_tensors.iter().flat_map(|leak| leak.bytes_per_step));
    let growing = of_tensors
        .iter_mut()
        .filter(|it| it.bytes_per_step.is_some());
    if let Some(largest) = growing.max_by_key(|leak| leak.bytes) {
        if rise.growth.per_step > tensors_rate && rise.growth.course == Course::Rising {
            add_true_size(run, largest, &rise, tensors_rate);
        }
        return None;
    }
    let pinned = (run.measured.curves.iter()).filter(|curve| curve.memory == Memory::Pinned);
    let pinned = total(pinned.map(|curve| gain_since(&curve.bytes, first).1));
    let explained = total([rise.gain_of_tensors(), pinned]).saturating_mul(2);
    // A heap holds on to about as much as a step's tensors come and go by.
    let has_tensors = rise.curve.tensors.is_some() && !run.is_on_gpu();
    let step = run.measured.last_step.as_ref().filter(|_| has_tensors);
    let kept_by_heap = step.map_or(0, |step| step.peak.saturating_sub(step.end));
    // Inference is meant to collect its results.
    let share = if run.is_inference() {
        start
    } else {
        start / 20
    };
    if !rise.is_leak() || gain < total([explained, kept_by_heap]).max(share) {
        return None;
    }
    if !rise.is_newly_allocated() {
        notes.push(format!(
            "The process's resident memory has grown by {}, but it keeps little more allocated. That \
             happens while a buffer fills, or freed blocks leave holes in the heap.",
            size(gain)
        ));
        return None;
    }
    let subject = match rise.curve.tensors {
        Some(_) => "The process's memory on the host, outside its tensors,",
        None => "The process's memory on the host",
    };
    rise.tell(run, subject, run.cures().process, notes)
}

fn is_of_graphs(leak: &Finding) -> bool {
    leak.scope.as_deref() == Some(AUTOGRAD_GRAPH)
}

/// Tells in a leak of the host's tensors that the process grows faster than they do.
fn add_true_size(run: &Run<'_>, leak: &mut Finding, rise: &Rise<'_>, tensors_rate: u64) {
    if is_of_graphs(leak) && rise.growth.is_steady() && rise.growth.gain >= LEAST_OF_GRAPHS {
        let of_others = tensors_rate - leak.bytes_per_step.unwrap_or(0);
        leak.bytes = rise.growth.gain.max(leak.bytes);
        leak.bytes_per_step = Some(rise.growth.per_step - of_others);
        let holding =
            (run.measured.holders.iter()).find(|it| leak.holder.as_ref() == Some(&it.holder));
        let subject = holding.map_or("Something".to_owned(), words::subject);
        leak.text = format!(
            "{subject} keeps the autograd graphs of earlier steps, and the process's memory on the host {}",
            rise.sentences()
        );
    } else if rise.is_leak() && rise.growth.per_step / 2 > tensors_rate {
        leak.text += &format!(
            " The whole process grows faster, by {} a step: blocks that stay keep the heap around \
             them resident, and something else may leak too.",
            size(rise.growth.per_step)
        );
    }
}
