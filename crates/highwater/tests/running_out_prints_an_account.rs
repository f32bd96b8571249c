//! A job that ends for lack of memory says why on standard error, and one that recovers is silent.

use highwater::adapter::register_probe;
use highwater::probe::{CountingAllocator, Details, Probe, ProbeError, Reading};
use highwater::{DeviceId, Kind, ModelData, Phase};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, io};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const GIB: u64 = 1 << 30;
static ALLOCATED: AtomicU64 = AtomicU64::new(0);

/// A card of 80 GiB, on which a neighbour has left 10.
struct Card;

impl Probe for Card {
    fn name(&self) -> &str {
        "card"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        Ok(Reading::new(ALLOCATED.load(Relaxed)))
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        Ok(Details::default()
            .capacity(80 * GIB)
            .free(10 * GIB - ALLOCATED.load(Relaxed)))
    }
}

fn run_out_on_the_card(recovers: bool) -> io::Result<()> {
    let events = register_probe(DeviceId::Cuda(0), Card);
    let allocate = |bytes| events.allocated(ALLOCATED.fetch_add(bytes, Relaxed), bytes);
    highwater::run(|| {
        allocate(2 * GIB);
        let mut weights = ModelData::new(DeviceId::Cuda(0), Kind::Parameters);
        weights.add(2 * GIB);
        let layer = || {
            (0..14).for_each(|_| allocate(GIB / 2));
            events.refused_at(2 * GIB, || Some("train.py:63".to_owned()));
            Err(io::Error::other("CUDA out of memory"))
        };
        let outcome: io::Result<()> = highwater::step(|| {
            highwater::tag("text", "a\nb");
            highwater::phase(Phase::Forward, || highwater::scope("at\x1b[2Jtn", layer))
        });
        if recovers { Ok(()) } else { outcome }
    })
}

fn refuse_on_the_host(recovers: bool) -> io::Result<()> {
    highwater::run(|| {
        highwater::step(|| {
            let mut buffer = Vec::<u8>::new();
            match recovers {
                true => assert!(buffer.try_reserve(1 << 50).is_err()),
                false => buffer.reserve(1 << 50),
            }
            std::hint::black_box(buffer);
            Ok(())
        })
    })
}

/// Runs this test again as a child that does the case, and returns its standard error.
fn stderr_of(test: &str, case: fn(bool) -> io::Result<()>, recovers: bool) -> String {
    if let Ok(recovers) = env::var("CHILD_RECOVERS") {
        std::process::exit(case(recovers == "true").is_err().into());
    }
    let directory = tempfile::tempdir().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child
        .args([test, "--exact", "--nocapture"])
        .env("HIGHWATER_DIR", directory.path());
    child
        .env("RUST_BACKTRACE", "0")
        .env("CHILD_RECOVERS", recovers.to_string());
    let output = child.output().unwrap();
    assert_eq!(output.status.success(), recovers);
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn an_error_tells_the_request_the_holders_and_the_cures() {
    let test = "an_error_tells_the_request_the_holders_and_the_cures";
    let stderr = stderr_of(test, run_out_on_the_card, false);
    let lines: Vec<&str> = stderr.lines().collect();
    let start = [
        r"highwater: cuda:0 ran out of memory in step 0 (text=a\nb), in forward, in at\u{1b}[2Jtn.",
        "  It asked for 2.00 GiB at train.py:63.",
        "  It held 9.00 GiB of 80.0 GiB: 7.00 GiB from the forward pass, 2.00 GiB of weights.",
    ];
    assert_eq!(lines[..3], start, "{stderr}");
    assert!(
        lines[3].contains("About 70.0 GiB") && lines[4].contains("nvidia-smi"),
        "{stderr}"
    );
    assert!(!stderr.contains('\x1b'));
    assert_eq!(stderr_of(test, run_out_on_the_card, true), "");
}

#[test]
fn an_abort_on_the_host_tells_them_too() {
    let test = "an_abort_on_the_host_tells_them_too";
    let stderr = stderr_of(test, refuse_on_the_host, false);
    let start = "highwater: cpu ran out of memory in step 0.\n  It asked for 1.00 PiB";
    assert!(stderr.contains(start), "{stderr}");
    assert_eq!(stderr_of(test, refuse_on_the_host, true), "");
}
