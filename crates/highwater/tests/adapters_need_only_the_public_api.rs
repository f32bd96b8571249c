//! An adapter's probe, blocks and contexts. Registered probes are the process's, so each test has a
//! device of its own.

use highwater::adapter::{Block, BlockEvents, Context, NewBlocks, register_probe};
use highwater::probe::{Probe, ProbeError, Reading};
use highwater::status::{DeviceStatus, Origin, OriginBytes};
use highwater::{DeviceId, Kind, ModelData, Phase, Tracker, enter_phase, enter_scope, enter_step};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};

/// A tracker that finds its devices would take the other tests' blocks.
static DISCOVERY: RwLock<()> = RwLock::new(());

/// What is used, and the mark.
#[derive(Clone, Default)]
struct Counts(Arc<Mutex<(u64, u64)>>);

impl Probe for Counts {
    // The name of a built-in probe, which must make no difference.
    fn name(&self) -> &str {
        "allocator"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        let (used, high) = &mut *self.0.lock().unwrap();
        Ok(Reading::new(*used).peak(std::mem::take(high)))
    }

    fn is_sampled(&self) -> bool {
        true
    }
}

/// A block's size is its address too.
struct Arena(
    DeviceId,
    Counts,
    BlockEvents,
    #[allow(dead_code)] RwLockReadGuard<'static, ()>,
);

impl Arena {
    fn new(ordinal: u32) -> Self {
        let beside_others = DISCOVERY.read().unwrap();
        let (device, counts) = (DeviceId::Cuda(ordinal), Counts::default());
        Self(
            device,
            counts.clone(),
            register_probe(device, counts),
            beside_others,
        )
    }

    fn tracker(&self) -> Tracker {
        Tracker::builder().device(self.0).publish(false).build()
    }

    fn allocate(&self, bytes: u64) {
        self.2
            .allocated_at(bytes, bytes, || Some(format!("model.py:{bytes}")));
        let (used, high) = &mut *self.1.0.lock().unwrap();
        *used += bytes;
        *high = (*high).max(*used);
    }

    fn free(&self, bytes: u64) {
        self.2.freed(bytes);
        self.1.0.lock().unwrap().0 -= bytes;
    }

    fn block(&self, bytes: u64) -> Block {
        Block::new(self.0, bytes, bytes)
    }
}

fn main_device(tracker: &Tracker) -> DeviceStatus {
    tracker.status().devices.remove(0)
}

fn parts(origins: Option<OriginBytes>) -> Vec<(Origin, u64)> {
    origins.unwrap().iter().filter(|part| part.1 > 0).collect()
}

#[test]
fn two_trackers_share_a_registered_probe_and_both_see_each_peak() {
    let arena = Arena::new(1);
    let trackers = [arena.tracker(), arena.tracker()];
    arena.allocate(70);
    arena.free(70);
    for device in trackers.iter().map(main_device) {
        assert_eq!((device.lifetime_peak, device.shared), (Some(70), true));
        assert!(device.sampled && !device.sees_whole_device());
    }
}

#[test]
fn a_probe_leaves_the_other_devices_to_be_found() {
    let _alone = DISCOVERY.write().unwrap();
    let own = DeviceId::Cuda(20);
    let tracker = Tracker::builder()
        .probe(own, Counts::default())
        .publish(false)
        .build();
    let later = DeviceId::Cuda(2);
    register_probe(later, Counts::default());
    let status = tracker.status();
    assert_eq!(status.devices[0].device, own);
    assert!(status.device(DeviceId::Cpu).is_some() && status.device(later).is_some());
}

#[test]
fn measuring_goes_by_the_probe_whatever_its_name() {
    let arena = Arena::new(3);
    let tracker = arena.tracker();
    let _attached = tracker.attach();
    let mut state = ModelData::new(arena.0, Kind::Optimizer);
    state
        .measure(4, || {
            arena.allocate(40);
            Ok::<_, ()>(())
        })
        .unwrap();
    assert_eq!(state.bytes(), 40);
}

#[test]
fn origins_sum_to_the_peak_and_blocks_have_their_sources() {
    let arena = Arena::new(4);
    let tracker = arena.tracker();
    let _attached = tracker.attach();
    [1000, 30]
        .into_iter()
        .for_each(|bytes| arena.allocate(bytes));
    assert!(arena.block(1000).mark(Kind::Parameters));
    drop((enter_step(), arena.allocate(20)));
    arena.allocate(7);
    let step = enter_step();
    drop((enter_phase(Phase::Forward), arena.allocate(400)));
    let backward = enter_phase(Phase::Backward);
    let context = Context::current();
    let engine = || {
        let (_entered, _scope) = (context.enter(), enter_scope("attn"));
        let mut gradients = ModelData::new(arena.0, Kind::Gradients);
        arena.allocate(90);
        gradients.add(90);
        arena.allocate(500);
        [500, 400].into_iter().for_each(|bytes| arena.free(bytes));
        gradients.keep();
    };
    std::thread::scope(|threads| drop(threads.spawn(engine)));
    drop((backward, step));

    let worst = main_device(&tracker).worst.unwrap();
    assert_eq!((worst.allocated, worst.model.total()), (2047, 1090));
    assert_eq!(
        (worst.location.scope.as_str(), worst.location.phase),
        ("attn", Phase::Backward)
    );
    use Origin::*;
    let expected = [
        (Setup, 30),
        (Forward, 400),
        (Backward, 500),
        (Other, 7),
        (Earlier, 20),
    ];
    assert_eq!(
        (parts(worst.origins), worst.origins_estimated),
        (expected.into(), false)
    );
    assert_eq!(
        (worst.blocks[0].bytes, worst.blocks[0].source.as_deref()),
        (500, Some("model.py:500"))
    );
}

