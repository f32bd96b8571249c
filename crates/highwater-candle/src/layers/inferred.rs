//! Scopes for a model without scopes or spans, worked out from the graph of its loss.
//!
//! An operation that reads a weight belongs to the weight's module. An operation between two
//! modules belongs to the innermost module that encloses both.

use super::path;
use super::weight_uses::{storage_address, weight_uses};
use crate::counter;
use crate::device::{bytes_of, device_id};
use crate::tape::{self, Tape};
use candle_core::Tensor;
use highwater::ScopeId;
use highwater::adapter::{CallId, Estimate, add_estimates, scope_inside};

/// Which inferred call owns each number. The calls are on the thread's tape.
pub(crate) struct InferredCalls {
    /// The call that had all the weights, and the call that stands in for it around the layers.
    replaced: Option<(CallId, CallId)>,
    /// The numbers from each entry's up to the next entry's belong to its call.
    owners: Vec<(u64, Option<CallId>)>,
}

impl InferredCalls {
    /// The owner of `node`, which the tape gives to `on_tape`.
    pub(crate) fn owner(&self, node: &Tensor, on_tape: Option<CallId>) -> Option<CallId> {
        let number = counter::number(node.id());
        let next = self.owners.partition_point(|&(first, _)| first <= number);
        let inferred = self.owners[..next].last().and_then(|&(_, call)| call);
        let replacement = self.replaced.filter(|&(old, _)| Some(old) == on_tape);
        inferred.or(replacement.map(|(_, new)| new)).or(on_tape)
    }
}

/// Infers the layers of a graph whose weights were all used in the call `owner`, and reports their
/// forward pass as estimates. Returns `None` if the weights' names show fewer than two modules.
pub(crate) fn infer(nodes: &[&Tensor], owner: Option<CallId>) -> Option<InferredCalls> {
    let uses = weight_uses(nodes);
    let mut modules: Vec<_> = (uses.iter())
        .map(|used| (used.number, path::module_of(&used.weight)))
        .collect();
    modules.dedup_by_key(|&mut (number, _)| number);
    if modules.iter().all(|(_, module)| *module == modules[0].1) {
        return None;
    }
    let device = device_id(nodes.last()?.device())?;
    let now = counter::now();
    let (calls, within, estimates) = tape::with(|tape| {
        // A scope that is still open around the step encloses the new calls by itself.
        let ended = owner.filter(|&owner| tape.owner(now) != Some(owner));
        let within = ended.and_then(|call| tape.scope(call));
        let mut replaced = None;
        if let Some(old) = ended {
            // A call inside other scopes can't be stood in for.
            tape.next_toward(None, ended)
                .filter(|&outermost| outermost == old)?;
            replaced = Some((old, tape.open(now, within, None)?));
        }
        let mut replay = Replay::new(tape, now, within, activations(nodes, modules[0].0));
        for (index, &(number, module)) in modules.iter().enumerate() {
            let next = modules.get(index + 1).map_or("", |next| next.1);
            replay.move_to(number, module);
            replay.move_to(number + 1, path::common(module, next));
        }
        let Replay {
            owners, estimates, ..
        } = replay;
        if let Some((_, new)) = replaced {
            tape.close(new, now);
        }
        Some((InferredCalls { replaced, owners }, within, estimates))
    })?;
    add_estimates(device, within, &estimates);
    Some(calls)
}

/// The number and the size of each tensor from `first` on that has memory of its own, in order.
fn activations(nodes: &[&Tensor], first: u64) -> Vec<(u64, u64)> {
    let entry = |node: &&Tensor| {
        (
            storage_address(node),
            counter::number(node.id()),
            bytes_of(node),
        )
    };
    let mut by_storage: Vec<_> = nodes.iter().map(entry).collect();
    by_storage.sort_unstable();
    by_storage.dedup_by_key(|&mut (storage, ..)| storage);
    let owning = by_storage
        .into_iter()
        .filter(|&(_, number, _)| number >= first);
    let mut sizes: Vec<_> = owning.map(|(_, number, bytes)| (number, bytes)).collect();
    sizes.sort_unstable();
    sizes
}

struct OpenModule<'a> {
    path: &'a str,
    scope: ScopeId,
    call: CallId,
    own_bytes: u64,
    child_bytes: u64,
}

/// Goes through the forward pass again, and opens and closes a call for each module on the way.
struct Replay<'a> {
    tape: &'a mut Tape,
    /// The counter's value for all the calls, which therefore own no number on the tape itself.
    now: u64,
    within: Option<ScopeId>,
    within_path: String,
    activations: std::iter::Peekable<std::vec::IntoIter<(u64, u64)>>,
    open: Vec<OpenModule<'a>>,
    owners: Vec<(u64, Option<CallId>)>,
    estimates: Vec<Estimate>,
}

impl<'a> Replay<'a> {
    fn new(
        tape: &'a mut Tape,
        now: u64,
        within: Option<ScopeId>,
        activations: Vec<(u64, u64)>,
    ) -> Self {
        Self {
            tape,
            now,
            within,
            within_path: within.and_then(ScopeId::path).unwrap_or_default(),
            activations: activations.into_iter().peekable(),
            open: Vec::new(),
            owners: Vec::new(),
            estimates: Vec::new(),
        }
    }

    /// Gives the tensors from `number` on to `module`.
    fn move_to(&mut self, number: u64, module: &'a str) {
        while let Some((_, bytes)) = self.activations.next_if(|next| next.0 < number) {
            if let Some(innermost) = self.open.last_mut() {
                innermost.own_bytes += bytes;
            }
        }
        // In a scope `model`, the weight `model.norm.weight` belongs to `model.norm`.
        let module = path::inside(&self.within_path, module).unwrap_or(module);
        while let Some(left) = self
            .open
            .pop_if(|open| path::inside(open.path, module).is_none())
        {
            self.close(&left);
        }
        for level in path::levels(module).skip(self.open.len()) {
            if self.open(level).is_none() {
                break;
            }
        }
        self.owners
            .push((number, self.open.last().map(|open| open.call)));
    }

    fn open(&mut self, path: &'a str) -> Option<()> {
        let outer = self.open.last();
        let name = path::inside(outer.map_or("", |outer| outer.path), path)?;
        let scope = scope_inside(outer.map(|outer| outer.scope).or(self.within), name)?;
        self.open.push(OpenModule {
            path,
            scope,
            call: self.tape.open(self.now, Some(scope), None)?,
            own_bytes: 0,
            child_bytes: 0,
        });
        Some(())
    }

    fn close(&mut self, module: &OpenModule<'_>) {
        self.tape.close(module.call, self.now);
        let retained = module.own_bytes + module.child_bytes;
        (self.estimates).push(Estimate::new(module.scope, retained, module.own_bytes));
        if let Some(outer) = self.open.last_mut() {
            outer.child_bytes += retained;
        }
    }
}
