//! A process that takes one step whenever it is asked, and both ends of that exchange.
//!
//! A tracker's hooks into the allocators stay for the life of its process. So each setting needs a
//! process of its own, or the steps with no tracker would pay for block events too.

use crate::cases::{Case, Setting};
use crate::timing;
use anyhow::{Context, Result, ensure};
use candle_nn::{AdamW, Optimizer};
use highwater_candle as hw;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

pub const FLAG: &str = "--worker";
const START: &str = "start";
const WARM_UP: usize = 2;

/// Answers each line of input with a step's milliseconds, and its end with the number of hooks.
/// The line `start` starts the tracker, and the time of that step includes the start.
pub fn serve(case: &Case) -> Result<()> {
    // glibc's allocator takes no lock until a process has a second thread. A tracker starts one, and
    // so do CUDA and rayon in any real trainer.
    std::thread::spawn(std::thread::park);
    let (model, varmap, batch) = case.build()?;
    let mut optimizer = AdamW::new_lr(varmap.all_vars(), 1e-5)?;
    let mut step = || timing::step(&model, &batch, |gradients| optimizer.step(gradients));
    (0..WARM_UP).try_for_each(|_| step().map(drop))?;
    println!("0");

    let mut requests = std::io::stdin().lines().map_while(Result::ok);
    for _ in requests.by_ref().take_while(|request| request != START) {
        println!("{}", step()?);
    }
    let start = Instant::now();
    highwater::run(|| {
        hw::track(&varmap);
        step()?;
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
        for _ in requests {
            println!("{}", step()?);
        }
        let status = highwater::Tracker::current().map(|tracker| tracker.status());
        println!("{}", status.as_ref().map_or(0, hooks_of));
        Ok(())
    })
}

/// A scope has a row for each pass, and a hook at both ends of each.
pub fn hooks_of(status: &highwater::Status) -> usize {
    let rows = status.devices.iter().map(|device| device.scopes.len());
    2 * rows.max().unwrap_or(0)
}

/// This program again, for one case under a setting. Its status files go to `directory`.
pub fn command(flag: &str, case: usize, setting: Setting, directory: &Path) -> Result<Command> {
    let (_, (variable, value)) = setting;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([flag, &case.to_string()])
        .env("HIGHWATER_DIR", directory)
        .env(variable, value);
    Ok(command)
}

pub struct Worker {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub fn start(case: usize, setting: Setting, directory: &Path) -> Result<Self> {
        let mut process = command(FLAG, case, setting, directory)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Self { process, answers })
    }

    fn answer(&mut self) -> Result<f64> {
        Ok(self.answers.next().context("a worker has died")??.parse()?)
    }

    pub fn wait_until_warm(&mut self) -> Result<()> {
        self.answer().map(drop)
    }

    /// Returns the step's milliseconds.
    pub fn step(&mut self, starts_tracker: bool) -> Result<f64> {
        let request = if starts_tracker { START } else { "" };
        writeln!(self.process.stdin.as_ref().context("no pipe")?, "{request}")?;
        self.answer()
    }

    /// Returns the number of hooks in a step.
    pub fn finish(mut self) -> Result<f64> {
        drop(self.process.stdin.take());
        let hooks = self.answer()?;
        ensure!(self.process.wait()?.success(), "a worker has failed");
        Ok(hooks)
    }
}
