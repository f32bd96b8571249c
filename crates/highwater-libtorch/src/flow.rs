//! Follows the data through the operations of a described stretch, and so tells the core what each
//! block holds and whether it grows with the batch.
//!
//! The lock of the `Flow` is taken under an allocator's lock. So only the log's locks may be taken
//! under it, and never a meter's.

mod batch;
mod blocks;
pub(crate) mod ffi;
mod operand;
mod precision;
mod rules;
mod sizes;

use crate::allocators::Allocator;
use crate::ffi::{Device, SHIM, TensorRef};
use crate::listener::shielded;
use crate::sync::lock;
use blocks::Blocks;
use ffi::{Follower, Operation};
use foldhash::HashSet;
use highwater::Phase;
use highwater::adapter::{self, uncounted};
use highwater_runtime::ProcessLocal;
use operand::{BlockKey, Operand};
use precision::Precision;
use rules::Call;
use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most operations that are followed in a step, and in the time between two steps. A step of
/// GPT-2 has about 10,000.
const OPERATIONS_IN_STEP: u32 = 400_000;
const OPERATIONS_BETWEEN_STEPS: u32 = 100_000;
/// An operation on a list of tensors is judged by the first ones, so that its time stays linear.
const MAX_INPUTS: usize = 16;

static FOLLOWER: Follower = Follower { begins, ends };
static FLOW: ProcessLocal<Mutex<Option<Flow>>> = ProcessLocal::new();
/// Spares the other steps the lock.
static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The operations that this thread is in, the outermost first.
    static OPEN: RefCell<Vec<Open>> = const { RefCell::new(Vec::new()) };
    static STRETCH: Cell<Stretch> = const { Cell::new(Stretch::Unasked) };
}

/// How far a thread has come in a step, or in the time between two steps.
#[derive(Clone, Copy)]
enum Stretch {
    Unasked,
    Begun,
    /// It has called this model first.
    Called(usize),
}

#[derive(Default)]
struct Flow {
    blocks: Blocks,
    precision: Precision,
    operations_left: u32,
    /// The shape of the input that has given the batch size.
    model_input: Vec<u64>,
}

#[derive(Default)]
struct Open {
    call: Call,
    is_autocast: bool,
    /// The blocks that it has allocated itself, or through an operation that only allocates.
    made: HashSet<BlockKey>,
}

/// The operation that a new block serves.
fn owner(open: &mut [Open]) -> Option<&mut Open> {
    let index = open.iter().rposition(|it| !it.call.is_allocation());
    open.get_mut(index.unwrap_or(0))
}

fn with_flow<T>(then: impl FnOnce(&mut Flow) -> T) -> Option<T> {
    IS_FOLLOWING.load(Relaxed).then_some(())?;
    uncounted(|| lock(&FLOW).as_mut().map(then))
}

/// Starts or stops, unless that has been done.
fn switch(is_on: bool) {
    if let Some(shim) = SHIM.get().filter(|_| is_on || IS_FOLLOWING.load(Relaxed)) {
        let mut flow = lock(&FLOW);
        if !is_on || flow.is_none() {
            *flow = is_on.then(|| Flow {
                operations_left: OPERATIONS_BETWEEN_STEPS,
                ..Flow::default()
            });
            IS_FOLLOWING.store(is_on, Relaxed);
            (shim.follow_operations)(is_on.then_some(&FOLLOWER));
        }
    }
}

/// Asks the core whether the running stretch is described.
fn begin_stretch(operations: u32) {
    switch(adapter::is_described());
    with_flow(|flow| {
        flow.operations_left = operations;
        flow.model_input.clear();
        flow.blocks.repeat_reads();
    });
}

pub(crate) fn begin_step() {
    STRETCH.set(Stretch::Begun);
    begin_stretch(OPERATIONS_IN_STEP);
}

/// Operations are followed until the next stretch asks, since its batch is made meanwhile.
pub(crate) fn end_step() {
    STRETCH.set(Stretch::Unasked);
    let has_all_reads = with_flow(|flow| {
        flow.operations_left = OPERATIONS_BETWEEN_STEPS;
        !flow.blocks.has_met_unseen_code
    });
    if has_all_reads == Some(true) {
        adapter::note_all_reads_described();
    }
}

/// Takes in the call of a model, inside its phase. `model` tells the models apart.
///
/// The model that a stretch calls first gives the batch size, each time that it is called. Without
/// `first_input`, the batch is the next tensor that meets a weight.
pub fn begin_pass(model: usize, first_input: Option<TensorRef<'_>>) {
    match STRETCH.get() {
        Stretch::Unasked => begin_stretch(OPERATIONS_BETWEEN_STEPS),
        Stretch::Called(first) if first != model => return,
        _ => {}
    }
    STRETCH.set(Stretch::Called(model));
    with_flow(|flow| flow.model_input.clear());
    first_input.and_then(ffi::operand_of).inspect(set_batch);
}

/// Whether operations are being followed. If not, a model's further inputs don't matter.
#[inline]
pub fn is_following() -> bool {
    IS_FOLLOWING.load(Relaxed)
}

/// Makes a model's input a source of the batch, if it has the batch's size.
pub fn note_input(input: TensorRef<'_>) {
    if let Some(input) = ffi::operand_of(input) {
        with_flow(|flow| batch::add_input(&mut flow.blocks, input));
    }
}

