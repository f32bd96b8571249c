//! The evidence that a trainer writes, against a plain model of its allocator.

use highwater::adapter::{self, Block, BlockEvents, Description, register_probe};
use highwater::probe::{Probe, ProbeError, Reading};
use highwater::status::evidence::{DeviceEvidence, Event, Evidence, Trace, TraceKind};
use highwater::status::recording::Region;
use highwater::status::{Origin, Status, directory};
use highwater::{Attached, DeviceId, Guard, Kind, ModelData, Phase, Tracker};
use highwater::{enter_phase, enter_scope, enter_step};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What is used, and the high-water mark.
#[derive(Clone, Default)]
struct Counts(Arc<Mutex<(u64, u64)>>);

impl Probe for Counts {
    fn name(&self) -> &str {
        "counts"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        let (used, high) = &mut *self.0.lock().unwrap();
        Ok(Reading::new(*used).peak(std::mem::take(high)))
    }
}

/// A trainer on a device of its own, whose allocator uses each address again as soon as it can.
struct Trainer {
    device: DeviceId,
    counts: Counts,
    events: BlockEvents,
    /// The size and the kind at each address.
    live: Vec<Option<(u64, Option<Kind>)>>,
    free_addresses: Vec<usize>,
    root: tempfile::TempDir,
    _attached: Attached,
    tracker: Tracker,
}

impl Trainer {
    fn new() -> Self {
        static DEVICES: AtomicU32 = AtomicU32::new(0);
        let (device, counts) = (
            DeviceId::Cuda(DEVICES.fetch_add(1, Relaxed)),
            Counts::default(),
        );
        let (events, root) = (
            register_probe(device, counts.clone()),
            tempfile::tempdir().unwrap(),
        );
        let tracker = Tracker::builder()
            .device(device)
            .status_dir(root.path())
            .build();
        Self {
            device,
            counts,
            events,
            live: Vec::new(),
            free_addresses: Vec::new(),
            root,
            _attached: tracker.attach(),
            tracker,
        }
    }

    fn allocate(&mut self, bytes: u64) -> usize {
        let address = self.free_addresses.pop().unwrap_or(self.live.len());
        self.live.resize(self.live.len().max(address + 1), None);
        self.live[address] = Some((bytes, None));
        (self.events).allocated_at(address as u64, bytes, || Some(format!("model.py:{bytes}")));
        let (used, high) = &mut *self.counts.0.lock().unwrap();
        *used += bytes;
        *high = (*high).max(*used);
        address
    }

    fn free(&mut self, address: usize) {
        if let Some((bytes, _)) = self.live[address].take() {
            self.events.freed(address as u64);
            self.counts.0.lock().unwrap().0 -= bytes;
            self.free_addresses.push(address);
        }
    }

    fn spike(&mut self, bytes: u64) {
        let address = self.allocate(bytes);
        self.free(address);
    }

    fn block(&self, address: usize) -> Block {
        Block::new(self.device, address as u64, self.live[address].unwrap().0)
    }

    fn mark(&mut self, address: usize, kind: Option<Kind>) {
        if let Some((bytes, _)) = self.live[address] {
            match kind {
                Some(kind) => assert!(self.block(address).mark(kind)),
                None => _ = self.block(address).unmark(),
            }
            self.live[address] = Some((bytes, kind));
        }
    }

    fn folder(&self) -> PathBuf {
        self.root.path().join(self.tracker.status().trainer)
    }

