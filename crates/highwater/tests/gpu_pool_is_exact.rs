//! The CUDA pool probe on a real GPU. One test at a time, since the pool is the whole process's.
#![cfg(feature = "cuda")]
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use cudarc::driver::{CudaContext, CudaStream, DriverError, sys};
use highwater::status::{ExitReason, directory};
use highwater::{DeviceId, Kind, ModelData, Phase, Tracker, phase, scope, step};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const GPU: DeviceId = DeviceId::Cuda(0);

fn nvidia_smi(field: &str) -> Option<String> {
    let query = format!("--query-gpu={field}");
    let output = Command::new("nvidia-smi")
        .args([&query, "--format=csv,noheader,nounits", "--id=0"])
        .output();
    let output = output.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn quiet() -> highwater::Builder {
    Tracker::builder().publish(false)
}

fn the_tracker_takes_no_device_memory() {
    // Initializing the driver takes a few MiB. A trainer does that anyway, and the tracker does it
    // only for a GPU that it is told to measure.
    cudarc::driver::result::init().unwrap();
    let before = nvidia_smi("memory.used");
    let tracker = quiet().device(GPU).build();
    let _attached = tracker.attach();
    step(|| scope("a", || Ok::<_, String>(()))).unwrap();
    std::thread::sleep(Duration::from_secs(2));
    let device = tracker.status().devices.remove(0);
    assert_eq!((device.allocated, device.blind), (Some(0), false));
    assert_eq!(
        (nvidia_smi("memory.used"), device.uuid),
        (before, nvidia_smi("uuid"))
    );
    let (mut flags, mut active) = (0, 1);
    unsafe { sys::cuDevicePrimaryCtxGetState(0, &mut flags, &mut active) }
        .result()
        .unwrap();
    assert_eq!(active, 0, "a context was made");
}

fn every_short_temporary_is_seen(tracker: &Tracker, stream: &Arc<CudaStream>) {
    let _attached = tracker.attach();
    let size = |index: u64| (1 << 20) + 4099 * index;
    let mut weights = ModelData::new(GPU, Kind::Parameters);
    let _weights = weights
        .allocate(12_345, || stream.alloc_zeros::<u8>(12_345))
        .unwrap();
    let temporary = |index| {
        let _temporary = unsafe { stream.alloc::<u8>(size(index) as usize) }?;
        let born = Instant::now();
        while born.elapsed() < Duration::from_micros(50) {}
        Ok::<_, DriverError>(())
    };
    step(|| (0..200).try_for_each(|index| scope(&index.to_string(), || temporary(index)))).unwrap();

    let device = tracker.status().devices.remove(0);
    assert_eq!((device.device, device.probe.as_str()), (GPU, "cuda_pool"));
    let is_seen = |&index: &u64| {
        let row = device.scope(&index.to_string(), Phase::Other).unwrap();
        (row.peak, row.growth, row.retained) == (12_345 + size(index), size(index), 0)
    };
    assert_eq!((0..200).filter(is_seen).count(), 200);
    assert_eq!(device.last_step.unwrap().non_model_peak, size(199));
}

fn headroom_can_really_be_allocated(tracker: &Tracker, stream: &Arc<CudaStream>) {
    stream.synchronize().unwrap();
    std::thread::sleep(Duration::from_millis(2500));
    let device = tracker.status().devices.remove(0);
    assert_eq!(
        device.capacity,
        Some(cudarc::driver::result::mem_get_info().unwrap().1 as u64)
    );
    let headroom = device.headroom.unwrap() as usize;
    println!("headroom {headroom} of capacity {:?}", device.capacity);
    assert!(unsafe { stream.alloc::<u8>(headroom + (256 << 20)) }.is_err());
    assert!(unsafe { stream.alloc::<u8>(headroom - (256 << 20)) }.is_ok());
    stream.synchronize().unwrap();
}

fn graph_capture_survives(tracker: &Tracker, stream: &Arc<CudaStream>) {
    let _attached = tracker.attach();
    let mut buffer = stream.clone_htod(&[7_u8; 64]).unwrap();
    let capturing = AtomicBool::new(true);
    let graph = std::thread::scope(|threads| {
        threads.spawn(|| {
            while capturing.load(Ordering::Relaxed) {
                tracker.status();
            }
        });
        let captured = (|| {
            stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
            step(|| scope("captured", || stream.memset_zeros(&mut buffer)))?;
            // Long enough for each background thread's turn.
            std::thread::sleep(Duration::from_millis(1500));
            stream.end_capture(
                sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
            )
        })();
        capturing.store(false, Ordering::Relaxed);
        captured.unwrap().unwrap()
    });
    assert_eq!(stream.clone_dtoh(&buffer).unwrap(), [7; 64]);
    graph.launch().unwrap();
    assert_eq!(stream.clone_dtoh(&buffer).unwrap(), [0; 64]);
    assert!(tracker.status().problems.values().all(|&count| count == 0));
}

fn a_real_out_of_memory_error_is_published(stream: &Arc<CudaStream>) {
    let root = tempfile::tempdir().unwrap();
    let greedy = || scope("greedy", || unsafe { stream.alloc::<u8>(1 << 40) });
    let tracker = Tracker::builder().status_dir(root.path()).build();
    tracker
        .run(|| step(|| phase(Phase::Backward, greedy)))
        .unwrap_err();
    let status =
        directory::read(&directory::folders(root.path()).unwrap().next().unwrap()).unwrap();
    let (ooms, exit) = (status.device(GPU).unwrap().ooms, status.exit.unwrap());
    let at = exit.location.unwrap();
    assert_eq!((exit.reason, ooms), (ExitReason::OutOfMemory, 1));
    assert_eq!((at.scope.as_str(), at.phase), ("greedy", Phase::Backward));
}

/// In a process of its own, since the driver shuts down before Highwater's exit handler runs.
#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn process_exit_keeps_the_last_reading_and_warns_of_nothing() {
    nvidia_smi("uuid").expect("this test needs a GPU");
    if std::env::var_os("EXIT_IN_A_SCOPE").is_some() {
        highwater::run(|| {
            let _held = CudaContext::new(0)?
                .default_stream()
                .alloc_zeros::<u8>(4096)?;
            step(|| {
                scope("leaving", || -> Result<(), DriverError> {
                    std::process::exit(7)
                })
            })
        })
        .unwrap();
    }
    let root = tempfile::tempdir().unwrap();
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["process_exit", "--ignored"])
        .env("EXIT_IN_A_SCOPE", "1")
        .env("HIGHWATER_DIR", root.path())
        .output()
        .unwrap();
    assert_eq!(
        (child.status.code(), str::from_utf8(&child.stderr)),
        (Some(7), Ok(""))
    );
    let status =
        directory::read(&directory::folders(root.path()).unwrap().next().unwrap()).unwrap();
    assert_eq!(status.device(GPU).unwrap().allocated, Some(4096));
    let exit = status.exit.unwrap();
    assert_eq!(
        (exit.reason, exit.location.unwrap().scope),
        (ExitReason::Unknown, "leaving".into())
    );
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn on_the_gpu() {
    nvidia_smi("uuid").expect("this test needs a GPU");
    // Built before CUDA is touched, as `highwater::run` is: it has to find the GPU later.
    let (root, idle) = (tempfile::tempdir().unwrap(), nvidia_smi("memory.used"));
    let tracker = Tracker::builder().status_dir(root.path()).build();
    assert_eq!(tracker.main_device(), DeviceId::Cpu);
    assert_eq!(nvidia_smi("memory.used"), idle);
    let mut passed = vec![catch_unwind(the_tracker_takes_no_device_memory).is_ok()];

    let context = CudaContext::new(0).unwrap();
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream().unwrap();
    let free = || cudarc::driver::result::mem_get_info().unwrap().0;
    let before = free();
    assert_eq!(tracker.main_device(), GPU);
    std::thread::sleep(Duration::from_millis(1500));
    passed.push(free() == before);

    // A GPU is dear, so one failure doesn't hide the rest.
    let checks: [&dyn Fn(); _] = [
        &|| every_short_temporary_is_seen(&tracker, &stream),
        &|| graph_capture_survives(&tracker, &stream),
        &|| headroom_can_really_be_allocated(&tracker, &stream),
        &|| a_real_out_of_memory_error_is_published(&stream),
    ];
    passed.extend(checks.map(|check| catch_unwind(AssertUnwindSafe(check)).is_ok()));
    assert_eq!(passed, [true; 6]);
}
