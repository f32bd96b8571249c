use crate::gpu_node::{A, B, assert_no_memory, node, of, start};
use crate::harness::eventually;
use crate::harness::process::{Running, command};
use crate::harness::trainers::{live, on_gpu};
use crate::nvml::FakeNvml;
use rustix::process::Signal;
use tempfile::TempDir;

#[test]
fn without_the_library_it_says_so_and_serves_trainers() {
    let dir = TempDir::new().unwrap();
    let _trainer = live(&dir, &on_gpu("a", "GPU-a", [10, 20, 3]));
    // This hides a real one.
    let libraries = TempDir::new().unwrap();
    std::fs::write(libraries.path().join("libnvidia-ml.so.1"), "").unwrap();
    let exporter = Running::start(
        command(&dir)
            .arg("--collector.gpu")
            .env("LD_LIBRARY_PATH", libraries.path()),
    );
    eventually("the warning", || exporter.log().find("no GPU answers NVML"));
    assert_eq!(exporter.get("/-/ready").status, 200);
    let scrape = exporter.scrape();
    assert_eq!(scrape.value("allocated_bytes", &[]), Some(30.0));
    assert!(!scrape.succeeded("gpu") && !scrape.text.contains("highwater_gpu_"));
}

#[test]
fn a_driver_that_comes_late_is_found_after_one_warning() {
    let node = start(FakeNvml::new(""), "GPU-a");
    eventually("a second attempt", || {
        (node.nvml.starts() >= 2).then_some(())
    });
    node.nvml.set(&format!("driver 580\n{A}\n{B}"));
    assert_eq!(node.healthy().labels("gpu_up", "uuid"), ["GPU-a", "GPU-b"]);
    assert_eq!(
        node.exporter.log().matches("no GPU answers NVML").count(),
        1
    );
}

#[test]
fn a_lost_driver_is_down_until_it_comes_back() {
    let node = node(&format!("{A}\n{B}"));
    node.healthy();
    node.nvml.set("");
    let lost = node.when("both to be down", |scrape| {
        scrape
            .select("gpu_up", &[])
            .iter()
            .all(|up| up.value == 0.0)
    });
    assert_no_memory(&lost, "GPU-a");
    assert_no_memory(&lost, "GPU-b");
    assert!(!lost.succeeded("gpu"));

    node.nvml.set(&format!("driver 590\n{B}\n{A}"));
    let back = node.healthy();
    assert_eq!(back.labels("gpu_info", "uuid"), ["GPU-b", "GPU-a"]);
    assert_eq!(back.labels("gpu_info", "driver"), ["590", "590"]);
    assert_eq!(back.breakdown("GPU-a"), [10, 20, 3, 0, 567, 50, 350]);
}

#[test]
fn a_call_that_never_returns_costs_one_gpu_and_one_thread() {
    let mut node = node(&format!("{A}\n{B}"));
    node.healthy();
    let threads = node.exporter.proc_status("Threads");
    node.nvml.set(&format!("driver 580\n{A} memory=hang\n{B}"));
    let scrape = node.when("GPU-a to be down", |scrape| {
        of(scrape, "gpu_up", "GPU-a") == Some(0.0)
    });
    assert_no_memory(&scrape, "GPU-a");
    for used in [200, 300, 150] {
        node.nvml.set(&format!(
            "driver 580\n{A} memory=hang\ngpu GPU-b total=2000 used={used}"
        ));
        node.when("GPU-b to move", |scrape| {
            of(scrape, "gpu_memory_used_bytes", "GPU-b") == Some(used.into())
        });
    }
    let scrape = node.exporter.scrape();
    assert_eq!(
        of(&scrape, "gpu_memory_recent_peak_bytes", "GPU-b"),
        Some(300.0)
    );
    assert!(!scrape.succeeded("gpu"));
    assert_eq!(node.exporter.proc_status("Threads"), threads);
    assert!(
        node.exporter.log().contains("is stuck"),
        "{}",
        node.exporter.log()
    );
    node.exporter.signal(Signal::TERM);
    assert!(node.exporter.wait().success());
}

