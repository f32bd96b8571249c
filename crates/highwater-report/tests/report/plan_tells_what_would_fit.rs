//! `plan` predicts from one run of a toy trainer what another run of it needs.

use crate::evidence_completes_a_folder::of_folder;
use crate::*;
use highwater_status::evidence::{
    Block, Boundary, DeviceEvidence, Event, Evidence, Scope, Site, Tensor, Trace, TraceKind,
};
use highwater_status::facts::{Facts, Optimizer, Update};
use highwater_status::measurements::{FailedMoment, Framework, Measurements, PhaseVisit};
use highwater_status::recording::{Region, Writer};

const LAYERS: u32 = 6;
const WEIGHT: u64 = 8 * MIB;
const PHASES: [Phase; 3] = [Phase::Forward, Phase::Backward, Phase::Optimizer];

/// Each layer keeps a hidden block of 4 MiB a sample, and gives an output of 1 MiB a sample.
#[derive(Clone, Copy)]
struct Job {
    batch: u64,
    checkpointed: u32,
    state_copies: u64,
    is_fused: bool,
}

const JOB: Job = Job {
    batch: 2,
    checkpointed: 0,
    state_copies: 2,
    is_fused: false,
};

struct Tracer {
    trace: Trace,
    site: u32,
    batch: u64,
}

impl Tracer {
    fn block(&mut self, bytes: u64, kind: Option<Kind>, power: u8) -> u32 {
        let (site, batch_power) = (self.site, Some(power));
        (self.trace.blocks).push(build!(Block {
            bytes,
            site,
            kind,
            batch_power
        }));
        let id = self.trace.blocks.len() as u32 - 1;
        self.trace.events.push(Event::Allocate(id));
        id
    }

    fn activation(&mut self, size: u64) -> u32 {
        self.block(size * MIB * self.batch, None, 1)
    }

    fn free(&mut self, blocks: impl IntoIterator<Item = u32>) {
        self.trace
            .events
            .extend(blocks.into_iter().map(Event::Free));
    }

    fn within(&mut self, phase: u32, layer: Option<u32>, work: impl FnOnce(&mut Self)) {
        let site = phase * (LAYERS + 1) + layer.map_or(0, |it| it + 1);
        let region = layer.map_or(Region::Phase, |_| Region::Scope);
        let (at, outer) = (
            build!(Boundary { region, site }),
            std::mem::replace(&mut self.site, site),
        );
        self.trace.events.push(Event::Enter(at));
        work(self);
        self.trace.events.push(Event::Leave(at));
        self.site = outer;
    }
}

impl Job {
    fn trace(self) -> Trace {
        let trace = build!(Trace {
            kind: TraceKind::Described,
            step: Some(1),
            steps_before: 1,
            batch: Some(self.batch)
        });
        let t = &mut Tracer {
            trace,
            site: 0,
            batch: self.batch,
        };
        for _ in 0..LAYERS {
            t.block(WEIGHT, Some(Kind::Parameters), 0);
            (0..self.state_copies).for_each(|_| _ = t.block(WEIGHT, Some(Kind::Optimizer), 0));
        }
        t.trace.alive_at_start = std::mem::take(&mut t.trace.events).len() as u32;
        let (mut kept, mut gradients) = (Vec::new(), Vec::new());
        t.within(0, None, |t| {
            for layer in 0..LAYERS {
                t.within(0, Some(layer), |t| {
                    let (hidden, output) = (t.activation(4), t.activation(1));
                    t.free((layer < self.checkpointed).then_some(hidden));
                    kept.push((hidden, output));
                });
            }
        });
        t.within(1, None, |t| {
            for (layer, (mut hidden, output)) in (0..LAYERS).zip(kept).rev() {
                t.free([output]);
                t.within(1, Some(layer), |t| {
                    if layer < self.checkpointed {
                        hidden = t.activation(4);
                    }
                    let temporary = t.activation(4);
                    gradients.push(t.block(WEIGHT, Some(Kind::Gradients), 0));
                    t.free([hidden, temporary]);
                });
            }
        });
        t.within(2, None, |t| {
            let needed = if self.is_fused || self.state_copies == 0 {
                0
            } else {
                LAYERS
            };
            let temporaries: Vec<_> = (0..needed).map(|_| t.block(WEIGHT, None, 0)).collect();
            t.free(temporaries);
        });
        t.free(gradients);
        t.trace.clone()
    }

    fn peak(self) -> u64 {
        self.trace().peak().0
    }

