//! What is known of each block that the followed operations have met, and telling the core of it.

use super::operand::{Basis, BlockKey, Growth, Layout, Operand};
use super::rules::{Call, Input};
use super::sizes::Sizes;
use crate::allocators::Allocator;
use crate::ffi::Device;
use foldhash::HashMap;
use highwater::Kind;
use highwater::adapter::Description;

/// libtorch wraps a number in a tensor of at most this size, with no operation.
const NUMBER_BYTES: u64 = 16;
/// CUDA's allocator rounds a request up to a multiple of this.
const GRANULE: u64 = 512;

#[derive(Default)]
struct Known {
    bytes: u64,
    layout: Layout,
    /// Whether it has been seen as a tensor.
    is_tensor: bool,
    was_read: bool,
}

#[derive(Default)]
pub(super) struct Blocks {
    known: HashMap<BlockKey, Known>,
    pub sizes: Sizes,
    /// The latest dtype of each width.
    dtypes: HashMap<u64, &'static str>,
    /// Whether an operation has read what unseen code has made. Such code reads blocks too.
    pub has_met_unseen_code: bool,
}

fn describe((device, address): BlockKey, description: Description) {
    Allocator::events(device).inspect(|events| events.describe(address, description));
}

pub(super) fn describe_halves(block: BlockKey, halves: [u8; 2]) {
    describe(block, Description::default().halves(halves));
}

pub(super) fn kind_of((device, address): BlockKey) -> Option<Kind> {
    Allocator::events(device)?.kind_of(address)
}

impl Blocks {
    /// Until the batch is known, nothing can be said of any block's power.
    fn told(&self, power: Option<u8>) -> Option<u8> {
        self.sizes.batch.and(power)
    }

    /// Takes in a new block, which `call` has allocated if any operation has.
    pub fn allocate(&mut self, block: BlockKey, bytes: u64, call: Option<&Call>) {
        let mut known = Known {
            bytes,
            ..Known::default()
        };
        let power = match call {
            _ if bytes <= NUMBER_BYTES => Some(0),
            Some(call) => call.power_of_scratch(bytes),
            None => {
                known.layout.basis = Basis::Nothing;
                None
            }
        };
        self.known.insert(block, known);
        let description = match call.filter(|it| it.name == "sum" && block.0 != Device::HOST) {
            Some(call) => Description::bounded_scratch(&call.name, bytes),
            None => Description::default(),
        };
        describe(block, description.batch_power(self.told(power)));
    }

    pub fn free(&mut self, block: BlockKey) {
        self.known.remove(&block);
    }

    /// Forgets what was worked out before the batch was known.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Tells a new step of the reads before it. A data set is read only between steps.
    pub fn repeat_reads(&self) {
        for (&block, _) in self.known.iter().filter(|(_, known)| known.was_read) {
            describe(block, Description::default());
        }
    }

    /// Notes how a tensor grows, and with it its block.
    pub fn set(&mut self, operand: &Operand, growth: &Growth, operation: Option<&str>) {
        let known = self.known.entry(operand.block).or_default();
        (known.bytes, known.is_tensor) = (operand.block_bytes, true);
        known.layout = Layout::of(operand, growth);
        let is_own = operation.is_some() || operand.fills_block();
        let power = growth.power().map(|power| if is_own { power } else { 0 });
        let description = operand.description(operation);
        describe(operand.block, description.batch_power(self.told(power)));
        self.sizes.note(&operand.shape, growth);
        self.dtypes.insert(operand.value_bytes, operand.dtype);
    }

    /// Takes in a tensor that an operation reads.
    pub fn read(&mut self, operand: Operand) -> Input {
        // Memory that no measured allocator holds can change hands unseen.
        let known = (self.known.get(&operand.block)).filter(|it| it.bytes >= operand.block_bytes);
        let layout = known.map(|known| &known.layout);
        let is_settled = layout.is_some_and(Layout::is_fixed);
        let kind = (!is_settled).then(|| kind_of(operand.block)).flatten();
        // A cache of keys and values has a name, and so a kind, but grows.
        let has_origin = layout.is_some_and(|layout| layout.basis != Basis::Nothing);
        if kind.is_some_and(|kind| kind != Kind::Other || !has_origin) {
            self.sizes.note_weight(&operand.shape);
            self.set(&operand, &Growth::default(), None);
        } else if layout.is_none() {
            self.set(&operand, &self.sizes.guess(&operand.shape, |_| true), None);
        }
        let known = self.known.entry(operand.block).or_default();
        known.was_read = true;
        let mut growth = known.layout.growth(&operand);
        self.has_met_unseen_code |= growth.basis == Basis::Nothing;
        if growth.power() == Some(0) && operand.strides.contains(&0) {
            growth = (self.sizes).guess(&operand.shape, |dim| operand.repeats_along(dim));
        }
        self.sizes.note(&operand.shape, &growth);
        Input { operand, growth }
    }

    /// Takes in an output over an older block. Writing the batch into a buffer makes that grow.
    pub fn write(&mut self, output: &Operand, call: &Call) {
        let is_candidate = |known: &Known| !known.layout.growth(output).is_sure();
        let is_written = call.name.ends_with('_') && output.bytes() == output.block_bytes;
        if is_written && self.known.get(&output.block).is_some_and(is_candidate) {
            let growth = call.growth(&output.shape, &self.sizes);
            if growth.is_sure() && kind_of(output.block).is_none() {
                self.set(output, &growth, None);
            }
        }
    }

    /// Takes in a block that has outlived the operation that allocated it. If it is no tensor, a
    /// library keeps it, as cuBLAS keeps its workspace.
    pub fn outlive(&self, block: BlockKey) {
        if self.known.get(&block).is_some_and(|known| !known.is_tensor) {
            describe(block, Description::default().batch_power(Some(0)));
        }
    }

    /// What a refused request of `owner` was for, which may have had one of these shapes.
    pub fn refusal(&self, bytes: u64, shapes: Vec<Vec<u64>>, owner: &Call) -> Description {
        let fit = |shape: Vec<u64>| {
            let values = shape
                .iter()
                .try_fold(1_u64, |all, &size| all.checked_mul(size))?;
            let width = bytes
                .checked_div(values)
                .filter(|_| bytes % values < GRANULE)?;
            let mut inputs = owner.inputs.iter().map(|input| &input.operand);
            let alike = inputs.find(|input| input.value_bytes == width);
            let dtype = (alike.map(|it| it.dtype)).or_else(|| self.dtypes.get(&width).copied())?;
            let power = self.told(owner.growth(&shape, &self.sizes).power());
            Some(Description::tensor(Some(&owner.name), shape, dtype).batch_power(power))
        };
        let scratch = Description::default().batch_power(self.told(owner.power_of_scratch(bytes)));
        shapes.into_iter().find_map(fit).unwrap_or(scratch)
    }
}
