//! Small trainers with ordinary memory faults, each beside its healthy twin. The tests of the
//! findings and the tutorial run them.

mod frozen;
mod leaks;
mod peaks;
mod refusals;
mod reported;
mod trainer;

use candle_core::{Device, Result};
use clap::{Parser, ValueEnum};
use highwater::adapter::uncounted;
use highwater::probe::CountingAllocator;
use trainer::Setting;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// Each step's loss is kept in a list.
    KeptLosses,
    /// The losses are added to a running total.
    RunningTotal,
    /// A moving average of the weights keeps its graph.
    MovingAverage,
    /// A hidden state keeps its graph, beside harmless lists that grow too.
    HiddenState,
    /// A cache grows without limit.
    GrowingCache,
    /// Every hundredth step keeps 8 MiB.
    RareJumps,
    /// Each step keeps 8 KiB, among batches of varying length.
    SmallLeak,
    /// The losses are added to a total that each epoch resets.
    EpochTotal,
    /// The last five losses are kept.
    RecentLosses,
    /// Each step keeps 32 KiB, while much more comes and goes every five steps.
    LeakUnderSawtooth,
    /// Each step keeps fifty tensors of 16 bytes.
    TinyItems,
    /// Each fold's model is kept.
    OldModels,
    /// No fault: batches that get longer in each step.
    LongerBatches,
    /// No fault: batches of varying length.
    VaryingBatches,
    /// No fault: a replay buffer that fills.
    ReplayBuffer,
    /// An evaluation sums its losses with their graphs.
    EvaluationSum,
    /// One batch is six times as long as the others.
    LongBatch,
    /// The loss is alive in the optimizer.
    LossInOptimizer,
    /// The same, through `backward_step`.
    BackwardStep,
    /// All logits are upcast, outside any scope.
    UpcastLogits,
    /// A fused operation cuts the graph.
    CutGraph,
    /// A frozen base isn't tracked.
    UntrackedBase,
    /// A LoRA keeps the gradients of its frozen base.
    LoraGradients,
    /// A model for generation is built from variables.
    GenerationFromVariables,
    /// A large tensor is shadowed, and not dropped.
    ShadowedTensor,
    /// A data set's cached encodings keep their graphs.
    CachedLatents,
    /// A frozen base gets gradients.
    FrozenBase,
    /// A frozen model's statistics are variables.
    StatisticsAreVariables,
    /// A mask is cached for each length.
    MaskForEachLength,
    /// The first step asks for more than any device has.
    TooLarge,
    /// Another process fills the GPU.
    Neighbour,
    /// That other process.
    #[value(hide = true)]
    FillCard,
}

/// Runs a small trainer with an ordinary memory fault. `highwater-report show` then names it.
#[derive(Parser)]
struct Arguments {
    case: Case,
    /// Run the healthy twin, in which the fault is cured.
    #[arg(long)]
    cured: bool,
    #[arg(long, default_value_t = 20)]
    steps: usize,
    /// Train on the first GPU. This takes the `cuda` feature.
    #[arg(long)]
    gpu: bool,
}

/// candle's matrix library keeps a buffer as large as the processor's L2 cache on each thread. With
/// those left out, the figures are the same on every machine.
fn leave_matrix_buffers_uncounted() {
    let allocate = || uncounted(|| gemm_common::gemm::L2_SLAB.with(|_| ()));
    allocate();
    uncounted(|| rayon_core::broadcast(|_| allocate()));
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.gpu {
        leave_matrix_buffers_uncounted();
    }
    let setting = Setting {
        device: match arguments.gpu {
            true => Device::new_cuda(0)?,
            false => Device::Cpu,
        },
        steps: arguments.steps,
        is_cured: arguments.cured,
    };
    let train = match arguments.case {
        Case::KeptLosses => leaks::kept_losses,
        Case::RunningTotal => leaks::running_total,
        Case::MovingAverage => leaks::moving_average,
        Case::HiddenState => leaks::hidden_state,
        Case::GrowingCache => leaks::growing_cache,
        Case::RareJumps => leaks::rare_jumps,
        Case::SmallLeak => leaks::small_leak,
        Case::EpochTotal => leaks::epoch_total,
        Case::RecentLosses => leaks::recent_losses,
        Case::LeakUnderSawtooth => leaks::leak_under_sawtooth,
        Case::TinyItems => leaks::tiny_items,
        Case::OldModels => leaks::old_models,
        Case::LongerBatches => leaks::longer_batches,
        Case::VaryingBatches => leaks::varying_batches,
        Case::ReplayBuffer => leaks::replay_buffer,
        Case::EvaluationSum => peaks::evaluation_sum,
        Case::LongBatch => peaks::long_batch,
        Case::LossInOptimizer => peaks::loss_in_optimizer,
        Case::BackwardStep => peaks::backward_step,
        Case::UpcastLogits => peaks::upcast_logits,
        Case::CutGraph => peaks::cut_graph,
        Case::UntrackedBase => frozen::untracked_base,
        Case::LoraGradients => frozen::lora_gradients,
        Case::GenerationFromVariables => reported::generation_from_variables,
        Case::ShadowedTensor => reported::shadowed_tensor,
        Case::CachedLatents => reported::cached_latents,
        Case::FrozenBase => reported::frozen_base,
        Case::StatisticsAreVariables => reported::statistics_are_variables,
        Case::MaskForEachLength => reported::mask_for_each_length,
        Case::TooLarge => refusals::too_large,
        Case::Neighbour => refusals::neighbour,
        Case::FillCard => return refusals::fill_card(&setting),
    };
    highwater::run(|| train(&setting))
}
