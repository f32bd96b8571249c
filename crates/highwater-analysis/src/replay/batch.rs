//! Tells for every block whether it grows with the batch, from the steps that the adapter described.

use super::lives::{Life, Lives, peak_of};
use super::{Unknown, sizes};
use highwater_status::evidence::Block;
use highwater_status::measurements::{Framework, Measurements};
use highwater_status::{Kind, Origin, Phase};
use std::collections::{HashMap, HashSet};

/// Blocks of unknown growth are taken to grow, if they are at most this share of those that do.
const MOST_UNTOLD: f64 = 0.1;

/// What a described step says of the blocks of other stretches.
#[derive(Default)]
struct Model {
    /// For each site and size, the described blocks in order.
    blocks: HashMap<(u32, u64), Vec<Block>>,
    /// For each site, its last block that grows.
    growing: HashMap<u32, Block>,
    sites: HashSet<u32>,
    /// The sites and sizes for which the adapter has followed the operations and still can't tell, as
    /// with a compiled function's blocks, or the random state that checkpointing saves.
    untold: HashSet<(u32, u64)>,
}

impl Model {
    /// `has_flow` tells whether the adapter follows every operation, and not only a graph.
    fn of(lives: &Lives, has_flow: bool) -> Self {
        let mut model = Self::default();
        // The adapter stops following the operations of a very long step.
        let told = lives
            .lives
            .iter()
            .filter(|it| it.block.is_some() && it.power.is_some());
        let followed = 1..told.map(|it| it.born).max().unwrap_or(0);
        let is_untold = |it: &&Life| {
            has_flow && followed.contains(&it.born) && it.power.is_none() && it.kind.is_none()
        };
        let untold = lives
            .lives
            .iter()
            .filter(is_untold)
            .filter_map(|life| life.block);
        model.untold = untold.map(|block| (block.site, block.bytes)).collect();
        let blocks = lives
            .lives
            .iter()
            .filter(|it| it.born > 0 && it.power.is_some());
        for block in blocks.filter_map(|life| life.block) {
            let alike = model.blocks.entry((block.site, block.bytes));
            alike.or_default().push(block);
            model.sites.insert(block.site);
            if block.batch_power > Some(0) {
                model.growing.insert(block.site, block);
            }
        }
        model
    }

    /// Gives each block without a power that of its counterpart: the block of the same site and size
    /// that comes at the same place among those. A size that the site didn't have depends on the data.
    fn tell(&self, lives: &mut Lives) {
        // An untold block whose size is gone may be any of its site's blocks with a new size.
        let mut gone = self.untold.clone();
        for block in lives.lives.iter().filter_map(|life| life.block) {
            gone.remove(&(block.site, block.bytes));
        }
        let unsure: HashSet<_> = gone.into_iter().map(|(site, _)| site).collect();
        let mut seen = HashMap::<(u32, u64), usize>::new();
        for life in &mut lives.lives {
            let Some(block) = &mut life.block else {
                continue;
            };
            let key = (block.site, block.bytes);
            let counterpart = self.blocks.get(&key).map(|alike| match life.born {
                0 => alike[alike.len() - 1],
                _ => {
                    let place = seen.entry(key).or_default();
                    *place += 1;
                    alike[(*place - 1) % alike.len()]
                }
            });
            if life.power.is_some() || life.origin == Origin::Setup {
                continue;
            }
            life.power = match counterpart {
                Some(counterpart) => {
                    block.tensor = block.tensor.or(counterpart.tensor);
                    block.halves = block.halves.or(counterpart.halves);
                    counterpart.batch_power
                }
                None if self.untold.contains(&key) || unsure.contains(&block.site) => None,
                None if self.growing.contains_key(&block.site) => Some(1),
                None => self.sites.contains(&block.site).then_some(0),
            };
        }
    }
}

/// Fills in the lives' powers, and returns the batch size that they stand for.
pub(super) fn tell_growth(
    stretches: &mut [Lives],
    measured: &Measurements,
) -> Result<u64, Unknown> {
    let told = |lives: &Lives| {
        let is_told = |life: &&Life| life.born > 0 && life.block.is_some() && life.power.is_some();
        lives.lives.iter().filter(is_told).count()
    };
    let steps = || stretches.iter().filter(|lives| lives.step.is_some());
    let described =
        steps().max_by_key(|lives| (!lives.is_unfinished && told(lives) > 0, told(lives)));
    let has_flow = !matches!(measured.framework, Framework::Candle | Framework::Burn);
    let model = (described.map(|lives| Model::of(lives, has_flow))).unwrap_or_default();
    let highest = steps().filter(|it| it.batch.is_some());
    let highest = highest.max_by_key(|lives| lives.curve_of(|it| it.kind.is_none()).peak(1.0));
    let batch = highest.and_then(|lives| lives.batch).filter(|&it| it > 0);

    for lives in stretches.iter_mut() {
        model.tell(lives);
        if !has_flow {
            sizes::tell(lives, lives.batch.or(batch).unwrap_or(1));
        }
        fix_what_training_passes_leave_alone(lives, measured.means_to_train());
    }
    find_the_rest_of_failed_steps(stretches);

    let peak = |is_counted: fn(&Life) -> bool| peak_of(stretches, is_counted) as f64;
    if measured.facts.is_compiled {
        return Err(Unknown::Compiled);
    }
    let batch = batch.ok_or(Unknown::NoBatch)?;
    let growing = peak(|life| life.power > Some(0));
    match growing > 0.0 && peak(|life| life.power.is_none()) <= growing * MOST_UNTOLD {
        true => Ok(batch),
        false => Err(Unknown::Growth),
    }
}

/// Model data doesn't grow, and evaluation has a batch size of its own.
fn fix_what_training_passes_leave_alone(lives: &mut Lives, is_training: bool) {
    let is_evaluation = lives.step.is_none() && lives.phases(Phase::Eval).next().is_some();
    for life in &mut lives.lives {
        let is_model_data = life.kind.is_some_and(|kind| kind != Kind::Other);
        let is_in_pass = matches!(life.phase, Phase::Forward | Phase::Backward | Phase::Eval);
        let is_old = life.born == 0 && life.origin == Origin::Setup;
        if is_model_data
            || is_training && (life.phase == Phase::Eval || is_evaluation && life.born > 0)
            || life.power.is_none() && (!is_in_pass || is_old || life.kind.is_some())
        {
            life.power = Some(0);
        }
    }
}

/// A failed step needs no estimate if its blocks are no larger than those of a finished step, which
/// then shows the rest.
fn find_the_rest_of_failed_steps(stretches: &mut [Lives]) {
    let largest = |lives: &Lives| {
        let mut largest = HashMap::<_, f64>::new();
        for life in lives.lives.iter().filter(|it| it.born > 0 && it.grows()) {
            let most = largest.entry((life.phase, life.scope)).or_default();
            *most = most.max(life.bytes);
        }
        largest
    };
    let finished = stretches
        .iter()
        .filter(|it| it.step.is_some() && !it.is_unfinished);
    let finished: Vec<_> = finished.map(largest).collect();
    for lives in stretches.iter_mut().filter(|it| it.is_unfinished) {
        let own = largest(lives);
        let covers = |other: &HashMap<_, f64>| {
            let theirs = own.keys().filter_map(|site| other.get(site));
            theirs.sum::<f64>() * 1.01 >= own.values().sum()
        };
        lives.is_unfinished = !finished.iter().any(covers);
    }
}
