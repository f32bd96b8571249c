//! A training step's time: what a tracker adds on a GPU (`hooks`) and on the CPU (`cpu`), what one
//! hook costs on both (`untracked`), and what each placement costs on a GPU (`placements`).
//!
//! `cargo bench -p highwater-demo [--features cuda] --bench steps [-- hooks|thin|cpu|untracked|placements]`
//!
//! `thin` runs only that case of `hooks` in which the host sets the pace.

mod cases;
mod hooks;
#[cfg(feature = "cuda")]
mod placements;
mod timing;
mod untracked;
mod worker;

use anyhow::Context;
use cases::{CASES, THIN_ON_CPU, THIN_ON_GPU};
use highwater::probe::CountingAllocator;

// As in the demo. The steps with no tracker have it too.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, case] = &arguments[..]
        && [worker::FLAG, untracked::FLAG].contains(&flag.as_str())
    {
        let case = CASES.get(case.parse::<usize>()?);
        let case = case.context("there is no such case")?;
        return match flag == worker::FLAG {
            true => worker::serve(case),
            false => untracked::measure(case),
        };
    }
    let chosen = arguments.iter().find(|argument| !argument.starts_with('-'));
    let wants = |name: &str| chosen.is_none_or(|chosen| chosen == name);
    if wants("cpu") {
        hooks::run(false)?;
    }
    if wants("untracked") {
        untracked::run(THIN_ON_CPU)?;
    }
    let Ok(_gpu) = candle_core::Device::new_cuda(0) else {
        println!("hooks and placements on a GPU: skipped: no GPU");
        return Ok(());
    };
    if wants("hooks") {
        hooks::run(true)?;
    } else if wants("thin") {
        hooks::compare(THIN_ON_GPU)?;
    }
    if wants("untracked") {
        untracked::run(THIN_ON_GPU)?;
    }
    #[cfg(feature = "cuda")]
    if wants("placements") {
        placements::run(&_gpu)?;
    }
    Ok(())
}
