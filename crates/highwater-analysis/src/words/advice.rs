//! The cures of all findings but leaks, in one table for each library.
//!
//! A cure is one or more whole sentences. `{name}` stands for a figure that its rule fills in.

use crate::replay::{Change, OptimizerChange, Precision};
use highwater_status::facts::{Call, Library};
use highwater_status::measurements::{Framework, Measurements};

pub(crate) struct Advice {
    /// With `{batch}`, `{seen}` and `{passes}`.
    pub smaller_batch: &'static str,
    /// For a run whose batch can't be replayed.
    pub split_batch: &'static str,
    /// With `{parts}`.
    pub split_evaluation: &'static str,
    /// With `{layers}`. It is absent if the library can't, or the replay doesn't model it.
    pub checkpoint: Option<&'static str>,
    /// Checkpointing that gets no figure.
    pub recompute: Option<&'static str>,
    /// With `{model}`.
    pub train_mode: &'static str,
    pub fused: &'static str,
    pub one_weight_at_a_time: &'static str,
    pub eight_bit: &'static str,
    pub sgd: &'static str,
    pub autocast: &'static str,
    pub bf16: &'static str,
    /// With `{ranks}`.
    pub shards: &'static str,
    pub bucket_view: &'static str,
    /// For activations that outlive the backward pass.
    pub free_graph: &'static str,
    /// The same, where the backward pass is told to keep them.
    pub retain_no_graph: &'static str,
    /// For passes that never go backward.
    pub no_graph: &'static str,
    pub reduce_results: &'static str,
    /// With `{weights}`.
    pub freeze: &'static str,
    pub sliced_loss: &'static str,
    pub large_block: &'static str,
    pub check_shape: &'static str,
    pub unread: &'static str,
    pub untracked: &'static str,
    pub no_gradient: &'static str,
    pub outlier_step: &'static str,
    /// For an outlier step that has no tags.
    pub tag: &'static str,
    pub smaller_model: &'static str,
    pub cache: &'static str,
    pub neighbour: &'static str,
    pub neighbour_on_gpu: &'static str,
}

pub(super) const NEUTRAL: Advice = Advice {
    smaller_batch: "Use a batch of {batch}, not {seen}, and accumulate the gradients of {passes} passes.",
    split_batch: "Split the batch and accumulate the gradients, or shorten the inputs.",
    split_evaluation: "Divide the batch size of evaluation by {parts}.",
    checkpoint: Some(
        "Compute each of {layers} again in the backward pass, and keep only its input.",
    ),
    recompute: None,
    train_mode: "Put {model} into training mode.",
    fused: "Use an optimizer that updates the weights in place.",
    one_weight_at_a_time: "Update one weight at a time and in place, and split the largest weights.",
    eight_bit: "Use an optimizer with 8-bit state.",
    sgd: "Use SGD without momentum, which has no state.",
    autocast: "Compute the forward pass in bf16.",
    bf16: "Keep the weights in bf16.",
    shards: "Shard the model over {ranks} GPUs.",
    bucket_view: "Let the gradients lie in the buckets.",
    free_graph: "Drop the loss and the model's outputs before the optimizer's step.",
    retain_no_graph: "Let the last backward pass of a step free the graph.",
    no_graph: "Build no graph in passes that don't go backward.",
    reduce_results: "Reduce each batch's outputs to what the metric needs before you keep them.",
    freeze: "Compute no gradients for {weights}, or drop them when the backward pass ends.",
    sliced_loss: "Compute the last layer and the loss in 8 slices of the rows, and recompute each in the backward pass.",
    large_block: "Compute it in slices or only for the rows that are needed, or keep it in a narrower dtype.",
    check_shape: "Check the shapes there: a column and a row broadcast to such a square.",
    unread: "Drop it if nothing needs it later, or load it only when it is needed.",
    untracked: "If it is no longer needed, drop it. Otherwise count it with `ModelData`.",
    no_gradient: "Look for a detached tensor between these weights and the loss, or take them out of the optimizer.",
    outlier_step: "Limit the length or size of a batch, or split the few large ones.",
    tag: "Give each step a `tag` with its batch's size, and it shows here.",
    smaller_model: "Load the weights in a narrower dtype, train fewer of them, or spread them over several devices.",
    cache: "Have the allocator release its cache, or pad the batches to a few sizes so that its blocks fit again.",
    neighbour: "Stop the other processes, or give the job more memory.",
    neighbour_on_gpu: "`nvidia-smi` lists the GPU's processes. Stop the other one, or choose a free GPU with `CUDA_VISIBLE_DEVICES`.",
};