#[test]
fn gpus_that_are_stuck_from_the_start_leave_the_others() {
    let node = node(&format!(
        "gpu GPU-x handle=hang\ngpu GPU-y memory=hang\ngpu GPU-z memory=15\n{A}"
    ));
    eventually("readiness", || {
        (node.exporter.get("/-/ready").status == 200).then_some(())
    });
    let scrape = node.when("three GPUs", |scrape| {
        scrape.labels("gpu_up", "uuid") == ["GPU-y", "GPU-z", "GPU-a"]
            && of(scrape, "gpu_up", "GPU-a") == Some(1.0)
    });
    assert_eq!(
        scrape
            .select("gpu_up", &[])
            .iter()
            .map(|up| up.value)
            .collect::<Vec<_>>(),
        [0.0, 0.0, 1.0]
    );
    assert!(!scrape.succeeded("gpu"));
    node.when("both warnings", |_| {
        node.exporter.log().matches("is stuck").count() >= 2
    });
    assert!(!node.exporter.log().contains("no GPU answers"));
}

#[test]
fn no_sentinel_becomes_a_number() {
    let (unknown, pid) = (u64::MAX, std::process::id());
    let node = node(&format!(
        "{A}\nprocess {pid} {unknown}\nprocess 0 5\nprocess 0 6\n\
         gpu GPU-unified memory=3\nprocess {pid} 40\n\
         gpu GPU-unknown total={unknown}\ngpu GPU-zero\ngpu GPU-overdrawn total=10 used=20"
    ));
    let scrape = node.healthy();
    for uuid in ["GPU-unknown", "GPU-zero", "GPU-overdrawn"] {
        assert_no_memory(&scrape, uuid);
    }
    assert_eq!(of(&scrape, "gpu_up", "GPU-unified"), Some(1.0));
    assert_eq!(
        scrape.labels("gpu_memory_capacity_bytes", "uuid"),
        ["GPU-a"]
    );
    assert_eq!(of(&scrape, "gpu_process_memory_bytes", "GPU-a"), Some(11.0));
    assert_eq!(
        of(&scrape, "gpu_process_memory_bytes", "GPU-unified"),
        Some(40.0)
    );
    let own = std::fs::read_to_string("/proc/self/comm").unwrap();
    assert_eq!(
        scrape.labels("gpu_process_memory_bytes", "command"),
        ["", own.trim()]
    );
}

#[test]
fn a_refused_process_list_leaves_the_memory() {
    let scrape = node(&format!("{A} processes=4")).healthy();
    assert_eq!(scrape.breakdown("GPU-a"), [10, 20, 3, 0, 567, 50, 350]);
    assert!(!scrape.succeeded("process"));
}

#[test]
fn driver_470_gives_all_but_the_reserve() {
    let node = start(
        FakeNvml::driver_470(&format!("driver 470\n{A}\nprocess 99999999 500")),
        "GPU-a",
    );
    let scrape = node.healthy();
    assert_eq!(scrape.breakdown("GPU-a"), [10, 20, 3, 0, 617, 350]);
    assert_eq!(of(&scrape, "gpu_memory_reserved_bytes", "GPU-a"), None);
    assert_eq!(
        of(&scrape, "gpu_process_memory_bytes", "GPU-a"),
        Some(500.0)
    );
}

#[test]
fn mig_instances_stand_in_for_their_parent() {
    // NVML refuses the first parent's memory. To root it gives the second's: the sum of its instances.
    let rest = format!("{B}\nmig MIG-z total=900 used=100");
    let node = start(
        FakeNvml::new(&format!(
            "driver 580\n{A} memory=4\nmig MIG-x total=400 used=100\nmig MIG-y total=300\n{rest}"
        )),
        "MIG-x",
    );
    let scrape = node.healthy();
    assert_eq!(
        scrape.labels("gpu_info", "index"),
        ["0", "0:0", "0:1", "1", "1:0"]
    );
    assert!(
        scrape
            .select("gpu_up", &[])
            .iter()
            .all(|up| up.value == 1.0)
    );
    assert_no_memory(&scrape, "GPU-a");
    assert_no_memory(&scrape, "GPU-b");
    assert_eq!(scrape.breakdown("MIG-x"), [10, 20, 3, 0, 67, 0, 300]);

    node.nvml.set(&format!("driver 580\n{A}\n{rest}"));
    node.when("the instances to go", |scrape| {
        scrape.labels("gpu_memory_capacity_bytes", "uuid") == ["GPU-a", "MIG-z"]
    });
    assert_eq!(
        node.healthy().labels("gpu_up", "uuid"),
        ["GPU-a", "GPU-b", "MIG-z"]
    );
}
