use crate::gpu_node::{A, B, Node, node, of};
use crate::harness::eventually;
use crate::harness::process::{Running, command};
use crate::harness::scrape::Scrape;
use std::fs;
use std::path::PathBuf;

fn pause_file(node: &Node) -> PathBuf {
    node.dir.path().join(".pause-nvml")
}

fn paused(scrape: &Scrape) -> Option<f64> {
    scrape.value("nvml_paused", &[])
}

#[test]
fn the_pause_file_closes_nvml_until_it_is_removed() {
    let node = node(&format!("{A}\n{B}"));
    assert_eq!(paused(&node.healthy()), None);
    assert!(node.nvml.is_open());

    fs::write(pause_file(&node), "").unwrap();
    let scrape = node.when("the pause", |scrape| paused(scrape) == Some(1.0));
    assert!(!node.nvml.is_open());
    // Either of these would raise the alert for a GPU that doesn't answer.
    assert!(scrape.succeeded("gpu") && !scrape.text.contains("highwater_gpu_"));
    assert_eq!(scrape.skipped(), []);

    // An exporter that starts during the pause doesn't open NVML either.
    let starts = node.nvml.starts();
    let late = Running::start(
        command(&node.dir)
            .arg("--collector.gpu")
            .envs(node.nvml.env()),
    );
    late.scrape_when("its pause", |scrape| paused(scrape) == Some(1.0));
    assert_eq!(late.get("/-/ready").status, 200);
    assert_eq!(node.nvml.starts(), starts);
    drop(late);

    // The operator upgrades the driver and divides one GPU.
    node.nvml
        .set(&format!("driver 590\n{A}\n{B}\nmig MIG-z total=900"));
    fs::remove_file(pause_file(&node)).unwrap();
    let back = node.when("the GPUs", |scrape| {
        paused(scrape).is_none() && scrape.succeeded("gpu")
    });
    assert_eq!(back.labels("gpu_info", "driver"), ["590"; 3]);
    assert_eq!(
        back.labels("gpu_memory_free_bytes", "uuid"),
        ["GPU-a", "MIG-z"]
    );
    assert!(
        !node.exporter.log().contains("level=warn"),
        "{}",
        node.exporter.log()
    );
}

#[test]
fn a_gpu_that_was_reset_is_found_again_while_the_others_stay_open() {
    let node = node(&format!("{A}\n{B}"));
    node.healthy();
    let reset = "gpu GPU-b total=2000 used=7 resets=1";
    node.nvml.set(&format!("driver 580\n{A}\n{reset}"));
    node.when("the GPU that was reset", |scrape| {
        assert_eq!(of(scrape, "gpu_up", "GPU-a"), Some(1.0));
        of(scrape, "gpu_memory_used_bytes", "GPU-b") == Some(7.0)
    });
    assert!(node.exporter.log().contains("nvidia-smi and dmesg"));
}

#[test]
fn a_gpu_that_does_not_come_back_from_a_pause_is_down() {
    let node = node(&format!("{A}\n{B}"));
    node.healthy();
    fs::write(pause_file(&node), "").unwrap();
    node.when("the pause", |scrape| paused(scrape) == Some(1.0));
    node.nvml.set(&format!("driver 580\n{B}"));
    fs::remove_file(pause_file(&node)).unwrap();
    let scrape = node.when("GPU-b", |scrape| of(scrape, "gpu_up", "GPU-b") == Some(1.0));
    assert_eq!(of(&scrape, "gpu_up", "GPU-a"), Some(0.0));

    node.nvml.set(&format!("driver 580\n{B}\n{A}"));
    node.when("GPU-a", |scrape| of(scrape, "gpu_up", "GPU-a") == Some(1.0));
}

#[test]
fn a_pause_says_when_a_stuck_call_keeps_nvml_open() {
    let node = node(&format!("{A} memory=hang\n{B}"));
    node.when("the stuck call", |_| {
        node.exporter.log().contains("is stuck")
    });
    fs::write(pause_file(&node), "").unwrap();
    eventually("the cure", || {
        node.exporter.log().find("restart the exporter")
    });
    assert_eq!(paused(&node.exporter.scrape()), Some(0.0));
    assert!(node.nvml.is_open());

    node.nvml.set(&format!("driver 580\n{A}\n{B}"));
    node.when("the pause", |scrape| paused(scrape) == Some(1.0));
    assert!(!node.nvml.is_open());
}

#[test]
#[ignore = "needs root; run tests/run"]
fn another_users_pause_file_is_ignored() {
    let node = node(A);
    node.healthy();
    let draft = node.dir.path().join(".draft");
    fs::write(&draft, "").unwrap();
    std::os::unix::fs::chown(&draft, Some(12345), None).unwrap();
    fs::rename(draft, pause_file(&node)).unwrap();
    eventually("the warning", || {
        node.exporter.log().find("ignoring a pause file")
    });
    assert_eq!(paused(&node.healthy()), None);
    assert!(node.nvml.is_open());
}
