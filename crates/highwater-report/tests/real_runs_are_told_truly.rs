//! Real trackers in child processes, whose vectors of known size are the truth. A trainer's folder
//! and its recording must tell the same.

use highwater::adapter::{Observation, register_probe};
use highwater::probe::{CountingAllocator, Probe, ProbeError, Reading};
use highwater::{DeviceId, Phase, phase, scope, step};
use serde_json::{Value, json};
use std::hint::black_box;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const MIB: usize = 1 << 20;
const JOB: &str = "REPORT_TEST_JOB";

type Done = Result<(), String>;

/// It is counted exactly, and never touched.
fn memory(mebibytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(mebibytes * MIB))
}

fn temporary(name: &str, mebibytes: usize) -> Done {
    scope(name, || {
        memory(mebibytes);
        Ok(())
    })
}

fn forward(work: impl FnOnce() -> Done) -> Done {
    step(|| phase(Phase::Forward, work))
}

struct Run(TempDir);

/// Runs `job` once for each size, in a copy of this process that runs only the calling test.
fn train<const N: usize>(sizes: [usize; N], job: fn(usize) -> Done) -> [Run; N] {
    if let Ok(size) = std::env::var(JOB) {
        let _ = highwater::run(|| job(size.parse().unwrap()));
        std::process::exit(0);
    }
    sizes.map(|size| {
        let run = Run(TempDir::new().unwrap());
        let [folder, recording] = run.files();
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(JOB, size.to_string())
            .env("HIGHWATER_DIR", folder)
            .env("HIGHWATER_RECORD", recording)
            .current_dir(&run.0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap();
        run
    })
}

impl Run {
    fn files(&self) -> [PathBuf; 2] {
        ["status", "run.jsonl"].map(|name| self.0.path().join(name))
    }

    fn shown(&self) -> [String; 2] {
        self.files().map(|file| report("show", &[file], 0))
    }

    fn summaries(&self) -> [Value; 2] {
        let parse = |file| serde_json::from_str(&report("show --json", &[file], 0)).unwrap();
        self.files().map(parse)
    }
}

#[track_caller]
fn report(args: &str, files: &[PathBuf], code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater-report"));
    let output = command.args(args.split(' ')).args(files).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{said}");
    said
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let positions: Vec<_> = parts.iter().map(|part| text.find(part)).collect();
    let is_right = !positions.contains(&None) && positions.is_sorted();
    assert!(is_right, "{parts:?} at {positions:?} in:\n{text}");
}

fn mebibytes(bytes: &Value) -> usize {
    bytes.as_u64().unwrap() as usize / MIB
}

#[test]
fn a_spike_long_after_the_recorded_steps_is_the_peak() {
    let [run] = train([64], |size| {
        (0..500).try_for_each(|number| {
            forward(|| {
                highwater::tag("tokens", number + 1000);
                temporary("short", 1)?;
                temporary("long", if number == 300 { size } else { 0 })
            })
        })
    });
    for summary in run.summaries() {
        let peak = &summary["peak"];
        assert_eq!(
            json!([peak["step"], peak["scope"], peak["tags"]]),
            json!([300, "long", {"tokens": "1300"}])
        );
        assert_eq!(
            [&peak["bytes"], &peak["origins"]["forward"]].map(mebibytes),
            [64; 2]
        );
        assert_eq!(
            json!([summary["step"], summary["finished_steps"]]),
            json!([300, 500])
        );
    }
    let page = report("html -o -", &run.files()[1..], 0);
    assert_in_order(
        &page,
        &[
            "Memory over step 300",
            "peak 64.0 MiB · forward long",
            "Blocks that were alive at the peak in step 300",
            "<span class=\"side\">64.0 MiB</span>",
        ],
    );
}

#[test]
fn a_larger_evaluation_fails_diff() {
    let [small, below_training, large] = train([50, 90, 900], |size| {
        (0..20).try_for_each(|number| {
            forward(|| temporary("attn", 100))?;
            let size = if number == 12 { size } else { 1 };
            phase(Phase::Eval, || temporary("generate", size))
        })
    });
    for kind in 0..2 {
        let diff = |runs: [&Run; 2], code| {
            report("diff", &runs.map(|run| run.files()[kind].clone()), code)
        };
        diff([&large, &small], 0);
        assert_in_order(
            &diff([&small, &below_training], 1),
            &["OVER    50.0 MiB    90.0 MiB"],
        );
        assert_in_order(
            &diff([&small, &large], 1),
            &["900 MiB in eval generate, after step 12"],
        );
    }
}

#[test]
fn a_failure_in_step_0_lists_the_layers_and_the_memory_of_that_moment() {
    let [run] = train([100], |size| {
        forward(|| {
            let _kept =
                ["blocks.0", "blocks.1"].map(|name| scope(name, || Ok::<_, String>(memory(size))));
            scope("blocks.2", || {
                let _held = memory(30);
                Err("out of device memory allocating 8000000000 bytes".into())
            })
        })
    });
    for shown in run.shown() {
        assert_in_order(
            &shown,
            &[
                "Ended   out of memory in forward blocks.2, step 0",
                "It asked for 7.45 GiB",
                "Memory at the failure, 230 MiB",
                "+100 MiB     100 MiB  forward    blocks.0\n",
                "+100 MiB     200 MiB  forward    blocks.1\n",
                "+30.0 MiB     230 MiB  forward    blocks.2  (open",
            ],
        );
    }
}

#[test]
fn after_a_host_abort_the_folder_gives_the_account() {
    let [run] = train([100], |size| {
        (0..3).try_for_each(|_| forward(|| temporary("blocks.0", 1)))?;
        forward(|| {
            let _kept = scope("blocks.0", || Ok::<_, String>(memory(size)));
            temporary("head", 1 << 26)
        })
    });
    assert_in_order(
        &run.shown()[0],
        &[
            "Ended   out of memory in forward head, step 3",
            "It asked for 64.0 TiB",
            "3 finished steps",
            "Memory at the failure, 100 MiB",
            "100 MiB    from forward",
            "+100 MiB     100 MiB  forward    blocks.0\n",
            "head  (open",
        ],
    );
}

#[test]
fn a_loader_is_not_blamed_for_a_layer() {
    let [run] = train([500], |size| {
        let [began, may_end] = [(); 2].map(|()| std::sync::Barrier::new(2));
        std::thread::scope(|threads| {
            threads.spawn(|| {
                began.wait();
                scope("load_batch", || {
                    let _batch = memory(1);
                    began.wait();
                    may_end.wait();
                    Done::Ok(())
                })
            });
            forward(|| {
                scope("attn", || {
                    began.wait();
                    began.wait();
                    memory(size);
                    may_end.wait();
                    Ok(())
                })
            })
        })
    });
    for shown in run.shown() {
        let first_row = shown
            .split_once("grew most")
            .unwrap()
            .1
            .lines()
            .nth(2)
            .unwrap();
        assert!(first_row.contains("forward    attn"), "{shown}");
        assert_in_order(&shown, &["Peak    501 MiB in forward attn"]);
    }
}

#[test]
fn a_leak_leads_the_report_and_fails_check() {
    let [healthy, leaking] = train([0, 2], |size| {
        let mut kept = Vec::with_capacity(60);
        (0..60).try_for_each(|_| {
            forward(|| temporary("attn", 10))?;
            kept.push(memory(size));
            Ok(())
        })
    });
    for shown in leaking.shown() {
        assert!(
            shown.starts_with("Leak    Memory grows by 2.00 MiB a step"),
            "{shown}"
        );
    }
    for (run, code) in [(healthy, 0), (leaking, 1)] {
        for file in run.files() {
            report("check --deny leak", &[file], code);
        }
    }
}

/// An allocator whose peaks are seen only in observed steps.
struct Paged;

static PAGED_BYTES: AtomicU64 = AtomicU64::new(0);

impl Probe for Paged {
    fn name(&self) -> &str {
        "paged"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        Ok(Reading::new(PAGED_BYTES.load(Relaxed)))
    }

    fn observation_point(&self) -> Option<&str> {
        Some("kernel launches")
    }
}

#[test]
fn an_observed_peak_says_which_steps_it_covers() {
    let [finished, refused] = train([0, 1], |is_refused| {
        let gpu = DeviceId::Wgpu(0);
        register_probe(gpu, Paged);
        let hold = |mebibytes| {
            PAGED_BYTES.store(mebibytes * MIB as u64, Relaxed);
            Done::Ok(())
        };
        [10, 12, 11, 50].into_iter().try_for_each(|size| {
            let _observation = Observation::of_step(gpu);
            step(|| {
                phase(Phase::Forward, || scope("layer", || hold(size)))?;
                phase(Phase::Backward, || match (size, is_refused) {
                    (50, 1) => Err("out of device memory allocating 1048576 bytes".into()),
                    _ => hold(1),
                })
            })
        })
    });
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let caveat = "This is the peak at kernel launches, which were observed in 2 of 4 steps. Step 3 \
                  wasn't observed, and held at least 50.0 MiB.";
    for text in finished.shown().map(words) {
        assert_in_order(&text, &["Peak 12.0 MiB", "step 1", caveat, "wgpu:0"]);
    }
    for file in finished.files().map(|file| [file]) {
        assert!(report("html -o -", &file, 0).contains("the peak at kernel launches"));
        assert!(words(report("check --max-peak 20MiB", &file, 1)).contains("at least 50.0 MiB"));
        report("check --max-peak 60MiB", &file, 0);
    }
    for text in refused.shown().map(words) {
        let request = "It asked for 1.00 MiB, with at least 50.0 MiB allocated.";
        assert_in_order(
            &text,
            &["out of memory in step 3:", request, "Peak 12.0 MiB"],
        );
    }
}
