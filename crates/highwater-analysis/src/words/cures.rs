//! The cures of leaks. A new framework adds one table.

use highwater_status::measurements::Framework;

/// Each field is one or more whole sentences.
pub(crate) struct Cures {
    /// For a cache that is copied into ever larger blocks.
    pub bound: &'static str,
    /// For blocks that pile up at a known place.
    pub stop_keeping: &'static str,
    /// For a leak whose blocks can't be seen.
    pub look_for_leak: &'static str,
    /// For tensors that stay because they hold a graph.
    pub detach: &'static str,
    /// For gradients that keep the graphs that keep them.
    pub graph_of_gradient: &'static str,
    /// For memory that only the garbage collector frees.
    pub garbage: &'static str,
    /// For the weights of models that have been replaced.
    pub old_models: &'static str,
    /// For memory that is meant to stay.
    pub name: &'static str,
    pub evaluate: &'static str,
    /// For each kind of memory that no tensor accounts for.
    pub process: &'static str,
    pub workers: &'static str,
    pub pinned: &'static str,
    pub outside: &'static str,
}

const NEUTRAL: Cures = Cures {
    bound: "Give the cache or buffer a limit.",
    stop_keeping: "Stop keeping them.",
    look_for_leak: "Look for what each step adds to a list or a sum.",
    detach: "If they are tensors that hold a graph, detach them, or keep a plain number in place of a loss.",
    graph_of_gradient: "Keep no gradient that has a graph of its own past its step.",
    garbage: "Break the cycle of references that keeps it.",
    old_models: "Drop each model and its optimizer when you are done with them, and keep a saved file in place of a model.",
    name: "If the memory is meant to stay, name it with `ModelData::named`.",
    evaluate: "Add up plain numbers in place of losses, keep no batch's outputs, and build no graph in evaluation.",
    process: "Look for what each step adds to a list, a log or a cache, also inside a library. A heap profiler such as heaptrack names the line.",
    workers: "A forked worker copies each page that it writes to. Keep the data set in one buffer that the workers only read, and give any cache in them a limit.",
    pinned: "Reuse the pinned buffers, or copy what is kept to ordinary memory.",
    outside: "Look for another library that allocates on the GPU, and for streams, handles or communicators that are made again and again. Free what it keeps, or give its pool a limit.",
};

const CANDLE: Cures = Cures {
    detach: "If they are tensors that hold a graph, `detach()` them, or keep `to_scalar()` of a loss.",
    name: "If the memory is meant to stay, name it with `hw::name`.",
    evaluate: "Add up `to_scalar()` of each loss, keep no batch's outputs, or build the model for evaluation from `hw::detached`.",
    ..NEUTRAL
};

const PYTORCH: Cures = Cures {
    detach: "If they are tensors that hold a graph, `.detach()` them, or keep `.item()` of a loss.",
    graph_of_gradient: "`backward(create_graph=True)` ties each gradient and its tensor into a cycle that nothing frees: use `torch.autograd.grad`.",
    garbage: "An object that holds these tensors refers to itself, as through a bound method, a closure or a caught exception. Break that cycle, or use a `weakref`.",
    old_models: "Keep no finished model, optimizer or scheduler. If one of them refers to itself, break that cycle, or call `gc.collect()` after each.",
    name: "If the memory is meant to stay, name it with `highwater.name`.",
    evaluate: "Evaluate under `torch.no_grad()`, add up `.item()` of each loss, and keep no batch's outputs.",
    process: "Look for what each step adds to a list, a log or a cache: NumPy arrays, Python objects, or figures that need `plt.close()`. `tracemalloc` names the line.",
    workers: "A forked worker copies the page of each Python object that it reads. Keep the data set's records in one tensor, NumPy array or Arrow table in place of a list or a dict, and give any cache in the data set a limit.",
    pinned: "`.to(\"cpu\", non_blocking=True)` and a loader's `pin_memory=True` make pinned tensors. Keep none of them past their step: keep `.cpu()` of the GPU's tensor, or a `.clone()`.",
    outside: "Look for another library that allocates on the GPU, such as CuPy, JAX or FAISS, and for process groups that are made again and again. Free what it keeps, or give its pool a limit.",
    ..NEUTRAL
};

const TCH: Cures = Cures {
    detach: "If they are tensors that hold a graph, `detach()` them, or keep `double_value(&[])` of a loss.",
    name: CANDLE.name,
    evaluate: "Evaluate inside `tch::no_grad`, add up `double_value(&[])` of each loss, and keep no batch's outputs.",
    ..NEUTRAL
};

const BURN: Cures = Cures {
    detach: "If they are tensors that hold a graph, `detach()` them, or keep `into_scalar()` of a loss.",
    evaluate: "Evaluate `model.valid()`, add up `into_scalar()` of each loss, and keep no batch's outputs.",
    name: CANDLE.name,
    ..NEUTRAL
};

impl Cures {
    pub fn of(framework: Framework) -> &'static Self {
        match framework {
            Framework::Candle => &CANDLE,
            Framework::PyTorch => &PYTORCH,
            Framework::Tch => &TCH,
            Framework::Burn => &BURN,
            _ => &NEUTRAL,
        }
    }
}
