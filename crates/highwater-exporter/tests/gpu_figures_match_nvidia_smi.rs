//! On a real GPU that nothing else is using.

mod harness;

use cudarc::driver::CudaContext;
use harness::eventually;
use harness::process::{Running, command};
use harness::scrape::Scrape;
use highwater::{DeviceId, Kind, ModelData, Tracker};
use highwater_exporter::{Collector, Exporter};
use std::process::Command;
use tempfile::TempDir;

const MIB: u64 = 1 << 20;
const GPU: DeviceId = DeviceId::Cuda(0);

fn nvidia_smi(arguments: &[&str]) -> Option<String> {
    let output = Command::new("nvidia-smi")
        .args(arguments)
        .arg("--format=csv,noheader,nounits")
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).unwrap().trim().to_owned();
    (output.status.success() && !text.is_empty()).then_some(text)
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn the_exporter_adds_no_device_memory_and_its_figures_are_right() {
    nvidia_smi(&["--query-gpu=uuid"]).expect("this test needs a GPU");
    let context = CudaContext::new(0).unwrap();
    let stream = context.default_stream();
    let dir = TempDir::new().unwrap();
    let tracker = Tracker::builder()
        .device(GPU)
        .status_dir(dir.path())
        .build();
    let _attached = tracker.attach();
    let zeros = |mib: u64| stream.alloc_zeros::<u8>((mib * MIB) as usize);
    let mut ledger = ModelData::new(GPU, Kind::Parameters);
    let _weights = ledger.allocate(256 * MIB, || zeros(256)).unwrap();
    let _activations = zeros(72).unwrap();
    stream.synchronize().unwrap();
    let uuid = tracker.status().device(GPU).unwrap().uuid.clone().unwrap();
    let free = || {
        context.bind_to_thread().unwrap();
        cudarc::driver::result::mem_get_info().unwrap().0
    };
    let free_before = free();

    let node = Running::start(command(&dir).args(["--collector.gpu", "--collector.process"]));
    let scrape = node.scrape_when("the trainer's bytes", |scrape| {
        scrape.succeeded("gpu")
            && scrape.value("allocated_bytes", &[("uuid", &uuid)]) == Some((328 * MIB) as f64)
    });
    for line in scrape
        .text
        .lines()
        .filter(|line| line.starts_with("highwater_gpu_"))
    {
        println!("{line}");
    }
    println!(
        "the exporter's RSS with the real NVML: {} KiB",
        node.proc_status("VmRSS")
    );
    assert_eq!(
        free(),
        free_before,
        "the node's exporter took device memory"
    );

    let parts = scrape.breakdown(&uuid);
    assert_eq!(parts[..2], [256 * MIB, 72 * MIB]);
    let smi = |field: &str| nvidia_smi(&[&format!("--query-gpu={field}"), "-i", &uuid]).unwrap();
    for (ours, theirs) in [
        ("capacity", "total"),
        ("used", "used"),
        ("free", "free"),
        ("reserved", "reserved"),
    ] {
        let bytes = scrape
            .value(&format!("gpu_memory_{ours}_bytes"), &[("uuid", &uuid)])
            .unwrap();
        let mib: f64 = smi(&format!("memory.{theirs}")).parse().unwrap();
        // nvidia-smi rounds each figure to a MiB.
        assert!(
            (bytes / MIB as f64 - mib).abs() <= 1.0,
            "{ours}: {bytes} bytes against {mib} MiB"
        );
    }
    let (name, driver) = (smi("name"), smi("driver_version"));
    assert!(
        scrape
            .value(
                "gpu_info",
                &[("uuid", &uuid), ("name", &name), ("driver", &driver)]
            )
            .is_some()
    );

    // The exporter asks an older version of the call than nvidia-smi does.
    let listed = nvidia_smi(&["--query-compute-apps=pid,used_memory", "-i", &uuid]);
    let listed: Vec<_> = listed.iter().flat_map(|text| text.lines()).collect();
    println!("nvidia-smi's processes: {listed:?}");
    assert!(scrape.succeeded("process"));
    for (pid, mib) in listed.iter().filter_map(|line| line.split_once(", ")) {
        let labels = [("uuid", uuid.as_str()), ("pid", pid)];
        let ours = scrape.value("gpu_process_memory_bytes", &labels);
        let ours = ours.map(|bytes| bytes / MIB as f64);
        let is_right = match mib.parse::<f64>() {
            Ok(mib) => ours.is_some_and(|ours| (ours - mib).abs() <= 1.0),
            Err(_) => ours.is_none(),
        };
        assert!(is_right, "pid {pid}: {ours:?} against {mib} MiB");
    }

    // In a container NVML may list the host's pids, or none. The context is then unattributed.
    if parts[3] > 0 {
        let pid = std::process::id().to_string();
        let whole = scrape.value(
            "gpu_process_memory_bytes",
            &[("uuid", &uuid), ("pid", &pid)],
        );
        assert_eq!(whole, Some(parts[..4].iter().sum::<u64>() as f64));
    }
    assert!(
        parts[3] + parts[4] > 50 * MIB,
        "the context is missing from {parts:?}"
    );

    let embedded = Exporter::embedded()
        .listen_address("127.0.0.1:0")
        .enable(Collector::Gpu)
        .start()
        .unwrap();
    let own = eventually("NVML", || {
        Some(Scrape::of(embedded.address())).filter(|scrape| scrape.succeeded("gpu"))
    });
    assert_eq!(own.breakdown(&uuid), parts);
    assert_eq!(
        free(),
        free_before,
        "the embedded exporter took device memory"
    );
}

