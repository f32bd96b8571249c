//! What is said of a holder, and the cure that fits what it holds. Only Python can name holders.

use super::cures::Cures;
use highwater_status::holder::{Held, Holding, Keeper};
use highwater_status::measurements::Framework;

/// pyplot keeps each figure here until it is closed.
const FIGURES: &str = "matplotlib._pylab_helpers.Gcf.figs";

/// Whether autograd graphs are a good part of what it keeps.
pub(crate) fn keeps_graphs(it: &Holding) -> bool {
    let is_plain = it.held == Held::Data && it.keeper != Keeper::Cycle;
    is_plain && (it.in_graphs > it.bytes / 4 || it.graphs >= 3)
}

/// Whether its tensors are slices that cover less than half of what they keep alive.
pub(crate) fn keeps_slices(it: &Holding) -> bool {
    it.held == Held::Data && it.needed < it.bytes.saturating_sub(it.in_graphs) / 2
}

/// Whether it could keep all its items, if only it kept no graph and no slice with them.
pub(crate) fn may_keep_items(it: &Holding) -> bool {
    let is_bounded = it.items.is_none() || it.limit.is_some();
    let is_little =
        it.needed <= it.bytes / 4 || it.needed < it.items.unwrap_or(0).saturating_mul(256);
    let is_variable = it.keeper == Keeper::Variable;
    is_variable && (keeps_graphs(it) || keeps_slices(it)) && (is_bounded || is_little)
}

/// The holder as the subject of a sentence, with the line that stores: `` `seen` (train.py:17) ``.
pub(crate) fn subject(it: &Holding) -> String {
    let name = match (it.keeper, it.holder.path.as_deref()) {
        (Keeper::Cycle, Some(path)) => format!("A cycle of references through `{path}`"),
        (Keeper::Cycle, None) => "A cycle of references".to_owned(),
        (Keeper::Cache, Some(path)) => format!("The cache of `{path}`"),
        (Keeper::Metric, Some(path)) => format!("The metric `{path}`"),
        (_, Some(FIGURES)) => "pyplot's list of open figures".to_owned(),
        (_, path) => path.map_or("Something".to_owned(), |path| format!("`{path}`")),
    };
    match &it.holder.source {
        Some(source) => format!("{name} ({source})"),
        None => name,
    }
}

/// Why it keeps so much, in whole sentences that each begin with a space.
pub(crate) fn reasons(it: &Holding) -> String {
    let (has_graphs, has_slices) = (keeps_graphs(it), keeps_slices(it));
    let reasons = [
        (
            it.keeper == Keeper::Cycle,
            " Nothing uses that memory, but only the garbage collector can free it.",
        ),
        (
            it.keeper == Keeper::Hooks,
            " Hooks are registered again and again, and each keeps what it refers to.",
        ),
        (
            it.held == Held::Traceback,
            " It holds an exception, whose traceback keeps the variables of the pass that failed.",
        ),
        (
            has_graphs && !has_slices,
            " It holds tensors that still have their autograd graphs.",
        ),
        (
            has_graphs && has_slices,
            " It holds slices with their autograd graphs, and a slice keeps its whole tensor alive.",
        ),
        (
            has_slices && !has_graphs,
            " It holds slices, and a slice keeps its whole tensor alive.",
        ),
    ];
    (reasons.into_iter())
        .filter_map(|(is_so, reason)| is_so.then_some(reason))
        .collect()
}

/// The cure. `goes_backward` is false if no backward pass can need the graphs that it keeps.
pub(crate) fn cure(it: &Holding, goes_backward: bool) -> String {
    let path = it.holder.path.as_deref().unwrap_or("it");
    let of_keeper = match it.keeper {
        Keeper::Cycle if it.held == Held::Traceback => {
            format!(
                "Keep `str()` of the exception in `{path}`, or `del` it, which breaks the cycle."
            )
        }
        // PyTorch names the context of an autograd function after the function.
        Keeper::Cycle if path.contains("Backward.") => {
            "Give the tensor to `ctx.save_for_backward`, and don't store it on `ctx`.".to_owned()
        }
        Keeper::Cycle => {
            "Break the cycle with a `weakref`, or by setting that link to `None` when \
            the object's work is done. Or call `gc.collect()` then."
                .to_owned()
        }
        Keeper::Cache => format!(
            "Take the cache off that function, or call `{path}.cache_clear()` when its results are done with."
        ),
        Keeper::EndlessIterator => {
            "`itertools.cycle` keeps all that it has yielded. Replace it with a generator: \
            `while True: yield from loader`."
                .to_owned()
        }
        Keeper::Hooks => {
            "Register the hook once, or call `remove()` on its handle after each use.".to_owned()
        }
        Keeper::Metric => format!("Call `{path}.reset()` after each `compute()`."),
        _ => return of_variable(it, path, goes_backward),
    };
    match it.keeper == Keeper::Metric && keeps_graphs(it) {
        true => format!("Give the metric `.detach()` of its inputs. {of_keeper}"),
        false => of_keeper,
    }
}

fn of_variable(it: &Holding, path: &str, goes_backward: bool) -> String {
    let lighter = match (keeps_graphs(it), keeps_slices(it), goes_backward) {
        (true, true, true) => "Store `.detach().clone()` of the slice.",
        (true, true, false) => {
            "Run the model under `torch.no_grad()`, and store `.clone()` of the slice."
        }
        (true, false, true) => "Store `.detach()` of the tensor, or `.item()` if it is one number.",
        (true, false, false) => {
            "No backward pass uses them, so run the model under `torch.no_grad()`."
        }
        (false, true, _) => "Store `.clone()` of the slice.",
        (false, false, _) => "",
    };
    let fewer = match (it.held, it.items, it.limit) {
        (Held::Traceback, ..) if path == "sys.exception()" => {
            "Leave the `except` block before you go on: set a flag in it, and try again after it.".into()
        }
        (Held::Traceback, ..) if path == "sys.last_value" => {
            "Let go of the console's last error by raising another, such as `1 / 0`, and call `gc.collect()`.".into()
        }
        (Held::Traceback, ..) => "Store `str()` of the exception in place of the exception.".into(),
        (Held::Checkpoint, ..) => format!("`del {path}` once its weights are loaded into the model."),
        (Held::OldModels, ..) if it.holder.path.is_none() => {
            Cures::of(Framework::PyTorch).old_models.into()
        }
        (Held::OldModels, None, _) => {
            format!("`del {path}` and the old optimizer before the next model is made.")
        }
        (Held::OldModels, ..) => "Store only each model's score, and save its weights to a file.".into(),
        _ if may_keep_items(it) => return lighter.to_owned(),
        _ if path == FIGURES => "Call `plt.close()` when each figure has been saved.".into(),
        (_, Some(_), Some(_)) => format!("Lower the limit of `{path}`, or keep its items on the CPU."),
        (_, Some(_), None) => format!(
            "Clear `{path}` when its items have been used, or bound it, as `deque(maxlen=…)` does. \
             If only a figure is needed, store `.item()` of that."
        ),
        (_, None, _) => format!("`del` or clear `{path}` when it has been used, or give it a limit."),
    };
    format!("{lighter} {fewer}").trim_start().to_owned()
}