fn set_batch(input: &Operand) {
    let Some(size) = batch::size_of(input) else {
        return;
    };
    adapter::note_batch(size);
    let is_followed = with_flow(|flow| {
        if flow.blocks.sizes.batch.replace(size).is_none() {
            flow.blocks.forget();
        }
        flow.model_input.clone_from(&input.shape);
        batch::add_input(&mut flow.blocks, input.clone());
    });
    if is_followed.is_some() && highwater::current_phase() == Some(Phase::Eval) {
        adapter::update_facts(|facts| facts.eval_batch = facts.eval_batch.max(Some(size)));
    }
}

fn is_backward() -> bool {
    highwater::current_phase() == Some(Phase::Backward)
}

/// Whether this thread is outside steps and phases, after an evaluation's pass.
fn is_between_passes() -> bool {
    matches!(STRETCH.get(), Stretch::Called(_)) && highwater::current_phase().is_none()
}

/// Runs `then` with this thread's open operations, unless the thread is ending.
fn with_open(then: impl FnOnce(&mut Vec<Open>)) {
    let _ = OPEN.try_with(|open| open.try_borrow_mut().map(|mut open| then(&mut open)));
}

extern "C" fn begins(operation: &Operation) {
    shielded(|| with_open(|open| begin_operation(open, operation)));
}

extern "C" fn ends(operation: &Operation) {
    shielded(|| with_open(|open| end_operation(open, operation)));
}

fn begin_operation(open: &mut Vec<Open>, operation: &Operation) {
    let is_outermost = open.is_empty();
    // This is pushed first, so that `end_operation` finds it even after a panic.
    let new = open.push_mut(Open::default());
    let (name, inputs) = (operation.name(), Vec::from_iter(operation.operands()));
    if is_outermost && lacks_batch() {
        batch::data_beside_weight(&inputs).inspect(|data| set_batch(data));
    }
    let is_gathering = name == "cat" && is_between_passes();
    let operations_left = with_flow(|flow| {
        let mut inputs = Vec::from_iter(inputs.into_iter().map(|it| flow.blocks.read(it)));
        inputs.truncate(MAX_INPUTS);
        new.is_autocast = operation.is_autocast;
        new.call = Call {
            name,
            inputs,
            numbers: operation.numbers().to_vec(),
            is_gathering,
        };
        if is_outermost {
            (flow.precision).begin(&new.call, is_backward(), blocks::describe_halves);
        }
        batch::check_dim(&new.call, &flow.model_input);
        flow.operations_left = flow.operations_left.saturating_sub(1);
        flow.operations_left
    });
    if operations_left.unwrap_or(0) == 0 {
        switch(false);
    }
}

/// Whether a forward pass is running whose inputs haven't given its batch size.
fn lacks_batch() -> bool {
    with_flow(|flow| flow.model_input.is_empty()) == Some(true)
        && matches!(
            highwater::current_phase(),
            Some(Phase::Forward | Phase::Eval)
        )
}

fn end_operation(open: &mut Vec<Open>, operation: &Operation) {
    let Some(mut ended) = open.pop() else {
        return;
    };
    let outputs = Vec::from_iter(operation.operands());
    with_flow(|flow| {
        let served = owner(open).filter(|_| ended.call.is_allocation());
        flow.take_outputs(served.unwrap_or(&mut ended), &outputs);
        let calls = open.iter().chain([&ended]).map(|it| &it.call);
        for output in outputs.iter().filter(|it| ended.made.contains(&it.block)) {
            let halves = flow.precision.make(output, calls.clone(), is_backward());
            halves.inspect(|&halves| blocks::describe_halves(output.block, halves));
        }
        (ended.made.iter()).for_each(|&block| flow.blocks.outlive(block));
    });
    if ended.is_autocast
        && let Some(lowered) = outputs
            .iter()
            .find(|it| ["bf16", "f16"].contains(&it.dtype))
        && highwater::current_phase() == Some(Phase::Forward)
    {
        adapter::update_facts(|facts| facts.autocast = Some(lowered.dtype.to_owned()));
    }
}

impl Flow {
    fn take_outputs(&mut self, owner: &Open, outputs: &[Operand]) {
        let Open { call, made, .. } = owner;
        for output in outputs {
            if made.contains(&output.block) {
                let growth = call.growth(&output.shape, &self.blocks.sizes);
                self.blocks.set(output, &growth, Some(&call.name));
            } else {
                self.blocks.write(output, call);
            }
        }
    }
}

/// Runs `then` with the flow and this thread's open operations, under an allocator's lock.
#[inline]
fn on_block_event(then: impl FnOnce(&mut Blocks, &mut [Open])) {
    if is_following() {
        with_open(|open| _ = with_flow(|flow| then(&mut flow.blocks, open)));
    }
}

pub(crate) fn note_allocation(device: Device, address: u64, bytes: u64) {
    on_block_event(|blocks, open| {
        let owner = owner(open).map(|owner| {
            owner.made.insert((device, address));
            &owner.call
        });
        blocks.allocate((device, address), bytes, owner);
    });
}

pub(crate) fn note_free(device: Device, address: u64) {
    with_flow(|flow| {
        flow.blocks.free((device, address));
        flow.precision.free((device, address));
    });
}

pub(crate) fn note_refusal(device: Device, bytes: u64) {
    on_block_event(|blocks, open| {
        let shapes = Vec::from_iter(
            open.last()
                .into_iter()
                .flat_map(|it| it.call.likely_shapes()),
        );
        if let Some((owner, events)) = owner(open).zip(Allocator::events(device)) {
            events.describe_refusal(blocks.refusal(bytes, shapes, &owner.call));
        }
    });
}
