//! A training step's time: what a tracker adds on a GPU (`hooks`) and on the CPU (`cpu`), and what
//! each placement costs on a GPU (`placements`).
//!
//! `cargo bench -p highwater-demo [--features cuda] --bench steps [-- hooks|cpu|placements]`

mod cases;
mod hooks;
#[cfg(feature = "cuda")]
mod placements;
mod timing;
mod worker;

use highwater::probe::CountingAllocator;

// As in the demo. The steps with no tracker have it too.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, case] = &arguments[..]
        && flag == worker::FLAG
    {
        return worker::serve(case.parse()?);
    }
    let chosen = arguments.iter().find(|argument| !argument.starts_with('-'));
    let wants = |name: &str| chosen.is_none_or(|chosen| chosen == name);
    if wants("cpu") {
        hooks::run(false)?;
    }
    let Ok(_gpu) = candle_core::Device::new_cuda(0) else {
        println!("hooks and placements on a GPU: skipped: no GPU");
        return Ok(());
    };
    if wants("hooks") {
        hooks::run(true)?;
    }
    #[cfg(feature = "cuda")]
    if wants("placements") {
        placements::run(&_gpu)?;
    }
    Ok(())
}
