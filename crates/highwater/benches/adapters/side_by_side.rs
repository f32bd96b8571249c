//! What a tracker adds to the CPU time of a training loop, for the adapters' benchmarks.
//!
//! Their arguments are `[STEPS [WIDTH]]`. A tracker gets the blocks of its whole process, so three
//! processes train: one with a tracker, one without, and a control. Run them under `taskset -c 0`.
//! They then share one core at the same time, so the machine's noise meets all alike.

use std::error::Error;
use std::process::{Child, Command, Stdio};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

const WORKER: &str = "worker";
const STEPS: usize = 1000;
/// The kernel counts a process's CPU time in hundredths of a second.
const MILLISECONDS_PER_TICK: f64 = 10.;

/// The user and system time of all threads.
fn cpu_milliseconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split(' ');
    let ticks = fields.skip(12).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<std::result::Result<f64, _>>()? * MILLISECONDS_PER_TICK)
}

/// `train` takes the number of steps and the width. It first takes one step before the clock starts,
/// for the framework's own start. `run` runs the rest under a tracker.
pub fn compare(
    usual_width: usize,
    train: fn(usize, usize) -> Result<()>,
    run: fn(&dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let given = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let number = |place: usize, default| given.get(place).map_or(Ok(default), |it| it.parse());
    let (steps, width): (usize, usize) = (number(0, STEPS)?, number(1, usual_width)?);
    if given.get(2).is_some_and(|it| it == WORKER) {
        train(1, width)?;
        let before = cpu_milliseconds()?;
        run(&|| train(steps, width))?;
        println!("{}", (cpu_milliseconds()? - before) / steps as f64);
        return Ok(());
    }
    let start = |is_disabled: &str| {
        Command::new(std::env::current_exe()?)
            .args([&steps.to_string(), &width.to_string(), WORKER])
            .env("HIGHWATER_DISABLED", is_disabled)
            .stdout(Stdio::piped())
            .spawn()
    };
    let finish = |worker: Child| -> Result<f64> {
        let output = String::from_utf8(worker.wait_with_output()?.stdout)?;
        Ok(output.trim().parse()?)
    };
    let workers = [start("1")?, start("0")?, start("1")?];
    let [plain, tracked, control] = workers.map(finish);
    let plain = plain?;
    let [tracked, control] = [tracked?, control?].map(|time| 100. * (time / plain - 1.));
    println!(
        "{steps} steps of {plain:.2} ms: {tracked:+.1}% with a tracker, {control:+.1}% without"
    );
    Ok(())
}
