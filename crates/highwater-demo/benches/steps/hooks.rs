//! What a tracker adds to a step, with every layer hooked both ways and publishing on.

use crate::cases::{CASES, DEFAULTS, NO_TRACKER, OTHERS, Setting};
use crate::timing::median;
use crate::worker::Worker;
use anyhow::{Result, ensure};

/// One setting's process, and each of its steps' times with that of the plain step beside it.
struct Contender {
    setting: Setting,
    every: usize,
    worker: Worker,
    pairs: Vec<(f64, f64)>,
}

/// Compares the settings for the cases on a GPU, or for those on the CPU.
pub fn run(is_on_gpu: bool) -> Result<()> {
    println!(
        "Hooks: each step beside one with no tracker. `whole` sums all steps from the tracker's"
    );
    println!("start. The other figures are medians of the pairs, with 95% confidence intervals.");
    (0..CASES.len())
        .filter(|&case| CASES[case].is_on_gpu == is_on_gpu)
        .try_for_each(compare)
}

fn compare(index: usize) -> Result<()> {
    let (case, directory) = (CASES[index], tempfile::tempdir()?);
    let others = (case.others_every.iter()).flat_map(|&every| OTHERS.map(|other| (other, every)));
    let start = |(setting, every)| {
        Ok(Contender {
            setting,
            every,
            worker: Worker::start(index, setting, directory.path())?,
            pairs: Vec::new(),
        })
    };
    let settings = [(NO_TRACKER, 1), (DEFAULTS, 1)].into_iter().chain(others);
    let mut all = settings.map(start).collect::<Result<Vec<_>>>()?;
    all.iter_mut()
        .try_for_each(|one| one.worker.wait_until_warm())?;

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..case.steps {
        let mut order: Vec<_> = (0..all.len())
            .filter(|&one| round % all[one].every == 0)
            .collect();
        random.shuffle(&mut order);
        let mut times = vec![0.0; all.len()];
        for &one in &order {
            times[one] = all[one].worker.step()?;
        }
        for one in order {
            all[one].pairs.push((times[one], times[0]));
        }
    }

    let baseline = all.remove(0);
    let (plain, _) = median(baseline.pairs.iter().map(|pair| pair.1).collect());
    baseline.worker.finish()?;
    println!(
        "\n{} at {}x{}: {plain:.2} ms a plain step",
        case.name, case.batch, case.context
    );
    println!("setting           pairs  whole %      added µs         added %  µs a hook");
    all.into_iter().try_for_each(|one| print_row(one, plain))
}

fn print_row(contender: Contender, plain: f64) -> Result<()> {
    let Contender {
        setting,
        pairs,
        worker,
        ..
    } = contender;
    let hooks = worker.finish()?;
    ensure!(
        (hooks == 0.0) == (setting == NO_TRACKER),
        "{} has {hooks} hooks",
        setting.0
    );
    let added: Vec<_> = pairs.iter().map(|(own, plain)| own - plain).collect();
    let whole = added.iter().sum::<f64>() / pairs.iter().map(|pair| pair.1).sum::<f64>();
    let (added, noise) = median(added);
    let each_hook = match hooks {
        0.0 => String::new(),
        _ => format!("{:.2}", 1e3 * added / hooks),
    };
    println!(
        "{:<16} {:>6} {:>+8.2} {:>+6.0} ± {:<4.0} {:>+7.2} ± {:<5.2} {each_hook:>10}",
        setting.0,
        pairs.len(),
        100.0 * whole,
        1e3 * added,
        1e3 * noise,
        100.0 * added / plain,
        100.0 * noise / plain,
    );
    Ok(())
}
