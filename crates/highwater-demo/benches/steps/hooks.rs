//! What a tracker adds to a step, with every layer hooked both ways and publishing on.
//!
//! Two processes differ by more than a tracker costs. So all take their steps twice, first without
//! their trackers, and what a process adds then is taken off what it adds later.

use crate::cases::{CASES, DEFAULTS, NO_TRACKER, OTHERS, Setting};
use crate::timing::median;
use crate::worker::Worker;
use anyhow::{Result, ensure};

/// The most steps that find a process's lag, and about how many the control takes afterwards.
const FEW_STEPS: usize = 200;

/// What the processes of one setting have measured.
struct Contender {
    setting: Setting,
    every: usize,
    /// Each step's time less its process's own lag, with the time of the plain step beside it.
    pairs: Vec<(f64, f64)>,
    /// How uncertain the last process's lag is.
    lag_noise: f64,
    hooks: f64,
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

/// Compares the settings for the case at this place in `CASES`.
pub fn compare(index: usize) -> Result<()> {
    let case = CASES[index];
    let others = (case.others_every.iter()).flat_map(|&every| OTHERS.map(|other| (other, every)));
    // The second process with no tracker checks the method: it should add nothing.
    let control = (NO_TRACKER, case.steps.div_ceil(FEW_STEPS));
    let settings = [(NO_TRACKER, 1), (DEFAULTS, 1), control]
        .into_iter()
        .chain(others);
    let contender = |(setting, every)| Contender {
        setting,
        every,
        pairs: Vec::new(),
        lag_noise: 0.0,
        hooks: 0.0,
    };
    let mut all: Vec<_> = settings.map(contender).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..case.repeats {
        take_turns(index, &mut all, &mut random)?;
    }

    let (plain, _) = median(all.remove(0).pairs.iter().map(|pair| pair.1).collect());
    println!(
        "\n{} at {}x{}: {plain:.2} ms a plain step",
        case.name, case.batch, case.context
    );
    println!("setting           pairs  whole %      added µs         added %  µs a hook");
    all.into_iter()
        .try_for_each(|one| print_row(one, plain, case.repeats))
}

/// Starts a process for each contender, and has them take the case's steps. The first is the plain one.
fn take_turns(index: usize, all: &mut [Contender], random: &mut fastrand::Rng) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let start = |one: &Contender| Worker::start(index, one.setting, directory.path());
    let mut workers = all.iter().map(start).collect::<Result<Vec<_>>>()?;
    workers.iter_mut().try_for_each(Worker::wait_until_warm)?;

    let mut take_steps = |is_tracked: bool| {
        let mut pairs = vec![Vec::new(); all.len()];
        let steps = CASES[index].steps;
        let stride = if is_tracked {
            1
        } else {
            steps.div_ceil(FEW_STEPS)
        };
        for round in (0..steps).step_by(stride) {
            let mut order: Vec<_> = (0..all.len())
                .filter(|&one| round % all[one].every == 0)
                .collect();
            random.shuffle(&mut order);
            let mut times = vec![0.0; all.len()];
            for &one in &order {
                times[one] = workers[one].step(is_tracked && round == 0)?;
            }
            for one in order {
                pairs[one].push((times[one], times[0]));
            }
        }
        anyhow::Ok(pairs)
    };
    let (before, after) = (take_steps(false)?, take_steps(true)?);
    for (place, (one, worker)) in all.iter_mut().zip(workers).enumerate() {
        let (lag, noise) = median(
            before[place]
                .iter()
                .map(|(own, plain)| own - plain)
                .collect(),
        );
        let pairs = after[place].iter().map(|&(own, plain)| (own - lag, plain));
        one.pairs.extend(pairs);
        (one.lag_noise, one.hooks) = (noise, worker.finish()?);
    }
    Ok(())
}

fn print_row(contender: Contender, plain: f64, repeats: usize) -> Result<()> {
    let Contender {
        setting,
        pairs,
        lag_noise,
        hooks,
        ..
    } = contender;
    ensure!(
        (hooks == 0.0) == (setting == NO_TRACKER),
        "{} has {hooks} hooks",
        setting.0
    );
    let added: Vec<_> = pairs.iter().map(|(own, plain)| own - plain).collect();
    let whole = added.iter().sum::<f64>() / pairs.iter().map(|pair| pair.1).sum::<f64>();
    // The steps of one process share its luck, so each process counts once where there are several.
    let of_each_process = added.chunks(added.len() / repeats);
    let (added, noise) = match repeats {
        1 => {
            let (added, noise) = median(added);
            (added, noise.hypot(lag_noise))
        }
        _ => median(of_each_process.map(|own| median(own.to_vec()).0).collect()),
    };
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