    fn evidence(self) -> Evidence {
        let scope = |layer| {
            build!(Scope {
                path: format!("net.blocks.{layer}")
            })
        };
        let scopes = || [None].into_iter().chain((0..LAYERS).map(Some));
        let sites = PHASES.map(|phase| scopes().map(move |scope| build!(Site { scope, phase })));
        let optimizer = build!(Optimizer {
            name: "Adam".into(),
            weight_bytes: u64::from(LAYERS) * WEIGHT,
            state_copies: Some(self.state_copies),
            update: Some(Update::Foreach)
        });
        let measurements = build!(Measurements {
            framework: Framework::PyTorch,
            peak: self.peak(),
            last_finished_step: Some(5),
            facts: build!(Facts {
                optimizers: vec![optimizer],
                layers: [("net.blocks.".into(), LAYERS.into())].into()
            }),
        });
        build!(Evidence {
            trainer: "gpt".into(),
            scopes: (0..LAYERS).map(scope).collect(),
            sites: sites.into_iter().flatten().collect(),
            devices: vec![build!(DeviceEvidence {
                device: DeviceId::Cpu,
                has_blocks: true,
                measurements,
                traces: vec![self.trace()]
            })],
        })
    }

    /// The evidence of a first step that is refused a block beyond `capacity`.
    fn refused(self, capacity: u64) -> Evidence {
        let mut evidence = self.evidence();
        let device = &mut evidence.devices[0];
        let mut trace = Job {
            state_copies: 0,
            ..self
        }
        .trace();
        let level = |events| {
            trace
                .live_blocks(events)
                .map(|(_, it)| it.bytes)
                .sum::<u64>()
        };
        let events = (0..).find(|&events| level(events + 1) > capacity).unwrap();
        trace.refused = Some(trace.blocks[trace.events[events].block().unwrap() as usize]);
        trace.events.truncate(events);
        (trace.kind, trace.step, trace.steps_before) = (TraceKind::Failed, Some(0), 0);
        device.traces = vec![trace];
        let measured = &mut device.measurements;
        (measured.last_finished_step, measured.room) = (None, Some(capacity));
        measured.failure = Some(build!(FailedMoment {
            reason: ExitReason::OutOfMemory
        }));
        evidence
    }
}

fn run(flags: &str, evidence: &Evidence) -> Outcome {
    command(format!("plan {flags}").trim(), evidence)
}

fn command(command: &str, evidence: &Evidence) -> Outcome {
    let mut status = status("gpt");
    status.devices[0].device = evidence.devices[0].device;
    let lines = evidence.to_json_lines(Evidence::MAX_BYTES).unwrap();
    of_folder(command, &status, &lines)
}

fn plan(flags: &str, evidence: &Evidence) -> Value {
    let outcome = run(&format!("--json {flags}"), evidence);
    assert_eq!(outcome.code, 0, "{}", outcome.err);
    serde_json::from_str(&outcome.out).unwrap()
}

#[test]
fn each_change_and_their_union_give_the_peak_of_the_changed_job() {
    let checkpointed = LAYERS;
    for (flags, changed) in [
        ("", JOB),
        ("--batch 16", Job { batch: 16, ..JOB }),
        ("--batch 1", Job { batch: 1, ..JOB }),
        (
            "--batch 1 --optimizer FUSED",
            Job {
                batch: 1,
                is_fused: true,
                ..JOB
            },
        ),
        (
            "--optimizer sgd",
            Job {
                state_copies: 0,
                ..JOB
            },
        ),
        (
            "--batch 16 --checkpoint auto",
            Job {
                batch: 16,
                checkpointed,
                ..JOB
            },
        ),
        (
            "--checkpoint net.blocks.0,*.1 --batch 16",
            Job {
                batch: 16,
                checkpointed: 2,
                ..JOB
            },
        ),
    ] {
        let answer = plan(flags, &JOB.evidence());
        assert_eq!(answer["peak_bytes"], changed.peak(), "{flags}");
        assert_eq!(answer["batch"], 2);
    }
}

#[test]
fn the_html_report_has_the_table_of_options() {
    use highwater_status::text::size;

    let sgd = Job {
        state_copies: 0,
        ..JOB
    };
    let (peak, lower) = (JOB.peak(), sgd.peak());
    assert_in_order(
        &words_of(&command("html -o -", &JOB.evidence()).out),
        &[
            &format!("none, with a batch of 2 {}", size(peak)),
            &format!(
                "use SGD without momentum {} -{}",
                size(lower),
                size(peak - lower)
            ),
        ],
    );
}

