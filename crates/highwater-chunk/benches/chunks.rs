//! The cost of a tensor transition, the traffic of `auto` beside LRU, and on a GPU the rate of
//! moves beside a bare pinned copy.
#![allow(unsafe_code)]

#[path = "../tests/trainer/mod.rs"]
mod trainer;

use cudarc::driver::CudaContext;
use highwater::probe::CountingAllocator;
use highwater::{DeviceId, Kind, Tracker};
use highwater_chunk::{DType, Group, Intent, Manager, Memory, Place, TensorId, TensorState};
use std::hint::black_box;
use std::time::Instant;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const ROUNDS: usize = 15;

fn main() -> Result {
    // This compares the host's figures, so it comes before any table of Highwater's own is large.
    traffic();
    transitions()?;
    match Memory::cuda(0) {
        Ok(memory) => moves(memory),
        Err(_) => {
            println!("\nmoves: skipped: no GPU");
            Ok(())
        }
    }
}

fn fill(manager: &mut Manager, tensors: usize, elements: usize) -> Result<Vec<TensorId>> {
    let group = Group::new("param", Kind::Parameters);
    let append =
        |index: usize| Ok(manager.append(&group, &index.to_string(), DType::F32, elements)?);
    (0..tensors).map(append).collect()
}

fn seconds(work: impl FnOnce() -> Result) -> Result<f64> {
    let began = Instant::now();
    work()?;
    Ok(began.elapsed().as_secs_f64())
}

/// Other work on the machine only ever adds time.
fn fastest(times: Vec<f64>) -> f64 {
    times.into_iter().fold(f64::INFINITY, f64::min)
}

fn transitions() -> Result {
    const CHANGES: usize = 200_000;
    let tracker = Tracker::builder().publish(false).build();
    let _attached = tracker.attach();
    let mut cases = Vec::new();
    // The middle case tells the cost of a larger manager from that of colder caches.
    for (count, used) in [(1_000, 1_000), (100_000, 1_000), (100_000, 100_000)] {
        let mut manager = Manager::builder(Memory::host())
            .chunk_elements(800)
            .build()?;
        let tensors = fill(&mut manager, count, 8)?.split_off(count - used);
        cases.push((count, tensors, manager, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (_, tensors, manager, times) in &mut cases {
            times.push(seconds(|| {
                for _ in 0..CHANGES / 2 / tensors.len() {
                    for state in [TensorState::Compute, TensorState::Hold] {
                        for &tensor in &*tensors {
                            manager.transition(black_box(tensor), state)?;
                        }
                    }
                }
                Ok(())
            })?);
        }
    }
    println!("\ntensors    in use   ns a transition (tracker, no subscriber; target: 100)");
    for (count, tensors, _, times) in cases {
        println!(
            "{count:>7}   {:>7}   {:.1}",
            tensors.len(),
            fastest(times) * 1e9 / CHANGES as f64
        );
    }
    Ok(())
}

fn traffic() {
    println!("room   auto MB   LRU MB   auto/LRU (24 layers, a step; target: 1)");
    for percent in [3, 5, 12, 25, 50, 75] {
        let (auto, lru) = trainer::lru::traffic(24, percent);
        let (auto, lru) = (auto as f64 / 1e6, lru as f64 / 1e6);
        println!(
            "{percent:>3}%   {auto:>7.1}   {lru:>6.1}   {:.2}",
            auto / lru
        );
    }
}

fn moves(memory: Memory) -> Result {
    const BYTES: usize = 64 << 20;
    const CHUNKS: usize = 16;
    let tracker = Tracker::builder()
        .device(DeviceId::Cuda(0))
        .publish(false)
        .build();
    let _attached = tracker.attach();
    let mut manager = Manager::builder(memory).build()?;
    let tensors = fill(&mut manager, CHUNKS, BYTES / 4)?;

    let context = CudaContext::new(0)?;
    let stream = context.per_thread_stream();
    let mut bare = Vec::new();
    for _ in 0..CHUNKS {
        // SAFETY: the host never reads it.
        let pinned = unsafe { context.alloc_pinned_with_flags::<u8>(BYTES, 0) }?;
        bare.push((pinned, stream.alloc_zeros::<u8>(BYTES)?));
    }
    let mut directions = [Place::Host, Place::Device].map(|to| (to, Vec::new(), Vec::new()));
    for _ in 0..ROUNDS {
        // Or they would leave without a copy.
        for &tensor in &tensors {
            manager.lend(tensor, Intent::Write)?;
        }
        manager.synchronize()?;
        for (to, ours, theirs) in &mut directions {
            theirs.push(seconds(|| {
                for (pinned, device) in &mut bare {
                    match to {
                        Place::Host => stream.memcpy_dtoh(device, pinned)?,
                        _ => stream.memcpy_htod(pinned, device)?,
                    }
                }
                Ok(stream.synchronize()?)
            })?);
            ours.push(seconds(|| {
                for tensor in &tensors {
                    manager.move_to(tensor.chunk(), *to)?;
                }
                Ok(manager.synchronize()?)
            })?);
        }
    }
    let copied = tracker.status().chunks.unwrap_or_default();
    let all = (ROUNDS * CHUNKS * BYTES) as u64;
    assert_eq!((copied.to_host.bytes, copied.to_device.bytes), (all, all));
    println!("\nto       chunks GB/s   bare GB/s   share (64 MiB each; target: 90%)");
    for (to, ours, theirs) in directions {
        let [ours, theirs] =
            [ours, theirs].map(|times| (CHUNKS * BYTES) as f64 / fastest(times) / 1e9);
        println!(
            "{to:<6}   {ours:>11.1}   {theirs:>9.1}   {:.0}%",
            100.0 * ours / theirs
        );
    }
    Ok(())
}