const PYTORCH: Advice = Advice {
    checkpoint: Some(
        "Call each of {layers} as `torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)`.",
    ),
    train_mode: "Call `.train()` on {model} before training, and again after each evaluation.",
    fused: "Give the optimizer `fused=True`.",
    one_weight_at_a_time: "Give the optimizer `foreach=False`, which updates one weight at a time.",
    eight_bit: "Use an optimizer with 8-bit state, such as `bitsandbytes.optim.AdamW8bit`.",
    sgd: "Use `torch.optim.SGD` without momentum, which has no state.",
    autocast: "Run the forward pass under `torch.autocast(device, torch.bfloat16)`.",
    bf16: "Call `model.to(torch.bfloat16)` before you make the optimizer.",
    shards: "Call `fully_shard` on each block and then on the model, and run on {ranks} GPUs.",
    bucket_view: "Give `DistributedDataParallel` the argument `gradient_as_bucket_view=True`.",
    free_graph: "`del` the model's outputs before `backward()`, and keep only the loss.",
    retain_no_graph: "Don't pass `retain_graph=True` to the last `backward()` through a graph.",
    no_graph: "Run these passes under `torch.no_grad()`.",
    reduce_results: "Reduce each batch's outputs before you keep them, as with `.argmax(-1)`, or update the metric batch by batch.",
    freeze: "Call `requires_grad_(False)` on {weights}, or give them to the optimizer if they should train.",
    sliced_loss: "Compute the last layer and the loss in 8 slices of the rows, each inside `torch.utils.checkpoint.checkpoint`.",
    untracked: "If it is no longer needed, `del` it. Otherwise count weights with `highwater.track`, and name data with `highwater.name`.",
    no_gradient: "Look for `.detach()`, `.data`, `torch.no_grad()` or a module that is never called, or take these weights out of the optimizer.",
    cache: "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or pad the batches to a few sizes.",
    ..NEUTRAL
};

const TRANSFORMERS: Advice = Advice {
    smaller_batch: "Set `per_device_train_batch_size={batch}`, not {seen}, and multiply `gradient_accumulation_steps` by {passes}.",
    split_batch: "Lower `per_device_train_batch_size`, and raise `gradient_accumulation_steps`.",
    split_evaluation: "Divide `per_device_eval_batch_size` by {parts}.",
    fused: "Set `optim=\"adamw_torch_fused\"` in `TrainingArguments`.",
    eight_bit: "Set `optim=\"adamw_bnb_8bit\"` in `TrainingArguments`, which needs bitsandbytes.",
    sgd: "Set `optim=\"sgd\"` in `TrainingArguments`.",
    autocast: "Set `bf16=True` in `TrainingArguments`.",
    bf16: "Load the model with `dtype=torch.bfloat16`.",
    shards: "Turn on `fsdp` in `TrainingArguments`, and run on {ranks} GPUs.",
    bucket_view: "Set `trainer.accelerator.ddp_handler.gradient_as_bucket_view = True` before `trainer.train()`.",
    reduce_results: "Give the `Trainer` a `preprocess_logits_for_metrics` that reduces them, such as `lambda logits, labels: logits.argmax(-1)`.",
    sliced_loss: "Compute the last layer and the loss in 8 slices of the rows. `use_liger_kernel=True` slices them for the models that Liger supports.",
    ..PYTORCH
};

const LIGHTNING: Advice = Advice {
    smaller_batch: "Give the `DataLoader` a `batch_size` of {batch}, not {seen}, and multiply the `Trainer`'s `accumulate_grad_batches` by {passes}.",
    split_batch: "Lower the `DataLoader`'s `batch_size`, and raise the `Trainer`'s `accumulate_grad_batches`.",
    fused: "Give the optimizer `fused=True` in `configure_optimizers`.",
    autocast: "Give the `Trainer` `precision=\"bf16-mixed\"`.",
    bf16: "Give the `Trainer` `precision=\"bf16-true\"`.",
    shards: "Give the `Trainer` `devices={ranks}` and an `FSDPStrategy` whose `auto_wrap_policy` names the blocks.",
    bucket_view: "Give the `Trainer` `strategy=DDPStrategy(gradient_as_bucket_view=True)`.",
    reduce_results: "Reduce each batch's outputs in `validation_step` or `predict_step` before you keep them, or update a metric there.",
    ..PYTORCH
};

const CANDLE: Advice = Advice {
    smaller_batch: "Use a batch of {batch}, not {seen}, and sum the gradients of {passes} passes with `Gradients::accumulate`.",
    split_batch: "Split the batch and sum the gradients with `Gradients::accumulate`, or shorten the inputs.",
    checkpoint: Some("Call each of {layers} as `hw::checkpoint(&x, move |x| layer.forward(x))`."),
    one_weight_at_a_time: "candle's optimizers make several copies of each weight that they update: split the largest weights, or train with `Offload`.",
    sgd: "Use `candle_nn::SGD`, which has no state.",
    free_graph: "Call `hw::backward_and_free(loss)` in place of `hw::backward(&loss)`, and keep no loss or output of the model.",
    no_graph: "Build the model for these passes from `hw::detached`, and keep `to_scalar()` of each loss.",
    freeze: "Load {weights} through `hw::freeze`, which frees each such gradient at once.",
    sliced_loss: "Compute the last layer and the loss in 8 slices of the rows, each through `hw::checkpoint`, or only for the rows that count.",
    untracked: "If it is no longer needed, drop it. Otherwise count weights with `hw::track` or `hw::track_builder`, and name data with `hw::name`.",
    no_gradient: "candle's fused `LayerNorm`, `RmsNorm`, `softmax_last_dim` and `rope` cut the graph silently: use their plain forms, and look for a `detach()`.",
    smaller_model: "Load the weights in a narrower dtype, train fewer of them, or train with `Offload`.",
    ..NEUTRAL
};

