//! On a GPU, values survive moves that overlap with computation, failures, and NCCL.
#![allow(unsafe_code)]

mod trainer;

use cudarc::driver::{CudaContext, CudaStream, sys};
use highwater::{DeviceId, Kind, Phase, Tracker};
use highwater_chunk::TensorState::{Compute, ReadyForReduce};
use highwater_chunk::{
    DType, Error, Group, Intent, Manager, Memory, Nccl, Place, Placement, Scheduler, TensorId,
};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use trainer::{Trainer, expected, transformer};

/// 32 MiB, which takes long enough to copy that a missing wait shows.
const ELEMENTS: usize = 8 << 20;

/// Runs one test at a time, since the pool is the process's.
fn on_gpu(test: impl FnOnce(&Tracker, &Arc<CudaContext>)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _memory = Memory::cuda(0).expect("this test needs a GPU");
    let tracker = Tracker::builder()
        .device(DeviceId::Cuda(0))
        .publish(false)
        .build();
    let _attached = tracker.attach();
    test(&tracker, &CudaContext::new(0).unwrap());
    assert_eq!(pool(&tracker), 0, "everything was freed");
}

fn pool(tracker: &Tracker) -> u64 {
    tracker.status().devices[0].allocated.unwrap()
}

fn add(manager: &mut Manager, name: &str, elements: usize) -> TensorId {
    manager
        .append(
            &Group::new("param", Kind::Parameters),
            name,
            DType::F32,
            elements,
        )
        .unwrap()
}

