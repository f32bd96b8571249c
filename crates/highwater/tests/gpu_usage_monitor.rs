//! Memory that bypasses the CUDA pool, on a real GPU. One test, since it begins with no context.
#![cfg(feature = "cuda")]
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use cudarc::driver::{CudaContext, DriverError, result, sys};
use highwater::probe::DeviceLevel;
use highwater::{DeviceId, Monitor, Phase, Tracker, phase, scope, step};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

const GPU: DeviceId = DeviceId::Cuda(0);
const MIB: u64 = 1 << 20;
const HELD: u64 = 1024 * MIB;

/// Bytes, to the MiB.
fn nvidia_smi(field: &str) -> Option<u64> {
    let query = format!("--query-gpu=memory.{field}");
    let arguments = [&query, "--format=csv,noheader,nounits", "--id=0"];
    let output = Command::new("nvidia-smi").args(arguments).output().ok()?;
    let mebibytes: u64 = str::from_utf8(&output.stdout).ok()?.trim().parse().ok()?;
    Some(mebibytes * MIB)
}

#[track_caller]
fn assert_near(ours: Option<u64>, theirs: Option<u64>) {
    let (ours, theirs) = (ours.unwrap(), theirs.unwrap());
    assert!(ours.abs_diff(theirs) <= 2 * MIB, "{ours} is not {theirs}");
}

fn wait_for_samples(monitor: &Monitor, samples: u64) {
    let began = Instant::now();
    while monitor.read().unwrap().samples < samples {
        assert!(began.elapsed() < Duration::from_secs(30), "no samples");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Holds a plain allocation for a second, and returns what nvidia-smi saw used and free.
fn hold() -> Result<[Option<u64>; 2], DriverError> {
    let block = unsafe { result::malloc_sync(HELD as usize) }?;
    std::thread::sleep(Duration::from_secs(1));
    let seen = ["used", "free"].map(nvidia_smi);
    unsafe { result::free_sync(block) }.map(|()| seen)
}

fn no_context_is_made() {
    // Initializing the driver takes a few MiB, and naming a GPU by its ordinal takes the driver.
    result::init().unwrap();
    let before = nvidia_smi("used");
    let tracker = Tracker::builder().publish(false).build();
    let monitor = Monitor::new(&tracker, GPU);
    let _probe = DeviceLevel::new(0).unwrap();
    monitor.start();
    wait_for_samples(&monitor, 2);
    assert_near(monitor.finish().unwrap().system_peak(), before);
    assert_eq!(nvidia_smi("used"), before);
    let (mut flags, mut active) = (0, 1);
    let asked = unsafe { sys::cuDevicePrimaryCtxGetState(0, &mut flags, &mut active) };
    assert_eq!((asked.result(), active), (Ok(()), 0), "a context was made");
}

fn a_plain_allocation_is_seen_and_the_pool_is_called_blind() {
    let tracker = Tracker::builder().device(GPU).publish(false).build();
    let _attached = tracker.attach();
    let monitor = Monitor::new(&tracker, GPU);
    monitor.start();
    wait_for_samples(&monitor, 1);
    let [used, free] = step(|| phase(Phase::Forward, || scope("plain", hold))).unwrap();
    let job = monitor.finish().unwrap();
    println!("{job}\nnvidia-smi: {used:?} used, {free:?} free");
    assert_near(job.system_peak(), used);
    assert_near(job.least_free, free);
    assert_near(job.total, Some(result::mem_get_info().unwrap().1 as u64));
    assert_eq!(job.peak, Some(0));
    assert_eq!(job.least_free_at.as_ref().unwrap().scope, "plain");

    monitor.start();
    wait_for_samples(&monitor, 1);
    let after = monitor.finish().unwrap().system_peak();
    assert_near(job.system_peak(), after.map(|bytes| bytes + HELD));

    let status = tracker.status();
    assert!(status.devices[0].blind);
    assert_eq!(status.problems["blind_probe"], 1);
}

fn the_device_probe_gives_sampled_scopes() {
    let builder = Tracker::builder().probe(GPU, DeviceLevel::new(0).unwrap());
    let tracker = builder.publish(false).build();
    let _attached = tracker.attach();
    let [used, _] = step(|| scope("plain", hold)).unwrap();
    let device = tracker.status().devices.remove(0);
    let row = device.scope("plain", Phase::Other).unwrap();
    assert_near(Some(row.growth), Some(HELD));
    assert_near(Some(row.peak), used);
    assert!(device.sampled && !device.blind);
}

fn the_pool_peaks_are_exact_beside_other_readers(context: &Arc<CudaContext>) {
    let tracker = Tracker::builder().device(GPU).publish(false).build();
    let _attached = tracker.attach();
    let monitor = Monitor::new(&tracker, GPU);
    monitor.set_rate(1000.0);
    monitor.start();
    let stream = context.default_stream();
    let spike = || unsafe { stream.alloc::<u8>(HELD as usize + 7) }.map(drop);
    step(|| scope("pool", spike)).unwrap();
    stream.synchronize().unwrap();
    let device = tracker.status().devices.remove(0);
    let job = monitor.finish().unwrap();
    println!("{job}");
    assert_eq!(device.scope("pool", Phase::Other).unwrap().peak, HELD + 7);
    assert_eq!(job.peak, Some(HELD + 7));
    assert_eq!(job.peak_at.unwrap().scope, "pool");
    assert!(job.reserved_peak > Some(HELD) && job.reserved < Some(HELD));
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn memory_outside_the_pool_is_seen() {
    let list = Command::new("nvidia-smi").arg("-L").output();
    assert!(
        list.is_ok_and(|list| list.stdout.starts_with(b"GPU")),
        "this test needs a GPU"
    );
    let mut passed = vec![catch_unwind(no_context_is_made).is_ok()];
    let context = CudaContext::new(0).unwrap();
    context.bind_to_thread().unwrap();
    let checks: [&dyn Fn(); _] = [
        &a_plain_allocation_is_seen_and_the_pool_is_called_blind,
        &the_device_probe_gives_sampled_scopes,
        &|| the_pool_peaks_are_exact_beside_other_readers(&context),
    ];
    passed.extend(checks.map(|check| catch_unwind(AssertUnwindSafe(check)).is_ok()));
    assert_eq!(passed, [true; 4]);
}