const BURN: Advice = Advice {
    smaller_batch: "Use a batch of {batch}, not {seen}, and sum the gradients of {passes} passes with `GradientsAccumulator`.",
    split_batch: "Split the batch and sum the gradients with `GradientsAccumulator`.",
    checkpoint: None,
    recompute: Some(
        "`device.gradient_checkpointing()` may help too: it recomputes cheap operations.",
    ),
    one_weight_at_a_time: "Keep no clone of the model through the update, as burn's `Learner` does, and split the largest weights.",
    sgd: "Use `SgdConfig` without momentum, which has no state.",
    free_graph: "Keep no clone of an activation or of the model's outputs past the backward pass.",
    no_graph: "Run these passes on `model.valid()`, and keep `into_scalar()` of each loss.",
    freeze: "Call `no_grad()` on the modules with {weights}.",
    untracked: "If it is no longer needed, drop it. Otherwise count weights with `hw::track`, and name data with `hw::name`.",
    cache: "Pad the batches to a few sizes, or call `device.memory_cleanup()` after an unusual batch.",
    ..NEUTRAL
};

const TCH: Advice = Advice {
    checkpoint: None,
    sgd: "Use `nn::Sgd` without momentum, which has no state.",
    no_graph: "Run these passes inside `tch::no_grad`.",
    freeze: "Call `VarStore::freeze` or `set_requires_grad(false)` on {weights}.",
    untracked: BURN.untracked,
    no_gradient: "Look for `detach()`, `tch::no_grad` or a layer that is never called, or take these weights out of the optimizer.",
    cache: PYTORCH.cache,
    ..NEUTRAL
};

impl Advice {
    pub fn of(measured: &Measurements) -> &'static Self {
        match (measured.framework, measured.facts.library) {
            (_, Some(Library::Transformers)) => &TRANSFORMERS,
            (_, Some(Library::Lightning)) => &LIGHTNING,
            (Framework::PyTorch, _) => &PYTORCH,
            (Framework::Candle, _) => &CANDLE,
            (Framework::Burn, _) => &BURN,
            (Framework::Tch, _) => &TCH,
            _ => &NEUTRAL,
        }
    }
}

/// How to free a graph before the update, given the call that the loop makes.
pub(crate) fn free_graph(measured: &Measurements) -> &'static str {
    let (advice, calls) = (Advice::of(measured), &measured.facts.calls);
    let is_backward = |call| {
        calls
            .get(&call)
            .is_some_and(|it| calls.get(&Call::Backward) == Some(it))
    };
    if is_backward(Call::BackwardStep) {
        "Call `hw::backward_and_free(loss)` and then `optimizer.step(&gradients)` in place of `backward_step`, and keep no output of the model."
    } else if is_backward(Call::FreeingBackward) {
        NEUTRAL.free_graph
    } else {
        advice.free_graph
    }
}

/// How to make a change in the run's library. `seen` is the run's own batch size.
pub(crate) fn how_to(change: &Change<'_>, measured: &Measurements, seen: u64) -> Option<String> {
    let advice = Advice::of(measured);
    Some(match change {
        Change::Batch(batch) => format!("Use a batch of {batch}, not {seen}."),
        Change::Split(batch) => (advice.smaller_batch.replace("{batch}", &batch.to_string()))
            .replace("{seen}", &seen.to_string())
            .replace("{passes}", &seen.div_ceil((*batch).max(1)).to_string()),
        Change::Checkpoint { pattern, .. } => match &measured.facts.checkpoint_methods[..] {
            [] => advice.checkpoint?.replace("{layers}", &layers(pattern)),
            methods => format!("Call `model.{}()`.", methods.join("()` and `model.")),
        },
        Change::Optimizer(OptimizerChange::Fused) => advice.fused.into(),
        Change::Optimizer(OptimizerChange::EightBit) => advice.eight_bit.into(),
        Change::Optimizer(OptimizerChange::Sgd) => advice.sgd.into(),
        Change::Precision(Precision::Autocast) => advice.autocast.into(),
        Change::Precision(Precision::Bf16) => advice.bf16.into(),
        Change::Shards(ranks) => advice.shards.replace("{ranks}", &ranks.to_string()),
        Change::Edit(_) => return None,
    })
}

/// A pattern of layers as a noun. The layers of a bare sequence have only numbers for names.
pub(crate) fn layers(pattern: &str) -> String {
    match pattern {
        "*" => "the model's blocks".into(),
        _ => format!("`{}`", pattern.replace(',', "`, `")),
    }
}