    /// Waits for evidence whose device is as `wanted`. A busy machine may be slow to write it.
    fn evidence(&self, wanted: impl Fn(&DeviceEvidence) -> bool) -> Evidence {
        let (folder, began) = (self.folder(), Instant::now());
        loop {
            match directory::read_evidence(&folder) {
                Ok(evidence) if wanted(&evidence.devices[0]) => return evidence,
                other => assert!(began.elapsed().as_secs() < 120, "{:?}", other.err()),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn finish(&self) -> (Status, Evidence) {
        self.tracker.finish();
        (
            self.tracker.status(),
            self.evidence(|it| it.measurements.has_ended),
        )
    }
}

/// Sizes and kinds, in order of size.
type Blocks = Vec<(u64, Option<Kind>)>;

fn sorted(blocks: impl Iterator<Item = (u64, Option<Kind>)>) -> Blocks {
    let mut blocks: Vec<_> = blocks.collect();
    blocks.sort();
    blocks
}

fn at_moment(trace: &Trace) -> Blocks {
    sorted(
        trace
            .live_blocks(trace.moment)
            .map(|(_, block)| (block.bytes, block.kind)),
    )
}

fn trace(evidence: &Evidence, kind: TraceKind) -> &Trace {
    evidence.devices[0].trace(kind).unwrap()
}

#[derive(Clone, Debug)]
enum Action {
    Allocate(u64),
    Free(Index),
    Mark(Index, Option<Kind>),
    Enter(u8),
    Leave,
    /// Makes the fold catch up, as its thread may at any time.
    AskForStatus,
}

fn action() -> impl Strategy<Value = Action> {
    let kind = proptest::option::of(proptest::sample::select(Kind::ALL));
    prop_oneof![
        6 => (1..5000_u64).prop_map(Action::Allocate),
        5 => any::<Index>().prop_map(Action::Free),
        2 => (any::<Index>(), kind).prop_map(|(block, kind)| Action::Mark(block, kind)),
        3 => (0..3_u8).prop_map(Action::Enter),
        3 => Just(Action::Leave),
        1 => Just(Action::AskForStatus),
    ]
}

/// Runs the actions. Returns the results, and the blocks of each moment with the most bytes.
fn run(actions: &[Action], asks: bool) -> (Status, Evidence, Vec<Blocks>) {
    let (mut trainer, mut open) = (Trainer::new(), Vec::<Guard>::new());
    let (mut highest, mut at_highest) = (0, Vec::new());
    trainer.allocate(1);
    for action in actions {
        match *action {
            Action::Allocate(bytes) => _ = trainer.allocate(bytes),
            Action::Free(block) => trainer.free(block.index(trainer.live.len())),
            Action::Mark(block, kind) => trainer.mark(block.index(trainer.live.len()), kind),
            Action::Enter(choice) => open.push(match open.len() {
                0 => enter_step(),
                1 => enter_phase(Phase::ALL[choice as usize]),
                _ => enter_scope(&choice.to_string()),
            }),
            Action::Leave => drop(open.pop()),
            Action::AskForStatus if asks => drop(trainer.tracker.status()),
            Action::AskForStatus => {}
        }
        let bytes = trainer.counts.0.lock().unwrap().0;
        if bytes > highest {
            (highest, at_highest) = (bytes, Vec::new());
        }
        if bytes == highest {
            at_highest.push(sorted(trainer.live.iter().flatten().copied()));
        }
    }
    open.into_iter().rev().for_each(drop);
    let (status, evidence) = trainer.finish();
    (status, evidence, at_highest)
}

/// Replays a trace, and checks each of the probe's readings against the sum of the live blocks.
fn check_readings(trace: &Trace) {
    let bytes = |id: u32| trace.blocks[id as usize].bytes;
    let mut live: u64 = (0..trace.alive_at_start).map(bytes).sum();
    assert_eq!(live, trace.allocated);
    let mut peak = live;
    for event in &trace.events {
        let reading = match *event {
            Event::Enter(boundary) | Event::Leave(boundary) => boundary.reading,
            Event::Read(reading) => Some(reading),
            Event::Allocate(id) => (live += bytes(id), None).1,
            Event::Free(id) => (live -= bytes(id), None).1,
            _ => None,
        };
        peak = peak.max(live);
        if let Some(reading) = reading {
            assert_eq!((reading.allocated, reading.peak), (live, peak));
            peak = live;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(22),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_replayed_trace_has_the_probes_peak(actions in proptest::collection::vec(action(), 1..300)) {
        let (status, evidence, at_highest) = run(&actions, true);
        let (device, worst) = (&status.devices[0], trace(&evidence, TraceKind::Worst));
        prop_assert_eq!(Some(worst.peak().0), device.lifetime_peak);
        prop_assert!(at_highest.contains(&at_moment(worst)));
        evidence.devices[0].traces.iter().for_each(check_readings);

        let moment = device.worst.as_ref().unwrap();
        let model = at_moment(worst).into_iter().filter_map(|(bytes, kind)| kind.and(Some(bytes)));
        prop_assert_eq!(moment.model.total(), model.sum::<u64>());
        prop_assert_eq!(moment.origins.unwrap()[Origin::Unknown], 0);
        if let Some(typical) = evidence.devices[0].trace(TraceKind::Typical) {
            let step = status.recent_steps.iter().find(|it| Some(it.step) == typical.step);
            prop_assert_eq!(typical.peak().0, step.unwrap().peak);
        }
    }

    #[test]
    fn it_makes_no_difference_when_the_log_is_folded(
        actions in proptest::collection::vec(action(), 1..300)
    ) {
        let [often, never] = [true, false].map(|asks| {
            let (mut status, mut evidence, _) = run(&actions, asks);
            let DeviceEvidence { mut traces, measurements, .. } = evidence.devices.remove(0);
            for event in traces.iter_mut().flat_map(|trace| &mut trace.events) {
                if let Event::Enter(boundary) | Event::Leave(boundary) = event {
                    boundary.thread = 0;
                }
            }
            (status.devices.remove(0).worst, evidence.sites, traces, measurements.baseline)
        });
        prop_assert_eq!(often, never);
    }
}

#[test]
fn a_stretch_that_outruns_the_log_and_the_trace_keeps_its_peak() {
    let mut trainer = Trainer::new();
    let step = enter_step();
    for round in 0..90_000 {
        let _scope = enter_scope("layer");
        trainer.spike(if round == 40_000 { 5000 } else { 10 });
        if round % 10_000 == 0 {
            trainer.allocate(100);
        }
    }
    drop(step);
    let (status, evidence) = trainer.finish();
    let worst = trace(&evidence, TraceKind::Worst);
    assert!(worst.is_partial && worst.events.len() <= 150_001);
    assert_eq!(
        (worst.peak().0, status.devices[0].lifetime_peak),
        (5400, Some(5400))
    );
    assert_eq!(at_moment(worst).last(), Some(&(5000, None)));
    let baseline = evidence.devices[0].measurements.baseline.as_ref();
    assert_eq!(baseline.unwrap().all.now(), 900);
}

/// A pass of 6,000 events, whose layers keep blocks of `bytes`. The first of a step makes a gradient.
fn train_pass(trainer: &mut Trainer, bytes: u64, gradient: &mut Option<usize>) {
    let forward = enter_phase(Phase::Forward);
    let mut layer = |_| {
        let (_scope, block) = (enter_scope("layer"), trainer.allocate(bytes));
        (trainer.block(block)).describe(Description::tensor(None, [bytes], "u8"));
        block
    };
    let kept: Vec<_> = (0..1000).map(&mut layer).collect();
    drop(forward);
    let _backward = enter_phase(Phase::Backward);
    for block in kept {
        drop((enter_scope("layer"), trainer.free(block)));
    }
    let gradient = *gradient.get_or_insert_with(|| trainer.allocate(7));
    trainer.mark(gradient, Some(Kind::Gradients));
    trainer.block(gradient).describe(Description::default());
}

/// The number of scopes in each visit of a phase.
fn scopes_by_visit(evidence: &Evidence, trace: &Trace, phase: Phase) -> Vec<usize> {
    let mut counts = Vec::new();
    for event in &trace.events {
        if let Event::Enter(at) = event
            && evidence.sites[at.site as usize].phase == phase
        {
            match at.region {
                Region::Phase => counts.push(0),
                _ => *counts.last_mut().unwrap() += 1,
            }
        }
    }
    counts
}

#[test]
fn a_step_of_many_passes_keeps_the_first_the_highest_and_the_last() {
    let (mut trainer, mut gradient) = (Trainer::new(), None);
    let step = enter_step();
    for pass in 0..123 {
        let bytes = if pass == 50 { 900 } else { 100 + pass };
        train_pass(&mut trainer, bytes, &mut gradient);
        trainer.allocate(1);
    }
    drop((enter_phase(Phase::Optimizer), trainer.spike(33)));
    drop(step);
    let (status, evidence) = trainer.finish();
    let worst = trace(&evidence, TraceKind::Worst);
    assert!(worst.is_shortened && !worst.is_partial);
    let scopes = scopes_by_visit(&evidence, worst, Phase::Forward);
    let whole = Vec::from_iter((0..123).filter(|&pass| scopes[pass] > 0));
    assert_eq!((whole, scopes.iter().sum()), (vec![0, 50, 122], 3000));
    assert_eq!(scopes_by_visit(&evidence, worst, Phase::Optimizer), [0]);

    // The highest pass has the gradient, and what each pass before it has left.
    let expected = [
        vec![(1, None); 50],
        vec![(7, Some(Kind::Gradients))],
        vec![(900, None); 1000],
    ];
    assert_eq!(at_moment(worst), expected.concat());
    assert_eq!(Some(worst.peak().0), status.devices[0].lifetime_peak);
    for block in worst.blocks.iter().filter(|block| block.bytes >= 100) {
        let tensor = &evidence.tensors[block.tensor.unwrap() as usize];
        assert_eq!(tensor.shape, [block.bytes]);
    }
}

#[test]
fn another_models_pass_of_the_same_length_stays_whole() {
    let mut trainer = Trainer::new();
    let step = enter_step();
    for pass in 0..41 {
        let _evaluation = enter_phase(Phase::Eval);
        let (name, bytes) = [("high", 900), ("low", 800)][pass % 2];
        (0..500).for_each(|_| drop((enter_scope(name), trainer.spike(bytes))));
    }
    drop(step);
    let (_, evidence) = trainer.finish();
    let worst = trace(&evidence, TraceKind::Worst);
    assert!(worst.is_shortened && worst.blocks.iter().any(|block| block.bytes == 800));
}

#[test]
fn generating_in_a_step_leaves_room_for_its_training() {
    let mut trainer = Trainer::new();
    let step = enter_step();
    let mut cache = trainer.allocate(1);
    for token in 2..400 {
        let _evaluation = enter_phase(Phase::Eval);
        (0..500).for_each(|_| drop((enter_scope("layer"), trainer.spike(5))));
        let old = std::mem::replace(&mut cache, trainer.allocate(token));
        trainer.mark(cache, Some(Kind::Other));
        trainer.free(old);
    }
    train_pass(&mut trainer, 100, &mut None);
    drop(step);
    let (_, evidence) = trainer.finish();
    let worst = trace(&evidence, TraceKind::Worst);
    assert!(!worst.is_partial && worst.events.len() < 60_000);
    assert_eq!(scopes_by_visit(&evidence, worst, Phase::Eval).len(), 398);
    assert_eq!(scopes_by_visit(&evidence, worst, Phase::Forward), [1000]);
    let expected = [vec![(100, None); 1000], vec![(399, Some(Kind::Other))]];
    assert_eq!(at_moment(worst), expected.concat());
}

#[test]
fn a_full_table_leaves_the_totals_exact_and_says_what_is_missing() {
    let mut trainer = Trainer::new();
    (0..200_007).for_each(|_| _ = trainer.allocate(2));
    let (status, evidence) = trainer.finish();
    assert_eq!(status.devices[0].lifetime_peak, Some(400_014));
    assert_eq!(evidence.devices[0].blocks_omitted, 7);
    assert_eq!(trace(&evidence, TraceKind::Worst).peak().0, 400_000);
}

#[test]
fn the_typical_step_follows_a_lasting_change_and_no_outlier() {
    let typical_after = |sizes: &[u64]| {
        let mut trainer = Trainer::new();
        for &bytes in sizes {
            drop((enter_step(), trainer.spike(bytes)));
        }
        let (_, evidence) = trainer.finish();
        [TraceKind::Typical, TraceKind::Worst].map(|kind| trace(&evidence, kind).step.unwrap())
    };
    assert_eq!(
        typical_after(&[500, 100, 100, 101, 900, 100, 100, 20]),
        [1, 4]
    );
    assert_eq!(typical_after(&[500, 100, 100, 300, 300, 300]), [4, 0]);
}

#[test]
fn a_sites_trend_is_bounded_and_exact_for_the_last_steps() {
    let mut trainer = Trainer::new();
    for _ in 0..1000 {
        let (_step, _scope) = (enter_step(), enter_scope("history"));
        trainer.allocate(64);
        drop(_scope);
    }
    let (_, evidence) = trainer.finish();
    let site = &evidence.devices[0].measurements.sites[0];
    let points = &site.bytes.points;
    assert_eq!(
        (site.location.scope.as_str(), points.len()),
        ("history", 64)
    );
    assert!(points[56..].iter().map(|point| point.step).eq(992..1000));
    for pair in points.windows(2) {
        assert_eq!(
            (pair[0].low, pair[0].high),
            (64 * (pair[0].step + 1), 64 * pair[1].step)
        );
    }
}

#[test]
fn a_failure_is_written_while_the_trainer_goes_on_and_without_its_text() {
    let mut trainer = Trainer::new();
    highwater::tag("patient", "Jane Doe");
    let failed = highwater::step(|| {
        trainer.spike(900);
        highwater::scope("head", || {
            let held = trainer.allocate(300);
            trainer
                .events
                .refused_at(7000, || Some("model.py:9".into()));
            trainer.free(held);
            Err::<(), _>("CUDA_ERROR_OUT_OF_MEMORY in Jane Doe's record")
        })
    });
    assert!(failed.is_err());
    trainer.evidence(|device| device.trace(TraceKind::Failed).is_some());
    let (_, evidence) = trainer.finish();
    let failed = trace(&evidence, TraceKind::Failed);
    let refused = failed.refused.unwrap();
    assert_eq!((refused.bytes, evidence.path(refused.site)), (7000, "head"));
    assert_eq!(
        evidence.sources[refused.source.unwrap() as usize],
        "model.py:9"
    );
    assert_eq!(at_moment(failed), [(300, None)]);
    let file = std::fs::read_to_string(trainer.folder().join("evidence.jsonl")).unwrap();
    assert!(!file.contains("Jane"));
}

#[test]
fn model_data_that_is_counted_by_size_gets_its_blocks() {
    let mut trainer = Trainer::new();
    let [mut state, mut gradients] =
        [Kind::Optimizer, Kind::Gradients].map(|kind| ModelData::new(trainer.device, kind));
    let make = || {
        Ok::<_, ()>([
            trainer.allocate(8),
            trainer.allocate(400),
            trainer.allocate(200),
        ])
    };
    state.allocate(600, make).unwrap();
    let (step, backward) = (enter_step(), enter_phase(Phase::Backward));
    // The two are alike in all but their addresses, and the gradient's is told after the peak.
    let gradient = trainer.allocate(500);
    gradients.add(500);
    drop((enter_scope("attn"), trainer.spike(500)));
    gradients.locate(&[trainer.block(gradient)]);
    drop((backward, step));
    let (status, evidence) = trainer.finish();
    let blocks = &status.devices[0].worst.as_ref().unwrap().blocks;
    let named: Vec<_> = blocks
        .iter()
        .map(|it| (it.bytes, &*it.location.scope))
        .collect();
    assert_eq!(named, [(500, "attn")]);
    let at_end = trace(&evidence, TraceKind::Worst).live_blocks(usize::MAX);
    let [optimizer, gradients] = [Kind::Optimizer, Kind::Gradients].map(Some);
    assert_eq!(
        sorted(at_end.map(|(_, block)| (block.bytes, block.kind))),
        [
            (8, None),
            (200, optimizer),
            (400, optimizer),
            (500, gradients)
        ]
    );
}

#[test]
fn a_peak_holds_the_marked_blocks_that_were_alive_then() {
    for is_freed_first in [true, false] {
        let mut trainer = Trainer::new();
        let gradient = trainer.allocate(300);
        trainer.mark(gradient, Some(Kind::Gradients));
        if is_freed_first {
            trainer.free(gradient);
        }
        trainer.spike(1000);
        trainer.free(gradient);
        let worst = trainer.finish().0.devices.remove(0).worst.unwrap();
        assert_eq!(worst.model.total(), if is_freed_first { 0 } else { 300 });
        assert_eq!(
            (worst.origins.unwrap().total(), worst.blocks[0].bytes),
            (1000, 1000)
        );
    }
}

#[test]
fn a_described_step_tells_what_its_blocks_hold() {
    let mut trainer = Trainer::new();
    let (weight, _unread) = (trainer.allocate(64), trainer.allocate(500));
    trainer.mark(weight, Some(Kind::Parameters));
    let mut described = Vec::new();
    for step in 0..8 {
        let _step = enter_step();
        let output = trainer.allocate(128);
        adapter::note_batch(4);
        if adapter::is_described() {
            described.push(step);
            trainer.block(weight).describe(Description::default());
            let made = Description::tensor(Some("mm"), [4, 8], "f32");
            trainer.block(output).describe(made);
            let read = Description::tensor(None, [32], "f32").batch_power(Some(1));
            trainer.block(output).describe(read);
            adapter::note_all_reads_described();
        }
        trainer.free(output);
        trainer.spike(10);
        if step == 3 {
            let state = trainer.allocate(200);
            trainer.mark(state, Some(Kind::Optimizer));
        }
    }
    assert_eq!(described, [0, 1, 4, 5]);
    let (_, evidence) = trainer.finish();
    let trace = trace(&evidence, TraceKind::Described);
    assert_eq!((trace.step, trace.batch), (Some(5), Some(4)));
    let blocks = trace.blocks.iter();
    let flags: Vec<_> = (blocks.map(|it| (it.bytes, it.batch_power, it.is_unread))).collect();
    let expected = [
        (64, None, false),
        (500, None, true),
        (200, None, true),
        (128, Some(1), false),
        (10, None, false),
    ];
    assert_eq!(flags, expected);
    let output = trace.blocks[3];
    let tensor = &evidence.tensors[output.tensor.unwrap() as usize];
    assert_eq!(tensor.operation.as_deref(), Some("mm"));
    assert_eq!(tensor.shape, [4, 8]);
    assert_eq!(
        evidence.sources[output.source.unwrap() as usize],
        "model.py:128"
    );
}

#[test]
fn the_highest_step_is_kept_beside_a_peak_outside_steps() {
    // The peak comes before the highest step, after it, and at the very end.
    for outside in [0, 2, 3] {
        let mut trainer = Trainer::new();
        for (step, bytes) in [100, 300, 200, 150].into_iter().enumerate() {
            let guard = enter_step();
            trainer.spike(bytes);
            drop(guard);
            trainer.spike(if step == outside { 1000 } else { 1 });
        }
        let (_, evidence) = trainer.finish();
        assert_eq!(trace(&evidence, TraceKind::Worst).step, None);
        let highest = trace(&evidence, TraceKind::WorstStep);
        assert_eq!((highest.step, highest.peak().0), (Some(1), 300));
    }
}