#[test]
fn the_largest_batch_fits_and_wastes_little() {
    let largest = plan("--capacity 4gib", &JOB.evidence())["largest_batch"]
        .as_u64()
        .unwrap();
    assert!(
        Job {
            batch: largest,
            ..JOB
        }
        .peak()
            <= 4096 * MIB
    );
    assert!(
        Job {
            batch: largest * 21 / 20,
            ..JOB
        }
        .peak()
            > 4096 * MIB
    );
}

#[test]
fn a_gpu_leaves_room_for_its_context_and_its_allocators_gaps() {
    let mut evidence = JOB.evidence();
    evidence.devices[0].device = DeviceId::Cuda(0);
    evidence.devices[0].measurements.outside_allocator = Some(1024 * MIB);
    let answer = plan("--capacity 5GiB", &evidence);
    assert_eq!(answer["room_bytes"], 4096 * MIB);
    let peak = Job {
        batch: answer["largest_batch"].as_u64().unwrap(),
        ..JOB
    }
    .peak();
    assert!((3500 * MIB..4096 * MIB).contains(&peak), "{peak}");
}

#[test]
fn the_scratch_space_of_a_sum_stops_growing() {
    let mut evidence = JOB.evidence();
    evidence.tensors = vec![build!(Tensor {
        is_bounded_scratch: true
    })];
    let blocks = evidence.devices[0].traces[0].blocks.iter_mut();
    let temporaries = blocks.filter(|it| it.site > LAYERS && it.batch_power == Some(1));
    temporaries.for_each(|block| block.tensor = Some(0));
    let unbounded = Job { batch: 100, ..JOB }.peak();
    assert_eq!(
        plan("--batch 100", &evidence)["peak_bytes"],
        unbounded - (400 - 140) * MIB
    );
}

#[test]
fn as_few_blocks_are_checkpointed_as_the_capacity_needs() {
    let three = Job {
        batch: 16,
        checkpointed: 3,
        ..JOB
    }
    .peak();
    let flags = format!("--batch 16 --capacity {}", three + 20 * MIB);
    assert_has(
        &run(&flags, &JOB.evidence()).out,
        &[
            "doesn't fit",
            "To fit, checkpoint the first 3 of the 6 layers net.blocks.*.",
        ],
    );
    assert_eq!(
        plan(&format!("{flags} --checkpoint auto"), &JOB.evidence())["layers_enough"],
        3
    );
}

#[test]
fn options_are_ranked_and_leave_out_what_saves_nothing() {
    let answer = plan("--batch 64", &JOB.evidence());
    let options = answer["options"].as_array().unwrap();
    assert!(options.is_sorted_by_key(|it| it["peak_bytes"].as_u64()));
    assert_eq!(
        options[0]["changes"][0],
        "checkpoint the 6 layers net.blocks.*"
    );
    assert!(!answer.to_string().contains("fused"));
}

#[test]
fn a_first_step_that_ran_out_gets_a_batch_that_runs() {
    let capacity = 1024 * MIB;
    let largest = (1..)
        .find(|&batch| {
            Job {
                batch: batch + 1,
                ..JOB
            }
            .peak()
                > capacity
        })
        .unwrap();
    for batch in [33, 50, 100, 180] {
        let answer = plan("", &Job { batch, ..JOB }.refused(capacity));
        let advised = answer["largest_batch"].as_u64().unwrap();
        assert!(
            (largest / 2..=largest).contains(&advised),
            "{batch}: {advised} of {largest}"
        );
        assert_eq!(answer["is_estimate"], true);
    }
}

#[test]
fn where_no_batch_fits_another_change_is_named() {
    let out = run("", &Job { batch: 1, ..JOB }.refused(70 * MIB)).out;
    assert_has(&out, &["No batch would fit.", "To fit, ", "estimate"]);
    let out = run("--batch 1 --capacity 220MiB", &JOB.evidence()).out;
    assert_has(
        &out,
        &["No batch would fit.", "To fit, use the fused optimizer."],
    );
}

#[test]
fn a_change_that_saves_nothing_is_no_fix_for_a_job_that_ran_out() {
    let mut evidence = Job { batch: 50, ..JOB }.evidence();
    let measured = &mut evidence.devices[0].measurements;
    let moment = build!(Moment { steps_before: 6 });
    measured.failure = Some(build!(FailedMoment {
        reason: ExitReason::OutOfMemory,
        moment
    }));
    measured.room = Some(4096 * MIB);
    assert_eq!(plan("--optimizer fused", &evidence)["fits"], false);
    assert_eq!(plan("--batch 25", &evidence)["fits"], true);
}