/// Queues work that passes a value from chunk to chunk, with no wait on the host, while a budget
/// of three chunks keeps all of them moving.
fn relay(tracker: &Tracker, memory: Memory, stream: &CudaStream) {
    let budget = 3 * 4 * ELEMENTS as u64;
    let mut manager = Manager::builder(memory)
        .initial_place(Place::Host)
        .build()
        .unwrap();
    let ring = Vec::from_iter((0..8).map(|i| add(&mut manager, &i.to_string(), ELEMENTS)));
    let mut plain = Vec::from_iter((0..8).map(|i| [i as f32, -1.0]));
    for (&tensor, halves) in ring.iter().zip(&plain) {
        manager
            .write(tensor, &halves.map(|v| vec![v; ELEMENTS / 2]).concat())
            .unwrap();
    }
    let mut scheduler = Scheduler::new(manager, Placement::Budget(budget));
    for step in 0..6 {
        scheduler.begin_step().unwrap();
        for (from, to) in (0..8).map(|i| (3 * i % 8, (3 * i + 1) % 8)) {
            let (pair, fresh) = ([ring[from], ring[to]], (100 * step + from) as f32);
            scheduler.before("relay", Phase::Forward, &pair).unwrap();
            let manager = scheduler.manager_mut();
            let source = manager.lend(pair[0], Intent::Read).unwrap();
            let target = manager.lend(pair[1], Intent::Write).unwrap();
            let (half, stream) = (ELEMENTS / 2, stream.cu_stream());
            // SAFETY: both leases cover two halves, and live while the work is queued.
            unsafe {
                // Many times, so that the GPU falls behind the host.
                for _ in 0..100 {
                    let at = target.address() + 4 * half as u64;
                    sys::cuMemcpyDtoDAsync_v2(at, source.address(), 4 * half, stream)
                        .result()
                        .unwrap();
                }
                sys::cuMemsetD32Async(target.address(), fresh.to_bits(), half, stream)
                    .result()
                    .unwrap();
            }
            plain[to] = [fresh, plain[from][0]];
            drop((source, target));
            assert_eq!(pool(tracker), manager.totals().device);
            scheduler.after(Phase::Forward, &pair).unwrap();
        }
        scheduler.end_step().unwrap();
    }
    assert_eq!(tracker.status().devices[0].lifetime_peak, Some(budget));
    for (&tensor, halves) in ring.iter().zip(&plain) {
        let values = scheduler.manager().read::<f32>(tensor).unwrap();
        assert!(values == halves.map(|v| vec![v; ELEMENTS / 2]).concat());
    }
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn beside_work_on_the_per_thread_stream() {
    on_gpu(|tracker, gpu| relay(tracker, Memory::cuda(0).unwrap(), &gpu.per_thread_stream()));
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn beside_work_on_a_stream_of_the_trainers() {
    on_gpu(|tracker, gpu| {
        let stream = gpu.new_stream().unwrap();
        relay(tracker, Memory::on_stream(stream.clone()).unwrap(), &stream);
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn without_a_copy_back_if_they_were_only_read() {
    on_gpu(|tracker, _| {
        let mut manager = Manager::builder(Memory::cuda(0).unwrap())
            .initial_place(Place::Host)
            .build()
            .unwrap();
        let weight = add(&mut manager, "weight", 1000);
        manager.write(weight, &[3.0_f32; 1000]).unwrap();
        for (intent, copied_back) in [
            (Intent::Read, 0),
            (Intent::Write, 4000),
            (Intent::Read, 4000),
        ] {
            manager.access(weight.chunk()).unwrap();
            assert_eq!(manager.totals().spare, 4000);
            drop(manager.lend(weight, intent).unwrap());
            manager.move_to(weight.chunk(), Place::Host).unwrap();
            assert_eq!(tracker.status().chunks.unwrap().to_host.bytes, copied_back);
            assert_eq!(manager.read::<f32>(weight).unwrap(), [3.0; 1000]);
        }
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn that_find_the_gpu_full() {
    on_gpu(|tracker, gpu| {
        let mut manager = Manager::builder(Memory::cuda(0).unwrap())
            .initial_place(Place::Host)
            .build()
            .unwrap();
        let values = vec![3.0_f32; 8 * ELEMENTS];
        let weight = add(&mut manager, "weight", values.len());
        manager.write(weight, &values).unwrap();
        manager.synchronize().unwrap();
        let (before, mut ballast) = (manager.to_string(), 0);
        let bytes = gpu.mem_get_info().unwrap().0 - (128 << 20);
        // SAFETY: `ballast` is a valid output.
        unsafe { sys::cuMemAlloc_v2(&mut ballast, bytes) }
            .result()
            .unwrap();
        let outcome = manager.access(weight.chunk());
        // SAFETY: it was allocated above, and never used.
        unsafe { sys::cuMemFree_v2(ballast) }.result().unwrap();
        assert!(
            matches!(
                outcome,
                Err(Error::OutOfMemory {
                    place: Place::Device,
                    ..
                })
            ),
            "{outcome:?}"
        );
        assert_eq!((manager.to_string(), pool(tracker)), (before, 0));
        manager.access(weight.chunk()).unwrap();
        assert!(manager.read::<f32>(weight).unwrap() == values);
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn in_training_under_every_placement() {
    on_gpu(|tracker, _| {
        let shape = transformer(3, 16);
        for placement in [
            Placement::Host,
            Placement::Device,
            Placement::Budget(6 * 5120),
            Placement::Auto,
        ] {
            let builder = Manager::builder(Memory::cuda(0).unwrap()).chunk_elements(1280);
            let builder = builder.initial_place(placement.initial_place());
            let mut trainer = Trainer::new(&shape, builder, |manager| {
                Scheduler::new(manager, placement)
            });
            (0..4).for_each(|_| trainer.step().unwrap());
            let totals = trainer.scheduler.manager().totals();
            assert_eq!(pool(tracker), totals.device, "{placement}");
            assert!(
                placement != Placement::Auto || totals.host + totals.spare == 0,
                "{totals:?}"
            );
            assert_eq!(trainer.weights(), expected(&shape, 1, 1, 4), "{placement}");
        }
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn free_memory_includes_what_the_pool_keeps_in_reserve() {
    on_gpu(|_, gpu| {
        let keep = |mut bytes: u64| {
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let mut pool = std::ptr::null_mut();
            // SAFETY: the pointers are valid, and the attribute is a `u64`.
            unsafe {
                let found = sys::cuDeviceGetMemPool(&mut pool, gpu.cu_device());
                found.result().unwrap();
                let set = sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut bytes).cast());
                set.result().unwrap();
            }
        };
        let memory = Memory::cuda(0).unwrap();
        let free = || {
            gpu.synchronize().unwrap();
            let ours = memory.free_bytes().unwrap().unwrap();
            (ours, gpu.mem_get_info().unwrap().0 as u64)
        };
        let (before, _) = free();
        keep(u64::MAX);
        let mut manager = Manager::builder(Memory::cuda(0).unwrap()).build().unwrap();
        add(&mut manager, "a gibibyte", 1 << 28);
        let (while_held, _) = free();
        drop(manager);
        let (after, the_drivers) = free();
        keep(0);
        assert!(while_held <= before - (1 << 30) + (16 << 20));
        assert!(the_drivers < before - (1 << 29), "the pool kept nothing");
        assert!(after.abs_diff(before) < 16 << 20, "{before}, then {after}");
    });
}

#[test]
#[ignore = "needs a GPU and NCCL; run tests/gpu"]
fn and_nccl_with_a_world_of_one() {
    on_gpu(|_, _| {
        for distributed in [false, true] {
            let nccl = Nccl::builder(0)
                .rank(0, 1)
                .timeout(Duration::from_secs(60))
                .connect()
                .unwrap();
            let builder = Manager::builder(Memory::cuda(0).unwrap())
                .collective(nccl)
                .chunk_elements(1280);
            let builder = if distributed {
                builder.distributed_storage()
            } else {
                builder
            };
            let shape = transformer(2, 16);
            let mut trainer = Trainer::new(&shape, builder, |m| Scheduler::new(m, Placement::Host));
            (0..2).for_each(|_| trainer.step().unwrap());
            assert_eq!(trainer.weights(), expected(&shape, 1, 1, 2));

            let manager = trainer.scheduler.manager_mut();
            let (group, values) = (Group::new("half", Kind::Other), [half::bf16::PI; 9]);
            let tensor = manager.append(&group, "half", DType::BF16, 9).unwrap();
            manager.write(tensor, &values).unwrap();
            manager.access(tensor.chunk()).unwrap();
            manager.transition(tensor, Compute).unwrap();
            manager.transition(tensor, ReadyForReduce).unwrap();
            manager.reduce(tensor.chunk()).unwrap();
            assert_eq!(manager.read::<half::bf16>(tensor).unwrap(), values);
        }
    });
}
