//! Shows that Highwater's own memory stays flat over a million steps.
//!
//! The trainer is healthy but restless: its batches vary, it has a replay buffer, and it tags each
//! step. Highwater's memory is in none of its own figures, so the process's resident memory tells.

use highwater::probe::CountingAllocator;
use highwater::status::text::size;
use highwater::{Phase, Tracker};
use std::collections::VecDeque;
use std::error::Error;
use std::hint::black_box;
use std::{fs, io};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const STEPS: u64 = 1_000_000;
/// The pages of the allocator's table of Highwater's own blocks become resident one by one. These
/// steps come first, so that most of those in use have.
const WARM_UP: u64 = 1_000_000;
const READ_EVERY: u64 = 200_000;
/// The most that may be added after the warm-up. Half a byte a step would show.
const ALLOWED_GROWTH: u64 = 512 << 10;

/// The resident memory that no file backs.
fn anonymous_bytes() -> Result<u64, Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    let kib: u64 = line
        .ok_or("no RssAnon")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    Ok(kib << 10)
}

fn block(random: &mut fastrand::Rng) -> io::Result<Vec<u8>> {
    Ok(black_box(Vec::with_capacity(random.usize(512..4096))))
}

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let tracker = Tracker::builder().status_dir(directory.path()).build();
    let _attached = tracker.attach();
    let (mut random, mut replay) = (fastrand::Rng::with_seed(1), VecDeque::new());
    let mut readings = Vec::new();
    for step in 1..=WARM_UP + STEPS {
        let batch = block(&mut random)?;
        highwater::step(|| {
            highwater::tag("bytes", batch.capacity());
            let forward = || highwater::scope("layer", || block(&mut random));
            replay.push_back(highwater::phase(Phase::Forward, forward)?);
            replay.drain(..replay.len().saturating_sub(100));
            io::Result::Ok(())
        })?;
        if step % READ_EVERY == 0 {
            readings.extend((step >= WARM_UP).then_some(anonymous_bytes()?));
            println!("after {step:>9} steps: {}", size(anonymous_bytes()?));
        }
    }
    let growth = readings[readings.len() - 1].saturating_sub(readings[0]);
    println!("growth after the warm-up: {}", size(growth));
    assert!(growth <= ALLOWED_GROWTH);
    assert_eq!(tracker.status().devices[0].findings, []);
    Ok(())
}
