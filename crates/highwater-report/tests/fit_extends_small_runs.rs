//! `fit` runs real trainers, whose vectors of known size are the truth.

use highwater::probe::CountingAllocator;
use highwater::{Phase, Tracker, phase, step};
use rustix::process::{Pid, Signal, kill_current_process_group, kill_process, kill_process_group};
use serde_json::Value;
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SIZE: &str = "FIT_TEST_SIZE";

type Done = Result<(), String>;

/// It is counted exactly, and never touched.
fn memory(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

fn temporary(bytes: usize) -> Done {
    memory(bytes);
    Ok(())
}

/// A `fit` of `job`, which runs in copies of this process that run only the calling test.
fn fit_command(flags: &str, job: impl FnOnce(usize) -> Done) -> Command {
    if let Ok(size) = std::env::var(SIZE) {
        let outcome = job(size.parse().unwrap());
        std::process::exit(outcome.map_or(7, |()| 0));
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater-report"));
    (command.args(["fit", "--json"]).args(flags.split(' ')))
        .args(["--", "env", &format!("{SIZE}={{}}")])
        .arg(std::env::current_exe().unwrap())
        .args([
            "--nocapture",
            "--exact",
            std::thread::current().name().unwrap(),
        ]);
    command
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

fn answer(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", said(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn train(steps: usize, work: impl Fn() -> Done) -> Done {
    highwater::run(|| (0..steps).try_for_each(|_| step(&work)))
}

/// The answer must fit, and leave no more of the limit unused than the process's own memory takes.
#[track_caller]
fn assert_is_largest(answer: &Value, peak: impl Fn(usize) -> usize) {
    let figure = |name: &str| answer[name].as_u64().unwrap() as usize;
    let (largest, limit) = (figure("largest"), figure("limit_bytes"));
    assert!(peak(largest) <= limit, "{answer:#}");
    assert!(peak(largest + 1) > limit / 100 * 99, "{answer:#}");
}

/// With no scopes, as in a compiled model, the backward pass of a small batch peaks at its end.
#[test]
fn a_peak_that_small_sizes_hide_behind_the_gradients_and_the_optimizer_is_found() {
    let job = |size: usize| {
        train(3, || {
            let activations = phase(Phase::Forward, || Ok::<_, String>(memory(size * 64 * KIB)))?;
            let _gradients = phase(Phase::Backward, || {
                drop((memory(size * 32 * KIB), activations));
                Ok::<_, String>(memory(100 * MIB))
            })?;
            phase(Phase::Optimizer, || temporary(200 * MIB))
        })
    };
    let answer = answer(&mut fit_command("--capacity 2GiB", job));
    assert_is_largest(&answer, |size| size * 96 * KIB);
    assert_eq!(answer["phase"], "backward");
}

#[test]
fn a_length_grows_with_its_square() {
    let peak = |length: usize| length * 16 * KIB + length * length * 8;
    let job = |length: usize| train(3, || temporary(peak(length)));
    let answer = answer(&mut fit_command("--capacity 80GiB --multiple-of 8", job));
    let largest = answer["largest"].as_u64().unwrap();
    assert_is_largest(&answer, peak);
    assert!(largest.is_multiple_of(8) && answer["assumptions"].to_string().contains("square"));
    let is_small = |run: &Value| run["size"].as_u64().unwrap() < largest / 4;
    assert!(answer["runs"].as_array().unwrap().iter().all(is_small));
}

#[test]
fn a_size_that_runs_out_against_the_curve_is_not_the_answer() {
    let job = |size: usize| match size {
        ..=11 => train(3, || temporary(size * MIB)),
        _ => train(3, || Err("CUDA_ERROR_OUT_OF_MEMORY".into())),
    };
    assert_eq!(answer(&mut fit_command("--steps 2", job))["largest"], 11);
}

#[test]
fn a_size_that_has_no_effect_is_an_error() {
    let job = |_| train(3, || temporary(64 * MIB));
    let output = fit_command("--capacity 1GiB", job).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(said(&output).contains("the same at every size"));
}

#[test]
fn a_failure_is_passed_on_with_the_commands_output() {
    let job = |size| {
        eprintln!("no such data set for {size}");
        Err(String::new())
    };
    let output = fit_command("--capacity 1GiB", job).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert!(said(&output).contains("no such data set for 2"));
}

/// Trains for ever, with a helper in a process group of its own, and with folders of its own choice.
#[allow(clippy::zombie_processes, reason = "`fit` must stop the helper")]
fn endless(size: usize) -> Done {
    let helper = Command::new("sleep").arg("600").process_group(0).spawn();
    let ids = format!("{} {}", std::process::id(), helper.unwrap().id());
    std::fs::write("draft", ids).unwrap();
    std::fs::rename("draft", "ids").unwrap();
    let tracker = Tracker::builder().status_dir("status").record("run.jsonl");
    tracker.build().run(|| {
        loop {
            step(|| temporary(size * MIB))?;
            std::thread::sleep(Duration::from_millis(20));
        }
    })
}

/// The processes of a file of ids that still exist.
fn living(file: &Path) -> Vec<Pid> {
    let ids = std::fs::read_to_string(file).unwrap();
    (ids.split_whitespace())
        .filter(|id| Path::new("/proc").join(id).exists())
        .map(|id| Pid::from_raw(id.parse().unwrap()).unwrap())
        .collect()
}

#[track_caller]
fn assert_nothing_is_left(folder: &Path) {
    assert_eq!(living(&folder.join("ids")), []);
    let mut files: Vec<_> =
        (folder.read_dir().unwrap().map(|it| it.unwrap().file_name())).collect();
    files.sort();
    assert_eq!(files, ["ids", "run.jsonl"]);
    assert_eq!(std::fs::read(folder.join("run.jsonl")).unwrap(), b"mine");
}

fn folder_for(command: &mut Command) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("run.jsonl"), "mine").unwrap();
    command.current_dir(&folder).env("TMPDIR", folder.path());
    folder
}

#[test]
fn an_endless_command_is_stopped_and_leaves_the_users_files_alone() {
    let mut command = fit_command("--capacity 1GiB --at-most 4", endless);
    let folder = folder_for(&mut command);
    assert_eq!(answer(&mut command)["largest"], 4);
    assert_nothing_is_left(folder.path());
}

fn start_until(command: &mut Command, file: &Path) -> Child {
    let mut fit = command.stderr(Stdio::null()).spawn().unwrap();
    while !file.exists() && fit.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    fit
}

#[test]
fn an_interrupted_fit_stops_its_command() {
    let mut command = fit_command("--steps 1000000", endless);
    let folder = folder_for(&mut command);
    let mut fit = start_until(&mut command, &folder.path().join("ids"));
    kill_process(Pid::from_child(&fit), Signal::TERM).unwrap();
    assert_eq!(fit.wait().unwrap().code(), Some(143));
    assert_nothing_is_left(folder.path());
}

#[test]
fn a_killed_fit_takes_its_command_with_it() {
    for kill in [kill_process, kill_process_group] {
        let mut command = fit_command("--steps 1000000", endless);
        let folder = folder_for(&mut command);
        let ids = folder.path().join("ids");
        let mut fit = start_until(command.process_group(0), &ids);
        kill(Pid::from_child(&fit), Signal::KILL).unwrap();
        fit.wait().unwrap();
        // The bound only keeps a failure from hanging.
        for _ in (0..6000).take_while(|_| !living(&ids).is_empty()) {
            std::thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(kill_living(&ids), 0);
    }
}

fn kill_living(file: &Path) -> usize {
    let kill = |id: &Pid| kill_process(*id, Signal::KILL).is_ok();
    living(file).into_iter().filter(kill).count()
}

/// A shell runs `script`, and then becomes `fit`.
fn after_script(script: &str, fit: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{script}\nexec \"$@\""), "sh"]);
    shell.arg(fit.get_program()).args(fit.get_args());
    shell
}

#[test]
fn an_orphan_that_the_command_did_not_start_is_left_alone() {
    let script = "(while [ ! -e ids ] && kill -0 $$; do sleep 0.01; done
                  (sleep 600 & echo $! > id); mv id orphan) > /dev/null &";
    let mut command = after_script(script, &fit_command("--steps 1000000", endless));
    let folder = folder_for(&mut command);
    let orphan = folder.path().join("orphan");
    let mut fit = start_until(&mut command, &orphan);
    kill_process(Pid::from_child(&fit), Signal::TERM).unwrap();
    fit.wait().unwrap();
    assert_eq!(kill_living(&orphan), 1);
    assert_eq!(living(&folder.path().join("ids")), []);
}

#[test]
fn an_ignored_hangup_ends_neither_fit_nor_its_command() {
    let job = |size: usize| {
        kill_current_process_group(Signal::HUP).unwrap();
        train(3, || temporary(size * MIB))
    };
    let fit = fit_command("--capacity 1GiB --at-most 4", job);
    let mut command = after_script("trap '' HUP", &fit);
    assert_eq!(answer(command.process_group(0))["largest"], 4);
}
