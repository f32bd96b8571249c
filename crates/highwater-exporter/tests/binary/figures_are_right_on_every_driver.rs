use crate::gpu_node::{A, B, assert_no_memory, node, of, start};
use crate::nvml::FakeNvml;

/// Pids above the kernel's limit, so that none names a process here.
const FIRST_PID: u32 = 90_000_000;

#[test]
fn every_process_is_listed_whichever_version_of_the_call_works() {
    let listed: String = (1..=300)
        .map(|n| format!("process {} {n}\n", FIRST_PID + n))
        .collect();
    let expected: Vec<_> = (1..=300).map(|n| (FIRST_PID + n, f64::from(n))).collect();
    for (driver, faults) in [
        ("535.54.03", ""),
        ("535.54.03", "processes_v2=13"),
        ("535.104.05", "processes_v2=13"),
        ("580.65.06", "processes_v3=999"),
        ("580.65.06", "processes_v2=3 processes_v3=999"),
    ] {
        let nvml = FakeNvml::new(&format!("driver {driver}\n{A} {faults}\n{listed}"));
        let scrape = start(nvml, "GPU-a").healthy();
        let series = scrape.select("gpu_process_memory_bytes", &[]);
        let found: Vec<(u32, f64)> = (series.iter())
            .map(|one| (one.label("pid").parse().unwrap(), one.value))
            .collect();
        assert_eq!(found, expected, "{driver} {faults}");
    }
}

#[test]
fn the_older_memory_call_stands_in_for_one_that_fails() {
    // Invalid argument, not supported, function not found, wrong struct version, unknown.
    for code in [2, 3, 13, 25, 999] {
        let scrape = node(&format!("{A} memory_v2={code}")).healthy();
        assert_eq!(
            scrape.breakdown("GPU-a"),
            [10, 20, 3, 0, 617, 350],
            "{code}"
        );
    }
}

#[test]
fn compute_instances_count_their_gpu_instances_memory_once() {
    let [first, second] = [FIRST_PID, FIRST_PID + 1];
    // The trainer runs on the second compute instance. The other card reuses the id 1.
    let nvml = FakeNvml::new(&format!(
        "driver 580\n{A}\n\
         mig MIG-x gi=1 total=600 used=100\nprocess {first} 40\n\
         mig MIG-other gi=2 total=400\n\
         mig MIG-y gi=1 total=600 used=100\nprocess {first} 40\nprocess {second} 60\n\
         {B}\nmig MIG-z gi=1 total=2000"
    ));
    let scrape = start(nvml, "MIG-y").healthy();
    let sum = |name| (scrape.select(name, &[]).iter().map(|one| one.value)).sum::<f64>();
    assert_eq!(sum("gpu_memory_capacity_bytes"), 3000.0);
    assert_eq!(sum("gpu_memory_used_bytes"), 100.0);
    assert_eq!(sum("gpu_process_memory_bytes"), 100.0);
    assert_eq!(scrape.breakdown("MIG-x"), [10, 20, 3, 0, 67, 0, 500]);
    assert_no_memory(&scrape, "MIG-y");
    assert_eq!(of(&scrape, "gpu_up", "MIG-y"), Some(1.0));
    assert!(scrape.succeeded("process"));
}