#[test]
fn a_marked_block_counts_until_it_is_freed() {
    let arena = Arena::new(5);
    let tracker = arena.tracker();
    let _attached = tracker.attach();
    for _ in 0..5 {
        arena.allocate(100);
        assert!(arena.block(100).mark(Kind::Parameters) && arena.block(100).mark(Kind::Parameters));
        assert_eq!(main_device(&tracker).model.total(), 100);
        arena.free(100);
    }
    arena.allocate(60);
    assert!(arena.block(60).mark_named("KV cache"));
    let device = main_device(&tracker);
    assert_eq!((device.model.total(), device.model[Kind::Other]), (60, 60));
    assert_eq!(
        (device.named[0].name.as_str(), device.named[0].bytes),
        ("KV cache", 60)
    );
    assert!(arena.block(60).unmark());
    assert_eq!(main_device(&tracker).non_model(), Some(60));
}

#[test]
fn a_refusal_gives_the_error_its_size_and_line() {
    let arena = Arena::new(6);
    let tracker = arena.tracker();
    let fail = |bytes| {
        arena.2.refused_at(bytes, || Some("model.py:9".into()));
        Err::<(), _>("CUDA_ERROR_OUT_OF_MEMORY")
    };
    let job = || {
        let _ = highwater::scope("handled", || fail(1).or(Ok::<_, &str>(())));
        highwater::step(|| highwater::scope("attn", || fail(8000)))
    };
    tracker.run(job).unwrap_err();
    assert_eq!(tracker.status().exit.unwrap().requested_bytes, Some(8000));
    assert_eq!(
        main_device(&tracker).failure.unwrap().source.as_deref(),
        Some("model.py:9")
    );
}

#[test]
fn blocks_past_the_tables_limit_are_unknown() {
    let arena = Arena::new(7);
    let tracker = arena.tracker();
    let _attached = tracker.attach();
    let step = enter_step();
    (1..=200_002).for_each(|bytes| arena.allocate(bytes));
    drop(step);
    let origins = main_device(&tracker).worst.unwrap().origins.unwrap();
    assert_eq!(origins[Origin::Unknown], 200_001 + 200_002);
}

#[test]
fn new_blocks_are_model_data_at_their_own_peak_and_temporaries_are_not() {
    let arena = Arena::new(40);
    let tracker = arena.tracker();
    let _attached = tracker.attach();
    let (step, update) = (enter_step(), enter_phase(Phase::Optimizer));
    let state = NewBlocks::begin(Kind::Optimizer);
    arena.allocate(600);
    arena.allocate(250);
    arena.free(250);
    state.finish(&[arena.block(600)]);
    drop((update, step));

    let worst = main_device(&tracker).worst.unwrap();
    assert_eq!((worst.allocated, worst.model[Kind::Optimizer]), (850, 600));
    assert_eq!(parts(worst.origins), [(Origin::Optimizer, 250)]);
    assert_eq!(main_device(&tracker).model[Kind::Optimizer], 600);
    arena.free(600);
    assert_eq!(main_device(&tracker).model[Kind::Optimizer], 0);
}

#[test]
fn a_reading_while_model_data_is_made_leaves_no_temporary_in_it() {
    type Way = fn(&Arena, &dyn Fn() -> Result<(), ()>);
    let ways: [Way; 3] = [
        |arena, work| {
            let state = NewBlocks::begin(Kind::Optimizer);
            work().unwrap();
            state.finish(&[arena.block(600)]);
        },
        |arena, work| {
            let mut state = ModelData::new(arena.0, Kind::Optimizer);
            state.allocate(600, work).unwrap();
            state.keep();
        },
        |arena, work| {
            let mut state = ModelData::new(arena.0, Kind::Optimizer);
            state.measure(4, work).unwrap();
            state.keep();
        },
    ];
    for (ordinal, way) in (41..).zip(ways) {
        let arena = Arena::new(ordinal);
        let tracker = arena.tracker();
        let _attached = tracker.attach();
        let (step, update) = (enter_step(), enter_phase(Phase::Optimizer));
        way(&arena, &|| {
            arena.allocate(600);
            arena.allocate(250);
            // The publisher does this at any moment.
            tracker.status();
            arena.free(250);
            Ok(())
        });
        drop((update, step));

        let device = main_device(&tracker);
        let worst = device.worst.unwrap();
        assert_eq!((worst.allocated, worst.model[Kind::Optimizer]), (850, 600));
        assert_eq!(parts(worst.origins), [(Origin::Optimizer, 250)]);
        assert_eq!(device.last_step.unwrap().non_model_peak, 250);
    }
}

#[test]
fn what_is_allocated_after_a_refusal_is_no_part_of_it() {
    let arena = Arena::new(44);
    let tracker = arena.tracker();
    let _attached = tracker.attach();
    let _step = enter_step();
    let at_failure = || main_device(&tracker).failure.unwrap().moment.allocated;
    arena.allocate(600);
    arena.2.refused(9000);
    assert_eq!(at_failure(), 600);
    arena.allocate(250);
    assert_eq!(at_failure(), 600);
    arena.2.refused(9000);
    assert_eq!(at_failure(), 850);
}

#[test]
fn an_interpreter_can_name_the_program_and_with_it_the_default_run() {
    let builder = || Tracker::builder().device(DeviceId::Cpu).publish(false);
    let status = builder().program("train.py").build().status();
    assert_eq!(status.program, "train.py");
    assert!(status.run.starts_with("train.py@"), "{}", status.run);
    let named = builder().run_name("llama").program("train.py").build();
    assert_eq!(named.status().run, "llama");
}