#[test]
fn a_small_untold_block_hides_no_growth_in_a_step_with_longer_samples() {
    let with_untold = |mut trace: Trace, bytes| {
        let site = trace.blocks[trace.alive_at_start as usize].site;
        trace.blocks.push(build!(Block { bytes, site }));
        let id = trace.blocks.len() as u32 - 1;
        (trace.events).splice(2..2, [Event::Allocate(id), Event::Free(id)]);
        trace
    };
    let longer = Job { batch: 3, ..JOB };
    let evidence = |later_bytes| {
        let mut worst = with_untold(longer.trace(), later_bytes);
        (worst.kind, worst.step, worst.steps_before) = (TraceKind::Worst, Some(3), 3);
        worst.batch = Some(JOB.batch);
        (worst.blocks.iter_mut()).for_each(|block| block.batch_power = None);
        let mut evidence = JOB.evidence();
        evidence.devices[0].traces = vec![with_untold(JOB.trace(), 5056), worst];
        evidence
    };
    let predicted = &plan("--batch 8", &evidence(5056))["peak_bytes"];
    assert_eq!(*predicted, Job { batch: 12, ..JOB }.peak());
    // A block whose size has changed can't be told from the activations of its layer.
    assert_has(
        &run("--batch 8", &evidence(6000)).err,
        &["whether they grow"],
    );
}

#[test]
fn the_part_of_a_step_around_its_peak_promises_no_more_than_the_whole() {
    let whole = Job { batch: 64, ..JOB }.evidence();
    let mut part = whole.clone();
    let trace = &mut part.devices[0].traces[0];
    trace.events.truncate(trace.peak().1);
    trace.is_partial = true;
    let blocks = trace.blocks.iter_mut();
    blocks.for_each(|block| block.origin = Origin::Forward);
    let weights = u64::from(LAYERS) * WEIGHT;
    let mut update = build!(PhaseVisit { peak: 5 * weights });
    update.model[Kind::Gradients] = weights;
    (part.devices[0].measurements.phases).insert(Phase::Optimizer, update);
    let peaks = |evidence| {
        let options = plan("", evidence)["options"].clone();
        let mut options = options.as_array().unwrap().iter();
        let split = options.find(|it| it["changes"].to_string().contains("accumulate"));
        let in_update = plan("--batch 1", evidence)["peak_bytes"].clone();
        [split.unwrap()["peak_bytes"].clone(), in_update].map(|it| it.as_u64().unwrap())
    };
    assert_eq!(peaks(&part), peaks(&whole));
}

#[test]
fn what_the_evidence_cannot_tell_is_refused_with_a_way_out() {
    let mut compiled = JOB.evidence();
    compiled.devices[0].measurements.facts.is_compiled = true;
    let mut undescribed = JOB.evidence();
    let blocks = &mut undescribed.devices[0].traces[0].blocks;
    blocks.iter_mut().for_each(|block| block.batch_power = None);
    for evidence in [compiled, undescribed] {
        let outcome = run("--batch 8", &evidence);
        assert_eq!(outcome.code, 2);
        assert_has(&outcome.err, &["highwater-report fit"]);
        assert_eq!(
            plan("--capacity 1GiB", &evidence)["largest_batch"],
            Value::Null
        );
    }
    assert_has(
        &run("--checkpoint layers.*", &JOB.evidence()).err,
        &["matches `layers.*`"],
    );
    assert_has(
        &report("plan run", &[("run", &clean())]).err,
        &["has no evidence"],
    );
    let mut huge = JOB.evidence();
    huge.devices[0].traces.clear();
    huge.devices[0].traces_omitted = 1;
    assert_has(&run("--batch 8", &huge).err, &["too many blocks"]);
}

#[test]
fn a_recording_answers_from_its_last_whole_evidence() {
    let mut evidence = JOB.evidence();
    // This takes several lines.
    evidence.sources = vec!["é\"".repeat(20_000)];
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &Default::default()).unwrap();
    let device = build!(recording::Device {
        device: DeviceId::Cpu
    });
    writer.write(&recording::Event::Device(device)).unwrap();
    writer.write_evidence(&evidence).unwrap();
    evidence.devices[0].traces.clear();
    writer.write_evidence(&evidence).unwrap();
    file.truncate(file.len() - 10);
    assert_eq!(
        json("plan --batch 9 --json", &file)["peak_bytes"],
        Job { batch: 9, ..JOB }.peak()
    );
}
