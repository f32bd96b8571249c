use crate::harness::process::{Reaped, Running, command};
use crate::harness::trainers::{dead, live, on_gpu};
use crate::nvml::FakeNvml;
use highwater_status::Status;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// The first five parts, on a GPU where 600 bytes are in use.
fn parts(processes: &str, trainers: &[Status]) -> Vec<u64> {
    let dir = TempDir::new().unwrap();
    let _folders: Vec<_> = trainers.iter().map(|status| live(&dir, status)).collect();
    dead(
        &dir,
        "killed",
        &on_gpu("killed", "GPU-a", [1, 1, 1]).to_json(),
    );
    let nvml = FakeNvml::new(&format!(
        "driver 580\ngpu GPU-a total=1000 reserved=50 used=600\n{processes}"
    ));
    let exporter = Running::start(command(&dir).arg("--collector.gpu").envs(nvml.env()));
    let parts = exporter
        .scrape_when("the GPU", |scrape| scrape.succeeded("gpu"))
        .breakdown("GPU-a");
    assert_eq!(parts[5..], [50, 350]);
    parts[..5].to_vec()
}

fn in_process(pid: u32, id: &str, bytes: [u64; 3]) -> Status {
    let mut status = on_gpu(id, "GPU-a", bytes);
    status.pid = pid;
    status.pid_namespace = Some(
        std::fs::metadata(format!("/proc/{pid}/ns/pid"))
            .unwrap()
            .ino(),
    );
    status
}

fn here(id: &str, bytes: [u64; 3]) -> Status {
    in_process(std::process::id(), id, bytes)
}

fn listed(bytes: u64) -> String {
    format!("process {} {bytes}\n", std::process::id())
}

#[test]
fn outside_is_the_rest_of_the_trainers_process() {
    let neighbour = Reaped(Command::new("cat").stdin(Stdio::piped()).spawn().unwrap());
    let processes = format!("{}process {} 150", listed(400), neighbour.0.id());
    assert_eq!(
        parts(&processes, &[here("a", [100, 200, 30])]),
        [100, 200, 30, 70, 200]
    );
}

#[test]
fn the_same_pid_in_another_container_is_not_the_trainer() {
    let mut status = here("a", [100, 200, 30]);
    status.pid_namespace = Some(7);
    assert_eq!(parts(&listed(400), &[status]), [100, 200, 30, 0, 270]);
}

#[test]
fn a_list_that_mixes_namespaces_attributes_nothing() {
    let processes = listed(400) + "process 99999999 150";
    assert_eq!(
        parts(&processes, &[here("a", [100, 200, 30])]),
        [100, 200, 30, 0, 270]
    );
}

#[test]
#[ignore = "needs root and namespaces; run tests/run"]
fn a_trainer_in_a_container_is_found_by_its_pid_on_the_host() {
    let mut unshare = Command::new("unshare");
    let container = Reaped(
        unshare
            .args(["--pid", "--fork", "--kill-child", "cat"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let pid: u32 = crate::harness::eventually("the container's process", || {
        let children = format!("/proc/{0}/task/{0}/children", container.0.id());
        std::fs::read_to_string(children)
            .unwrap()
            .trim()
            .parse()
            .ok()
    });
    let mut status = in_process(pid, "a", [100, 200, 30]);
    status.pid = 1;
    assert_eq!(
        parts(&format!("process {pid} 400"), &[status]),
        [100, 200, 30, 70, 200]
    );
}

#[test]
fn trackers_in_one_process_count_their_pool_once() {
    // Each sees the other's model data as non-model data, and the second has the later reading.
    let mut ranks = [here("a", [100, 190, 40]), here("b", [120, 180, 30])];
    ranks[1].written_at += 1.0;
    ranks
        .iter_mut()
        .for_each(|rank| rank.devices[0].shared = true);
    assert_eq!(parts(&listed(400), &ranks), [220, 80, 30, 70, 200]);
}

#[test]
fn processes_add_up_and_join_by_uuid() {
    let mut embedded = on_gpu("b", "GPU-a", [10, 20, 3]);
    embedded.embedded = true;
    let trainers = [
        on_gpu("a", "GPU-a", [100, 200, 30]),
        embedded,
        on_gpu("c", "GPU-elsewhere", [5, 5, 5]),
    ];
    assert_eq!(parts("", &trainers), [110, 220, 33, 0, 237]);
}

#[test]
fn a_probe_that_samples_the_whole_gpu_claims_only_its_ledger() {
    let mut sampled = here("a", [100, 500, 0]);
    sampled.devices[0].sampled = true;
    let neighbour = on_gpu("b", "GPU-a", [10, 20, 3]);
    assert_eq!(
        parts(&listed(400), &[sampled, neighbour]),
        [110, 20, 3, 0, 467]
    );
}

#[test]
fn what_a_probe_sees_decides_its_claim_and_not_whether_it_samples() {
    for (sampled, whole_device, expected) in [
        (true, false, [100, 200, 30, 70, 200]),
        (false, true, [100, 0, 0, 0, 500]),
    ] {
        let mut status = here("a", [100, 200, 30]);
        status.devices[0].sampled = sampled;
        status.devices[0].whole_device = Some(whole_device);
        assert_eq!(parts(&listed(400), &[status]), expected);
    }
}

#[test]
fn claims_beyond_what_nvml_saw_are_cut() {
    assert_eq!(
        parts(&listed(900), &[here("a", [400, 300, 100])]),
        [400, 200, 0, 0, 0]
    );
    let huge = |id| on_gpu(id, "GPU-a", [u64::MAX, 0, u64::MAX]);
    assert_eq!(parts("", &[huge("a"), huge("b")]), [600, 0, 0, 0, 0]);
}