/// What the exporter has open, apart from the connections of this test's scrapes.
fn open_files(exporter: &Running) -> Vec<String> {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", exporter.pid())).unwrap();
    let targets = descriptors.filter_map(|fd| fd.ok()?.path().read_link().ok());
    let names = targets.map(|target| target.display().to_string());
    names.filter(|name| !name.starts_with("socket:")).collect()
}

/// An open `/dev/nvidia*` is what blocks a reset or the unloading of the driver.
#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn a_pause_releases_every_device_file() {
    let uuids = nvidia_smi(&["--query-gpu=uuid"]).expect("this test needs a GPU");
    let dir = TempDir::new().unwrap();
    let pause_file = dir.path().join(".pause-nvml");
    let node = Running::start(command(&dir).arg("--collector.gpu"));
    let is_device = |name: &String| name.starts_with("/dev/nvidia");
    let mut left_open = Vec::new();
    for cycle in 0..5 {
        let start = std::time::Instant::now();
        node.scrape_when("every GPU", |scrape| {
            let is_up = |uuid| scrape.value("gpu_up", &[("uuid", uuid)]) == Some(1.0);
            uuids.lines().all(is_up)
        });
        let opening = start.elapsed();
        let open = open_files(&node);
        assert!(open.iter().any(is_device), "{open:?}");

        std::fs::write(&pause_file, "").unwrap();
        node.scrape_when("the pause", |scrape| {
            scrape.value("nvml_paused", &[]) == Some(1.0)
        });
        let open = open_files(&node);
        let (threads, kib) = (node.proc_status("Threads"), node.proc_status("VmRSS"));
        println!(
            "cycle {cycle}: read after {opening:?}; paused: {threads} threads, {kib} KiB, {open:?}"
        );
        assert!(!open.iter().any(is_device), "{open:?}");
        left_open.push((open.len(), threads));
        std::fs::remove_file(&pause_file).unwrap();
    }
    // NVML itself (driver 580) leaves one eventfd open each time that it is started.
    let ((files, threads), (later_files, later_threads)) = (left_open[1], left_open[4]);
    assert!(later_files <= files + 3, "files pile up: {left_open:?}");
    assert_eq!(later_threads, threads, "threads pile up");
}
